//! A stored table as DataFusion reads it: its live segments, pruned by time before planning.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::TableParquetOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use finelog_model::budget::{Budget, Counted};
use finelog_model::error::{Error, ErrorKind};
use finelog_store::schema::as_milliseconds;
use finelog_store::{FolderColumn, Segment, Table};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::damaged_file::RecentFiles;
use crate::errors::pass_through;
use crate::readers::{Readers, planned};
use crate::time_adapter::TimeAdapters;
use crate::workers::is_distributed;

#[derive(Debug)]
pub struct StoredTable {
    table: Table,
    schema: SchemaRef,
    /// A scan of more rows is refused as too large.
    most_rows: Option<i64>,
    recent: RecentFiles,
    budget: Budget,
}

impl StoredTable {
    pub fn new(table: Table, most_rows: Option<i64>, recent: RecentFiles, budget: Budget) -> Self {
        let column = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => Field::new(field.name(), DataType::Utf8View, true),
            other => Field::new(field.name(), other.clone(), true),
        };
        let schema = Arc::new(Schema::new(table.descriptor.schema.fields().iter().map(column).collect::<Vec<_>>()));
        Self { table, schema, most_rows, recent, budget }
    }

    /// A scan would ask for each footer only on reaching its file, and wait for each in turn.
    async fn fetch_footers(&self, segments: Vec<Arc<Segment>>) -> finelog_model::error::Result<()> {
        let fetch =
            |segment: Arc<Segment>| async move { self.table.footer(&segment.file, &self.budget).await.map(drop) };
        stream::iter(segments).map(fetch).buffer_unordered(self.table.location().concurrency()).try_collect().await
    }
}

impl TableProvider for StoredTable {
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
        let may_pass = |segment: &&Arc<Segment>| match (&self.table.descriptor.time_column, segment.times) {
            (Some(column), Some(times)) => filters.iter().all(|filter| may_pass(filter, column, times)),
            _ => true,
        };
        let segments: Vec<Arc<Segment>> = self.table.segments.iter().filter(may_pass).cloned().collect();
        let options = state.table_options().parquet.clone();
        let config = state.config();
        self.plan(segments, options, projection, config.target_partitions(), is_distributed(config), limit).boxed()
    }
}

impl StoredTable {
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
        self.budget.usage().add(Counted::Segments, segments.len() as u64);
        if segments.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(&self.schema, projection)?)));
        }
        if !is_distributed {
            self.fetch_footers(segments.clone()).await.map_err(pass_through)?;
        }
        // All the files of one scan must have the same columns in their paths.
        let mut alike: BTreeMap<Vec<&str>, Vec<PartitionedFile>> = BTreeMap::new();
        for segment in &segments {
            let in_path = segment.folder_columns.iter().map(|column| column.name.as_str()).collect();
            alike.entry(in_path).or_default().push(self.planned_with_folder_columns(segment)?);
        }
        let scan = |(in_path, files): (Vec<&str>, _)| {
            let mut groups = FileGroup::new(files).split_files(partitions);
            if is_distributed {
                groups.resize(partitions, FileGroup::new(Vec::new()));
            }
            self.scan_files(groups, &in_path, options.clone(), projection, limit)
        };
        UnionExec::try_new(alike.into_iter().map(scan).collect::<Result<_>>()?)
    }

    fn planned_with_folder_columns(&self, segment: &Segment) -> Result<PartitionedFile> {
        let mut file = planned(&segment.file).map_err(pass_through)?;
        for FolderColumn { name, value } in &segment.folder_columns {
            let data_type = self.schema.field_with_name(name)?.data_type();
            let value = ScalarValue::Utf8(value.clone()).cast_to(data_type).map_err(|_| {
                let shown = self.table.location().show(&segment.file.path);
                pass_through(Error::source(format!("the column {name} in the path of {shown} is not {data_type}")))
            })?;
            file.partition_values.push(value);
        }
        Ok(file)
    }

    /// A scan of files whose paths hold the columns `in_path`.
    fn scan_files(
        &self,
        groups: Vec<FileGroup>,
        in_path: &[&str],
        options: TableParquetOptions,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let fields = self.schema.fields();
        let in_file = fields.iter().filter(|field| !in_path.contains(&field.name().as_str())).cloned();
        let in_path = in_path.iter().filter_map(|name| Some(Arc::clone(fields.find(name)?.1)));
        let schema = TableSchema::builder(Arc::new(Schema::new(in_file.collect::<Vec<_>>())))
            .with_table_partition_cols(in_path.collect::<Vec<_>>())
            .build();
        // DataFusion puts the columns of the path last, so their positions differ from the table's.
        let wanted = datafusion::common::project_schema(&self.schema, projection)?;
        let positions = wanted.fields().iter().map(|field| schema.table_schema().index_of(field.name()));
        let positions = positions.collect::<Result<Vec<usize>, _>>()?;
        let readers =
            Readers::new(Arc::clone(self.table.store()), &self.schema, self.recent.clone(), self.budget.clone());
        let source = ParquetSource::new(schema)
            .with_table_parquet_options(options)
            .with_pushdown_filters(true)
            .with_reorder_filters(true)
            .with_parquet_file_reader_factory(Arc::new(readers));
        // DataFusion wants an object store that it knows, though only `readers` read.
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_projection_indices(Some(positions))?
            .with_expr_adapter(Some(Arc::new(TimeAdapters)))
            .with_limit(limit)
            .build();
        Ok(DataSourceExec::from_data_source(scan))
    }
}

/// Whether a row can pass `filter`, if the milliseconds of its time `column` lie in `first..=last`.
fn may_pass(filter: &Expr, column: &str, (first, last): (i64, i64)) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return true };
    let side_may_pass = |side| may_pass(side, column, (first, last));
    let is_time = |expr: &Expr| matches!(expr, Expr::Column(found) if found.name == column);
    let (op, bound) = match (op, left.as_literal(), right.as_literal()) {
        (Operator::And, ..) => return side_may_pass(left) && side_may_pass(right),
        (Operator::Or, ..) => return side_may_pass(left) || side_may_pass(right),
        (_, _, Some(bound)) if is_time(left) => (Some(*op), bound),
        (_, Some(bound), _) if is_time(right) => (op.swap(), bound),
        _ => return true,
    };
    let (time, is_whole_ms) = match bound {
        ScalarValue::Int64(Some(time)) | ScalarValue::TimestampMillisecond(Some(time), _) => (*time, true),
        ScalarValue::TimestampMicrosecond(Some(time), _) | ScalarValue::TimestampNanosecond(Some(time), _) => {
            (*time, false)
        }
        _ => return true,
    };
    let bound = as_milliseconds(time, &bound.data_type());
    match op {
        // A finer time can be before or after another in the same millisecond.
        Some(Operator::Lt) if is_whole_ms => first < bound,
        Some(Operator::Gt) if is_whole_ms => last > bound,
        Some(Operator::Lt | Operator::LtEq) => first <= bound,
        Some(Operator::Gt | Operator::GtEq) => last >= bound,
        Some(Operator::Eq) => (first..=last).contains(&bound),
        _ => true,
    }
}
