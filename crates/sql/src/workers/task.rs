//! Readies a plan that a worker has received: it reads only its store, and never fails silently.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::BroadcastExec;
use finelog_model::budget::Budget;
use finelog_model::error::Error;
use finelog_store::Store;

use super::fault::Fault;
use super::guard_node::GuardNode;
use super::protocol::PlanNode;
use super::windows;
use crate::damaged_file::RecentFiles;
use crate::readers::Readers;
use crate::time_adapter::TimeAdapters;

pub fn prepare(plan: PlanNode, store: &Arc<Store>) -> Result<PlanNode> {
    let plan = plan.transform_up(|node| read_from(store, node)).data()?;
    let plan = plan.transform_up(windows::trust_order).data()?;
    let plan = plan.transform_up(|node| Ok(interruptible(node))).data()?;
    // The library replaces these two heads with its own, which would drop a guard around them.
    if plan.is::<RepartitionExec>() || plan.is::<BroadcastExec>() {
        return plan.map_children(|input| Ok(Transformed::yes(GuardNode::sending(input)))).data();
    }
    Ok(GuardNode::sending(plan))
}

/// These can give many batches without reading one, which is the only time that DataFusion yields.
fn interruptible(node: PlanNode) -> Transformed<PlanNode> {
    let is_prolific = node.name().ends_with("JoinExec") || node.name() == "UnnestExec";
    if is_prolific { Transformed::yes(GuardNode::guarding(node)) } else { Transformed::no(node) }
}

/// A scan's readers and adapters are not part of its serialized form.
fn read_from(store: &Arc<Store>, node: PlanNode) -> Result<Transformed<PlanNode>> {
    let refuse = || Fault::from(Error::invalid("a worker only reads Parquet files")).carried();
    if node.is::<DataSinkExec>() {
        return Err(refuse());
    }
    let scan = node.downcast_ref::<DataSourceExec>().and_then(|node| node.data_source().downcast_ref());
    let Some(scan): Option<&FileScanConfig> = scan else { return Ok(Transformed::no(node)) };
    let source = scan.file_source().downcast_ref::<ParquetSource>().ok_or_else(refuse)?;
    // The worker's own pool limits its memory, and the coordinator cancels a task that is out of time.
    let schema = scan.file_source().table_schema().table_schema();
    let readers = Readers::new(Arc::clone(store), schema, RecentFiles::default(), Budget::unlimited());
    let source = Arc::new(source.clone().with_parquet_file_reader_factory(Arc::new(readers)));
    let scan = FileScanConfigBuilder::from(scan.clone())
        .with_source(source)
        .with_expr_adapter(Some(Arc::new(TimeAdapters)))
        .build();
    Ok(Transformed::yes(DataSourceExec::from_data_source(scan)))
}
