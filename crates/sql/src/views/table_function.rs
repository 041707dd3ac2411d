//! The native views as table functions, which is how expanded SQL names them.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::Expr;

use super::session::pass_through;
use super::{DELTAS_VIEW, STEPS_VIEW};
use crate::series::{Deltas, SeriesCache, Steps, View};
use crate::store::Table;
use crate::time::TimeRange;

#[derive(Debug)]
pub struct ViewFunction {
    pub view: &'static str,
    pub cache: Arc<SeriesCache>,
    pub table: Table,
}

impl TableFunctionImpl for ViewFunction {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let number = |argument: &Expr| match argument.as_literal() {
            Some(&ScalarValue::Int64(number)) => number,
            _ => None,
        };
        let numbers: Option<Vec<i64>> = arguments.exprs().iter().map(number).collect();
        let range = |from, to| TimeRange::new(from, to).map_err(pass_through);
        let (cache, table) = (Arc::clone(&self.cache), self.table.clone());
        Ok(match (self.view, numbers.as_deref()) {
            (DELTAS_VIEW, Some(&[from, to, lookback_ms])) => {
                Arc::new(View::new(Deltas { cache, table, range: range(from, to)?, lookback_ms }))
            }
            (STEPS_VIEW, Some(&[from, to])) => Arc::new(View::new(Steps { cache, table, range: range(from, to)? })),
            (view, _) => return plan_err!("{view} was not given its bounds"),
        })
    }
}
