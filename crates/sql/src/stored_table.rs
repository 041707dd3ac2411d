//! A stored table as DataFusion reads it: its live segments, pruned by time before planning.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::TableParquetOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::readers::{Readers, planned};
use super::session::pass_through;
use super::workers::is_distributed;
use crate::error::{Error, ErrorKind};
use crate::store::schema::{TELEMETRY_TABLE, telemetry_schema};
use crate::store::{Counted, Segment, Table};

#[derive(Debug)]
pub struct Segments {
    table: Table,
    schema: SchemaRef,
    most_rows: Option<i64>,
}

impl Segments {
    /// Telemetry has the columns of both schemas. Other tables only gain columns, so the newest file has all.
    pub async fn open(table: Table, is_telemetry: bool) -> crate::error::Result<Self> {
        let is_telemetry = is_telemetry || table.name.starts_with(TELEMETRY_TABLE);
        let newest =
            table.segments.iter().max_by_key(|segment| (segment.times.map(|(_, last)| last), segment.file.modified));
        let stored = table.footer(&newest.ok_or_else(|| table.no_rows())?.file).await?.schema()?;
        let standard = if is_telemetry { telemetry_schema() } else { Arc::new(Schema::empty()) };
        let extra = stored.fields().iter().filter(|field| standard.index_of(field.name()).is_err());
        let column = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Field::new(field.name(), DataType::Utf8View, true),
            other => Field::new(field.name(), other.clone(), true),
        };
        let schema = Arc::new(Schema::new(standard.fields().iter().chain(extra).map(column).collect::<Vec<_>>()));
        Ok(Self { table, schema, most_rows: None })
    }

    /// Refuses to plan a scan of more rows, as too large.
    pub fn up_to(self, most_rows: Option<i64>) -> Self {
        Self { most_rows, ..self }
    }

    /// A scan would ask for each footer only on reaching its file, and wait for each in turn.
    async fn fetch_footers(&self, segments: Vec<Arc<Segment>>) -> crate::error::Result<()> {
        let fetch = |segment: Arc<Segment>| async move { self.table.footer(&segment.file).await.map(drop) };
        stream::iter(segments).map(fetch).buffer_unordered(self.table.location().concurrency()).try_collect().await
    }
}

impl TableProvider for Segments {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    // Written out, and not `async`: proving that a future which holds an `Expr` is `Send` slows every build.
    fn scan<'table, 'state, 'projection, 'filters, 'future>(
        &'table self,
        state: &'state dyn Session,
        projection: Option<&'projection Vec<usize>>,
        filters: &'filters [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'future, Result<Arc<dyn ExecutionPlan>>>
    where
        'table: 'future,
        'state: 'future,
        'projection: 'future,
        'filters: 'future,
    {
        let may_pass = |segment: &&Arc<Segment>| {
            segment.times.is_none_or(|times| filters.iter().all(|filter| may_pass(filter, times)))
        };
        let segments: Vec<Arc<Segment>> = self.table.segments.iter().filter(may_pass).cloned().collect();
        let options = state.table_options().parquet.clone();
        let config = state.config();
        self.plan(segments, options, projection, config.target_partitions(), is_distributed(config), limit).boxed()
    }
}

impl Segments {
    async fn plan(
        &self,
        segments: Vec<Arc<Segment>>,
        options: TableParquetOptions,
        projection: Option<&Vec<usize>>,
        partitions: usize,
        is_distributed: bool,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let stored: i64 = segments.iter().map(|segment| segment.rows).sum();
        let rows = limit.and_then(|limit| i64::try_from(limit).ok()).map_or(stored, |limit| limit.min(stored));
        if self.most_rows.is_some_and(|most| rows > most) {
            let message = format!("{rows} rows of {} are too many to scan without the workers", self.table.name);
            return Err(pass_through(Error::new(ErrorKind::TooLarge, message)));
        }
        self.table.usage.add(Counted::Segments, segments.len() as u64);
        if segments.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(&self.schema, projection)?)));
        }
        let files = segments.iter().map(|segment| planned(&segment.file).map_err(pass_through));
        let mut groups = FileGroup::new(files.collect::<Result<_>>()?).split_files(partitions);
        if is_distributed {
            groups.resize(partitions, FileGroup::new(Vec::new()));
        } else {
            self.fetch_footers(segments).await.map_err(pass_through)?;
        }
        let readers = Readers::new(Arc::clone(self.table.store()), Arc::clone(&self.table.usage), &self.schema);
        let source = ParquetSource::new(Arc::clone(&self.schema))
            .with_table_parquet_options(options)
            .with_pushdown_filters(true)
            .with_reorder_filters(true)
            .with_parquet_file_reader_factory(Arc::new(readers));
        // DataFusion wants an object store that it knows, though only `readers` read.
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .build();
        Ok(DataSourceExec::from_data_source(scan))
    }
}

/// Whether a row whose `timestamp_ms` lies in `first..=last` can pass `filter`.
fn may_pass(filter: &Expr, (first, last): (i64, i64)) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return true };
    let is_time = |expr: &Expr| matches!(expr, Expr::Column(column) if column.name == "timestamp_ms");
    let (op, bound) = match (op, left.as_literal(), right.as_literal()) {
        (Operator::And, ..) => return may_pass(left, (first, last)) && may_pass(right, (first, last)),
        (Operator::Or, ..) => return may_pass(left, (first, last)) || may_pass(right, (first, last)),
        (_, _, Some(&ScalarValue::Int64(Some(bound)))) if is_time(left) => (Some(*op), bound),
        (_, Some(&ScalarValue::Int64(Some(bound))), _) if is_time(right) => (op.swap(), bound),
        _ => return true,
    };
    match op {
        Some(Operator::Lt) => first < bound,
        Some(Operator::LtEq) => first <= bound,
        Some(Operator::Gt) => last > bound,
        Some(Operator::GtEq) => last >= bound,
        Some(Operator::Eq) => (first..=last).contains(&bound),
        _ => true,
    }
}
