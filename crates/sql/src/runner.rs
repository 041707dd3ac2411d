//! Runs expanded SQL on DataFusion, in a session that knows only the tables that the SQL names.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::common::config::Dialect;
use datafusion::common::{DataFusionError, TableReference};
use datafusion::datasource::MemTable;
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use finelog_metric::{DividedFold, Merged};
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::label_sql::VIEWS;
use finelog_model::limits::cores;
use finelog_series::StoreReader;
use finelog_store::Snapshot;
use futures::TryStreamExt;
use futures::future::BoxFuture;

use crate::checkpoints;
use crate::damaged_file::RecentFiles;
use crate::errors::explain;
use crate::memory::BudgetPool;
use crate::rows::Rows;
use crate::session::{runtime, with_functions};
use crate::stored_table::StoredTable;
use crate::text::parse_one;
use crate::views::{ViewFunction, schema_of_view};
use crate::workers::{Distribution, WorkerSettings, Workers, fold_on_workers};

/// One data source's means of running SQL, and of reaching its workers.
pub struct SqlRunner {
    workers: Option<Workers>,
}

/// One statement, and all that it may read.
#[derive(Clone, Copy)]
pub struct SqlJob<'a> {
    /// It has been through an [`Expansion`](crate::Expansion).
    pub sql: &'a str,
    /// Tables that are already in memory, by name.
    pub inputs: &'a [(String, RecordBatch)],
    pub reader: &'a StoreReader,
    pub budget: &'a Budget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Execution {
    /// In this process. A scan of more than `most_rows` stored rows is refused as too large, before it begins.
    Here { most_rows: Option<i64> },
    /// On the workers. The SQL must have its views in plain SQL.
    OnWorkers,
}

impl SqlRunner {
    pub fn new(workers: &WorkerSettings) -> Result<Self> {
        Ok(Self { workers: Workers::new(workers)? })
    }

    /// How many workers there are. An error unless every one answers.
    pub async fn check_workers(&self) -> Result<usize> {
        match &self.workers {
            Some(workers) => workers.check().await,
            None => Ok(0),
        }
    }

    /// Has the workers scan and fold the files of `snapshot`.
    pub fn fold<'a>(
        &'a self,
        fold: &'a DividedFold,
        snapshot: &'a Snapshot,
        budget: &'a Budget,
    ) -> BoxFuture<'a, Result<Merged>> {
        let attempt = move |distribution: Option<Distribution>| -> BoxFuture<'a, _> {
            Box::pin(async move {
                let distribution =
                    distribution.ok_or_else(|| Error::internal("a fold cannot be sent to the workers"))?;
                fold_on_workers(fold, snapshot, distribution, budget).await
            })
        };
        Box::pin(async move {
            let workers = self.workers.as_ref().ok_or_else(|| Error::internal("there are no workers"))?;
            workers.run(snapshot.location(), budget, attempt).await
        })
    }

    /// Boxed, so that no caller has to prove again that DataFusion's plans are `Send`, which slows builds.
    pub fn run<'a>(&'a self, job: SqlJob<'a>, execution: Execution) -> BoxFuture<'a, Result<Rows>> {
        match (execution, &self.workers) {
            (Execution::Here { most_rows }, _) => job.run(None, most_rows),
            (Execution::OnWorkers, Some(workers)) => {
                let run = move |distribution| job.run(distribution, None);
                Box::pin(workers.run(job.reader.snapshot().location(), job.budget, run))
            }
            (Execution::OnWorkers, None) => Box::pin(std::future::ready(Err(Error::internal("there are no workers")))),
        }
    }
}

impl<'a> SqlJob<'a> {
    fn run(self, distribution: Option<Distribution>, most_rows: Option<i64>) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(async move {
            let recent = RecentFiles::default();
            match self.execute(distribution, most_rows, &recent).await {
                Err(error) => Err(recent.name_the_damaged_file(error).await),
                rows => rows,
            }
        })
    }

    async fn execute(
        self,
        distribution: Option<Distribution>,
        most_rows: Option<i64>,
        recent: &RecentFiles,
    ) -> Result<Rows> {
        let Self { sql, inputs, reader, budget } = self;
        let pool = Arc::new(BudgetPool::new(budget));
        let explain = |error: DataFusionError| explain(&error, reader.snapshot().location(), || pool.last_refusal());
        let context = SessionContext::new_with_state(session(Arc::clone(&pool), distribution)?);
        for view in VIEWS {
            context
                .register_udtf(view, Arc::new(ViewFunction { view, reader: reader.clone(), budget: budget.clone() }));
        }
        let statement = parse_one(sql)?;
        for reference in context.state().resolve_table_references(&statement).map_err(explain)? {
            let name = reference.table();
            let is_hidden = reader.snapshot().hides_view(name).await?;
            let provider: Arc<dyn TableProvider> =
                if let Some((_, batch)) = inputs.iter().find(|(input, _)| input == name) {
                    Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch.clone()]]).map_err(explain)?)
                } else if let Some(schema) = schema_of_view(name).filter(|_| !is_hidden) {
                    // After expansion only DESCRIBE still reads a view by its bare name.
                    Arc::new(EmptyTable::new(schema))
                } else if (context.table_function(name).is_ok() && !is_hidden) || name == "unnest" {
                    continue;
                } else {
                    let table = reader.snapshot().stored_table(name, budget).await?.with_rows()?;
                    Arc::new(StoredTable::new(table, most_rows, recent.clone(), budget.clone()))
                };
            context.register_table(TableReference::bare(name), provider).map_err(explain)?;
        }
        let plan = context.state().statement_to_plan(statement).await.map_err(explain)?;
        // The statement was checked before. This catches whatever a later parser lets through.
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(explain)?;
        budget.checkpoint().await?;
        let frame = context.execute_logical_plan(plan).await.map_err(explain)?;
        let task = frame.task_ctx();
        let plan = frame.create_physical_plan().await.map_err(explain)?;
        let batches = checkpoints::execute(plan, task, budget).map_err(explain)?;
        Rows::collect(batches.schema(), batches.map_err(explain), budget).await
    }
}

fn session(pool: Arc<BudgetPool>, distribution: Option<Distribution>) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_target_partitions(cores());
    config.options_mut().sql_parser.dialect = Dialect::DuckDB;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    let session = SessionStateBuilder::new_with_default_features().with_config(config).with_runtime_env(runtime(pool)?);
    with_functions(match distribution {
        Some(distribution) => distribution.apply(session).map_err(Error::internal)?,
        None => session,
    })
}
