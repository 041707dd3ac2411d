//! Executes a plan with checkpoints, at which it checks its budget and lets other queries have the core.
//!
//! DataFusion yields only as it reads its inputs, and a join can compute for hours on one batch. The checkpoints also
//! correct what operators report of their memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::expressions::Literal;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, execute_stream,
};
use finelog_model::budget::{Budget, Reservation};
use futures::TryStreamExt;

use crate::batch_size::{compacted, own_bytes};
use crate::bounded_functions::MAX_GENERATED_BYTES;
use crate::errors::pass_through;

/// How long a query keeps a core.
const TURN: Duration = Duration::from_millis(2);

/// The rows that a join first gets to compare with all of its other side.
const FIRST_PROBE_ROWS: usize = 16;

/// Besides joins and leaves, these can give many batches without reading one.
const PROLIFIC: [&str; 3] = ["UnnestExec", "SortExec", "AggregateExec"];

pub fn execute(
    plan: Arc<dyn ExecutionPlan>,
    mut context: TaskContext,
    budget: &Budget,
) -> Result<SendableRecordBatchStream> {
    // A constant is copied for each row of a batch, outside the memory pool.
    let mut most_rows = (MAX_GENERATED_BYTES / constant_bytes(&plan)?.max(1)).max(1);
    if most_rows < context.session_config().batch_size() {
        let config = context.session_config().clone().with_batch_size(most_rows);
        context = context.with_session_config(config);
    } else {
        most_rows = usize::MAX;
    }
    execute_stream(
        with_checkpoints(plan, &Pace { budget: budget.clone(), most_rows, consumer: Consumer::Other })?,
        Arc::new(context),
    )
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
    budget: Budget,
    /// The most rows to hand over at once.
    most_rows: usize,
    consumer: Consumer,
}

/// The operator that a checkpoint hands its rows to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Consumer {
    /// A join that may reject every pair, and so never reach a checkpoint of its own. It gets a few rows at a time.
    FilteringJoin,
    /// A window that keeps all its rows and then copies them, without reserving any memory.
    UnboundedWindow,
    Other,
}

impl Consumer {
    /// What `plan` is to its child at `position`.
    fn of(plan: &Arc<dyn ExecutionPlan>, position: usize) -> Self {
        let filters_pairs = plan.is::<NestedLoopJoinExec>()
            || plan.downcast_ref::<HashJoinExec>().is_some_and(|join| join.filter().is_some());
        if filters_pairs && position == 1 {
            Self::FilteringJoin
        } else if plan.is::<WindowAggExec>() {
            Self::UnboundedWindow
        } else {
            Self::Other
        }
    }
}

fn with_checkpoints(mut plan: Arc<dyn ExecutionPlan>, pace: &Pace) -> Result<Arc<dyn ExecutionPlan>> {
    // What is below this node is sent to workers.
    let children = if plan.name().starts_with("Distributed") { Vec::new() } else { plan.children() };
    let is_leaf = children.is_empty();
    if !is_leaf {
        let children = children.into_iter().enumerate().map(|(position, child)| {
            with_checkpoints(Arc::clone(child), &Pace { consumer: Consumer::of(&plan, position), ..pace.clone() })
        });
        let children = children.collect::<Result<_>>()?;
        plan = plan.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))?;
    }
    let is_needed = is_leaf
        || pace.consumer != Consumer::Other
        || plan.name().ends_with("JoinExec")
        || PROLIFIC.contains(&plan.name());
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
        let rows = if pace.consumer == Consumer::FilteringJoin { FIRST_PROBE_ROWS } else { usize::MAX };
        let kept = pace.budget.reservation();
        let paced = Paced { input, pace, rest: None, rows, handed_over: None, turn_began: Instant::now(), kept };
        let batches = futures::stream::try_unfold(paced, |mut paced| async move {
            Ok(paced.next().await?.map(|batch| (batch, paced)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.input.schema(), futures::StreamExt::fuse(batches))))
    }
}

struct Paced {
    input: SendableRecordBatchStream,
    pace: Pace,
    /// What is left of a batch that is handed over in pieces of `rows`.
    rest: Option<RecordBatch>,
    rows: usize,
    /// When a join got its last piece. The time that it takes over one sets the size of the next.
    handed_over: Option<Instant>,
    turn_began: Instant,
    /// Pays for the rows that a window keeps.
    kept: Reservation,
}

impl Paced {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        match self.handed_over.map(|time| time.elapsed()) {
            Some(took) if took < TURN => self.rows = self.rows.saturating_mul(2).min(8192),
            Some(took) if took > TURN * 8 => self.rows = (self.rows / 2).max(1),
            _ => {}
        }
        if self.turn_began.elapsed() >= TURN {
            tokio::task::yield_now().await;
            self.turn_began = Instant::now();
        }
        self.pace.budget.checkpoint().await.map_err(pass_through)?;
        if self.rest.is_none() {
            self.rest = self.read().await?;
        }
        let Some(batch) = self.rest.take() else { return Ok(None) };
        self.handed_over = (self.pace.consumer == Consumer::FilteringJoin).then(Instant::now);
        let rows = self.rows.min(self.pace.most_rows);
        if batch.num_rows() <= rows {
            return Ok(Some(batch));
        }
        self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
        Ok(Some(batch.slice(0, rows)))
    }

    async fn read(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.input.try_next().await? else { return Ok(None) };
        if self.pace.consumer == Consumer::UnboundedWindow {
            self.kept.grow(2 * own_bytes(&batch)).map_err(pass_through)?;
        }
        Ok(Some(compacted(batch)?))
    }
}
