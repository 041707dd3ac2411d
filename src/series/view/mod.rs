//! `telemetry_deltas` as a table that DataFusion plans like any other.
//!
//! A filter that reads only the columns which a series keeps constant is evaluated once for each
//! series, before any sample is differenced.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::DataType::{Float64, Int64, Utf8View};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::{Producer, Sample, Selection, Series, SeriesCache, Track, gather};
use crate::store::Table;
use crate::time::TimeRange;

/// The columns that change from sample to sample come first.
const SAMPLE_COLUMNS: usize = 5;
const BATCH_ROWS: usize = 8192;

pub fn deltas_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let columns = [
            ("timestamp_ms", Int64),
            ("previous_timestamp_ms", Int64),
            ("value", Float64),
            ("delta", Float64),
            ("increment", Float64),
            ("name", Utf8View),
            ("le", Float64),
            ("sample_type", Utf8View),
            ("origin_cluster", Utf8View),
            ("cluster", Utf8View),
            ("service", Utf8View),
            ("job_id", Utf8View),
            ("replica", Utf8View),
            ("resource_attributes_json", Utf8View),
            ("attributes_json", Utf8View),
        ];
        Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
    });
    Arc::clone(&SCHEMA)
}

/// A row for each series, with NULL in the samples' columns.
fn describe(series: &[&Arc<Series>]) -> Result<RecordBatch> {
    let text = |read: fn(&Series) -> Option<&str>| -> ArrayRef {
        Arc::new(series.iter().map(|series| read(series)).collect::<StringViewArray>())
    };
    let schema = deltas_schema();
    let unknown = schema.fields().iter().take(SAMPLE_COLUMNS);
    let mut columns: Vec<ArrayRef> =
        unknown.map(|field| arrow::array::new_null_array(field.data_type(), series.len())).collect();
    columns.extend([
        text(|series| Some(&series.name)),
        Arc::new(series.iter().map(|series| series.le).collect::<Float64Array>()),
        text(|series| Some(series.sample_type.name())),
        text(|series| Some(&series.cluster)),
        text(|series| Some(&series.cluster)),
        text(|series| Some(&series.service)),
        text(|series| series.json_label("job_id")),
        text(|series| Some(&series.replica)),
        text(|series| Some(&series.resource_json)),
        text(|series| Some(&series.attributes_json)),
    ]);
    Ok(RecordBatch::try_new(schema, columns)?)
}

#[derive(Debug)]
pub struct DeltasView {
    pub cache: Arc<SeriesCache>,
    pub table: Table,
    pub range: TimeRange,
    pub lookback_ms: i64,
}

impl TableProvider for DeltasView {
    fn schema(&self) -> SchemaRef {
        deltas_schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let schema = deltas_schema();
        let of_series = |name: &str| schema.index_of(name).is_ok_and(|index| index >= SAMPLE_COLUMNS);
        let verdict = |filter: &&Expr| {
            if filter.column_refs().iter().all(|column| of_series(&column.name)) && !filter.is_volatile() {
                TableProviderFilterPushDown::Exact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(verdict).collect())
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
        let required =
            |column| filters.iter().filter_map(|filter| required_values(filter, column)).reduce(|a, b| &a & &b);
        let selection = Selection::new(required("name").as_ref(), required("job_id"));
        let compile = |filter| state.create_physical_expr(filter, &DFSchema::try_from(deltas_schema())?);
        let partitions = state.config().target_partitions().max(1);
        match conjunction(filters.to_vec()).map(compile).transpose() {
            Ok(predicate) => self.plan(selection, predicate, projection.cloned(), partitions, limit).boxed(),
            Err(error) => std::future::ready(Err(error)).boxed(),
        }
    }
}

impl DeltasView {
    async fn plan(
        &self,
        selection: Selection,
        predicate: Option<Arc<dyn PhysicalExpr>>,
        projection: Option<Vec<usize>>,
        partitions: usize,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = self.range.scan(self.lookback_ms);
        let runs = self.cache.runs(&self.table, scan, &selection, &|_| true).await;
        let producers = gather(runs.map_err(|error| DataFusionError::External(Box::new(error)))?, scan);

        let described = describe(&producers.iter().flat_map(Producer::series).collect_vec())?;
        let mut rows = passing_rows(&described, predicate)?.into_iter();
        let mut shares: Vec<Vec<Selected>> = (0..partitions).map(|_| Vec::new()).collect();
        let selected = producers
            .into_iter()
            .map(|producer| Selected { rows: rows.by_ref().take(producer.series().count()).collect(), producer });
        for (selected, share) in
            selected.filter(|selected| selected.rows.iter().any(Option::is_some)).zip((0..partitions).cycle())
        {
            shares[share].push(selected);
        }

        let columns = projection.unwrap_or_else(|| (0..described.num_columns()).collect());
        let schema = Arc::new(deltas_schema().project(&columns)?);
        let output = Arc::new(Output { schema: Arc::clone(&schema), columns, described, range: self.range });
        let partition = |producers| Arc::new(Partition { output: Arc::clone(&output), producers }) as _;
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            shares.into_iter().map(partition).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// The only values of a text column that can pass `filter`, if it lists them.
fn required_values(filter: &Expr, column: &str) -> Option<BTreeSet<String>> {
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
fn passing_rows(described: &RecordBatch, predicate: Option<Arc<dyn PhysicalExpr>>) -> Result<Vec<Option<u32>>> {
    let Some(predicate) = predicate else { return Ok((0..).take(described.num_rows()).map(Some).collect()) };
    let verdicts = predicate.evaluate(described)?.into_array(described.num_rows())?;
    let verdicts = arrow::compute::cast(&verdicts, &arrow::datatypes::DataType::Boolean)?;
    Ok(verdicts.as_boolean().iter().zip(0..).map(|(passes, row)| (passes == Some(true)).then_some(row)).collect())
}

#[derive(Debug, Clone)]
struct Selected {
    producer: Producer,
    rows: Vec<Option<u32>>,
}

#[derive(Debug)]
struct Output {
    schema: SchemaRef,
    columns: Vec<usize>,
    described: RecordBatch,
    range: TimeRange,
}

impl Output {
    fn samples(&self, Selected { producer, rows }: Selected) -> impl Iterator<Item = (u32, Sample)> + use<> {
        let range = self.range;
        let in_range = move |(track, row): (Track, u32)| {
            track.samples().filter(|sample| range.contains(sample.time)).map(|sample| (row, sample)).collect_vec()
        };
        producer.tracks().into_iter().zip(rows).filter_map(|(track, row)| Some((track, row?))).flat_map(in_range)
    }

    fn batch(&self, rows: &[(u32, Sample)]) -> Result<RecordBatch> {
        let series = UInt32Array::from_iter_values(rows.iter().map(|(series, _)| *series));
        let samples = || rows.iter().map(|(_, sample)| sample);
        let column = |&index: &usize| -> Result<ArrayRef> {
            Ok(match index {
                0 => Arc::new(Int64Array::from_iter_values(samples().map(|sample| sample.time))),
                1 => Arc::new(samples().map(|sample| sample.previous_time).collect::<Int64Array>()),
                2 => Arc::new(Float64Array::from_iter_values(samples().map(|sample| sample.value))),
                3 => Arc::new(samples().map(|sample| sample.delta).collect::<Float64Array>()),
                4 => Arc::new(samples().map(|sample| sample.increment).collect::<Float64Array>()),
                _ => take(self.described.column(index), &series, None)?,
            })
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            self.columns.iter().map(column).try_collect()?,
            &options,
        )?)
    }
}

#[derive(Debug)]
struct Partition {
    output: Arc<Output>,
    producers: Vec<Selected>,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.output.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (reader, writer) = (Arc::clone(&self.output), Arc::clone(&self.output));
        // A recursive query executes its plan more than once.
        let mut samples = self.producers.clone().into_iter().flat_map(move |selected| reader.samples(selected));
        let batches = std::iter::from_fn(move || {
            let rows = samples.by_ref().take(BATCH_ROWS).collect_vec();
            (!rows.is_empty()).then(|| writer.batch(&rows))
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.output.schema), futures::stream::iter(batches)))
    }
}
