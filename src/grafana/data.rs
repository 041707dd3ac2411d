//! `QueryData`: each query runs, and fails, on its own.

use std::sync::Arc;
use std::time::Instant;

use finelog_engine::{Datasource, Request, for_alert, saved};
use finelog_model::error::{ErrorKind, Result};
use finelog_model::notice::Notice;
use finelog_model::time::{Step, TimeRange};
use grafana_plugin_sdk::pluginv2::data_server::Data;
use grafana_plugin_sdk::pluginv2::{DataQuery, DataResponse, QueryDataRequest, QueryDataResponse};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use super::{Plugin, frames, status};

#[tonic::async_trait]
impl Data for Plugin {
    async fn query_data(
        &self,
        request: tonic::Request<QueryDataRequest>,
    ) -> Result<Response<QueryDataResponse>, Status> {
        let QueryDataRequest { plugin_context, headers, queries } = request.into_inner();
        let source = self.instances.get(plugin_context).await;
        let from_alert = headers.iter().any(|(name, value)| {
            name.trim_start_matches("http_").eq_ignore_ascii_case("FromAlert") && value != "false"
        });
        let respond = async |query: DataQuery| {
            let (ref_id, source, started) = (query.ref_id.clone(), source.clone(), Instant::now());
            // Dropped with a cancelled request, the task stops.
            let task = AbortOnDropHandle::new(tokio::spawn(async move { answer(source?, query, from_alert).await }));
            let outcome = task.await.unwrap_or_else(|error| Err(error.into()));
            self.metrics.record(outcome.as_ref().err(), started.elapsed());
            let response = match outcome {
                Ok(frames) => DataResponse { frames, status: 200, ..DataResponse::default() },
                Err(error) => {
                    if error.kind() == ErrorKind::Internal {
                        tracing::error!(%error, "a query failed");
                    }
                    DataResponse { error: error.to_string(), status: status(&error), ..DataResponse::default() }
                }
            };
            (ref_id, response)
        };
        let responses = futures::future::join_all(queries.into_iter().map(&respond)).await;
        Ok(Response::new(QueryDataResponse { responses: responses.into_iter().collect() }))
    }
}

async fn answer(source: Arc<Datasource>, query: DataQuery, from_alert: bool) -> Result<Vec<Vec<u8>>> {
    let (request, notices) = request(&query)?;
    let mut answer = source.run(&request).await?;
    answer.notices.splice(..0, notices);
    if from_alert {
        answer = for_alert(answer)?;
    }
    frames::encode(&query.ref_id, &answer, request.range)
}

fn request(query: &DataQuery) -> Result<(Request, Vec<Notice>)> {
    let (from, to) = query.time_range.map_or((0, 0), |range| (range.from_epoch_ms, range.to_epoch_ms));
    let range = if (from, to) == (0, 0) { TimeRange::ALL } else { TimeRange::new(from, to)? };
    // The step comes from the interval alone, so that an alert rule and a panel agree.
    let step = match (query.interval_ms, query.max_data_points) {
        (interval @ 1.., _) => Step::new(interval)?,
        (_, points @ 1..) => Step::new(1000)?.covering(range.width() as f64 / points as f64),
        _ => Step::MINUTE,
    };
    let (query, notices) = saved::parse_query(&query.json, &query.query_type)?;
    Ok((Request { query, range, step }, notices))
}
