//! A seeded, unruly fleet: resets, gaps, new attempts, cut scrapes, several spellings, Ray's labels, and NULLs.

use finelog_collect::Row;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::EPOCH;
use super::files::NULL;
use super::notation::row;

pub struct Fleet {
    pub rows: Vec<Row>,
    /// Milliseconds between scrapes, roughly.
    pub cadence: i64,
}

impl Fleet {
    /// Whether a query may name `metric`. One that is not vLLM's is unknown unless the fleet has a sample of it.
    pub fn has(&self, metric: &serde_json::Value) -> bool {
        let metric = metric.as_str().unwrap();
        finelog_metric::Form::known(metric).is_some()
            || self.rows.iter().any(|row| row.name.contains(metric) && row.value.is_some())
    }
}

pub const SCRAPES: i64 = 24;

pub fn fleet(seed: u64) -> Fleet {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut fleet = Fleet { rows: Vec::new(), cadence: [400, 1000, 15_000, 60_000][seed as usize % 4] };
    for task in 0..random.random_range(1..=4) {
        // The first replica goes through every way of being started and saved, whichever seeds are run.
        let (ray, is_export) =
            if task == 0 { (seed % 3, seed % 2 == 1) } else { (random.random_range(0..3), random.random()) };
        Replica::new(task, ray, is_export, &mut random).run(&mut fleet, &mut random);
    }
    fleet
}

struct Replica {
    labels: Vec<(String, String)>,
    prefix: &'static str,
    /// The chance of each mishap in a scrape.
    unruly: f64,
    /// Whether its rows have what only an export can: NULLs, and a bound that is not a number.
    is_export: bool,
    bounds: &'static [&'static str],
    buckets: Vec<f64>,
    tokens: f64,
    sum: f64,
    /// When the process began, in epoch seconds, if it says so.
    created: Option<f64>,
}

/// Its form, its name, a label of its own, and its value.
type Sample = (&'static str, String, Option<(&'static str, &'static str)>, f64);

const LAYOUTS: [&[&str]; 3] = [&["0.1", "1", "10", "+Inf"], &["0.1", "1.0", "10.0", "Inf"], &["1", "5", "10", "+Inf"]];

impl Replica {
    /// `ray` is 0 for a plain vLLM, 1 for a Ray worker, and 2 for a replica of Ray Serve.
    fn new(task: i32, ray: u64, is_export: bool, random: &mut ChaCha8Rng) -> Self {
        let job = ["/a", "/b"][task as usize % 2];
        let cluster = *["", "local", "east"].choose(random).unwrap();
        let labels = [
            ("attempt", "0"),
            ("job_id", job),
            ("task_id", &format!("{job}/{task}")),
            ("engine", "0"),
            ("cluster", cluster),
        ];
        let of_ray = [("WorkerId", "0123456789abcdef"), ("ReplicaId", "r7")];
        Self {
            labels: labels
                .iter()
                .chain(&of_ray[..ray as usize])
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
            prefix: if ray > 0 { "ray_vllm_" } else { ["", "vllm:"].choose(random).unwrap() },
            is_export,
            unruly: *[0.0, 0.04, 0.1, 0.1].choose(random).unwrap(),
            bounds: LAYOUTS.choose(random).unwrap(),
            buckets: vec![3.0; 4],
            tokens: 100.0,
            sum: 1.0,
            created: (ray == 0 && random.random()).then_some(EPOCH as f64 / 1000.0),
        }
    }

    fn run(mut self, fleet: &mut Fleet, random: &mut ChaCha8Rng) {
        let cadence = fleet.cadence;
        let mut time = random.random_range(0..2 * cadence);
        let (upgrade, scrapes) =
            (random.random_range(0..2 * SCRAPES), *[1, SCRAPES / 2, SCRAPES, SCRAPES].choose(random).unwrap());
        for scrape in 0..scrapes {
            if random.random_bool(self.unruly) {
                (self.buckets, self.tokens, self.sum) = (vec![0.0; 4], 0.0, 0.0);
                self.bounds = LAYOUTS.choose(random).unwrap();
                self.created = self.created.and(Some((EPOCH + time - 1) as f64 / 1000.0));
                // A new attempt, a new Ray worker in the same attempt, or neither.
                if let Some((_, value)) = self.labels.get_mut(*[0, 5, 9].choose(random).unwrap()) {
                    *value = scrape.to_string();
                }
            }
            if random.random_bool(self.unruly / 2.0) {
                self.bounds = LAYOUTS.choose(random).unwrap();
            }
            for _ in 0..random.random_range(0..4) {
                let first = random.random_range(0..4);
                self.buckets[first..].iter_mut().for_each(|bucket| *bucket += 1.0);
                self.sum += random.random_range(-1.0..4.0);
                self.tokens += random.random_range(0.0..50.0);
            }
            let mut samples = self.samples(scrape >= upgrade, scrape <= upgrade + 3, random);
            if random.random_bool(self.unruly) {
                samples.truncate(random.random_range(0..samples.len()));
            } else if random.random_bool(self.unruly) {
                samples.remove(random.random_range(0..samples.len()));
            }
            let mut stamp = time;
            for (form, name, own, value) in samples {
                let own = own.map(|(key, value)| (key.into(), value.into()));
                let labels = [&self.labels[..], own.as_slice()].concat();
                let mut row =
                    row(form, &format!("{}{name}", self.prefix), &labels, stamp, value, fleet.rows.len() as i64);
                if self.is_export {
                    row.service = NULL.into();
                    row.unit = (form == "gauge").then(|| NULL.into());
                    row.value = row.value.filter(|_| !random.random_bool(self.unruly / 10.0));
                }
                fleet.rows.push(row);
                stamp += random.random_range(0..=(cadence / 100).min(40));
            }
            for index in 0..random.random_range(0..3) {
                let body = format!(r#"{{"index":{index},"decode_tokens":{}}}"#, random.random_range(0..2));
                let step = row("event", "iteration", &self.labels, time, 0.0, fleet.rows.len() as i64);
                fleet.rows.push(Row { value: None, body_json: Some(body), ..step });
            }
            time += cadence
                + random.random_range(0..cadence / 20)
                + if random.random_bool(self.unruly) { 7 * cadence } else { 0 };
        }
    }

    fn samples(&self, new_name: bool, old_name: bool, random: &mut ChaCha8Rng) -> Vec<Sample> {
        let mut samples = vec![("counter", "generation_tokens_total".into(), None, self.tokens)];
        samples.extend(self.created.map(|time| ("gauge", "generation_tokens_created".into(), None, time)));
        for model in ["small", "large"] {
            let level = f64::from(random.random_range(0..9)) / 2.0;
            samples.push(("gauge", "num_requests_running".into(), Some(("model_name", model)), level));
        }
        if self.prefix.starts_with("ray") {
            samples.push(("gauge", "generation_tokens".into(), None, self.tokens));
        }
        for _ in 0..random.random_range(0..3) {
            samples.push(("delta", "retries".into(), None, f64::from(random.random_range(1..4))));
            samples.push(("observation", "wait_seconds".into(), None, random.random_range(0.0..9.0)));
        }
        samples.push(("summary", "pause_seconds_count".into(), None, self.buckets[3]));
        samples.push(("summary", "pause_seconds_sum".into(), None, self.sum));
        if self.is_export {
            samples.push(("histogram", "inter_token_latency_seconds_bucket".into(), Some(("le", "NaN")), 1.0));
        }
        let families = [(new_name, "inter_token_latency_seconds"), (old_name, "time_per_output_token_seconds")];
        for (_, family) in families.into_iter().filter(|(exported, _)| *exported) {
            samples.extend(
                self.bounds
                    .iter()
                    .zip(&self.buckets)
                    .map(|(le, count)| ("histogram", format!("{family}_bucket"), Some(("le", *le)), *count)),
            );
            samples.push(("histogram", format!("{family}_count"), None, self.buckets[3]));
            samples.push(("histogram", format!("{family}_sum"), None, self.sum));
        }
        samples
    }
}
