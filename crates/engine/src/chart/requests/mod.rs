//! The charts that only single requests can give.

mod concurrency;
mod goodput;
mod listing;
mod outside;

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
pub use concurrency::concurrency;
use finelog_model::answer::{Answer, Body};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::Notice;
use finelog_model::time::TimeRange;
use finelog_model::unit::{Unit, described};
use finelog_series::requests::Request;
use finelog_vllm::requests::Quantity;
pub use goodput::{Targets, goodput};
pub use listing::{points, slowest};
pub use outside::outside_engine;

use crate::context::Context;
use crate::requests::{Selection, Wanted, why_none};

/// The requests of one observer, with the notices that say whose they are, or why there are none.
async fn select(context: &Context, filters: &[Filter], range: TimeRange) -> Result<(Selection, Vec<Notice>)> {
    let selection = Wanted::all(filters, range).select(context).await?;
    let notices = match selection.only() {
        Some(seen) if !seen.sources.is_empty() => selection.notices(),
        _ => vec![why_none(context, filters, range).await],
    };
    Ok((selection, notices))
}

fn measure(request: &Request<'_>, quantity: Quantity) -> f64 {
    quantity.of(quantity.inputs().map(|number| request.number(number)))
}

type Column = (Field, ArrayRef);

fn column(name: &str, title: &str, unit: Option<Unit>, values: ArrayRef) -> Column {
    (described(Field::new(name, values.data_type().clone(), true), unit, Some(title)), values)
}

/// NaN becomes NULL.
fn numbers(name: &str, title: &str, unit: Unit, values: impl Iterator<Item = f64>) -> Column {
    let values: Float64Array = values.map(|value| value.is_finite().then_some(value)).collect();
    column(name, title, Some(unit), Arc::new(values))
}

fn table(columns: Vec<Column>, notices: Vec<Notice>, method: &str) -> Result<Answer> {
    let (fields, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let table = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
    Ok(Answer { notices, sql: method.into(), ..Answer::new(Body::Table(table)) })
}
