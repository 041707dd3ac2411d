//! All that one attempt at a request works with.

use std::sync::Arc;

use arrow::array::RecordBatch;
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::time::TimeRange;
use finelog_series::{SeriesCache, StoreReader};
use finelog_sql::{Execution, Rows, SqlJob, SqlRunner};
use finelog_store::{Snapshot, Store};

use crate::route::{Place, Router};

/// What a data source keeps from one request to the next.
pub struct Shared {
    pub store: Arc<Store>,
    pub cache: Arc<SeriesCache>,
    pub runner: SqlRunner,
    pub router: Router,
    /// How far before a range to look for each series' previous sample.
    pub lookback_ms: i64,
}

/// One attempt at a request. All its reads see one snapshot of the store, and charge one budget.
#[derive(Clone)]
pub struct Context {
    pub shared: Arc<Shared>,
    pub reader: StoreReader,
    pub budget: Budget,
}

impl Context {
    pub fn new(shared: Arc<Shared>, budget: Budget) -> Self {
        Self { reader: StoreReader::new(Snapshot::of(&shared.store), Arc::clone(&shared.cache)), shared, budget }
    }

    pub fn snapshot(&self) -> &Snapshot {
        self.reader.snapshot()
    }

    /// The rows in the files that series in `range` are read from.
    pub async fn stored_rows(&self, range: TimeRange) -> Result<i64> {
        let tables = self.snapshot().vllm_tables(&self.budget).await?;
        let segments = tables.main.iter().chain(&tables.additional).flat_map(|table| table.overlapping(range));
        Ok(segments.map(|segment| segment.rows).sum())
    }

    /// Runs SQL that has been expanded for `place`. A server cannot be sent `inputs`.
    pub async fn run_sql(&self, sql: &str, inputs: &[(String, RecordBatch)], place: Place) -> Result<Rows> {
        let execution = match place {
            Place::Here { most_rows } => Execution::Here { most_rows },
            Place::HereInPlainSql => Execution::Here { most_rows: None },
            Place::Workers => Execution::OnWorkers,
            Place::Server { deadline } => {
                let server =
                    self.snapshot().location().server().ok_or_else(|| Error::internal("there is no server"))?;
                let reply = server.query(sql, deadline, &self.budget).await?;
                let batches = futures::stream::iter(reply.batches.into_iter().map(Ok));
                return Rows::collect(reply.schema, batches, &self.budget).await;
            }
        };
        self.shared.runner.run(SqlJob { sql, inputs, reader: &self.reader, budget: &self.budget }, execution).await
    }
}
