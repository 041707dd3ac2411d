//! Serves of many shapes and sizes, each given one cause of trouble or none.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::serve::{Incident, Serve, Traffic};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Condition {
    /// Nothing is wrong
    Healthy,
    /// The KV cache holds about half of what the traffic needs
    SmallCache,
    /// max_num_seqs is about half of what the traffic needs
    LowSequenceLimit,
    /// The client sends a request only now and then
    SlowClient,
    /// One replica computes two to three times slower
    SlowReplica,
    /// Prompts are far longer than their answers
    LongPrompts,
    /// The client hangs up on some requests
    ImpatientClient,
    /// One replica dies and comes back
    Crash,
    /// One replica cannot be scraped for some minutes
    CollectorOutage,
    /// The collectors start to lose the end of each scrape
    CutScrapes,
    /// One replica takes no step for some minutes
    Hang,
    /// Other work slows every replica four to six times, from about the middle on
    BusyHost,
    /// max_num_batched_tokens is about half of what the traffic needs
    LowTokenBudget,
    /// max_loras is a few, and the traffic uses dozens of adapters
    FewAdapterSlots,
    /// The same, but the engine's settings are not stored
    UnreportedLimit,
    /// The serve is scraped once
    SingleScrape,
}

impl Condition {
    /// A twenty-minute serve in this condition. The seed picks its model, load, features and idle ends.
    pub fn serve(self, job: &str, seed: u64, start_ms: i64, interval_seconds: f64) -> Serve {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut serve = Serve { seconds: 1200.0, ..Serve::healthy(job, seed, start_ms) };
        serve.replicas = random.random_range(1..=3);
        serve.telemetry.interval_seconds = interval_seconds;
        serve.telemetry.all_families = random.random_bool(0.2);
        serve.telemetry.through_ray = random.random_bool(0.25);

        let Serve { engine, traffic, telemetry, .. } = &mut serve;
        engine.step_seconds = random.random_range(0.015..0.06);
        engine.token_seconds = engine.step_seconds / random.random_range(500.0..900.0);
        engine.draft_tokens = if random.random_bool(0.25) { 2 } else { 0 };
        traffic.output_tokens = random.random_range(150.0..500.0);
        traffic.prompt_tokens = traffic.output_tokens * random.random_range(0.5..3.5);
        // By Little's law, this rate keeps about `batch` requests running.
        let batch: f64 = random.random_range(10.0..45.0);
        let tokens_per_step = if engine.draft_tokens > 0 { 2.2 } else { 1.0 };
        traffic.requests_per_second = batch * tokens_per_step / (traffic.output_tokens * engine.step_seconds * 1.25);
        traffic.max_in_flight = (batch * 3.0) as usize;
        let needed_tokens = batch * (traffic.prompt_tokens + traffic.output_tokens / 2.0);
        engine.kv_cache_tokens = (needed_tokens * random.random_range(4.0..8.0)) as u64;
        engine.max_num_seqs = 256;

        let onset = random.random_range(400.0..650.0);
        match self {
            Self::Healthy => {}
            Self::SmallCache => engine.kv_cache_tokens = (needed_tokens * random.random_range(0.4..0.65)) as u64,
            Self::LowSequenceLimit => engine.max_num_seqs = (batch * random.random_range(0.4..0.65)) as usize,
            Self::SlowClient => traffic.requests_per_second *= random.random_range(0.2..0.9) / batch,
            Self::SlowReplica => {
                serve.replicas += 1;
                serve.incidents.push((1, Incident::Slow { from: 0.0, factor: random.random_range(2.0..3.0) }));
            }
            Self::LongPrompts => {
                traffic.prompt_tokens = random.random_range(4000.0..8000.0);
                traffic.output_tokens = random.random_range(60.0..150.0);
                traffic.cached_share = 0.05;
                let prefill_share = random.random_range(0.6..0.85);
                traffic.requests_per_second = prefill_share / (traffic.prompt_tokens * engine.token_seconds);
                engine.kv_cache_tokens = 2_000_000;
            }
            Self::ImpatientClient => traffic.abandoned_share = random.random_range(0.15..0.35),
            Self::Crash => {
                let down = onset..onset + random.random_range(20.0..200.0);
                serve.incidents.push((0, Incident::Restart { down, new_attempt: random.random_bool(0.5) }));
            }
            Self::CollectorOutage => {
                serve.incidents.push((0, Incident::Outage(onset..onset + random.random_range(150.0..400.0))));
            }
            Self::CutScrapes => {
                serve.incidents.extend((0..serve.replicas).map(|replica| (replica, Incident::CutScrapes(onset..1e9))));
            }
            Self::Hang => serve.incidents.push((0, Incident::Hang(onset..onset + random.random_range(200.0..400.0)))),
            Self::BusyHost => {
                let slow = Incident::Slow { from: onset, factor: random.random_range(4.0..6.0) };
                serve.incidents.extend((0..serve.replicas).map(|replica| (replica, slow.clone())));
            }
            Self::LowTokenBudget => {
                (engine.draft_tokens, telemetry.settings) = (0, true);
                traffic.requests_per_second /= tokens_per_step;
                let computed = traffic.prompt_tokens * (1.0 - traffic.cached_share);
                let needed = batch * (1.0 + computed / traffic.output_tokens);
                engine.max_num_batched_tokens = (needed * random.random_range(0.4..0.65)) as u64;
            }
            Self::FewAdapterSlots | Self::UnreportedLimit => {
                (engine.max_loras, traffic.adapters) = (random.random_range(2..=3), random.random_range(32..=64));
                telemetry.settings = self == Self::FewAdapterSlots;
            }
            Self::SingleScrape => return Serve { seconds: interval_seconds, ..serve },
        }

        if random.random_bool(0.5) {
            let idle = Traffic { requests_per_second: 0.0, ..serve.traffic };
            serve.spells = vec![(0.0..random.random_range(30.0..200.0), idle), (1050.0..serve.seconds, idle)];
        }
        serve
    }
}

/// A short serve with preemptions, hang-ups, an outage, and a restart of each kind.
pub fn eventful_serve(seed: u64, start_ms: i64) -> Serve {
    let interval = if seed.is_multiple_of(2) { 15.0 } else { 60.0 };
    let mut serve = Condition::SmallCache.serve("/test", seed, start_ms, interval);
    serve.replicas = 2;
    serve.spells.clear();
    serve.traffic.abandoned_share = 0.05;
    serve.incidents = vec![
        (0, Incident::Restart { down: 500.0..530.0, new_attempt: false }),
        (1, Incident::Outage(200.0..600.0)),
        (1, Incident::Restart { down: 800.0..900.0, new_attempt: true }),
    ];
    serve
}
