//! Holds the answers that queries give on simulated serves to what really happened.

use std::path::Path;

use finelog_collect::simulate::{Serve, eventful_serve, write_store};
use finelog_model::answer::Answer;
use finelog_model::time::{Step, TimeRange};
use serde_json::json;

use super::open;
use crate::saved::read_query;
use crate::{Placement, Request};

const START_MS: i64 = 1_785_254_400_000;

async fn ask(store: &Path, serve: &Serve, query: serde_json::Value) -> Answer {
    let range = TimeRange::new(serve.start_ms, serve.end_ms() + 1000).unwrap();
    let request = Request { query: read_query(query).unwrap(), range, step: Step::MINUTE };
    open(store, Placement::Cheapest).run(&request).await.unwrap()
}

#[tokio::test]
async fn lifetime_is_the_true_total_up_to_each_last_scrape() {
    for seed in 0..8 {
        let (store, serve) = (tempfile::tempdir().unwrap(), eventful_serve(seed, START_MS));
        let truth = write_store(store.path(), std::slice::from_ref(&serve)).unwrap();
        for (metric, total) in [
            ("generation_tokens_total", truth.generated_tokens),
            ("prompt_tokens_total", truth.prompt_tokens),
            ("e2e_request_latency_seconds_count", truth.finished_requests),
        ] {
            let answer =
                ask(store.path(), &serve, json!({"metric": metric, "function": "lifetime", "instant": true})).await;
            assert_eq!(answer.lines()[0].points[0].1, total as f64, "{metric}, seed {seed}");
        }
    }
}

#[tokio::test]
async fn the_true_quantile_lies_within_the_reported_bounds() {
    for seed in 0..8 {
        let (store, mut serve) = (tempfile::tempdir().unwrap(), eventful_serve(seed, START_MS));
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
                    let mut series = answer.lines().iter().filter(|series| series.label("bound") == bound);
                    series.find(|series| series.label("quantile") == quantile.to_string()).unwrap().points[0].1
                };
                let exact = timings[(quantile * timings.len() as f64).ceil() as usize - 1];
                let bounds = edge("lower")..=edge("upper");
                assert!(bounds.contains(&exact), "{metric} at {quantile}, seed {seed}: {exact} is not in {bounds:?}");
            }

            let mean = ask(store.path(), &serve, json!({"metric": metric, "function": "mean", "instant": true})).await;
            let exact = timings.iter().sum::<f64>() / timings.len() as f64;
            assert!((mean.lines()[0].points[0].1 / exact - 1.0).abs() < 1e-9, "mean of {metric}, seed {seed}");
        }
    }
}
