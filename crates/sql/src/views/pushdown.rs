//! What a query's filters say about the series that a view must read.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_plan::PhysicalExpr;

/// The only values of a text column that can pass `filter`, if it lists them.
pub fn required_values(filter: &Expr, column: &str) -> Option<BTreeSet<String>> {
    let literal = |expr: &Expr| Some(expr.as_literal()?.try_as_str()??.to_owned());
    let is_column = |expr: &Expr| match expr {
        Expr::Column(found) => found.name == column,
        Expr::ScalarFunction(call) if call.name() == "json_get" && column == "job_id" => matches!(
            call.args.as_slice(),
            [Expr::Column(json), key] if json.name == "resource_attributes_json" && literal(key).as_deref() == Some(column)
        ),
        _ => false,
    };
    match filter {
        Expr::InList(list) if !list.negated && is_column(&list.expr) => list.list.iter().map(literal).collect(),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Eq if is_column(left) => Some(BTreeSet::from([literal(right)?])),
            Operator::Eq if is_column(right) => Some(BTreeSet::from([literal(left)?])),
            Operator::Or => Some(&required_values(left, column)? | &required_values(right, column)?),
            Operator::And => required_values(left, column).or_else(|| required_values(right, column)),
            _ => None,
        },
        _ => None,
    }
}

/// For each series, its row in `described` if it passes.
pub fn passing_rows(described: &RecordBatch, predicate: Option<Arc<dyn PhysicalExpr>>) -> Result<Vec<Option<u32>>> {
    let Some(predicate) = predicate else { return Ok((0..).take(described.num_rows()).map(Some).collect()) };
    let verdicts = predicate.evaluate(described)?.into_array(described.num_rows())?;
    let verdicts = cast(&verdicts, &DataType::Boolean)?;
    Ok(verdicts.as_boolean().iter().zip(0..).map(|(passes, row)| (passes == Some(true)).then_some(row)).collect())
}
