//! The native stages as nodes of a DataFusion plan, and how they are sent.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_distributed::DistributedTaskContext;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use finelog_model::error::{Error, ErrorKind};
use finelog_store::Share;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::job::{Host, Job};
use super::{fold, rows, scan};
use crate::errors::pass_through;
use crate::workers::protocol::PlanNode;

#[derive(Debug, Serialize, Deserialize)]
pub enum Stage {
    Scan(Job, Share),
    Fold(Job),
}

/// A scan has no input, and a fold has one. Each has one partition, and spreads its work over the cores by itself.
#[derive(Debug)]
pub struct StageExec {
    stage: Arc<Stage>,
    inputs: Vec<PlanNode>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StageExec {
    pub fn node(stage: impl Into<Arc<Stage>>, inputs: Vec<PlanNode>) -> PlanNode {
        let (columns, partitions) = (EquivalenceProperties::new(rows::schema()), Partitioning::UnknownPartitioning(1));
        let properties = Arc::new(PlanProperties::new(columns, partitions, EmissionType::Final, Boundedness::Bounded));
        Arc::new(Self { stage: stage.into(), inputs, properties, metrics: ExecutionPlanMetricsSet::new() })
    }
}

/// A lack of memory is reported as DataFusion reports it, so that the caller's advice is about the worker's limit.
pub fn failure(error: Error) -> DataFusionError {
    match error.kind() {
        ErrorKind::TooLarge | ErrorKind::Crowded => DataFusionError::ResourcesExhausted(error.to_string()),
        _ => pass_through(error),
    }
}

impl ExecutionPlan for StageExec {
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(host) = context.session_config().get_extension::<Host>() else {
            return internal_err!("{} runs only on a worker", self.name());
        };
        let (Stage::Scan(job, _) | Stage::Fold(job)) = &*self.stage;
        let (budget, task) = (job.budget(&host), DistributedTaskContext::from_ctx(&context));
        let cancel = budget.cancel_on_drop();
        let input = self.inputs.first().map(|input| input.execute(partition, context)).transpose()?;
        let (stage, metrics) = (Arc::clone(&self.stage), self.metrics.clone());
        let start = async move {
            match (&*stage, input) {
                (Stage::Scan(job, share), None) => {
                    let batches = scan::run(job, share, task.task_count, &host, &metrics, &budget).await;
                    Ok(batches.map_err(failure)?.map_err(failure).boxed())
                }
                (Stage::Fold(job), Some(input)) => {
                    Ok(stream::iter([fold::run(job, input, task.task_index, &host, &budget).await]).boxed())
                }
                _ => internal_err!("a native stage has the wrong inputs"),
            }
        };
        let batches = stream::once(start).try_flatten().map(move |batch| {
            let _cancels_the_work_with_the_stream = &cancel;
            batch
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(rows::schema(), batches)))
    }

    fn name(&self) -> &str {
        match *self.stage {
            Stage::Scan(..) => "ScanExec",
            Stage::Fold(_) => "FoldExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanNode> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanNode>) -> Result<PlanNode> {
        Ok(Self::node(Arc::clone(&self.stage), children))
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug)]
pub struct StageCodec;

impl PhysicalExtensionCodec for StageCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[PlanNode],
        _context: &TaskContext,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<PlanNode> {
        let stage: Stage = serde_json::from_slice(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
        Ok(StageExec::node(stage, inputs.to_vec()))
    }

    fn try_encode(
        &self,
        node: PlanNode,
        bytes: &mut Vec<u8>,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(node) = node.downcast_ref::<StageExec>() else {
            return internal_err!("{} is not a native stage", node.name());
        };
        serde_json::to_writer(bytes, &*node.stage).map_err(|error| internal_datafusion_err!("{error}"))
    }
}
