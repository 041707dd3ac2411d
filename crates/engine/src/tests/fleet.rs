//! A seeded, unruly fleet: resets, gaps, new attempts, cut scrapes, and several spellings.

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::notation::row;
use crate::collect::Row;

pub struct Fleet {
    pub rows: Vec<Row>,
    /// Milliseconds between scrapes, roughly.
    pub cadence: i64,
}

pub const SCRAPES: i64 = 24;

pub fn fleet(seed: u64) -> Fleet {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut fleet = Fleet { rows: Vec::new(), cadence: [400, 1000, 15_000, 60_000][seed as usize % 4] };
    for task in 0..random.random_range(1..=4) {
        Replica::new(task, &mut random).run(&mut fleet, &mut random);
    }
    fleet
}

struct Replica {
    labels: Vec<(String, String)>,
    prefix: &'static str,
    /// The chance of each mishap in a scrape.
    unruly: f64,
    bounds: &'static [&'static str],
    buckets: Vec<f64>,
    tokens: f64,
    sum: f64,
}

/// Its form, its name, a label of its own, and its value.
type Sample = (&'static str, String, Option<(&'static str, &'static str)>, f64);

const LAYOUTS: [&[&str]; 3] = [&["0.1", "1", "10", "+Inf"], &["0.1", "1.0", "10.0", "Inf"], &["1", "5", "10", "+Inf"]];

impl Replica {
    fn new(task: i32, random: &mut ChaCha8Rng) -> Self {
        let job = ["/a", "/b"][task as usize % 2];
        let cluster = *["", "local", "east"].choose(random).unwrap();
        let labels = [
            ("attempt", "0"),
            ("job_id", job),
            ("task_id", &format!("{job}/{task}")),
            ("engine", "0"),
            ("cluster", cluster),
        ];
        Self {
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            prefix: ["", "vllm:", "ray_vllm_"].choose(random).unwrap(),
            unruly: *[0.0, 0.04, 0.1].choose(random).unwrap(),
            bounds: LAYOUTS.choose(random).unwrap(),
            buckets: vec![3.0; 4],
            tokens: 100.0,
            sum: 1.0,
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
                if random.random() {
                    self.labels[0].1 = scrape.to_string();
                }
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
                fleet.rows.push(row(
                    form,
                    &format!("{}{name}", self.prefix),
                    &labels,
                    stamp,
                    value,
                    fleet.rows.len() as i64,
                ));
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
