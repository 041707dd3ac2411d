//! PromQL over a store. The crate `promql` has the language, and this module says what series a store's rows are to it.

mod cadence;
mod formats;
pub(crate) mod listing;
mod macros;
mod naming;
pub(crate) mod panel;
mod staleness;
mod storage;
mod variables;

use finelog_model::error::Result;
use finelog_model::labels::Filter;
pub use finelog_promql::{
    Evaluation, Expression, Labels, Line, SeriesSelector, Steps, Value, format_value, parse_duration, signatures,
};
pub use listing::{Family, Listing};
use storage::StoreSeries;

use crate::context::Context;

/// `filters` narrow every selector. Without `lookback_ms`, it is the data source's.
pub(crate) async fn evaluate(
    context: &Context,
    expression: &Expression,
    steps: Steps,
    lookback_ms: Option<i64>,
    filters: &[Filter],
) -> Result<Evaluation> {
    let lookback_ms = lookback_ms.unwrap_or(context.shared.lookback_ms);
    let storage = StoreSeries::new(context, filters, lookback_ms);
    let mut evaluation = finelog_promql::evaluate(expression, steps, lookback_ms, &storage, &context.budget).await?;
    evaluation.notices.extend(storage.notices());
    Ok(evaluation)
}
