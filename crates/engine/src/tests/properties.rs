//! Seeded properties: each way of computing an answer gives the same one, however the rows are stored.

use finelog_collect::{Row, RowOrder};
use finelog_store::schema::VLLM_TABLE;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::files::write_rows;
use super::fleet::{Fleet, SCRAPES, fleet};
use super::{assert_same, open, points, request, rows, settings, sql, store_of};
use crate::saved::read_query;
use crate::{Datasource, Placement, Request};

const EVERY_ROW: &str = "SELECT * FROM telemetry_deltas ORDER BY name, origin_cluster, resource_attributes_json, \
     attributes_json, timestamp_ms, previous_timestamp_ms, value, delta";

const EVERY_STEP: &str = "SELECT * FROM scheduler_steps ORDER BY timestamp_ms, resource_attributes_json, step_index";

/// `FINELOG_SEEDS` asks for a longer search.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("FINELOG_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

/// Writes `rows` shuffled, partly repeated, and split into files of each order.
fn scatter(rows: &[Row], root: &std::path::Path, first_seq: i64, random: &mut ChaCha8Rng) {
    let mut rows: Vec<Row> = rows.iter().chain(rows.choose_multiple(random, rows.len() / 5)).cloned().collect();
    // Occurrences in one millisecond are ordered by arrival, so only snapshots may move.
    let (occurrences, mut snapshots): (Vec<_>, Vec<_>) =
        rows.drain(..).partition(|row| row.kind != finelog_collect::Kind::Gauge);
    snapshots.shuffle(random);
    rows = [occurrences, snapshots].concat();
    let size = rows.len() / random.random_range(1..6) + 1;
    for (nth, chunk) in rows.chunks(size).enumerate() {
        let order = *[RowOrder::Arrival, RowOrder::Finelog, RowOrder::Time].choose(random).unwrap();
        write_rows(&root.join(VLLM_TABLE), random.random_range(0..3), first_seq + (nth * size) as i64, chunk, order);
    }
}

pub fn some_range(query: Value, fleet: &Fleet, random: &mut ChaCha8Rng) -> Request {
    let span = fleet.cadence * SCRAPES;
    let from = random.random_range(-span / 4..span / 2);
    let step = [fleet.cadence / 4, fleet.cadence * 3].choose(random).copied().unwrap();
    request(query, from, from + random.random_range(span / 8..span * 3 / 2), step).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_native_deltas_equal_their_definition_with_any_cache() {
    assert!(compare_with_definition(EVERY_ROW).await > 1000, "too few rows were compared");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_native_steps_equal_their_definition_with_any_cache() {
    assert!(compare_with_definition(EVERY_STEP).await > 200, "too few rows were compared");
}

/// Returns the number of rows.
async fn compare_with_definition(query: &str) -> usize {
    let mut compared = 0;
    for seed in seeds(16) {
        let (fleet, mut random) = (fleet(seed), ChaCha8Rng::seed_from_u64(seed));
        let root = tempfile::tempdir().unwrap();
        let (late, early): (Vec<Row>, Vec<Row>) = fleet.rows.iter().cloned().partition(|row| row.record_index % 7 == 3);
        scatter(&early, root.path(), 1, &mut random);
        let mut cramped = settings(root.path());
        cramped.limits.cache_bytes = 2000;
        let (cramped, roomy) = (Datasource::open(cramped).unwrap(), open(root.path(), Placement::Cheapest));
        // A lookback of a few scrapes makes the scan begin among them.
        let view = format!("telemetry_deltas($__timeFrom, $__timeTo, {})", random.random_range(0..4 * fleet.cadence));
        let asked = some_range(sql(&query.replace("telemetry_deltas", &view), "table"), &fleet, &mut random);
        roomy.run(&asked).await.unwrap();
        scatter(&late, root.path(), 1_000_000, &mut random);

        let expected = rows(&open(root.path(), Placement::PlainSql).run(&asked).await.unwrap());
        let cold = open(root.path(), Placement::Cheapest);
        for (cache, source) in [
            ("cold", &cold),
            ("warm", &cold),
            ("partly warm", &roomy),
            ("too small", &cramped),
            ("too small", &cramped),
        ] {
            let found = rows(&source.run(&asked).await.unwrap());
            let difference = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at));
            assert_eq!(difference.map(|at| (found.get(at), expected.get(at))), None, "seed {seed}, {cache} cache");
        }
        compared += expected.len();
    }
    compared
}

pub fn every_query() -> Vec<Value> {
    let mut queries = Vec::new();
    for metric in ["generation_tokens_total", "retries", "inter_token_latency_seconds_sum"] {
        queries.extend(
            ["increase", "total", "lifetime", "rate"].map(|function| json!({ "metric": metric, "function": function })),
        );
    }
    queries.push(json!({ "metric": "pause_seconds", "function": "mean" }));
    for (function, aggregation) in itertools::iproduct!(["avg", "min", "max", "last"], ["sum", "avg", "min", "max"]) {
        queries.push(json!({ "metric": "num_requests_running", "function": function, "aggregation": aggregation }));
    }
    for (metric, function) in itertools::iproduct!(
        ["inter_token_latency_seconds", "wait_seconds"],
        ["mean", "quantile", "share_below", "heatmap"]
    ) {
        queries.push(json!({ "metric": metric, "function": function, "quantiles": [0, 0.5, 0.9, 1], "threshold": 2 }));
    }
    queries
}

pub fn vary(mut query: Value, random: &mut ChaCha8Rng) -> Value {
    let accumulates = query["function"] != "rate" && query["aggregation"].is_null();
    query["instant"] = random.random_bool(0.3).into();
    query["bounds"] = random.random_bool(0.5).into();
    query["cumulative"] = (accumulates && random.random_bool(0.3)).into();
    query["groupBy"] =
        [json!([]), json!([]), json!(["replica"]), json!(["cluster", "job_id"])].choose(random).cloned().into();
    let filters = [
        json!([]),
        json!([]),
        json!([{ "key": "job_id", "value": "/a" }]),
        json!([{ "key": "service", "operator": "!=", "value": "other" }]),
        json!([{ "key": "replica", "operator": "!~", "value": ".*1/e0" }]),
        json!([{ "key": "attempt", "value": "0" }]),
        json!([{ "key": "attempt", "operator": "!=", "value": "0" }]),
    ];
    query["filters"] = filters.choose(random).cloned().into();
    query
}

#[tokio::test(flavor = "multi_thread")]
async fn folds_equal_their_sql() {
    let mut compared = 0;
    for seed in seeds(12) {
        let (fleet, mut random) = (fleet(seed), ChaCha8Rng::seed_from_u64(seed));
        let root = store_of(&fleet.rows);
        let (native, plain) = (open(root.path(), Placement::Cheapest), open(root.path(), Placement::PlainSql));
        for (nth, query) in (seed..).zip(every_query()) {
            if !fleet.has(&query["metric"]) {
                continue;
            }
            let query = vary(query, &mut random);
            let filters = if matches!(nth % 12, 2..=4) { query["filters"].clone() } else { json!([]) };
            let (context, asked) = (format!("seed {seed}: {query}"), some_range(query, &fleet, &mut random));
            let answer = native.run(&asked).await.unwrap_or_else(|error| panic!("{context}: {error}"));
            // Plain SQL is slow to plan, so the queries take turns at the slower checks.
            let text = match nth % 12 {
                0 => {
                    let other = plain.run(&asked).await.unwrap_or_else(|error| panic!("{context}: {error}"));
                    assert_eq!((&other.notices, other.step), (&answer.notices, answer.step), "{context}");
                    assert_same(&points(&other), &points(&answer), &context);
                    assert!(
                        other.lines().iter().map(|line| line.bounds).eq(answer.lines().iter().map(|line| line.bounds)),
                        "{context}"
                    );
                    continue;
                }
                1 => native.explain(&asked).await.unwrap().portable,
                2..=4 => native.explain(&asked).await.unwrap().sql,
                _ => answer.sql.clone(),
            };
            let query = read_query(json!({ "rawSql": text, "format": "time_series", "filters": filters }));
            if text.starts_with("-- A SQL query's filters also hide") {
                continue;
            }
            let as_sql = Request { query: query.unwrap(), ..asked };
            let other = native.run(&as_sql).await.unwrap_or_else(|error| panic!("{context}: {error}\n{text}"));
            assert_same(&points(&other), &points(&answer), &format!("{context}\n{text}"));
            compared += points(&answer).len();
        }
    }
    assert!(compared > 2000, "only {compared} points were compared");
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_do_not_depend_on_row_order_file_splits_or_repeats() {
    let mut compared = 0;
    for seed in seeds(24) {
        let (fleet, mut random) = (fleet(seed), ChaCha8Rng::seed_from_u64(seed));
        let (tidy, messy) = (store_of(&fleet.rows), tempfile::tempdir().unwrap());
        scatter(&fleet.rows, messy.path(), 1, &mut random);
        let (tidy, messy) = (open(tidy.path(), Placement::Cheapest), open(messy.path(), Placement::Cheapest));
        for query in every_query().into_iter().filter(|query| fleet.has(&query["metric"])) {
            let query = vary(query, &mut random);
            let (context, asked) = (format!("seed {seed}: {query}"), some_range(query, &fleet, &mut random));
            let answer = async |source: &Datasource| {
                points(&source.run(&asked).await.unwrap_or_else(|error| panic!("{context}: {error}")))
            };
            let expected = answer(&tidy).await;
            assert_same(&answer(&messy).await, &expected, &context);
            compared += expected.len();
        }
    }
    assert!(compared > 8000, "only {compared} points were compared");
}

#[tokio::test(flavor = "multi_thread")]
async fn steady_load_draws_a_flat_line() {
    for seed in seeds(40) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (cadence, replicas) = (*[1000, 15_000, 60_000].choose(&mut random).unwrap(), random.random_range(1..5));
        let (mut stored, now) = (Vec::new(), 30 * cadence);
        for task in 0..replicas {
            let (labels, mut time) = ([("task_id".into(), format!("{task}"))], -random.random_range(0..cadence));
            while time < now {
                stored.push(super::notation::row(
                    "counter",
                    "tokens_total",
                    &labels,
                    time,
                    (time + cadence) as f64 / 10.0,
                    0,
                ));
                stored.push(super::notation::row("gauge", "running", &labels, time, 8.0, 0));
                time += cadence + random.random_range(0..cadence / 4);
            }
        }
        let root = store_of(&stored);
        let (from, step) = (random.random_range(0..now), random.random_range(cadence / 10..cadence * 7));
        let functions = [
            ("tokens_total", "rate", 100.0),
            ("running", "avg", 8.0),
            ("running", "min", 8.0),
            ("running", "max", 8.0),
            ("running", "last", 8.0),
        ];
        for (metric, function, each) in functions {
            let asked = request(json!({ "metric": metric, "function": function }), from, now, step).unwrap();
            let first = asked.step.floor(asked.range.from()) - super::EPOCH;
            let flat: Vec<_> = (first..now)
                .step_by(step as usize)
                .map(|time| (Vec::new(), time, each * f64::from(replicas)))
                .collect();
            assert_same(
                &points(&open(root.path(), Placement::Cheapest).run(&asked).await.unwrap()),
                &flat,
                &format!("seed {seed}: {function}"),
            );
        }
    }
}
