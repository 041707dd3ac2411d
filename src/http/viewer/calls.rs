//! The calls that the viewer's pages make. All but the span have the paths and the JSON of Grafana's HTTP API.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use finelog_engine::{Datasource, Query};
use finelog_model::error::{Error, ErrorKind, Result};
use grafana_plugin_sdk::pluginv2::{DataQuery, TimeRange};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::frame_json;
use crate::grafana::queries::{self, Asker};
use crate::grafana::{failure, resources, status};

/// A request's answers are all held until the last is ready, and the data source's limits are for each alone.
const MAX_QUERIES: usize = 16;

type Source = State<Arc<Datasource>>;

pub fn routes(source: Arc<Datasource>) -> Router {
    Router::new()
        .route("/api/ds/query", post(query))
        .route("/api/datasources/uid/finelog/resources/{*path}", get(resource).post(resource))
        .route("/api/datasources/uid/finelog/health", get(health))
        .route("/api/viewer/span", get(span))
        .with_state(source)
}

/// The queries of one panel. The times are epoch milliseconds, as text.
#[derive(Deserialize)]
struct Batch {
    from: String,
    to: String,
    queries: Vec<Value>,
}

/// The fields that Grafana's server reads from any data source's query.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    ref_id: Option<String>,
    interval_ms: Option<f64>,
    max_data_points: Option<f64>,
}

async fn query(State(source): Source, body: Bytes) -> Response {
    let batch = match read_batch(&body) {
        Ok(batch) => batch,
        Err(error) => return reply(failure(&error)),
    };
    let answers = batch.into_iter().map(|query| {
        let (ref_id, source) = (query.ref_id.clone(), Arc::clone(&source));
        async move { (ref_id, queries::answer(source, query, Asker::Panel, frame_json::encode).await) }
    });
    let answers = futures::future::join_all(answers).await;
    let all_answered = answers.iter().all(|(_, outcome)| outcome.is_ok());
    reply_with(if all_answered { 200 } else { 207 }, results(answers))
}

fn read_batch(body: &[u8]) -> Result<Vec<DataQuery>> {
    let invalid = |error: serde_json::Error| Error::invalid(format!("invalid request: {error}"));
    let Batch { from, to, queries } = serde_json::from_slice(body).map_err(invalid)?;
    if queries.len() > MAX_QUERIES {
        return Err(Error::limit(format!("a request may hold {MAX_QUERIES} queries, and this has {}", queries.len())));
    }
    let time = |name: &str, text: String| {
        text.parse().map_err(|_| Error::invalid(format!("{name} must be epoch milliseconds, not `{text}`")))
    };
    let range = TimeRange { from_epoch_ms: time("from", from)?, to_epoch_ms: time("to", to)? };
    let read = |query: &Value| {
        let Envelope { ref_id, interval_ms, max_data_points } = Envelope::deserialize(query).map_err(invalid)?;
        Ok(DataQuery {
            ref_id: ref_id.unwrap_or_else(|| "A".to_owned()),
            interval_ms: interval_ms.unwrap_or_default() as i64,
            max_data_points: max_data_points.unwrap_or_default() as i64,
            time_range: Some(range),
            json: query.to_string().into_bytes(),
            ..DataQuery::default()
        })
    };
    let batch = queries.iter().map(read).collect::<Result<Vec<_>>>()?;
    if let Some(repeated) = batch.iter().map(|query| &query.ref_id).duplicates().next() {
        return Err(Error::invalid(format!("two queries have the refId `{repeated}`: give each its own")));
    }
    Ok(batch)
}

/// `{"results": {REF_ID: {"status", "frames" or "error"}}}`, around frames that are JSON already.
fn results(answers: Vec<(String, Result<Vec<Vec<u8>>>)>) -> Vec<u8> {
    let mut body = br#"{"results":{"#.to_vec();
    for (position, (ref_id, outcome)) in answers.into_iter().enumerate() {
        let comma = if position == 0 { "" } else { "," };
        body.extend(format!("{comma}{}:", Value::from(ref_id)).bytes());
        match outcome {
            Ok(frames) => {
                body.extend(br#"{"status":200,"frames":["#);
                body.append(&mut frames.join(&b','));
                body.extend(b"]}");
            }
            Err(error) => {
                body.extend(json!({ "status": status(&error), "error": error.to_string() }).to_string().bytes());
            }
        }
    }
    body.extend(b"}}");
    body
}

async fn resource(State(source): Source, Path(path): Path<String>, body: Bytes) -> Response {
    reply(resources::answer(&source, &path, &body).await)
}

async fn health(State(source): Source) -> Response {
    reply(match source.check_health().await {
        Ok(found) => (200, json!({ "status": "OK", "message": found })),
        Err(error) => (400, json!({ "status": "ERROR", "message": error.to_string() })),
    })
}

/// The times of the first and the last of vLLM's rows, from which the pages choose their range.
async fn span(State(source): Source) -> Response {
    reply(match source.default_range(&Query::MetricNames(Vec::new())).await {
        Ok(all) => (200, json!({ "from": all.range.from(), "to": all.range.to() })),
        // A large Finelog server refuses to find them, but answers for a dashboard's own range.
        Err(error) if error.kind() == ErrorKind::TooLarge => (200, Value::Null),
        Err(error) => failure(&error),
    })
}

fn reply((status, body): (u16, Value)) -> Response {
    reply_with(status, body.to_string().into_bytes())
}

fn reply_with(status: u16, json: Vec<u8>) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], json).into_response()
}
