//! Seeded properties: the summary, the tiles, the charts and the marks agree with one another in any range.

use arrow::array::{Array, AsArray};
use arrow::datatypes::Float64Type;
use finelog_collect::simulate::{eventful_serve, write_store};
use finelog_model::answer::{Answer, Body, Line};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::fleet::{SCRAPES, fleet};
use super::properties::seeds;
use super::{EPOCH, open, request, rows, store_of};
use crate::{Datasource, Placement};

/// One range of one store.
struct View<'a> {
    source: &'a Datasource,
    from: i64,
    to: i64,
    step: i64,
}

impl View<'_> {
    async fn ask(&self, query: Value) -> Answer {
        self.source.run(&request(query, self.from, self.to, self.step).unwrap()).await.unwrap()
    }

    async fn tile(&self, function: &str, metric: &str, mut more: Value) -> Option<Line> {
        (more["function"], more["metric"], more["instant"]) = (function.into(), metric.into(), true.into());
        self.ask(more).await.lines().first().cloned()
    }

    async fn chart(&self, chart: &str) -> Answer {
        self.ask(json!({ "queryType": "chart", "chart": chart })).await
    }

    /// The same range as a single step, in which a chart's point stands for all of it.
    fn as_one_step(&self) -> Self {
        Self { step: 2 * EPOCH, ..*self }
    }
}

fn cell(summary: &Answer, column: &str) -> Option<f64> {
    let Body::Table(table) = &summary.body else { panic!("not a table") };
    let values = table.column_by_name(column).unwrap().as_primitive::<Float64Type>();
    (!values.is_empty() && values.is_valid(0)).then(|| values.value(0))
}

fn values<'a>(chart: &'a Answer, legend: &'a str) -> impl Iterator<Item = f64> + 'a {
    let lines = chart.lines().iter().filter(move |line| legend.is_empty() || line.legend.as_deref() == Some(legend));
    lines.flat_map(|line| line.points.iter().map(|point| point.1))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_summary_the_tiles_and_the_charts_agree() {
    let mut compared = 0;
    for seed in seeds(6) {
        let (root, serve) = (tempfile::tempdir().unwrap(), eventful_serve(seed, EPOCH));
        write_store(root.path(), std::slice::from_ref(&serve)).unwrap();
        let (source, mut random) = (open(root.path(), Placement::Cheapest), ChaCha8Rng::seed_from_u64(seed));
        let span = serve.end_ms() - EPOCH;
        for _ in 0..8 {
            let from = random.random_range(-span / 4..span * 3 / 4);
            let to = from + random.random_range(span / 8..span * 3 / 2);
            let view = View { source: &source, from, to, step: random.random_range(5_000..200_000) };
            let summary = view.ask(json!({ "queryType": "summary" })).await;
            if rows(&summary).is_empty() {
                continue;
            }
            let mut agree = |measure: &str, other: Option<f64>| {
                let own = cell(&summary, measure);
                let is_close = own.zip(other).map_or(own == other, |(a, b)| (a - b).abs() <= 1e-9 * b.abs());
                assert!(
                    is_close,
                    "seed {seed}, {from}..{to}/{}: {measure} is {own:?}, and elsewhere {other:?}",
                    view.step
                );
                compared += usize::from(own.is_some());
            };
            let number = |line: Option<Line>| line.map(|line| line.points[0].1);

            for (total, rate, metric) in [
                ("requests", "request_rate", "request_success_total"),
                ("prompt_tokens", "prompt_token_rate", "prompt_tokens_total"),
                ("generated_tokens", "generated_token_rate", "generation_tokens_total"),
            ] {
                agree(total, number(view.tile("total", metric, json!({})).await));
                agree(
                    total,
                    values(&view.ask(json!({ "metric": metric, "function": "total" })).await, "").reduce(|a, b| a + b),
                );
                // The area under the chart of a rate, over the serve's duration.
                let chart = view.ask(json!({ "metric": metric, "function": "rate" })).await;
                let width =
                    |start: i64| ((start + view.step).min(EPOCH + to) - start.max(EPOCH + from)) as f64 / 1000.0;
                let area = chart
                    .lines()
                    .first()
                    .map(|line| line.points.iter().map(|(time, rate)| rate * width(*time)).sum::<f64>());
                agree(
                    rate,
                    area.zip(cell(&summary, "duration").filter(|seconds| *seconds > 0.0))
                        .map(|(area, seconds)| area / seconds),
                );
            }
            assert!(cell(&summary, "duration").unwrap() <= (to - from) as f64 / 1000.0);
            agree(
                "kv_cache_peak",
                number(view.tile("max", "kv_cache_usage_perc", json!({ "aggregation": "max" })).await),
            );
            agree("kv_cache_peak", values(&view.chart("kv_cache").await, "maximum").reduce(f64::max));

            let whole = view.as_one_step();
            for (measure, metric) in
                [("first_token", "time_to_first_token_seconds"), ("request_latency", "e2e_request_latency_seconds")]
            {
                let tile = view.tile("quantile", metric, json!({ "quantiles": [0.99] })).await;
                agree(&format!("{measure}_p99_lower"), tile.as_ref().and_then(|line| line.bounds.unwrap().lower));
                agree(&format!("{measure}_p99_upper"), tile.as_ref().and_then(|line| line.bounds.unwrap().upper));
                agree(&format!("{measure}_p99"), number(tile));
                let chart = whole.chart(&format!("{}_latency", measure.trim_end_matches("_latency"))).await;
                for (statistic, legend) in [("mean", "average"), ("p50", "p50"), ("p99", "p99")] {
                    agree(&format!("{measure}_{statistic}"), values(&chart, legend).next());
                }
            }
            for state in ["running", "waiting"] {
                agree(&format!("{state}_mean"), values(&whole.chart("request_status").await, state).next());
            }
            let Body::Table(table) = &summary.body else { unreachable!() };
            for speed in ["prefill_speed", "decode_speed"] {
                let source = table.column_by_name(&format!("{speed}_source")).unwrap().as_string::<i32>().value(0);
                agree(speed, values(&whole.chart(speed).await, &format!("average ({source})")).next());
            }
        }
    }
    assert!(compared > 800, "only {compared} figures were compared");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_restart_and_gap_of_a_diagnosis_has_its_mark() {
    let mut marked = 0;
    for seed in seeds(40) {
        let (fleet, mut random) = (fleet(seed), ChaCha8Rng::seed_from_u64(seed));
        let root = store_of(&fleet.rows);
        let source = open(root.path(), Placement::Cheapest);
        let from = random.random_range(-2..SCRAPES / 2) * fleet.cadence;
        let view = View { source: &source, from, to: from + 2 * SCRAPES * fleet.cadence, step: 60_000 };
        let filters = json!([{ "key": "job_id", "value": "/a" }]);
        let findings = rows(&view.ask(json!({ "queryType": "diagnose", "filters": filters })).await);
        for (chart, finding) in [("restarts", "restarts |"), ("gaps", "telemetry_gaps |")] {
            let marks =
                rows(&view.ask(json!({ "queryType": "chart", "chart": chart, "filters": filters })).await).len();
            let evidence =
                findings.iter().find(|row| row.starts_with(finding)).map(|row| row.split(" | ").nth(4).unwrap());
            let counted = evidence.map_or(0, |text| text.split(' ').next().unwrap().parse().unwrap());
            assert_eq!(marks, counted, "seed {seed}: {chart}");
            marked += marks;
        }
    }
    assert!(marked > 20, "only {marked} marks were compared");
}
