//! Watches one query's calls to workers, for faults and for what they read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    MaybeEncoded, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use finelog_model::budget::Budget;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::UnboundedSender;
use tonic_workers::codegen::http::HeaderMap;
use url::Url;

use super::connections::Connections;
use super::fault::{Cause, Fault};
use super::native::COUNTED;
use super::windows;

/// Who makes the calls.
#[derive(Clone)]
pub enum Caller {
    /// The library reports a failure to send a plan only after its stage has timed out, so faults
    /// reach the coordinator by a channel of their own.
    Coordinator {
        faults: UnboundedSender<Fault>,
        budget: Budget,
    },
    Worker,
}

pub struct Watch {
    pub connections: Arc<Connections>,
    pub caller: Caller,
}

#[async_trait]
impl ChannelResolver for Watch {
    async fn get_worker_client_for_url(&self, address: &Url) -> Result<Box<dyn WorkerChannel>> {
        let client = self.connections.client(address).map_err(|error| self.caller.report(error.into()))?;
        Ok(Box::new(Watched { client, call: Call { caller: self.caller.clone(), worker: address.clone() } }))
    }
}

impl Caller {
    fn report(&self, fault: Fault) -> DataFusionError {
        match self {
            Self::Coordinator { faults, .. } => {
                // Nobody listens once the query has ended.
                faults.send(fault.clone()).ok();
                fault.carried()
            }
            Self::Worker => fault.seen_by_peer().carried(),
        }
    }

    fn count(&self, message: &WorkerToCoordinatorMsg) {
        if let (Self::Coordinator { budget, .. }, WorkerToCoordinatorMsg::TaskMetrics(task)) = (self, message) {
            for (what, name) in COUNTED {
                let scans = task.pre_order_plan_metrics.iter().filter_map(|node| node.sum_by_name(name));
                budget.usage().add(what, scans.map(|amount| amount.as_usize() as u64).sum());
            }
        }
    }
}

#[derive(Clone)]
struct Call {
    caller: Caller,
    worker: Url,
}

impl Call {
    fn failed(&self, error: DataFusionError) -> DataFusionError {
        Fault::of_call(&self.worker, &error).map_or(error, |fault| self.caller.report(fault))
    }

    fn watch<T: 'static>(&self, stream: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
        let call = self.clone();
        stream.map_err(move |error| call.failed(error)).boxed()
    }
}

struct Watched {
    client: Box<dyn WorkerChannel>,
    call: Call,
}

#[async_trait]
impl WorkerChannel for Watched {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let Call { caller, worker } = self.call.clone();
        if let MaybeEncoded::Decoded(stage) = &plan.plan
            && let Some(feature) = windows::lost_in_transit(stage)
        {
            let detail = format!("it cannot run a window function with {feature}");
            return Err(caller.report(Fault::new(Cause::Unsendable, &worker, detail)));
        }
        let replies = self.client.coordinator_channel(headers, plan, messages, metrics, context).await;
        let replies = replies.map_err(|error| {
            let unsendable = || Fault::new(Cause::Unsendable, &worker, error.find_root().message());
            caller.report(Fault::of_call(&worker, &error).unwrap_or_else(unsendable))
        })?;
        Ok(self.call.watch(replies.inspect_ok(move |reply| caller.count(reply)).boxed()))
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let partitions = self.client.execute_task(headers, request, metrics, context).await;
        let partitions = partitions.map_err(|error| self.call.failed(error))?;
        Ok(partitions.into_iter().map(|partition| self.call.watch(partition)).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await.map_err(|error| self.call.failed(error))
    }
}
