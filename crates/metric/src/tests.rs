//! Folds samples that are held in memory, and holds the answers to ones that are worked out by brute force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use finelog_model::budget::Budget;
use finelog_model::chunk::Samples;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::limits::Limits;
use finelog_model::read::InMemory;
use finelog_model::series::IdentityColumns;
use finelog_model::time::{Step, TimeRange};
use finelog_vllm::spelling;
use rand::prelude::*;
use serde_json::json;

use crate::{Aggregation, Folded, Function, Input, MetricQuery, Plan};

const METRIC: &str = "level";

/// Adds a series of `kind` for the process `task`, in chunks of `chunk` samples.
fn add(reader: &mut InMemory, kind: &str, task: usize, samples: &[(i64, f64)], chunk: usize) {
    let resource_json = json!({ "task_id": task.to_string() }).to_string();
    let columns = IdentityColumns {
        name: METRIC,
        cluster: "",
        service: "vllm",
        kind,
        resource_json: &resource_json,
        attributes_json: "{}",
    };
    add_series(reader, columns, samples, chunk);
}

fn add_series(reader: &mut InMemory, columns: IdentityColumns, samples: &[(i64, f64)], chunk: usize) {
    let series = Arc::new(spelling::identify(columns));
    for samples in samples.chunks(chunk) {
        let (times, values) = samples.iter().copied().unzip();
        reader.add(&series, Samples { times, values, deliveries: Vec::new() });
    }
}

fn query(function: Function) -> MetricQuery {
    MetricQuery { metric: METRIC.into(), function: Some(function), ..MetricQuery::default() }
}

async fn fold(reader: &InMemory, query: &MetricQuery, to: i64, step: i64, budget: &Budget) -> Result<(Plan, Folded)> {
    let range = TimeRange::new(0, to)?;
    let input = Input::read(reader, METRIC, &[], range, true, budget).await?;
    let plan = Plan::new(query, &input.forms, range, Step::new(step)?, 0)?;
    let (folded, _) = input.fold(&plan, budget).await?;
    Ok((plan, folded))
}

/// The points of each line.
async fn answer(
    reader: &InMemory,
    query: &MetricQuery,
    to: i64,
    step: i64,
    budget: &Budget,
) -> Result<Vec<Vec<(i64, f64)>>> {
    let (plan, folded) = fold(reader, query, to, step, budget).await?;
    let mut lines = folded.finish(&plan, budget).await?;
    lines.sort(&plan);
    Ok(lines.lines.into_iter().map(|line| line.points).collect())
}

#[tokio::test]
async fn the_average_of_a_sum_of_gauges_is_that_of_every_millisecond() {
    for seed in 0..20 {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        let (mut reader, mut totals) = (InMemory::default(), vec![0.0; 3000]);
        for task in 0..random.random_range(1..6) {
            // Each series has a sample at both ends, and so covers the whole range.
            let times =
                (0..3000).filter(|time| *time == 0 || *time == 2999 || random.random_bool(0.3)).collect::<Vec<i64>>();
            let samples: Vec<(i64, f64)> =
                times.into_iter().map(|time| (time, random.random_range(0..50).into())).collect();
            for (time, total) in (0..).zip(&mut totals) {
                *total += samples.iter().find(|sample| sample.0 > time).unwrap_or(&samples[samples.len() - 1]).1;
            }
            add(&mut reader, "gauge", task, &samples, random.random_range(1..400));
        }
        let expected = (0..).step_by(500).zip(totals.chunks(500).map(|step| step.iter().sum::<f64>() / 500.0));
        let found = answer(&reader, &query(Function::Avg), 3000, 500, &Budget::unlimited()).await.unwrap();
        assert_eq!(found, [expected.collect::<Vec<_>>()], "seed {seed}");
    }
}

#[tokio::test]
async fn a_heatmap_counts_the_observations_of_each_step_across_chunks_and_restarts() {
    const BOUNDS: [&str; 3] = ["1", "2", "+Inf"];
    for seed in 0..50 {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        let (step, chunk) = (*[5000, 20_000, 95_000].choose(&mut random).unwrap(), random.random_range(1..40));
        let (mut snapshots, mut totals) = (BOUNDS.map(|_| Vec::new()), [0.0; 3]);
        let mut expected = BOUNDS.map(|_| BTreeMap::new());
        // The first chunk is read in part. There is no lookback, so the scrape at 0 has no delta.
        for time in (-100_000..400_000).step_by(5000) {
            let restarts = totals[2] > 30.0 && random.random_bool(0.05);
            let observed = BOUNDS.map(|_| f64::from(random.random_range(1..9)));
            for bucket in 0..3 {
                totals[bucket] = observed[..=bucket].iter().sum::<f64>() + if restarts { 0.0 } else { totals[bucket] };
                snapshots[bucket].push((time, totals[bucket]));
                if !restarts && (1..380_000).contains(&time) {
                    *expected[bucket].entry(time / step * step).or_insert(0.0) += observed[bucket];
                }
            }
        }
        let mut reader = InMemory::default();
        let buckets = BOUNDS.iter().zip(&snapshots).map(|(le, samples)| ("level_bucket", Some(le), samples));
        for (name, le, samples) in buckets.chain([("level_count", None, &snapshots[2])]) {
            let attributes =
                json!({ "le": le, "source_kind": "histogram", "source_temporality": "cumulative_snapshot" });
            let attributes_json = &attributes.to_string();
            let columns =
                IdentityColumns { name, cluster: "", service: "", kind: "gauge", resource_json: "{}", attributes_json };
            add_series(&mut reader, columns, samples, chunk);
        }
        let found = answer(&reader, &query(Function::Heatmap), 380_000, step, &Budget::unlimited()).await.unwrap();
        assert_eq!(found, expected.map(Vec::from_iter), "seed {seed}");
    }
}

/// Ten gauges of 20,000 samples each, a second apart.
fn many_samples() -> InMemory {
    let mut reader = InMemory::default();
    for task in 0..10 {
        let samples: Vec<(i64, f64)> = (0..20_000).map(|nth| (nth * 1000 + task as i64, 3.0)).collect();
        add(&mut reader, "gauge", task, &samples, 5000);
    }
    reader
}

#[tokio::test]
async fn gauges_take_little_more_memory_than_their_chunks() {
    let reader = many_samples();
    let limited = |bytes_per_sample: usize| {
        Budget::alone(Limits { memory_bytes: 200_000 * bytes_per_sample, ..Limits::default() })
    };
    for function in [Function::Avg, Function::Max, Function::Last] {
        let query = MetricQuery { aggregation: Some(Aggregation::Max), instant: true, ..query(function) };
        assert_eq!(answer(&reader, &query, 20_000_000, 1, &limited(6)).await.unwrap(), [[(0, 3.0)]]);
        assert_eq!(answer(&reader, &query, 20_000_000, 1, &limited(4)).await.unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[tokio::test]
async fn a_fold_stops_when_it_is_out_of_time_or_cancelled() {
    let (reader, query) = (many_samples(), query(Function::Avg));
    let late = Budget::alone(Limits { timeout: Duration::ZERO, ..Limits::default() });
    assert_eq!(fold(&reader, &query, 20_000_000, 60_000, &late).await.err().unwrap().kind(), ErrorKind::Timeout);

    let budget = Budget::unlimited();
    let (plan, folded) = fold(&reader, &query, 20_000_000, 60_000, &budget).await.unwrap();
    let (guard, finish) = (budget.cancel_on_drop(), folded.finish(&plan, &budget));
    // A task yields after 128 checkpoints. Spending most of them here makes it yield in the middle of the gauges.
    tokio::task::yield_now().await;
    for _ in 0..100 {
        tokio::task::coop::consume_budget().await;
    }
    let (outcome, ()) = tokio::join!(biased; finish, async { drop(guard) });
    assert_eq!(outcome.unwrap_err().to_string(), "the query was cancelled");
}

#[tokio::test]
async fn the_statistics_of_observations_are_exact() {
    let mut reader = InMemory::default();
    add(&mut reader, "histogram", 0, &[(1, 4.0), (2, 1.0), (25, 7.0)], 9);
    add(&mut reader, "histogram", 1, &[(3, 2.0), (4, 0.0)], 9);
    let ask = async |query| answer(&reader, &query, 30, 10, &Budget::unlimited()).await.unwrap();
    let median = MetricQuery { quantiles: vec![0.5], ..query(Function::Quantile) };

    assert_eq!(ask(query(Function::Mean)).await, [[(0, 1.75), (20, 7.0)]]);
    assert_eq!(
        ask(MetricQuery { threshold: Some(2.0), ..query(Function::ShareBelow) }).await,
        [[(0, 0.75), (20, 0.0)]]
    );
    assert_eq!(ask(median.clone()).await, [[(0, 1.5), (20, 7.0)]]);
    assert_eq!(ask(MetricQuery { cumulative: true, ..median }).await, [[(0, 1.5), (10, 1.5), (20, 2.0)]]);
    // The buckets 0, 1, 2, 4 and 8.
    assert_eq!(ask(query(Function::Heatmap)).await, [[(0, 1.0)], [(0, 1.0)], [(0, 1.0)], [(0, 1.0)], [(20, 1.0)]]);
}
