//! Runs expanded SQL on DataFusion, in a session that knows only the tables it is given.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::config::Dialect;
use datafusion::common::{DataFusionError, TableReference};
use datafusion::datasource::MemTable;
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use futures::TryStreamExt;
use futures::future::BoxFuture;

use super::functions::finelog_functions;
use super::growth::bounded_functions;
use super::segments::Segments;
use super::statement::parse_one;
use super::views::ViewFunction;
use super::workers::{Distribution, Workers};
use super::{DELTAS_VIEW, Rows, STEPS_VIEW, Views, WorkerSettings, pacing};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::series::{Deltas, SeriesCache, Steps, view_schema};
use crate::store::schema::TELEMETRY_TABLE;
use crate::store::{Store, Table, Usage};

/// A scan of this many takes a few seconds. `docs/scaling.md` has the figures.
const MOST_LOCAL_ROWS: i64 = 100_000_000;

/// One data source's means of running SQL. Its queries share one budget of memory.
pub struct Engine {
    store: Arc<Store>,
    cache: Arc<SeriesCache>,
    limits: Limits,
    workers: Option<Workers>,
    /// Made at the first use: most metric queries never need it.
    runtime: OnceLock<Result<Arc<RuntimeEnv>>>,
}

impl Engine {
    pub fn new(store: Arc<Store>, cache: Arc<SeriesCache>, limits: Limits, workers: WorkerSettings) -> Result<Self> {
        Ok(Self { store, cache, limits, workers: Workers::new(&workers)?, runtime: OnceLock::new() })
    }

    /// How many workers there are. An error unless every one answers.
    pub async fn check_workers(&self) -> Result<usize> {
        match &self.workers {
            Some(workers) => workers.check().await,
            None => Ok(0),
        }
    }

    /// `sql` has been through [`super::Expansion`]. It may read `inputs` as well as the store.
    ///
    /// If there are workers, they run SQL with plain views, and other SQL is refused as too large if it is worth their while.
    ///
    /// Boxed, so that no caller has to prove again that DataFusion's plans are `Send`, which slows builds.
    pub fn run<'a>(
        &'a self,
        sql: &'a str,
        views: Views,
        telemetry: &'a Table,
        inputs: &'a [(String, RecordBatch)],
    ) -> BoxFuture<'a, Result<Rows>> {
        let most_rows = (self.workers.is_some() && views == Views::Native).then_some(MOST_LOCAL_ROWS);
        let query = move |distribution| -> BoxFuture<'a, _> {
            Box::pin(self.execute(sql, distribution, most_rows, telemetry, inputs))
        };
        match &self.workers {
            Some(workers) if views == Views::Plain => Box::pin(workers.run(telemetry, query)),
            _ => query(None),
        }
    }

    async fn execute(
        &self,
        sql: &str,
        distribution: Option<Distribution>,
        most_rows: Option<i64>,
        telemetry: &Table,
        inputs: &[(String, RecordBatch)],
    ) -> Result<Rows> {
        let explain = |error| self.explain(error);
        let context = SessionContext::new_with_state(self.state(distribution)?);
        for view in [DELTAS_VIEW, STEPS_VIEW] {
            let function = ViewFunction { view, cache: Arc::clone(&self.cache), table: telemetry.clone() };
            context.register_udtf(view, Arc::new(function));
        }
        let statement = parse_one(sql)?;
        for reference in context.state().resolve_table_references(&statement).map_err(explain)? {
            let name = reference.table();
            let provider: Arc<dyn TableProvider> = match inputs.iter().find(|(input, _)| input == name) {
                Some((_, batch)) => in_memory(batch.clone()).map_err(explain)?,
                // After expansion only DESCRIBE still reads a view by its bare name.
                None if name == DELTAS_VIEW => Arc::new(EmptyTable::new(view_schema::<Deltas>())),
                None if name == STEPS_VIEW => Arc::new(EmptyTable::new(view_schema::<Steps>())),
                None if context.table_function(name).is_ok() || name == "unnest" => continue,
                None if name == telemetry.name || name == TELEMETRY_TABLE => {
                    Arc::new(Segments::open(telemetry.clone(), true).await?.up_to(most_rows))
                }
                None => {
                    let table = self.store.table(name, &telemetry.usage).await?;
                    Arc::new(Segments::open(table, false).await?.up_to(most_rows))
                }
            };
            context.register_table(TableReference::bare(name), provider).map_err(explain)?;
        }
        let plan = context.state().statement_to_plan(statement).await.map_err(explain)?;
        // The statement was checked before. This catches whatever a later parser lets through.
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(explain)?;
        let frame = context.execute_logical_plan(plan).await.map_err(explain)?;
        let task = frame.task_ctx();
        let batches = pacing::execute(frame.create_physical_plan().await.map_err(explain)?, task).map_err(explain)?;
        Rows::collect(batches.schema(), batches.map_err(explain), &self.limits).await
    }

    /// The tables and views that SQL can read, with their columns.
    pub async fn schemas(&self, usage: &Arc<Usage>) -> Result<Vec<(String, SchemaRef)>> {
        let mut schemas =
            vec![(DELTAS_VIEW.to_owned(), view_schema::<Deltas>()), (STEPS_VIEW.to_owned(), view_schema::<Steps>())];
        if let Some(server) = self.store.location().server() {
            schemas.push((TELEMETRY_TABLE.to_owned(), crate::store::schema::telemetry_schema()));
            let tables = server.tables().await?.into_iter().filter(|table| table.name != TELEMETRY_TABLE);
            schemas.extend(tables.map(|table| (table.name.clone(), table.schema())));
            return Ok(schemas);
        }
        schemas.push((
            TELEMETRY_TABLE.to_owned(),
            Segments::open(self.store.telemetry(usage).await?, true).await?.schema(),
        ));
        for name in self.store.table_names().await?.into_iter().filter(|name| name != TELEMETRY_TABLE) {
            let table = self.store.table(&name, usage).await?;
            if !table.segments.is_empty() {
                schemas.push((name, Segments::open(table, false).await?.schema()));
            }
        }
        Ok(schemas)
    }

    pub fn function_names(&self) -> Result<Vec<String>> {
        let state = self.state(None)?;
        let mut names: Vec<String> = state.udfs().into_iter().chain(state.udafs()).chain(state.udwfs()).collect();
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn state(&self, distribution: Option<Distribution>) -> Result<SessionState> {
        let runtime = self.runtime.get_or_init(|| runtime(self.limits.memory_bytes)).clone()?;
        let mut config = SessionConfig::new().with_target_partitions(crate::limits::cores());
        config.options_mut().sql_parser.dialect = Dialect::DuckDB;
        config.options_mut().sql_parser.map_string_types_to_utf8view = false;
        let session = SessionStateBuilder::new_with_default_features().with_config(config).with_runtime_env(runtime);
        with_functions(match distribution {
            Some(distribution) => distribution.apply(session).map_err(Error::internal)?,
            None => session,
        })
    }

    fn explain(&self, error: DataFusionError) -> Error {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
            return own.clone();
        }
        match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => Error::out_of_memory(self.limits.memory_bytes),
            DataFusionError::ParquetError(_) | DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => {
                Error::source(format!(
                    "a file of {} is corrupt or unreadable: {}",
                    self.store.location(),
                    error.strip_backtrace()
                ))
            }
            root => Error::invalid(format!("SQL error: {}", root.message())),
        }
    }
}

/// Gives its queries `memory_bytes` between them, and no disk.
pub(super) fn runtime(memory_bytes: usize) -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(GreedyMemoryPool::new(memory_bytes)))
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled))
        .build_arc()
        .map_err(Error::internal)
}

/// Adds Finelog's functions and the bounded ones, in place of DataFusion's of the same names.
pub(super) fn with_functions(session: SessionStateBuilder) -> Result<SessionState> {
    let mut state = session.build();
    for function in finelog_functions().into_iter().chain(bounded_functions()) {
        state.register_udf(function).map_err(Error::internal)?;
    }
    Ok(state)
}

/// Carries our own error through DataFusion unchanged.
pub(super) fn pass_through(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

fn in_memory(batch: RecordBatch) -> datafusion::common::Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}
