//! Holds the simulator's rows, and the answers that queries give on them, to what really happened.

use std::collections::BTreeSet;

use serde_json::json;

use super::serve::Incident;
use super::*;
use crate::query::{Answer, Datasource, Query, Request};
use crate::time::{Step, TimeRange};

const START_MS: i64 = 1_785_254_400_000;

/// A short serve with preemptions, hang-ups, an outage, and a restart of each kind.
fn eventful(seed: u64) -> Serve {
    let interval = if seed.is_multiple_of(2) { 15.0 } else { 60.0 };
    let mut serve = Condition::SmallCache.serve("/test", seed, START_MS, interval);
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

async fn ask(store: &Path, serve: &Serve, query: serde_json::Value) -> Answer {
    let range = TimeRange::new(serve.start_ms, serve.end_ms() + 1000).unwrap();
    let request = Request { query: Query::from_json(query).unwrap(), range, step: Step::MINUTE };
    Datasource::at(store.to_str().unwrap()).unwrap().run(&request).await.unwrap()
}

#[test]
fn a_seed_fixes_the_rows_however_the_run_is_divided() {
    let serves = [eventful(1)];
    let whole = Simulation::new(&serves).advance(i64::MAX).rows;
    let mut simulation = Simulation::new(&serves);
    let parts: Vec<Row> = (1..=20).flat_map(|minute| simulation.advance(START_MS + minute * 60_000).rows).collect();
    assert!(whole == parts);
    assert!(whole != Simulation::new(&[eventful(3)]).advance(i64::MAX).rows);
}

#[test]
fn the_default_families_are_twelve() {
    let rows = Simulation::new(&[Serve::healthy("/test", 0, START_MS)]).advance(START_MS + 120_000).rows;
    let family =
        |name: &str| ["_bucket", "_count", "_sum"].iter().fold(name, |name, end| name.trim_end_matches(end)).to_owned();
    assert_eq!(rows.iter().map(|row| family(&row.name)).collect::<BTreeSet<_>>().len(), 12);
}

#[test]
fn steps_respect_the_limits_and_account_for_every_token() {
    let mut serve = Serve { replicas: 1, seconds: 300.0, ..Serve::healthy("/test", 0, START_MS) };
    (serve.engine.max_num_seqs, serve.engine.max_num_batched_tokens) = (12, 512);
    serve.telemetry.step_rows = true;
    let Delivery { rows, truth } = Simulation::new(&[serve]).advance(i64::MAX);
    let steps: Vec<serde_json::Value> =
        rows.iter().filter_map(|row| row.body_json.as_deref()).map(|body| body.parse().unwrap()).collect();
    let field = |name: &'static str| steps.iter().map(move |step| step[name].as_u64().unwrap());
    let peak = |a, b| field(a).zip(field(b)).map(|(a, b)| a + b).max();

    assert!(field("index").eq(0..steps.len() as u64));
    assert_eq!(peak("prefill_requests", "decode_requests"), Some(12));
    assert_eq!(peak("prefill_tokens", "decode_tokens"), Some(512));
    let last = |name: &str| rows.iter().rfind(|row| &*row.name == name).unwrap().value.unwrap() as u64;
    assert_eq!(field("decode_tokens").sum::<u64>() + last("time_to_first_token_seconds_count"), truth.generated_tokens);
}

#[tokio::test]
async fn lifetime_is_the_true_total_up_to_each_last_scrape() {
    for seed in 0..8 {
        let (store, serve) = (tempfile::tempdir().unwrap(), eventful(seed));
        let truth = write_store(store.path(), std::slice::from_ref(&serve)).unwrap();
        for (metric, total) in [
            ("generation_tokens_total", truth.generated_tokens),
            ("prompt_tokens_total", truth.prompt_tokens),
            ("e2e_request_latency_seconds_count", truth.finished_requests),
        ] {
            let answer =
                ask(store.path(), &serve, json!({"metric": metric, "function": "lifetime", "instant": true})).await;
            assert_eq!(answer.series()[0].points[0].1, total as f64, "{metric}, seed {seed}");
        }
    }
}

#[tokio::test]
async fn the_true_quantile_lies_within_the_reported_bounds() {
    for seed in 0..8 {
        let (store, mut serve) = (tempfile::tempdir().unwrap(), eventful(seed));
        // Ray withholds a histogram until its first event, so the observations of its first sample are in no delta.
        serve.telemetry.through_ray = false;
        let truth = write_store(store.path(), std::slice::from_ref(&serve)).unwrap();
        for (metric, mut timings) in [
            ("time_to_first_token_seconds", truth.first_token_seconds),
            ("request_queue_time_seconds", truth.queue_seconds),
            ("e2e_request_latency_seconds", truth.latency_seconds),
        ] {
            timings.sort_by(f64::total_cmp);
            let quantiles = [0.1, 0.5, 0.9, 0.99];
            let query = json!({"metric": metric, "quantiles": quantiles, "bounds": true, "instant": true});
            let answer = ask(store.path(), &serve, query).await;
            for quantile in quantiles {
                let edge = |bound: &str| {
                    let mut series = answer.series().iter().filter(|series| series.label("bound") == bound);
                    series.find(|series| series.label("quantile") == quantile.to_string()).unwrap().points[0].1
                };
                let exact = timings[(quantile * timings.len() as f64).ceil() as usize - 1];
                let bounds = edge("lower")..=edge("upper");
                assert!(bounds.contains(&exact), "{metric} at {quantile}, seed {seed}: {exact} is not in {bounds:?}");
            }

            let mean = ask(store.path(), &serve, json!({"metric": metric, "function": "mean", "instant": true})).await;
            let exact = timings.iter().sum::<f64>() / timings.len() as f64;
            assert!((mean.series()[0].points[0].1 / exact - 1.0).abs() < 1e-9, "mean of {metric}, seed {seed}");
        }
    }
}
