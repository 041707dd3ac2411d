//! Prometheus's read API, as <https://prometheus.io/docs/prometheus/latest/querying/api/> describes it.

mod label_name;
mod listings;
mod parameters;
mod queries;
mod reply;
mod samples;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::handler::Handler;
use axum::http::{StatusCode, Uri};
use axum::routing::{MethodFilter, MethodRouter, any, get, on};
use finelog_engine::Datasource;
use finelog_model::error::Error;
use finelog_model::limits::cores;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::reply::Reply;
use super::failure::Failure;

/// The version of Prometheus whose API and language these are. Clients choose their calls by it.
const PROMETHEUS_VERSION: &str = "3.16.0";

type Source = Arc<Datasource>;

pub fn routes(source: Source) -> Router {
    // With `features` in it, Grafana would take the server for Mimir.
    let build = json!({
        "version": PROMETHEUS_VERSION,
        "revision": concat!("gpx_finelog ", env!("CARGO_PKG_VERSION")),
        "branch": "",
        "buildUser": "",
        "buildDate": "",
        "goVersion": "",
    });
    Router::new()
        .route("/api/v1/query", call(queries::instant))
        .route("/api/v1/query_range", call(queries::range))
        .route("/api/v1/query_exemplars", call(queries::exemplars))
        .route("/api/v1/format_query", call(queries::format))
        .route("/api/v1/parse_query", call(queries::parse))
        .route("/api/v1/series", call(listings::series))
        .route("/api/v1/labels", call(listings::label_keys))
        .route("/api/v1/label/{name}/values", call(listings::label_values))
        .route("/api/v1/metadata", call(listings::metadata))
        .route("/api/v1/status/buildinfo", constant(build))
        .route("/api/v1/rules", constant(json!({ "groups": [] })))
        .route("/api/v1/alerts", constant(json!({ "alerts": [] })))
        .route("/api/v1/targets", constant(json!({ "activeTargets": [], "droppedTargets": [] })))
        .route("/api/v1/alertmanagers", constant(json!({ "activeAlertmanagers": [], "droppedAlertmanagers": [] })))
        .route("/-/healthy", get("Finelog is Healthy.\n"))
        .route("/-/ready", get("Finelog is Ready.\n"))
        .route("/api/v1/write", any(read_only))
        .route("/api/v1/otlp/{*rest}", any(read_only))
        .route("/api/v1/admin/{*rest}", any(read_only))
        .route("/-/reload", any(read_only))
        .route("/-/quit", any(read_only))
        .route("/api/v1/{*rest}", any(unknown))
        .route("/-/{*rest}", any(unknown))
        .with_state(source)
}

fn call<T: 'static>(handler: impl Handler<T, Source>) -> MethodRouter<Source> {
    on(MethodFilter::GET.or(MethodFilter::POST), handler)
}

fn constant(data: Value) -> MethodRouter<Source> {
    call(move || std::future::ready(Reply::of(&data)))
}

async fn read_only() -> Failure {
    let message = "this server is read-only: add to a store with `gpx_finelog collect` or `gpx_finelog import`";
    Failure::new(StatusCode::FORBIDDEN, message)
}

async fn unknown(uri: Uri) -> Failure {
    let message = format!("{} is not among the calls of Prometheus's API that this server answers", uri.path());
    Failure::new(StatusCode::NOT_FOUND, message)
}

/// Does long work, such as parsing, away from the threads that serve connections.
///
/// Such work has no budget, and goes on after its client has left. So only a few pieces of it run at once.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(2 * cores()));
    let turn = TURNS.acquire().await.map_err(Error::internal)?;
    let task = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    Ok(task.await?)
}
