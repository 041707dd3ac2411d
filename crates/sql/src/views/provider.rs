//! The native views, as tables that DataFusion plans like any other.
//!
//! A filter that reads only the columns which a series keeps constant is evaluated once for each
//! series, before any row is made.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use finelog_model::budget::Reservation;
use finelog_model::series::Series;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::pushdown::{passing_rows, required_values};
use crate::errors::pass_through;

const BATCH_ROWS: usize = 8192;

/// Rows of a view, each with the number of its series, and what pays for them.
pub type NumberedRows<Row> = (Box<dyn Iterator<Item = (u32, Row)> + Send>, Reservation);

/// The units of a view, and what pays for their samples.
pub type Units<Unit> = finelog_model::error::Result<(Vec<Unit>, Reservation)>;

/// Where a view's rows come from.
pub trait Definition: Debug + Send + Sync + 'static {
    /// Series whose rows are worked out together.
    type Unit: Debug + Send + Sync;
    type Row: Send;

    /// The columns that change from row to row. The series' own follow them.
    const ROW_COLUMNS: &[(&str, DataType)];
    /// Whether a series has a `name`, an `le` and a `sample_type`.
    const IS_OF_METRICS: bool;
    /// Further labels that have a column.
    const LABEL_COLUMNS: &[&str] = &[];

    /// At least the units that have a series with one of these names and jobs. `None` means any.
    fn units(
        &self,
        names: Option<BTreeSet<String>>,
        jobs: Option<BTreeSet<String>>,
    ) -> BoxFuture<'_, Units<Self::Unit>>;

    fn series(unit: &Self::Unit) -> impl Iterator<Item = &Arc<Series>>;

    /// `numbers` has one for each of the unit's series, or `None` if its rows are not wanted.
    fn rows(&self, unit: &Self::Unit, numbers: &[Option<u32>])
    -> finelog_model::error::Result<NumberedRows<Self::Row>>;

    /// The column at `index` of [`Self::ROW_COLUMNS`].
    fn column<'a>(index: usize, rows: impl Iterator<Item = &'a Self::Row>) -> ArrayRef;
}

/// A row for each series, with NULL in the other columns.
fn describe<D: Definition>(series: &[&Arc<Series>]) -> Vec<(&'static str, ArrayRef)> {
    let text = |read: fn(&Series) -> Option<&str>| -> ArrayRef {
        Arc::new(series.iter().map(|series| read(series)).collect::<StringViewArray>())
    };
    let unknown = |(name, data_type): &(_, _)| (*name, arrow::array::new_null_array(data_type, series.len()));
    let mut columns = D::ROW_COLUMNS.iter().map(unknown).collect_vec();
    if D::IS_OF_METRICS {
        columns.extend([
            ("name", text(|series| Some(&series.name))),
            ("le", Arc::new(series.iter().map(|series| series.le).collect::<Float64Array>())),
            ("sample_type", text(|series| Some(series.sample_type.name()))),
        ]);
    }
    for key in D::LABEL_COLUMNS {
        columns.push((key, Arc::new(series.iter().map(|series| series.json_label(key)).collect::<StringViewArray>())));
    }
    columns.extend([
        ("origin_cluster", text(|series| Some(&series.cluster))),
        ("cluster", text(|series| Some(&series.cluster))),
        ("service", text(|series| Some(&series.service))),
        ("job_id", text(|series| series.json_label("job_id"))),
        ("replica", text(|series| Some(&series.replica))),
        ("resource_attributes_json", text(|series| Some(&series.resource_json))),
        ("attributes_json", text(|series| Some(&series.attributes_json))),
    ]);
    columns
}

pub fn view_schema<D: Definition>() -> SchemaRef {
    let field = |(name, column): (_, ArrayRef)| Field::new(name, column.data_type().clone(), true);
    Arc::new(Schema::new(describe::<D>(&[]).into_iter().map(field).collect_vec()))
}

#[derive(Debug)]
pub struct View<D> {
    definition: Arc<D>,
    schema: SchemaRef,
}

impl<D: Definition> TableProvider for View<D> {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let of_series = |name: &str| self.schema.index_of(name).is_ok_and(|index| index >= D::ROW_COLUMNS.len());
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
        let compile = |filter| state.create_physical_expr(filter, &DFSchema::try_from(self.schema())?);
        let predicate = conjunction(filters.to_vec()).map(compile).transpose();
        let units = self.definition.units(required("name"), required("job_id"));
        let partitions = state.config().target_partitions().max(1);
        async move {
            let predicate = predicate?;
            let (units, memory) = units.await.map_err(pass_through)?;
            self.plan(units, memory, predicate, projection.cloned(), partitions, limit)
        }
        .boxed()
    }
}

impl<D: Definition> View<D> {
    pub fn new(definition: D) -> Self {
        Self { definition: Arc::new(definition), schema: view_schema::<D>() }
    }

    fn plan(
        &self,
        units: Vec<D::Unit>,
        memory: Reservation,
        predicate: Option<Arc<dyn PhysicalExpr>>,
        projection: Option<Vec<usize>>,
        partitions: usize,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let described = describe::<D>(&units.iter().flat_map(D::series).collect_vec());
        let described = RecordBatch::try_new(self.schema(), described.into_iter().map(|(_, column)| column).collect())?;
        let mut numbers = passing_rows(&described, predicate)?.into_iter();
        let numbered = units.into_iter().map(|unit| {
            let own = numbers.by_ref().take(D::series(&unit).count()).collect_vec();
            (unit, own)
        });
        let mut shares = std::iter::repeat_with(Vec::new).take(partitions).collect_vec();
        for (unit, share) in numbered.filter(|(_, own)| own.iter().any(Option::is_some)).zip((0..partitions).cycle()) {
            shares[share].push(unit);
        }

        let columns = projection.unwrap_or_else(|| (0..described.num_columns()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        let output = Arc::new(Output { schema: Arc::clone(&schema), columns, described, _samples: memory });
        let partition = |units: Vec<_>| {
            Arc::new(Partition {
                definition: Arc::clone(&self.definition),
                output: Arc::clone(&output),
                units: Arc::from(units),
            }) as _
        };
        let partitions = shares.into_iter().map(partition).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct Output {
    schema: SchemaRef,
    columns: Vec<usize>,
    /// A row for each series.
    described: RecordBatch,
    _samples: Reservation,
}

impl Output {
    fn batch<D: Definition>(&self, rows: &[(u32, D::Row)]) -> Result<RecordBatch> {
        let series = UInt32Array::from_iter_values(rows.iter().map(|(series, _)| *series));
        let column = |&index: &usize| match index < D::ROW_COLUMNS.len() {
            true => Ok(D::column(index, rows.iter().map(|(_, row)| row))),
            false => take(self.described.column(index), &series, None),
        };
        let columns = self.columns.iter().map(column).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }
}

#[derive(Debug)]
struct Partition<D: Definition> {
    definition: Arc<D>,
    output: Arc<Output>,
    units: Arc<[NumberedUnit<D>]>,
}

/// A unit, with the number of each of its series that is wanted.
type NumberedUnit<D> = (<D as Definition>::Unit, Vec<Option<u32>>);

impl<D: Definition> PartitionStream for Partition<D> {
    fn schema(&self) -> &SchemaRef {
        &self.output.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (definition, output, units) =
            (Arc::clone(&self.definition), Arc::clone(&self.output), Arc::clone(&self.units));
        let (mut later, mut current) = (0..units.len(), None::<NumberedRows<D::Row>>);
        let mut next_batch = move || {
            let mut batch = Vec::new();
            loop {
                if let Some((rows, _)) = &mut current {
                    batch.extend(rows.take(BATCH_ROWS - batch.len()));
                }
                if batch.len() == BATCH_ROWS {
                    break;
                }
                // One unit's memory is given back before the next one's is asked for.
                current = None;
                let Some((unit, numbers)) = later.next().and_then(|position| units.get(position)) else { break };
                current = Some(definition.rows(unit, numbers).map_err(pass_through)?);
            }
            (!batch.is_empty()).then(|| output.batch::<D>(&batch)).transpose()
        };
        let batches = std::iter::from_fn(move || next_batch().transpose());
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.output.schema), futures::stream::iter(batches)))
    }
}
