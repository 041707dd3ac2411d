//! The client of one replica: when it sends requests, and what they ask for.

use std::f64::consts::TAU;
use std::sync::Arc;

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, StandardNormal};

use super::serve::Serve;

const SWELL_PERIOD_SECONDS: f64 = 1100.0;

/// The spread of lengths, as the deviation of their logarithm.
const LENGTH_SIGMA: f64 = 0.6;

/// Requests stop at this multiple of the mean output length, as if by `max_tokens`.
const OUTPUT_LIMIT: f64 = 2.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stop,
    Length,
    /// The client hangs up, which no finish metric records.
    Abandoned,
}

#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub at: f64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// The tokens after which the request ends.
    pub output_tokens: u64,
    pub ending: Ending,
    /// One bit that stands for its LoRA adapter, or zero.
    pub adapter: u64,
}

pub struct Client {
    serve: Arc<Serve>,
    random: ChaCha8Rng,
    /// The highest rate of requests. Candidate arrivals are drawn at this rate, and some are then discarded to give the
    /// rate that holds at their time.
    peak_rate: f64,
    next_candidate: f64,
}

impl Client {
    pub fn new(serve: Arc<Serve>, random: ChaCha8Rng, now: f64) -> Self {
        let all_traffic = serve.spells.iter().map(|(_, traffic)| traffic).chain([&serve.traffic]);
        let peak_rate =
            all_traffic.map(|traffic| traffic.requests_per_second * (1.0 + traffic.swell)).fold(0.0, f64::max);
        let mut client = Self { serve, random, peak_rate, next_candidate: now };
        client.draw_candidate();
        client
    }

    /// No request arrives before this time.
    pub fn quiet_until(&self) -> f64 {
        self.next_candidate
    }

    /// The next request sent by `now`, given how many are still open.
    pub fn next_by(&mut self, now: f64, in_flight: usize) -> Option<Arrival> {
        while self.next_candidate <= now {
            let at = self.next_candidate;
            self.draw_candidate();
            let traffic = self.serve.traffic_at(at);
            let rate = traffic.requests_per_second * (1.0 + traffic.swell * (TAU * at / SWELL_PERIOD_SECONDS).sin());
            if in_flight < traffic.max_in_flight && self.random.random::<f64>() * self.peak_rate < rate {
                return Some(self.request(at));
            }
        }
        None
    }

    fn draw_candidate(&mut self) {
        self.next_candidate += self.random.sample::<f64, _>(Exp1) / self.peak_rate;
    }

    fn request(&mut self, at: f64) -> Arrival {
        let (traffic, engine) = (*self.serve.traffic_at(at), self.serve.engine);
        // Any one request must fit the cache, or the scheduler would wait for it forever.
        let longest = (engine.max_model_len.min(engine.kv_cache_tokens) / 2).saturating_sub(engine.draft_tokens + 1);
        let prompt_tokens = self.length(traffic.prompt_tokens).min(longest).max(1);
        let limit = ((traffic.output_tokens * OUTPUT_LIMIT) as u64).min(longest).max(1);
        let wanted = self.length(traffic.output_tokens);
        let (output_tokens, ending) = if self.random.random::<f64>() < traffic.abandoned_share {
            (self.random.random_range(1..=wanted.min(limit)), Ending::Abandoned)
        } else if wanted >= limit {
            (limit, Ending::Length)
        } else {
            (wanted, Ending::Stop)
        };
        let spread = traffic.cached_share.min(1.0 - traffic.cached_share);
        let cached_share = traffic.cached_share + spread * self.random.random_range(-1.0..1.0);
        let cached_tokens = ((prompt_tokens as f64 * cached_share) as u64).min(prompt_tokens - 1);
        let adapter = if traffic.adapters > 0 { 1 << self.random.random_range(0..traffic.adapters) } else { 0 };
        Arrival { at, prompt_tokens, cached_tokens, output_tokens, ending, adapter }
    }

    fn length(&mut self, mean: f64) -> u64 {
        let normal: f64 = self.random.sample(StandardNormal);
        (mean * (LENGTH_SIGMA * normal - LENGTH_SIGMA * LENGTH_SIGMA / 2.0).exp()).max(1.0) as u64
    }
}
