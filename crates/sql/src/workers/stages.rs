//! Tells the distributed planner how to divide a plan among workers.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::physical_plan::{FileGroup, FileGroupPartitioner, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DistributedConfig, DistributedExt, DistributedLeafExec, RouteTasksEvent, RouteTasksEventResponse,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, WorkerResolver,
};
use tonic_workers::codegen::http::{HeaderMap, HeaderValue};
use url::Url;

use super::protocol::{PlanNode, SOURCE_HEADER};
use super::watched_calls::Watch;

/// A shuffle buffers a batch for every pair of partitions, so its memory grows as their square.
const MAX_PARTITIONS: usize = 16;

/// In such a session a scan must have as many partitions as the session asks for, which is at
/// least two. Above a single partition, DataFusion plans windows, limits and aggregates that expect
/// to see every row, and the library would still give each task only its share.
pub fn is_distributed(config: &SessionConfig) -> bool {
    DistributedConfig::from_session_config(config).is_ok()
}

/// Where one attempt at a query is to run.
pub struct Distribution {
    pub(super) workers: Vec<Url>,
    /// The fewest that a worker has.
    pub(super) cores: usize,
    pub(super) source: String,
    pub(super) watch: Watch,
}

impl Distribution {
    /// The tasks of a stage. The library keeps a plan of one-task stages on the coordinator, so a lone worker takes two.
    pub(super) fn tasks(&self) -> usize {
        self.workers.len().max(2)
    }

    /// Makes every scan of the store use all the workers, with a partition for each core.
    pub fn apply(self, mut session: SessionStateBuilder) -> Result<SessionStateBuilder> {
        let tasks = self.tasks();
        let options = session.config().get_or_insert_default().options_mut();
        options.execution.target_partitions = self.cores.clamp(2, MAX_PARTITIONS);
        options.optimizer.repartition_file_scans = false;
        // These filters are filled in as a plan runs, in memory that tasks do not share.
        options.set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        let source = HeaderValue::try_from(BASE64_STANDARD.encode(self.source));
        let mut headers = HeaderMap::new();
        headers.insert(SOURCE_HEADER, source.map_err(|error| internal_datafusion_err!("{error}"))?);
        let workers = Addresses(self.workers.into());
        session
            .with_distributed_planner()
            .with_distributed_channel_resolver(self.watch)
            .with_distributed_worker_resolver(workers.clone())
            .with_distributed_route_tasks_handler(move |stage: RouteTasksEvent| workers.route(stage.task_count))
            .with_distributed_scale_up_leaf_node_handler(divide_scan)
            .with_distributed_passthrough_headers(headers)?
            // It would send even a union of tables that are already in memory here.
            .with_distributed_children_isolator_unions(false)?
            .with_distributed_file_scan_config_bytes_per_partition(1)?
            .with_distributed_max_tasks_per_stage(tasks)
    }
}

#[derive(Clone)]
struct Addresses(Arc<[Url]>);

impl Addresses {
    /// Task n goes to worker n, which then has the footers that the same query needs next time.
    /// The library scatters stages that are too small for all workers.
    fn route(&self, tasks: usize) -> Option<Result<RouteTasksEventResponse>> {
        (tasks == self.0.len()).then(|| Ok(RouteTasksEventResponse::new(self.0.to_vec())))
    }
}

impl WorkerResolver for Addresses {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.to_vec())
    }
}

/// Gives each task an equal run of bytes, so mostly whole files. The library deals ranges in turn, and
/// as files are sorted by name, one task can then get all of a metric's rows.
fn divide_scan(leaf: ScaleUpLeafNodeEvent) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let (scan, _) = leaf.plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
    let partitions = scan.file_groups.len();
    let count = partitions * leaf.task_count;
    let partitioner = FileGroupPartitioner::new().with_target_partitions(count).with_repartition_file_min_size(0);
    let mut ranges = partitioner.repartition_file_groups(&scan.file_groups).unwrap_or_else(|| scan.file_groups.clone());
    if ranges.len() > count {
        return Some(Err(internal_datafusion_err!("a scan was cut into more than {count} ranges")));
    }
    ranges.resize(count, FileGroup::new(Vec::new()));
    let share = |task: usize| {
        let mut share = scan.clone();
        share.file_groups = ranges.iter().skip(task * partitions).take(partitions).cloned().collect();
        DataSourceExec::from_data_source(share) as PlanNode
    };
    let divided = DistributedLeafExec::try_new(Arc::clone(leaf.plan), (0..leaf.task_count).map(share));
    Some(divided.map(|divided| ScaleUpLeafNodeEventResponse::new(Arc::new(divided))))
}
