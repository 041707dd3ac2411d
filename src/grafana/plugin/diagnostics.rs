//! "Save & test", and the plugin's own metrics.

use std::time::Duration;

use finelog_model::budget::{Counted, Usage};
use finelog_model::error::{Error, ErrorKind};
use grafana_plugin_sdk::pluginv2::check_health_response::HealthStatus;
use grafana_plugin_sdk::pluginv2::collect_metrics_response::Payload;
use grafana_plugin_sdk::pluginv2::diagnostics_server::Diagnostics;
use grafana_plugin_sdk::pluginv2::{
    CheckHealthRequest, CheckHealthResponse, CollectMetricsRequest, CollectMetricsResponse,
};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::{Request, Response, Status};

use super::Plugin;

#[derive(Debug)]
pub struct Metrics {
    queries: Family<[(&'static str, &'static str); 1], Counter>,
    latency: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { queries: Family::default(), latency: Histogram::new(exponential_buckets(0.001, 2.0, 17)) }
    }
}

impl Metrics {
    pub fn record(&self, error: Option<&Error>, took: Duration) {
        let outcome = match error.map(Error::kind) {
            None => "ok",
            Some(ErrorKind::Invalid) => "invalid",
            Some(ErrorKind::Source | ErrorKind::Vanished) => "source",
            Some(ErrorKind::Limit | ErrorKind::TooLarge | ErrorKind::Crowded) => "limit",
            Some(ErrorKind::Timeout) => "timeout",
            Some(ErrorKind::Internal) => "internal",
        };
        self.queries.get_or_create(&[("outcome", outcome)]).inc();
        self.latency.observe(took.as_secs_f64());
    }

    fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("finelog");
        registry.register("queries", "Queries by outcome", self.queries.clone());
        registry.register("query_duration_seconds", "Time to answer a query", self.latency.clone());
        for (name, help, counted) in [
            ("read_bytes", "Bytes read from sources", Counted::BytesRead),
            ("server_calls", "Queries sent to Finelog servers", Counted::ServerCalls),
            ("cache_hits", "Parts of segments found decoded", Counted::CacheHits),
            ("cache_misses", "Parts of segments that had to be decoded", Counted::CacheMisses),
        ] {
            registry.register(name, help, ConstCounter::new(Usage::of_process().get(counted)));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        // Grafana serves this as Prometheus's classic format, where a counter's family has the suffix too.
        let names: Vec<&str> =
            text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
        Ok(names.iter().fold(text.clone(), |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total "))))
    }
}

#[tonic::async_trait]
impl Diagnostics for Plugin {
    async fn check_health(
        &self,
        request: Request<CheckHealthRequest>,
    ) -> Result<Response<CheckHealthResponse>, Status> {
        let outcome = async { self.instances.get(request.into_inner().plugin_context).await?.check_health().await };
        let (status, message) = match outcome.await {
            Ok(found) => (HealthStatus::Ok, found),
            Err(error) => (HealthStatus::Error, error.to_string()),
        };
        Ok(Response::new(CheckHealthResponse { status: status.into(), message, json_details: Vec::new() }))
    }

    async fn collect_metrics(
        &self,
        _request: Request<CollectMetricsRequest>,
    ) -> Result<Response<CollectMetricsResponse>, Status> {
        let text = self.metrics.encode().map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(CollectMetricsResponse { metrics: Some(Payload { prometheus: text.into_bytes() }) }))
    }
}
