//! `QueryData`: a batch of queries, answered with frames in Arrow's file format.

use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::ipc::writer::FileWriter;
use finelog_model::error::Result;
use grafana_plugin_sdk::pluginv2::data_server::Data;
use grafana_plugin_sdk::pluginv2::{DataQuery, DataResponse, QueryDataRequest, QueryDataResponse};
use tonic::{Response, Status};

use super::Plugin;
use crate::grafana::queries::{self, Asker};
use crate::grafana::status;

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
        let asker = if from_alert { Asker::AlertRule } else { Asker::Panel };
        let respond = async |query: DataQuery| {
            let (ref_id, started) = (query.ref_id.clone(), Instant::now());
            let outcome = async { queries::answer(source.clone()?, query, asker, arrow_file).await }.await;
            self.metrics.record(outcome.as_ref().err(), started.elapsed());
            let response = match outcome {
                Ok(frames) => DataResponse { frames, status: 200, ..DataResponse::default() },
                Err(error) => {
                    DataResponse { error: error.to_string(), status: status(&error).into(), ..DataResponse::default() }
                }
            };
            (ref_id, response)
        };
        let responses = futures::future::join_all(queries.into_iter().map(&respond)).await;
        Ok(Response::new(QueryDataResponse { responses: responses.into_iter().collect() }))
    }
}

fn arrow_file(frame: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = FileWriter::try_new(Vec::new(), frame.schema_ref())?;
    if frame.num_columns() > 0 {
        writer.write(frame)?;
    }
    Ok(writer.into_inner()?)
}
