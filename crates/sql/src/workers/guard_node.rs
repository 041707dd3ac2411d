//! A node that takes another's place in a worker's plan, and keeps the plan's shape, by which metrics are matched.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, ReplaceChildrenOptions,
};
use finelog_model::error::Error;
use futures::{StreamExt, TryStreamExt, stream};

use super::fault::{Fault, find};
use super::protocol::PlanNode;

/// Turns its node's failures into faults: the library would take a panic for the end of the rows,
/// and would keep only the text of our own errors. It also yields, so that its task can be cancelled.
#[derive(Debug)]
pub struct GuardNode {
    node: PlanNode,
    properties: Arc<PlanProperties>,
    is_output: bool,
}

impl GuardNode {
    pub fn guarding(node: PlanNode) -> PlanNode {
        Self::claiming(Arc::clone(node.properties()), node)
    }

    pub fn claiming(properties: Arc<PlanProperties>, node: PlanNode) -> PlanNode {
        Arc::new(Self { node, properties, is_output: false })
    }

    /// For the node whose rows leave the task.
    pub fn sending(node: PlanNode) -> PlanNode {
        Arc::new(Self { properties: Arc::clone(node.properties()), node, is_output: true })
    }
}

fn with_kind(error: DataFusionError) -> DataFusionError {
    find::<Error>(&error).cloned().map_or(error, |own| Fault::from(own).carried())
}

/// A window gives all its rows as one batch, and a sort's batches point into all its text. A shuffle
/// would charge the memory pool for the whole of that text with every piece that it holds.
fn self_contained(batch: RecordBatch, most_rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let own_text = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(texts) => Arc::new(texts.gc()) as ArrayRef,
        None => Arc::clone(column),
    };
    (0..batch.num_rows()).step_by(most_rows).map(move |start| {
        let piece = batch.slice(start, most_rows.min(batch.num_rows() - start));
        let options = RecordBatchOptions::new().with_row_count(Some(piece.num_rows()));
        Ok(RecordBatch::try_new_with_options(piece.schema(), piece.columns().iter().map(own_text).collect(), &options)?)
    })
}

impl ExecutionPlan for GuardNode {
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let most_rows = context.session_config().batch_size();
        let mut batches = make_cooperative(self.node.execute(partition, context).map_err(with_kind)?).boxed();
        if self.is_output {
            batches = batches.map_ok(move |batch| stream::iter(self_contained(batch, most_rows))).try_flatten().boxed();
        }
        let batches = AssertUnwindSafe(batches).catch_unwind();
        let batches = batches.map(|outcome| match outcome {
            Ok(batch) => batch.map_err(with_kind),
            Err(_) => Err(Fault::from(Error::internal("the query panicked: see the worker's log")).carried()),
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn name(&self) -> &str {
        self.node.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanNode> {
        self.node.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanNode>) -> Result<PlanNode> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        Ok(Self::guarding(Arc::clone(&self.node).replace_children(children, options)?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(visit)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.node.metrics()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }
}

impl DisplayAs for GuardNode {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.node.fmt_as(format, f)
    }
}
