//! Makes a scan give `timestamp_ms` in milliseconds, whichever type an export stores it as.
//!
//! DataFusion would cast a timestamp to an integer as it is, in the file's own unit.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, TryCastExpr, lit};
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::PhysicalExpr;
use finelog_store::schema::TELEMETRY_TIME;

#[derive(Debug)]
pub struct TimeAdapters;

impl PhysicalExprAdapterFactory for TimeAdapters {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let time_type = |schema: &Schema| Some(schema.field_with_name(TELEMETRY_TIME).ok()?.data_type().clone());
        let stored = match (time_type(&table), time_type(&file)) {
            (Some(DataType::Int64), Some(stored)) if stored != DataType::Int64 => stored,
            _ => return Ok(Arc::new(DefaultPhysicalExprAdapter::new(table, file))),
        };
        let (operator, factor): (_, i64) = match stored {
            DataType::Timestamp(TimeUnit::Second, _) => (Operator::Multiply, 1000),
            DataType::Timestamp(TimeUnit::Microsecond, _) => (Operator::Divide, 1000),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => (Operator::Divide, 1_000_000),
            _ => (Operator::Divide, 1),
        };
        // Told that the file has the table's type, the default adapter leaves the column bare for this one to convert.
        let as_in_table = |field: &Arc<Field>| match table.field_with_name(TELEMETRY_TIME) {
            Ok(time) if time.name() == field.name() => Arc::new(time.clone()),
            _ => Arc::clone(field),
        };
        let file = Arc::new(Schema::new(file.fields().iter().map(as_in_table).collect::<Vec<_>>()));
        Ok(Arc::new(TimeAdapter { other_columns: DefaultPhysicalExprAdapter::new(table, file), operator, factor }))
    }
}

#[derive(Debug)]
struct TimeAdapter {
    other_columns: DefaultPhysicalExprAdapter,
    operator: Operator,
    factor: i64,
}

impl PhysicalExprAdapter for TimeAdapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let convert = |expr: Arc<dyn PhysicalExpr>| {
            if expr.downcast_ref::<Column>().is_none_or(|column| column.name() != TELEMETRY_TIME) {
                return Ok(Transformed::no(expr));
            }
            let number = Arc::new(TryCastExpr::new(expr, DataType::Int64));
            Ok(Transformed::yes(Arc::new(BinaryExpr::new(number, self.operator, lit(self.factor))) as _))
        };
        self.other_columns.rewrite(expr)?.transform_up(convert).data()
    }
}
