//! Executes a plan with checkpoints, at which it gives its core to other queries or is cancelled.
//!
//! DataFusion yields only as it reads its inputs, and a join can compute for hours on one batch.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::expressions::Literal;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, execute_stream,
};
use futures::TryStreamExt;

use super::memory::{Share, check_not_evicted};
use super::slots::Slot;
use crate::limits::MAX_GENERATED_BYTES;

/// How long a query keeps a core.
const TURN: Duration = Duration::from_millis(2);

/// More than this between two checkpoints may be other work on the same thread.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// The rows that a join first gets to compare with all of its other side.
const FIRST_PROBE_ROWS: usize = 16;

/// Besides joins and leaves, these can give many batches without reading one.
const PROLIFIC: [&str; 3] = ["UnnestExec", "SortExec", "AggregateExec"];

/// Runs `plan` within the slot of the query that asks, if there is one.
pub fn execute(plan: Arc<dyn ExecutionPlan>, context: TaskContext) -> Result<SendableRecordBatchStream> {
    let Some(slot) = Slot::enter_sql() else { return execute_stream(plan, Arc::new(context)) };
    let runtime = context.runtime_env();
    let memory_pool = Arc::new(Share::new(Arc::clone(&runtime.memory_pool), Arc::clone(&slot)));
    let mut context = context.with_runtime(Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&runtime) }));
    // A constant is copied for each row of a batch, outside the memory pool.
    let mut most_rows = (MAX_GENERATED_BYTES / constant_bytes(&plan)?.max(1)).max(1);
    if most_rows < context.session_config().batch_size() {
        let config = context.session_config().clone().with_batch_size(most_rows);
        context = context.with_session_config(config);
    } else {
        most_rows = usize::MAX;
    }
    execute_stream(with_checkpoints(plan, &Pace { slot, most_rows, is_probe: false })?, Arc::new(context))
}

/// The size of the plan's long constants.
fn constant_bytes(plan: &Arc<dyn ExecutionPlan>) -> Result<usize> {
    let mut bytes = 0;
    plan.apply(|node| {
        node.apply_expressions(&mut |expression| {
            expression.apply(|part| {
                bytes += part
                    .downcast_ref::<Literal>()
                    .map(|literal| literal.value().size())
                    .filter(|size| *size > 1024)
                    .unwrap_or(0);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(bytes)
}

#[derive(Debug, Clone)]
struct Pace {
    slot: Arc<Slot>,
    most_rows: usize,
    /// Whether the rows go to a join that may reject every pair, and so never reach a checkpoint of its own.
    is_probe: bool,
}

fn with_checkpoints(mut plan: Arc<dyn ExecutionPlan>, pace: &Pace) -> Result<Arc<dyn ExecutionPlan>> {
    // What is below this node is sent to workers.
    let children = if plan.name().starts_with("Distributed") { Vec::new() } else { plan.children() };
    let is_leaf = children.is_empty();
    if !is_leaf {
        let filters_pairs = plan.is::<NestedLoopJoinExec>()
            || plan.downcast_ref::<HashJoinExec>().is_some_and(|join| join.filter().is_some());
        let children = children.into_iter().enumerate().map(|(side, child)| {
            with_checkpoints(Arc::clone(child), &Pace { is_probe: filters_pairs && side == 1, ..pace.clone() })
        });
        let children = children.collect::<Result<_>>()?;
        plan = plan.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))?;
    }
    let is_needed = is_leaf || pace.is_probe || plan.name().ends_with("JoinExec") || PROLIFIC.contains(&plan.name());
    Ok(if is_needed { Arc::new(CheckpointExec { input: plan, pace: pace.clone() }) } else { plan })
}

#[derive(Debug)]
struct CheckpointExec {
    input: Arc<dyn ExecutionPlan>,
    pace: Pace,
}

impl DisplayAs for CheckpointExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CheckpointExec {
    fn name(&self) -> &str {
        "CheckpointExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        Ok(Arc::new(Self { input, pace: self.pace.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, pace) = (self.input.execute(partition, context)?, self.pace.clone());
        let rows = if pace.is_probe { FIRST_PROBE_ROWS } else { usize::MAX };
        let paced = Paced { input, pace, rest: None, rows, handed_over: None };
        let batches = futures::stream::try_unfold(paced, |mut paced| async move {
            Ok(paced.next().await?.map(|batch| (batch, paced)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.input.schema(), futures::StreamExt::fuse(batches))))
    }
}

struct Paced {
    input: SendableRecordBatchStream,
    pace: Pace,
    /// Of a batch that is handed over in pieces of `rows`.
    rest: Option<RecordBatch>,
    rows: usize,
    handed_over: Option<Instant>,
}

impl Paced {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        match self.handed_over.map(|time| time.elapsed()) {
            Some(took) if took < TURN => self.rows = self.rows.saturating_mul(2).min(8192),
            Some(took) if took > TURN * 8 => self.rows = (self.rows / 2).max(1),
            _ => {}
        }
        match finished_turn(&self.pace.slot).map(|turn| self.pace.slot.spend(turn)) {
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(rest) => tokio::time::sleep(rest).await,
            None => {}
        }
        check_not_evicted(&self.pace.slot)?;
        if self.rest.is_none() {
            self.rest = self.input.try_next().await?;
        }
        let Some(batch) = self.rest.take() else { return Ok(None) };
        self.handed_over = self.pace.is_probe.then(Instant::now);
        let rows = self.rows.min(self.pace.most_rows);
        if batch.num_rows() <= rows {
            return Ok(Some(batch));
        }
        self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
        Ok(Some(batch.slice(0, rows)))
    }
}

/// What the query has computed on this thread, once that makes a whole turn.
fn finished_turn(slot: &Arc<Slot>) -> Option<Duration> {
    thread_local! {
        /// Whose turn it is, and when it began by the clock and by the thread's CPU time.
        static BEGAN: RefCell<Option<(Weak<Slot>, Instant, Duration)>> = const { RefCell::new(None) };
    }
    BEGAN.with_borrow_mut(|began| {
        let is_own = |owner: &Weak<Slot>| owner.as_ptr() == Arc::as_ptr(slot);
        if began.as_ref().is_some_and(|(owner, clock, _)| is_own(owner) && clock.elapsed() < TURN) {
            return None;
        }
        let now = thread_cpu_time();
        let (owner, _, then) = began.replace((Arc::downgrade(slot), Instant::now(), now))?;
        let turn = now.saturating_sub(then);
        if is_own(&owner) {
            return Some(turn.min(LONGEST_TURN));
        }
        // A query that always stops short of a whole turn, as a recursive one does, becomes long too.
        owner.upgrade()?.spend(turn.min(TURN));
        None
    })
}

/// Unlike the clock, it does not make a query long because the machine is busy.
#[expect(unsafe_code, reason = "the standard library has no CPU clock")]
fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`, which stays zero if the call fails.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
