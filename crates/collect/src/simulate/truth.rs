//! What really happened, taken from the requests themselves and not from the metrics.

use serde::Serialize;

/// The work of some processes, each up to its last delivered scrape.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Truth {
    pub prompt_tokens: u64,
    pub generated_tokens: u64,
    pub finished_requests: u64,
    /// Each request's time to its first token. Like the other timings, it leaves out what came before a process's first
    /// scrape, because no delta holds that.
    pub first_token_seconds: Vec<f64>,
    pub queue_seconds: Vec<f64>,
    pub latency_seconds: Vec<f64>,
    /// Every finished request of a serve that records them, scraped or not, with its replica and its end.
    #[serde(skip)]
    pub requests: Vec<(usize, i64, Finished)>,
}

/// One finished request. Its times are in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Finished {
    /// Since the serve's start.
    pub ended: f64,
    pub queue: f64,
    pub first_token: f64,
    pub prefill: f64,
    pub decode: f64,
    pub latency: f64,
    pub prompt_tokens: u64,
    pub output_tokens: u64,
}

impl Truth {
    pub(super) fn add(&mut self, mut other: Truth) {
        self.prompt_tokens += other.prompt_tokens;
        self.generated_tokens += other.generated_tokens;
        self.finished_requests += other.finished_requests;
        self.first_token_seconds.append(&mut other.first_token_seconds);
        self.queue_seconds.append(&mut other.queue_seconds);
        self.latency_seconds.append(&mut other.latency_seconds);
    }

    pub(super) fn without_timings(self) -> Self {
        Self { first_token_seconds: Vec::new(), queue_seconds: Vec::new(), latency_seconds: Vec::new(), ..self }
    }
}
