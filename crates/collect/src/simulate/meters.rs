//! The Prometheus metrics of one vLLM process, with vLLM's names and bucket bounds.

use super::serve::EngineSettings;

const FIRST_TOKEN_BOUNDS: [f64; 22] = [
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
    160.0, 640.0, 2560.0,
];
const PER_TOKEN_BOUNDS: [f64; 19] =
    [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0];
const PHASE_BOUNDS: [f64; 21] = [
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0, 960.0,
    1920.0, 7680.0,
];
const ITERATION_BOUNDS: [f64; 13] =
    [1.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0, 16384.0];
const TRANSFER_BOUNDS: [f64; 13] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 5.0];
const LOOKUP_BOUNDS: [f64; 8] = [0.000_1, 0.000_5, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5];

#[derive(Default)]
pub struct Histogram {
    pub bounds: Vec<f64>,
    /// Observations in each bucket, the last of which has no upper bound.
    pub counts: Vec<f64>,
    pub sum: f64,
}

impl Histogram {
    fn new(bounds: &[f64]) -> Self {
        Self { bounds: bounds.to_vec(), counts: vec![0.0; bounds.len() + 1], sum: 0.0 }
    }

    pub fn observe(&mut self, value: f64) {
        self.observe_many(value, 1.0);
    }

    pub fn observe_many(&mut self, value: f64, times: f64) {
        let bucket = self.bounds.iter().position(|bound| value <= *bound).unwrap_or(self.bounds.len());
        self.counts[bucket] += times;
        self.sum += value * times;
    }

    /// The sum as Ray rebuilds it, from the middle of each bucket.
    pub fn midpoint_sum(&self) -> f64 {
        let lower = [0.0].iter().chain(&self.bounds);
        let upper = self.bounds.iter().chain(self.bounds.last());
        lower.zip(upper).zip(&self.counts).map(|((lower, upper), count)| count * (lower + upper) / 2.0).sum()
    }
}

pub enum Reading<'a> {
    Counter(f64),
    Gauge(f64),
    Histogram(&'a Histogram),
}

/// One labelled member of a metric family.
pub struct Metric<'a> {
    pub name: &'static str,
    pub labels: Vec<(&'static str, String)>,
    pub reading: Reading<'a>,
}

impl<'a> Metric<'a> {
    pub fn new(name: &'static str, reading: Reading<'a>) -> Self {
        Self { name, labels: Vec::new(), reading }
    }

    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.labels.push((key, value.to_string()));
        self
    }
}

/// Copies of KV blocks in one direction between the GPU and the CPU's cache.
#[derive(Default)]
pub struct Copies {
    pub bytes: Histogram,
    pub seconds: f64,
    /// The share of the CPU's cache that the latest copy held.
    pub pinned: f64,
}

#[derive(Default)]
pub struct Meters {
    kv_cache_tokens: u64,
    draft_tokens: u64,
    kv_connector: bool,
    pub running: f64,
    pub waiting: f64,
    pub kv_cache_usage: f64,
    pub prompt_tokens: f64,
    pub generation_tokens: f64,
    pub preemptions: f64,
    pub stopped: f64,
    pub reached_length: f64,
    pub prefix_cache_queries: f64,
    pub prefix_cache_hits: f64,
    pub external_cache_queries: f64,
    pub external_cache_hits: f64,
    pub drafts: f64,
    pub accepted_tokens: f64,
    pub flops: f64,
    pub read_bytes: f64,
    pub written_bytes: f64,
    pub failed_transfers: f64,
    pub first_token: Histogram,
    pub inter_token: Histogram,
    pub per_output_token: Histogram,
    pub latency: Histogram,
    pub queue: Histogram,
    pub prefill: Histogram,
    pub decode: Histogram,
    pub inference: Histogram,
    pub prompt_length: Histogram,
    pub output_length: Histogram,
    pub computed_length: Histogram,
    pub iteration_tokens: Histogram,
    pub transfer_time: Histogram,
    pub transfer_post: Histogram,
    pub transfer_bytes: Histogram,
    pub offload_lookup: Histogram,
    pub stores: Copies,
    pub loads: Copies,
}

impl Meters {
    pub fn new(engine: EngineSettings) -> Self {
        let lengths = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let lengths: Vec<f64> = lengths.take_while(|length| *length <= engine.max_model_len as f64).collect();
        let sizes: Vec<f64> = (11..35).step_by(2).map(|power| 2f64.powi(power)).collect();
        Self {
            kv_cache_tokens: engine.kv_cache_tokens,
            draft_tokens: engine.draft_tokens,
            kv_connector: engine.kv_connector,
            first_token: Histogram::new(&FIRST_TOKEN_BOUNDS),
            inter_token: Histogram::new(&PER_TOKEN_BOUNDS),
            per_output_token: Histogram::new(&PER_TOKEN_BOUNDS),
            latency: Histogram::new(&PHASE_BOUNDS),
            queue: Histogram::new(&PHASE_BOUNDS),
            prefill: Histogram::new(&PHASE_BOUNDS),
            decode: Histogram::new(&PHASE_BOUNDS),
            inference: Histogram::new(&PHASE_BOUNDS),
            prompt_length: Histogram::new(&lengths),
            output_length: Histogram::new(&lengths),
            computed_length: Histogram::new(&lengths),
            iteration_tokens: Histogram::new(&ITERATION_BOUNDS),
            transfer_time: Histogram::new(&TRANSFER_BOUNDS[1..]),
            transfer_post: Histogram::new(&TRANSFER_BOUNDS),
            transfer_bytes: Histogram::new(&sizes),
            offload_lookup: Histogram::new(&LOOKUP_BOUNDS),
            stores: Copies { bytes: Histogram::new(&sizes), ..Copies::default() },
            loads: Copies { bytes: Histogram::new(&sizes), ..Copies::default() },
            ..Self::default()
        }
    }

    /// The twelve families that Finelog forwards by default.
    pub fn default_families(&self) -> Vec<Metric<'_>> {
        let finishes = |reason, count| counter("request_success_total", count).with("finished_reason", reason);
        vec![
            gauge("num_requests_running", self.running),
            gauge("num_requests_waiting", self.waiting),
            gauge("kv_cache_usage_perc", self.kv_cache_usage),
            counter("num_preemptions_total", self.preemptions),
            counter("prompt_tokens_total", self.prompt_tokens),
            counter("generation_tokens_total", self.generation_tokens),
            finishes("stop", self.stopped),
            finishes("length", self.reached_length),
            finishes("abort", 0.0),
            finishes("error", 0.0),
            histogram("time_to_first_token_seconds", &self.first_token),
            histogram("inter_token_latency_seconds", &self.inter_token),
            histogram("request_time_per_output_token_seconds", &self.per_output_token),
            histogram("e2e_request_latency_seconds", &self.latency),
            histogram("request_queue_time_seconds", &self.queue),
        ]
    }

    pub fn other_families(&self) -> Vec<Metric<'_>> {
        let mut metrics = vec![
            gauge("num_requests_waiting_by_reason", self.waiting).with("reason", "capacity"),
            gauge("num_requests_waiting_by_reason", 0.0).with("reason", "deferred"),
            gauge("cache_config_info", 1.0)
                .with("block_size", 16)
                .with("cache_dtype", "auto")
                .with("enable_prefix_caching", "True")
                .with("gpu_memory_utilization", 0.9)
                .with("num_gpu_blocks", self.kv_cache_tokens / 16),
            counter("prefix_cache_queries_total", self.prefix_cache_queries),
            counter("prefix_cache_hits_total", self.prefix_cache_hits),
            counter("external_prefix_cache_queries_total", self.external_cache_queries),
            counter("external_prefix_cache_hits_total", self.external_cache_hits),
            counter("estimated_flops_per_gpu_total", self.flops),
            counter("estimated_read_bytes_per_gpu_total", self.read_bytes),
            counter("estimated_write_bytes_per_gpu_total", self.written_bytes),
            histogram("request_prefill_time_seconds", &self.prefill),
            histogram("request_decode_time_seconds", &self.decode),
            histogram("request_inference_time_seconds", &self.inference),
            histogram("request_prompt_tokens", &self.prompt_length),
            histogram("request_generation_tokens", &self.output_length),
            // Every request has one completion, which is therefore its longest.
            histogram("request_max_num_generation_tokens", &self.output_length),
            histogram("request_prefill_kv_computed_tokens", &self.computed_length),
            histogram("iteration_tokens_total", &self.iteration_tokens),
        ];
        if self.draft_tokens > 0 {
            metrics.extend([
                counter("spec_decode_num_drafts_total", self.drafts),
                counter("spec_decode_num_draft_tokens_total", self.drafts * self.draft_tokens as f64),
                counter("spec_decode_num_accepted_tokens_total", self.accepted_tokens),
            ]);
        }
        if self.kv_connector {
            metrics.extend([
                counter("nixl_num_failed_transfers_total", self.failed_transfers),
                counter("nixl_num_failed_notifications_total", 0.0),
                counter("nixl_num_kv_expired_reqs_total", 0.0),
                histogram("nixl_xfer_time_seconds", &self.transfer_time),
                histogram("nixl_post_time_seconds", &self.transfer_post),
                histogram("nixl_bytes_transferred", &self.transfer_bytes),
                counter("kv_offload_store_bytes_total", self.stores.bytes.sum),
                counter("kv_offload_store_time_total", self.stores.seconds),
                counter("kv_offload_load_bytes_total", self.loads.bytes.sum),
                counter("kv_offload_load_time_total", self.loads.seconds),
                gauge("kv_offload_cpu_cache_usage_perc", self.stores.pinned + self.loads.pinned),
                gauge("kv_offload_cpu_cache_write_usage_perc", self.stores.pinned),
                gauge("kv_offload_cpu_cache_read_usage_perc", self.loads.pinned),
                histogram("kv_offload_store_size", &self.stores.bytes),
                histogram("kv_offload_load_size", &self.loads.bytes),
                histogram("kv_offload_lookup_sync_delay_seconds", &self.offload_lookup),
            ]);
        }
        metrics
    }
}

pub fn counter(name: &'static str, value: f64) -> Metric<'static> {
    Metric::new(name, Reading::Counter(value))
}

pub fn gauge(name: &'static str, value: f64) -> Metric<'static> {
    Metric::new(name, Reading::Gauge(value))
}

fn histogram<'a>(name: &'static str, histogram: &'a Histogram) -> Metric<'a> {
    Metric::new(name, Reading::Histogram(histogram))
}
