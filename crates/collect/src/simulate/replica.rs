//! One replica through time: its process, its collector's polls, and the incidents that befall it.

use std::sync::Arc;

use finelog_vllm::requests::SERVER;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::collector::Collector;
use super::engine::Engine;
use super::serve::{Incident, Serve};
use super::traffic::Client;
use super::truth::{Finished, Truth};
use crate::Row;

/// How long a poll takes. The collector sleeps between polls, so every gap exceeds its interval by this.
const POLL_SECONDS: std::ops::Range<f64> = 0.02..0.25;

pub struct Replica {
    serve: Arc<Serve>,
    index: usize,
    random: ChaCha8Rng,
    incidents: Vec<Incident>,
    attempt: u32,
    engine: Engine,
    /// When the current process starts, which during a restart is in the future.
    started: f64,
    scraped: bool,
    collector: Collector,
    next_poll: f64,
}

impl Replica {
    pub fn new(serve: &Serve, index: usize) -> Self {
        let serve = Arc::new(serve.clone());
        let mut random = ChaCha8Rng::seed_from_u64(serve.seed);
        random.set_stream(index as u64);
        let own = serve.incidents.iter().filter(|(replica, _)| *replica == index);
        let incidents: Vec<Incident> = own.map(|(_, incident)| incident.clone()).collect();
        Self {
            engine: start_engine(&serve, &incidents, &mut random, 0.0),
            collector: Collector::new(serve.clone(), index, 0, ChaCha8Rng::from_rng(&mut random)),
            next_poll: serve.telemetry.interval_seconds * random.random::<f64>(),
            serve,
            index,
            random,
            incidents,
            attempt: 0,
            started: 0.0,
            scraped: false,
        }
    }

    /// Runs through every poll before `until_ms`.
    pub fn advance(&mut self, until_ms: i64, batches: &mut Vec<Vec<Row>>, truth: &mut Truth) {
        let until = (until_ms.saturating_sub(self.serve.start_ms) as f64 / 1000.0).min(self.serve.seconds);
        while self.next_poll < until {
            let now = self.next_poll;
            self.next_poll += self.serve.telemetry.interval_seconds + self.random.random_range(POLL_SECONDS);
            while let Some((died, back, new_attempt)) = self.restart_before(now) {
                self.run(died, batches, truth);
                self.restart(back, new_attempt);
            }
            self.run(now, batches, truth);
            self.poll(now, batches, truth);
        }
    }

    fn run(&mut self, until: f64, batches: &mut Vec<Vec<Row>>, truth: &mut Truth) {
        let observers = self.serve.telemetry.observers;
        self.engine.finished = (!observers.is_empty()).then(Vec::new);
        if self.serve.telemetry.step_rows {
            let mut steps = Vec::new();
            self.engine.run(until, |step| steps.push(step));
            batches.push(self.collector.log(&steps));
        } else {
            self.engine.run(until, |_| {});
        }
        let finished = self.engine.finished.take().unwrap_or_default();
        truth.requests.extend(finished.iter().map(|request| (self.index, self.serve.time_ms(request.ended), *request)));
        for &observer in observers {
            let is_lost = |request: &Finished| {
                let loses = |incident: &Incident| matches!(incident, Incident::LostSpans(during) if during.contains(&request.ended));
                observer == SERVER && self.incidents.iter().any(loses)
            };
            batches.push(self.collector.requests(observer, finished.iter().filter(|request| !is_lost(request))));
        }
    }

    fn poll(&mut self, now: f64, batches: &mut Vec<Vec<Row>>, truth: &mut Truth) {
        let (mut reachable, mut cut) = (now >= self.started, false);
        for incident in &self.incidents {
            match incident {
                Incident::Outage(during) if during.contains(&now) => reachable = false,
                Incident::CutScrapes(during) if during.contains(&now) => cut = true,
                _ => {}
            }
        }
        batches.push(self.collector.poll(now, reachable.then(|| self.engine.meters()), cut));
        if reachable {
            let told = self.engine.take_truth();
            truth.add(if self.scraped { told } else { told.without_timings() });
            self.scraped = true;
        }
    }

    /// If the current process dies before `time`, returns when it dies, when its successor starts, and whether that is
    /// a new attempt.
    fn restart_before(&self, time: f64) -> Option<(f64, f64, bool)> {
        let restarts = self.incidents.iter().filter_map(|incident| match incident {
            Incident::Restart { down, new_attempt } if self.started < down.start && down.start < time => {
                Some((down.start, down.end, *new_attempt))
            }
            _ => None,
        });
        restarts.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn restart(&mut self, back: f64, new_attempt: bool) {
        self.engine = start_engine(&self.serve, &self.incidents, &mut self.random, back);
        (self.started, self.scraped) = (back, false);
        self.attempt += u32::from(new_attempt);
        // A restarted Ray actor has a new worker id, even within one attempt.
        if new_attempt || self.serve.telemetry.through_ray {
            let random = ChaCha8Rng::from_rng(&mut self.random);
            self.collector = Collector::new(self.serve.clone(), self.index, self.attempt, random);
        }
    }
}

fn start_engine(serve: &Arc<Serve>, incidents: &[Incident], random: &mut ChaCha8Rng, now: f64) -> Engine {
    let client = Client::new(serve.clone(), ChaCha8Rng::from_rng(random), now);
    Engine::new(serve.engine, incidents.to_vec(), client, ChaCha8Rng::from_rng(random), now)
}
