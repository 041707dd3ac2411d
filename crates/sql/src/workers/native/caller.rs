//! The caller's part: builds the plan of the two stages, runs it, and merges what comes back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::expressions::Column;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{Partitioning, SendableRecordBatchStream, execute_stream};
use datafusion_distributed::{DistributedExt, DistributedLeafExec, NetworkCoalesceExec, NetworkShuffleExec};
use finelog_metric::{DividedFold, Merged};
use finelog_model::budget::{Budget, Counted};
use finelog_model::error::{Error, Result};
use finelog_store::{Share, Snapshot};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;

use super::job::Job;
use super::node::{Stage, StageCodec, StageExec};
use super::rows;
use super::shares;
use crate::errors::explain;
use crate::memory::BudgetPool;
use crate::session::runtime;
use crate::workers::protocol::PlanNode;
use crate::workers::stages::Distribution;

/// A shuffle joins rows into batches of so many. One row holds many chunks, so the usual thousands would be too large.
const ROWS_PER_BATCH: usize = 8;

/// One attempt at `fold`, over the files of `snapshot`.
pub async fn fold_on_workers(
    fold: &DividedFold,
    snapshot: &Snapshot,
    distribution: Distribution,
    budget: &Budget,
) -> Result<Merged> {
    let (tables, range, tasks) = (snapshot.vllm_tables(budget).await?, fold.selector().range, distribution.tasks());
    let segments = tables.main.iter().chain(&tables.additional).map(|table| table.overlapping(range).count());
    budget.usage().add(Counted::Segments, segments.sum::<usize>() as u64);
    let mut shares = shares::deal(tables, range, &distribution.workers);
    shares.resize(tasks, Share::default());

    let pool = Arc::new(BudgetPool::new(budget));
    let explain = |error: DataFusionError| explain(&error, snapshot.location(), || pool.last_refusal());
    let session = SessionStateBuilder::new().with_runtime_env(runtime(Arc::clone(&pool) as _)?);
    let plan = plan(&Job::new(fold, budget), shares).map_err(explain)?;
    let mut stream = start(plan, session, distribution).await.map_err(explain)?;
    let (mut batches, mut memory) = (Vec::new(), budget.reservation());
    while let Some(batch) = stream.try_next().await.map_err(explain)? {
        memory.grow(rows::read(&batch)?.map(|(_, bytes)| bytes.len()).sum())?;
        batches.push(batch);
    }
    merge(&batches, tasks, budget)
}

/// There is a task in each stage for each of `shares`.
fn plan(job: &Job, shares: Vec<Share>) -> Result<PlanNode, DataFusionError> {
    let tasks = shares.len();
    let scan = |share| StageExec::node(Stage::Scan(job.clone(), share), Vec::new());
    let scans = DistributedLeafExec::try_new(scan(Share::default()), shares.into_iter().map(scan))?;
    let by_slot = Partitioning::Hash(vec![Arc::new(Column::new(rows::NUMBER, 0))], 1);
    let shuffle = NetworkShuffleExec::try_new(Arc::new(RepartitionExec::try_new(Arc::new(scans), by_slot)?), tasks)?;
    let folds = StageExec::node(Stage::Fold(job.clone()), vec![Arc::new(shuffle)]);
    Ok(Arc::new(CoalescePartitionsExec::new(Arc::new(NetworkCoalesceExec::try_new(folds, tasks, 1)?))))
}

fn start(
    plan: PlanNode,
    session: SessionStateBuilder,
    distribution: Distribution,
) -> BoxFuture<'static, Result<SendableRecordBatchStream, DataFusionError>> {
    async move {
        let session = distribution
            .apply(session.with_query_planner(Arc::new(Planned(plan))))?
            .with_distributed_user_codec(StageCodec)
            .with_distributed_shuffle_batch_size(ROWS_PER_BATCH)?
            // Chunks are compact already, and compressing them would cost more than folding them.
            .with_distributed_compression(None)?
            .build();
        let plan = session.query_planner().create_physical_plan(&LogicalPlan::default(), &session).await?;
        execute_stream(plan, session.task_ctx())
    }
    .boxed()
}

fn merge(batches: &[RecordBatch], tasks: usize, budget: &Budget) -> Result<Merged> {
    let mut partials: Vec<(u64, &[u8])> = batches.iter().map(rows::read).flatten_ok().try_collect()?;
    partials.sort_by_key(|(task, _)| *task);
    if !partials.iter().map(|(task, _)| *task).eq(0..tasks as u64) {
        return Err(Error::source("a worker stopped without sending its part of the answer: try again"));
    }
    let mut merged = Merged::new(budget);
    for (_, bytes) in partials {
        budget.check()?;
        merged.add(serde_json::from_slice(bytes).map_err(Error::internal)?, budget)?;
    }
    Ok(merged)
}

/// Hands a finished plan to the library's planner, which takes plans only from another planner.
#[derive(Debug)]
struct Planned(PlanNode);

impl QueryPlanner for Planned {
    // Written out, and not `async`: proving that a future which holds a `LogicalPlan` is `Send` slows every build.
    fn create_physical_plan<'planner, 'logical, 'session, 'future>(
        &'planner self,
        _logical: &'logical LogicalPlan,
        _session: &'session dyn Session,
    ) -> BoxFuture<'future, Result<PlanNode, DataFusionError>>
    where
        'planner: 'future,
        'logical: 'future,
        'session: 'future,
    {
        std::future::ready(Ok(Arc::clone(&self.0))).boxed()
    }
}
