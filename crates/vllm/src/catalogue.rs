//! The type, unit and meaning of each vLLM metric that is known by name.
//!
//! A metric's type comes from its rows. This list gives the type where there are no rows, and always gives the unit and
//! description.

use MetricType::{Counter, Gauge, Histogram};
use finelog_model::unit::Unit::{self, Bytes, Count, Ratio, Seconds};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricType {
    Counter,
    Gauge,
    Histogram,
    Summary,
}

impl std::fmt::Display for MetricType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Counter => "counter",
            Self::Gauge => "gauge",
            Self::Histogram => "histogram",
            Self::Summary => "summary",
        })
    }
}

#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub metric_type: MetricType,
    pub unit: Option<Unit>,
    pub description: &'static str,
}

const TOKENS: Unit = Count("tokens");
const REQUESTS: Unit = Count("requests");

const fn metric(name: &'static str, metric_type: MetricType, unit: Unit, description: &'static str) -> Metric {
    Metric { name, metric_type, unit: Some(unit), description }
}

const fn unitless(name: &'static str, description: &'static str) -> Metric {
    Metric { name, metric_type: Gauge, unit: None, description }
}

/// Every engine reports this gauge at every scrape, from its first on.
pub const HEARTBEAT: &str = "num_requests_running";

/// The same gauge, from the log's status lines.
pub const LOGGED_HEARTBEAT: &str = "log_num_requests_running";

/// The collector's own gauge, which says whether a scrape succeeded.
pub const SOURCE_AVAILABLE: &str = "prometheus_source_available";

/// The families that Finelog's collector forwards by default.
#[rustfmt::skip]
pub const FORWARDED: &[Metric] = &[
    metric("prompt_tokens_total", Counter, TOKENS, "Prompt tokens processed, cached ones included."),
    metric("generation_tokens_total", Counter, TOKENS, "Tokens generated."),
    metric("num_preemptions_total", Counter, Count("preemptions"), "Requests evicted from the batch to free KV cache."),
    metric("request_success_total", Counter, REQUESTS, "Requests finished, by finished_reason. Client aborts are not counted."),
    metric("num_requests_running", Gauge, REQUESTS, "Requests in the running batch."),
    metric("num_requests_waiting", Gauge, REQUESTS, "Requests waiting to be scheduled."),
    metric("kv_cache_usage_perc", Gauge, Ratio, "The share of the KV cache in use."),
    metric("time_to_first_token_seconds", Histogram, Seconds, "Time from a request's arrival to its first token, queueing included."),
    metric("inter_token_latency_seconds", Histogram, Seconds, "Time between two outputs of a request."),
    metric("request_time_per_output_token_seconds", Histogram, Seconds, "A request's mean time per token after the first."),
    metric("e2e_request_latency_seconds", Histogram, Seconds, "Time from a request's arrival to its last token."),
    metric("request_queue_time_seconds", Histogram, Seconds, "Time a request waited before it was first scheduled."),
];

#[rustfmt::skip]
const OTHERS: &[Metric] = &[
    metric("prefix_cache_queries_total", Counter, TOKENS, "Prompt tokens looked up in the prefix cache."),
    metric("prefix_cache_hits_total", Counter, TOKENS, "Prompt tokens found in the prefix cache."),
    metric("external_prefix_cache_queries_total", Counter, TOKENS, "Prompt tokens looked up through the KV connector."),
    metric("external_prefix_cache_hits_total", Counter, TOKENS, "Prompt tokens found through the KV connector."),
    metric("spec_decode_num_drafts_total", Counter, Count("drafts"), "Speculative drafts proposed."),
    metric("spec_decode_num_draft_tokens_total", Counter, TOKENS, "Speculative tokens proposed."),
    metric("spec_decode_num_accepted_tokens_total", Counter, TOKENS, "Speculative tokens accepted."),
    metric("estimated_flops_per_gpu_total", Counter, Count("FLOP"), "Estimated floating-point operations per GPU."),
    metric("estimated_read_bytes_per_gpu_total", Counter, Bytes, "Estimated bytes read from memory per GPU."),
    metric("estimated_write_bytes_per_gpu_total", Counter, Bytes, "Estimated bytes written to memory per GPU."),
    metric("nixl_num_failed_transfers_total", Counter, Count("transfers"), "KV transfers that failed."),
    metric("nixl_num_failed_notifications_total", Counter, Count("notifications"), "KV transfer notifications that failed."),
    metric("nixl_num_kv_expired_reqs_total", Counter, REQUESTS, "Requests whose KV blocks expired before they were fetched."),
    metric("num_requests_waiting_by_reason", Gauge, REQUESTS, "Waiting requests, by the reason they wait."),
    metric("num_requests_swapped", Gauge, REQUESTS, "Requests swapped to host memory. Only the old engine swaps."),
    metric("prompt_tokens_cached_total", Counter, TOKENS, "Prompt tokens that came from a cache, local or remote."),
    unitless("cache_config_info", "Always 1. Its labels hold the KV cache's configuration."),
    unitless("lora_requests_info", "Its newest labels hold the LoRA adapters in use. Its values are timestamps."),
    unitless("engine_setting_info", "Always 1. Its labels hold one setting of the engine, from its log or from --setting."),
    metric("log_num_requests_running", Gauge, REQUESTS, "Running requests, from the log's status line."),
    metric("log_num_requests_waiting", Gauge, REQUESTS, "Waiting requests, from the log's status line."),
    metric("log_num_requests_swapped", Gauge, REQUESTS, "Swapped requests, from the log's status line."),
    metric("log_num_requests_deferred", Gauge, REQUESTS, "Waiting requests that are deferred, from the status lines that have any."),
    metric("log_kv_cache_usage_perc", Gauge, Ratio, "The share of the KV cache in use, from the log's status line."),
    metric("log_prompt_tokens_total", Counter, TOKENS, "Prompt tokens computed, from the throughput in the log's status line."),
    metric("log_generation_tokens_total", Counter, TOKENS, "Tokens generated, from the throughput in the log's status line."),
    metric("log_num_preemptions_total", Counter, Count("preemptions"), "Preemptions, from the log's status line."),
    metric("request_prefill_time_seconds", Histogram, Seconds, "Time a request spent in prefill."),
    metric("request_decode_time_seconds", Histogram, Seconds, "Time a request spent in decode."),
    metric("request_inference_time_seconds", Histogram, Seconds, "Time a request spent in prefill and decode."),
    metric("request_prompt_tokens", Histogram, TOKENS, "Prompt length per request."),
    metric("request_generation_tokens", Histogram, TOKENS, "Output length per request."),
    metric("request_prefill_kv_computed_tokens", Histogram, TOKENS, "Prompt tokens computed per request, cached ones left out."),
    metric("iteration_tokens_total", Histogram, TOKENS, "Tokens per scheduler step."),
    metric("nixl_xfer_time_seconds", Histogram, Seconds, "Duration of a KV transfer."),
    metric("nixl_post_time_seconds", Histogram, Seconds, "Time to post a KV transfer."),
    metric("nixl_bytes_transferred", Histogram, Bytes, "Size of a KV transfer."),
    metric("request_max_num_generation_tokens", Histogram, TOKENS, "The longest output among a request's completions."),
    metric("kv_offload_store_bytes_total", Counter, Bytes, "Bytes of KV cache moved off the GPU."),
    metric("kv_offload_load_bytes_total", Counter, Bytes, "Bytes of KV cache moved back to the GPU."),
    metric("kv_offload_store_time_total", Counter, Seconds, "Time spent moving KV cache off the GPU."),
    metric("kv_offload_load_time_total", Counter, Seconds, "Time spent moving KV cache back to the GPU."),
    metric("kv_offload_store_size", Histogram, Bytes, "Size of a move of KV cache off the GPU."),
    metric("kv_offload_load_size", Histogram, Bytes, "Size of a move of KV cache back to the GPU."),
    metric("kv_offload_lookup_sync_delay_seconds", Histogram, Seconds, "Time a look-up in the offloaded cache held up scheduling."),
    metric("kv_offload_cpu_cache_usage_perc", Gauge, Ratio, "The share of the host's KV cache in use."),
    metric("kv_offload_cpu_cache_read_usage_perc", Gauge, Ratio, "The share of the host's KV cache being read."),
    metric("kv_offload_cpu_cache_write_usage_perc", Gauge, Ratio, "The share of the host's KV cache being written."),
    unitless(SOURCE_AVAILABLE, "1 if the collector's last scrape of the endpoint succeeded, else 0."),
    metric("prometheus_stage_failures", Counter, Count("failures"), "Failures of the collector, by stage."),
    unitless("prometheus_dropped_samples", "Samples that the collector could not forward."),
];

/// What the log's status line tells of a metric is stored under the metric's name with this prefix. So no query can add
/// it to the scrapes.
pub const LOG_PREFIX: &str = "log_";

/// The names of the metrics that come from the log's status line.
pub fn logged_names() -> impl Iterator<Item = &'static str> {
    OTHERS.iter().map(|metric| metric.name).filter(|name| name.starts_with(LOG_PREFIX))
}

/// The name under which the log's version of `metric` is stored, if the status line has one.
pub fn logged_name(metric: &str) -> Option<&'static str> {
    logged_names().find(|name| name.strip_prefix(LOG_PREFIX) == Some(metric))
}

/// Whether the collector writes this metric about its own health.
pub fn is_about_collector(name: &str) -> bool {
    name.starts_with("prometheus_")
}

pub fn metrics() -> impl Iterator<Item = &'static Metric> {
    FORWARDED.iter().chain(OTHERS)
}

/// The entry for a canonical name, of vLLM's or of a node's.
pub fn find(name: &str) -> Option<&'static Metric> {
    metrics().chain(crate::nodes::METRICS).find(|metric| metric.name == name)
}

/// The unit of a canonical name: the catalogue's, else what Prometheus's naming conventions imply.
pub fn unit(name: &str) -> Option<Unit> {
    if let Some(metric) = find(name) {
        return metric.unit;
    }
    if name.ends_with("_count") {
        return Some(Count("observations"));
    }
    if let Some(family) = name.strip_suffix("_sum") {
        return unit(family);
    }
    match name.trim_end_matches("_total").rsplit('_').next() {
        Some("seconds") => Some(Seconds),
        Some("bytes") => Some(Bytes),
        Some("tokens") => Some(TOKENS),
        Some("perc" | "ratio") => Some(Ratio),
        _ => name.ends_with("_hit_rate").then_some(Ratio),
    }
}
