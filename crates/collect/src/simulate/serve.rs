//! What a simulated serve is made of. Times are in seconds since its start, unless named `_ms`.

use std::ops::Range;

#[derive(Debug, Clone)]
pub struct Serve {
    pub job: String,
    pub model: String,
    pub seed: u64,
    pub start_ms: i64,
    pub seconds: f64,
    pub replicas: usize,
    pub engine: EngineSettings,
    /// The traffic that each replica receives, except during the time ranges in `spells`.
    pub traffic: Traffic,
    pub spells: Vec<(Range<f64>, Traffic)>,
    /// Each incident, with the index of the replica that it happens to.
    pub incidents: Vec<(usize, Incident)>,
    pub telemetry: Telemetry,
    /// Whether the rows name each replica's node.
    pub has_nodes: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct EngineSettings {
    pub max_num_seqs: usize,
    pub max_num_batched_tokens: u64,
    /// How many adapters a batch can use. Zero means an engine without LoRA.
    pub max_loras: u32,
    pub max_model_len: u64,
    pub kv_cache_tokens: u64,
    /// The base cost of every step, which is the time to read the weights.
    pub step_seconds: f64,
    /// What each token that a step computes adds to its cost.
    pub token_seconds: f64,
    /// Tokens drafted for each request and step. Zero turns speculative decoding off.
    pub draft_tokens: u64,
    /// Whether some prompts fetch their KV blocks from another engine or from the CPU.
    pub kv_connector: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Traffic {
    /// The mean rate of requests, which arrive as a Poisson process.
    pub requests_per_second: f64,
    /// How far the rate swings around its mean, as a share of it.
    pub swell: f64,
    /// The client sends nothing while this many of its requests are open.
    pub max_in_flight: usize,
    /// The mean length of a prompt. Lengths are log-normally distributed.
    pub prompt_tokens: f64,
    /// The mean length of an output. Lengths are log-normally distributed.
    pub output_tokens: f64,
    /// The mean share of a prompt that the prefix cache holds.
    pub cached_share: f64,
    /// The share of requests whose client hangs up before the answer ends.
    pub abandoned_share: f64,
    /// How many LoRA adapters the requests choose from, evenly. There can be up to 64.
    pub adapters: u32,
}

#[derive(Debug, Clone)]
pub enum Incident {
    /// The process dies with its requests, and another starts. A new attempt has new series.
    Restart { down: Range<f64>, new_attempt: bool },
    /// The engine works, but its collector cannot scrape it.
    Outage(Range<f64>),
    /// The collector cuts each scrape short, before the histograms.
    CutScrapes(Range<f64>),
    /// The spans of the requests that finish in this time are lost.
    LostSpans(Range<f64>),
    /// From a time on, every step takes so many times as long.
    Slow { from: f64, factor: f64 },
    /// The engine takes no step, while its API server still accepts requests and answers scrapes.
    Hang(Range<f64>),
}

#[derive(Debug, Clone, Copy)]
pub struct Telemetry {
    /// How long the collector sleeps between scrapes.
    pub interval_seconds: f64,
    /// Whether the collector forwards every family and its own health, or only Finelog's default twelve.
    pub all_families: bool,
    /// Whether the metrics pass through a recent Ray.
    pub through_ray: bool,
    pub step_rows: bool,
    /// Whether the engine's limits are stored, as they are from its log.
    pub settings: bool,
    /// Who records single requests: the server, the client, both or neither.
    pub observers: &'static [&'static str],
}

impl Serve {
    /// Half an hour of a chat model with room to spare, as Finelog records it by default.
    pub fn healthy(job: &str, seed: u64, start_ms: i64) -> Self {
        Self {
            job: job.to_owned(),
            model: "simulated/chat-32b".to_owned(),
            seed,
            start_ms,
            seconds: 1800.0,
            replicas: 2,
            engine: EngineSettings {
                max_num_seqs: 128,
                max_num_batched_tokens: 2048,
                max_loras: 0,
                max_model_len: 32_768,
                kv_cache_tokens: 160_000,
                step_seconds: 0.032,
                token_seconds: 0.000_06,
                draft_tokens: 0,
                kv_connector: false,
            },
            traffic: Traffic {
                requests_per_second: 2.5,
                swell: 0.2,
                max_in_flight: 400,
                prompt_tokens: 700.0,
                output_tokens: 300.0,
                cached_share: 0.35,
                abandoned_share: 0.0,
                adapters: 0,
            },
            spells: Vec::new(),
            incidents: Vec::new(),
            telemetry: Telemetry {
                interval_seconds: 60.0,
                all_families: false,
                through_ray: false,
                step_rows: false,
                settings: false,
                observers: &[],
            },
            has_nodes: false,
        }
    }

    pub fn end_ms(&self) -> i64 {
        self.time_ms(self.seconds)
    }

    pub(super) fn node(&self, replica: usize) -> String {
        format!("gpu-{}-{replica}", self.seed)
    }

    pub(super) fn time_ms(&self, seconds: f64) -> i64 {
        self.start_ms + (seconds * 1000.0) as i64
    }

    pub(super) fn traffic_at(&self, time: f64) -> &Traffic {
        self.spells.iter().find(|(during, _)| during.contains(&time)).map_or(&self.traffic, |(_, traffic)| traffic)
    }
}
