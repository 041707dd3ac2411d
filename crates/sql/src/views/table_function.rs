//! The native views as table functions, which is how expanded SQL names them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::Expr;
use finelog_model::budget::Budget;
use finelog_model::label_sql::{DELTAS_VIEW, REQUESTS_VIEW, STEPS_VIEW};
use finelog_model::time::TimeRange;
use finelog_series::StoreReader;

use super::deltas::DeltasView;
use super::provider::{View, view_schema};
use super::requests::RequestsView;
use super::steps::StepsView;
use crate::errors::pass_through;

/// The columns of the view `name`, if there is such a view.
pub fn schema_of_view(name: &str) -> Option<SchemaRef> {
    match name {
        DELTAS_VIEW => Some(view_schema::<DeltasView>()),
        STEPS_VIEW => Some(view_schema::<StepsView>()),
        REQUESTS_VIEW => Some(view_schema::<RequestsView>()),
        _ => None,
    }
}

#[derive(Debug)]
pub struct ViewFunction {
    pub view: &'static str,
    pub reader: StoreReader,
    pub budget: Budget,
}

impl TableFunctionImpl for ViewFunction {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let number = |argument: &Expr| match argument.as_literal() {
            Some(&ScalarValue::Int64(number)) => number,
            _ => None,
        };
        let numbers: Option<Vec<i64>> = arguments.exprs().iter().map(number).collect();
        let range = |from, to| TimeRange::new(from, to).map_err(pass_through);
        let (reader, budget) = (self.reader.clone(), self.budget.clone());
        Ok(match (self.view, numbers.as_deref()) {
            (DELTAS_VIEW, Some(&[from, to, lookback_ms])) => {
                Arc::new(View::new(DeltasView { reader, budget, range: range(from, to)?, lookback_ms }))
            }
            (STEPS_VIEW, Some(&[from, to])) => {
                Arc::new(View::new(StepsView { reader, budget, range: range(from, to)? }))
            }
            (REQUESTS_VIEW, Some(&[from, to])) => {
                Arc::new(View::new(RequestsView { reader, budget, range: range(from, to)? }))
            }
            (view, _) => return plan_err!("{view} was not given its bounds"),
        })
    }
}
