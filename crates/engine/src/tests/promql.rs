//! How a store's rows become PromQL's series, and what a panel gets. The language is tested in its own crate.

use finelog_model::answer::{Answer, Body};
use finelog_model::notice::Code;
use finelog_model::time::{Step, TimeRange, now_ms};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{EPOCH, notation, open, rows, store_of};
use crate::promql::{Listing, SeriesSelector};
use crate::saved::read_query;
use crate::{Datasource, Placement, Request, for_alert};

/// A whole hour that is long past.
const PAST: i64 = 1_767_225_600_000;

struct Fixture {
    source: Datasource,
    origin: i64,
    _root: tempfile::TempDir,
}

/// Series in the notation of tests/cases, whose time 0 is `origin`.
fn store(origin: i64, lines: &[&str]) -> Fixture {
    let mut all = Vec::new();
    lines.iter().for_each(|line| notation::add_series(line, &mut all));
    all.iter_mut().for_each(|row| row.timestamp_ms += origin - EPOCH);
    let root = store_of(&all);
    Fixture { source: open(root.path(), Placement::Cheapest), origin, _root: root }
}

impl Fixture {
    async fn ask(&self, mut query: Value, from: i64, to: i64, step: i64) -> Answer {
        query["queryType"] = "promql".into();
        let range = TimeRange::new(self.origin + from * 1000, self.origin + to * 1000).unwrap();
        let request = Request { query: read_query(query).unwrap(), range, step: Step::new(step * 1000).unwrap() };
        self.source.run(&request).await.unwrap()
    }

    /// Each line as `LEGEND = SECOND:VALUE ...`.
    fn text(&self, answer: &Answer) -> Vec<String> {
        let point =
            |(time, value): &(i64, f64)| format!("{}:{}", (time - self.origin) / 1000, (value * 1e6).round() / 1e6);
        let lines = answer.lines().iter();
        lines
            .map(|line| format!("{} = {}", line.legend.as_deref().unwrap(), line.points.iter().map(point).join(" ")))
            .collect()
    }

    async fn at(&self, second: i64, expr: &str, legend: &str) -> Vec<String> {
        self.text(&self.ask(json!({ "expr": expr, "instant": true, "legend": legend }), second - 60, second, 15).await)
    }

    async fn over(&self, from: i64, to: i64, step: i64, expr: &str) -> Vec<String> {
        self.text(&self.ask(json!({ "expr": expr, "legend": "it" }), from, to, step).await)
    }
}

fn codes(answer: &Answer) -> Vec<Code> {
    answer.notices.iter().map(|notice| notice.code).collect()
}

#[tokio::test]
async fn a_selector_gets_each_series_once_under_the_spelling_that_it_used() {
    let store = store(
        PAST,
        &[
            "gauge kv_cache_usage_perc{job_id=a} = 0.5",
            "gauge vllm:gpu_cache_usage_perc{job_id=a} = 0.5",
            "gauge prometheus_source_available{job_id=a} = 1",
            "gauge ray_other{job_id=a,source_kept=true} = 7",
        ],
    );
    for (selector, name) in [
        ("vllm:kv_cache_usage_perc", "vllm:kv_cache_usage_perc"),
        ("ray_vllm_gpu_cache_usage_perc", "ray_vllm_gpu_cache_usage_perc"),
        ("{__name__=~'vllm:(kv|gpu)_cache.*'}", "vllm:kv_cache_usage_perc"),
        ("{__name__=~'vllm:gpu_cache_usage_perc|vllm:kv_cache_usage_perc'}", "vllm:kv_cache_usage_perc"),
        ("{__name__=~'ray_vllm_.+'}", "ray_vllm_kv_cache_usage_perc"),
    ] {
        assert_eq!(store.at(0, selector, "{{__name__}}").await, [format!("{name} = 0:0.5")]);
    }
    assert_eq!(store.at(0, "{job='a', __name__!~'vllm:.*'}", "{{__name__}}").await, ["up = 0:1", "ray_other = 0:7"]);
    assert_eq!(store.at(0, "up or vllm:ray_other", "{{__name__}}").await, ["up = 0:1"]);
    let names = store.source.promql_label_values("__name__", Listing::new(&[], TimeRange::ALL)).await.unwrap();
    assert_eq!(names, ["ray_other", "up", "vllm:kv_cache_usage_perc"]);
}

#[tokio::test]
async fn a_stored_label_wins_over_a_derived_one() {
    let store = store(
        PAST,
        &[
            "gauge g{job_id=/a,task_id=/a/0,engine=0} = 1",
            "gauge g{job_id=/b,job=own,instance=h:1,replica=r,cluster=eu} = 2",
        ],
    );
    let listing = Listing::new(&[SeriesSelector::parse("g").unwrap()], TimeRange::ALL);
    assert_eq!(
        store.source.promql_series(listing).await.unwrap().iter().map(ToString::to_string).collect_vec(),
        [
            r#"{__name__="g", cluster="eu", instance="h:1", job="own", job_id="/b", replica="r"}"#,
            r#"{__name__="g", cluster="local", engine="0", instance="/a/0", job="/a", job_id="/a", task_id="/a/0"}"#,
        ]
    );
    assert_eq!(store.at(0, "g{job='/b'} or g{source_kind='gauge'} or g{replica='r'}", "{{job}}").await, ["own = 0:2"]);
}

#[tokio::test]
async fn repeats_count_once_and_amounts_add_up_from_their_beginning() {
    let store = store(PAST, &["counter c_total = 0 15! 30!", "delta d_total = 0:5 3600:1 3615:2! 3615:4"]);
    assert_eq!(store.at(30, "count_over_time(c_total[1m])", "it").await, ["it = 30:3"]);
    assert_eq!(store.over(3600, 3630, 15, "d_total").await, ["it = 3600:6 3615:12 3630:12"]);
}

#[tokio::test]
async fn a_histograms_scrape_has_one_time_and_counts_only_whole() {
    let whole = "histogram h{job_id=a} le 1,+Inf spread 0.004 = 0,0/0/0 1,2/2/3 5,_/6/9 6,8/8/12";
    let store = store(PAST, &[whole, "histogram cut{job_id=a} le 1,+Inf = 1,_/2/3 1,_/2/3"]);
    // The row of +Inf is stamped 4 ms after each step.
    let answer =
        store.ask(json!({ "expr": "h_bucket{le='+Inf'} - on () h_bucket{le='1'}", "legend": "it" }), 0, 45, 15).await;
    assert_eq!(store.text(&answer), ["it = 0:0 15:1 30:1 45:2"]);
    assert_eq!(codes(&answer), [Code::SkippedScrapes]);
    let answer = store.ask(json!({ "expr": "cut_bucket" }), 0, 45, 15).await;
    assert!(answer.body.is_empty() && for_alert(answer).is_err());
}

#[tokio::test]
async fn a_series_is_stale_from_the_first_scrape_that_it_missed() {
    let store = store(
        PAST,
        &[
            "gauge prometheus_source_available{job_id=failed} = 1 1 0 1 1",
            "gauge g{job_id=failed} = 1 2 _ 4",
            "gauge prometheus_source_available{job_id=slow} = 1 1 _ 1 1",
            "gauge g{job_id=slow} = 1 2 _ 4 5",
            "gauge g{job_id=slow,pod=left} = 1 _ _ 4 5",
            "gauge g{job_id=slow,pod=federated} = 7:1 67:2",
            "gauge g{job_id=failed,late=yes} = 1 60:2",
            "gauge g{job_id=outage} = 1 2 900:3",
        ],
    );
    assert_eq!(store.over(0, 90, 15, "g{job='failed', late=''}").await, ["it = 0:1 15:2 45:4"]);
    assert_eq!(store.over(0, 90, 15, "g{late='yes'}").await, ["it = 0:1 60:2"]);
    assert_eq!(store.over(0, 90, 15, "g{job='slow', pod=''}").await, ["it = 0:1 15:2 30:2 45:4 60:5"]);
    assert_eq!(store.over(0, 60, 15, "g{pod='left'}").await, ["it = 0:1 45:4 60:5"]);
    assert_eq!(store.over(15, 75, 30, "g{pod='federated'}").await, ["it = 30:1 60:1"]);
    assert_eq!(store.over(0, 90, 15, "g{job='outage'}").await, ["it = 0:1 15:2"]);
    // The range's end does not make a series stale.
    assert_eq!(store.at(35, "g{job='slow', pod=''}", "it").await, ["it = 35:2"]);
}

#[tokio::test]
async fn a_replaced_replica_is_never_added_to_its_successor() {
    for origin in [PAST, now_ms() / 60_000 * 60_000 - 120_000] {
        let store = store(
            origin,
            &[
                "gauge num_requests_running{job_id=a,task_id=a/0,attempt=0} every 60 = 8 8",
                "gauge num_requests_running{job_id=a,task_id=a/0,attempt=1} = 80:3 100:3",
            ],
        );
        assert_eq!(store.over(60, 100, 20, "sum(vllm:num_requests_running)").await, ["it = 60:8 80:3 100:3"]);
        assert_eq!(store.over(60, 100, 20, "vllm:num_requests_running{attempt='0'}").await, ["it = 60:8"]);
    }
}

#[tokio::test]
async fn rows_that_may_only_be_late_do_not_end_a_series() {
    let store = store(
        now_ms() - 150_000,
        &[
            "gauge num_requests_running{job_id=a,task_id=gone} = 1 1",
            "gauge num_requests_running{job_id=a,task_id=late} = 2 2 2 2 2 2",
            "gauge num_requests_running{job_id=a,task_id=prompt} = 4 4 4 4 4 4 4 4 4",
        ],
    );
    assert_eq!(store.at(150, "sum(vllm:num_requests_running)", "it").await, ["it = 150:6"]);
}

#[tokio::test]
async fn the_rate_interval_follows_the_scrapes_and_a_short_window_is_warned_of() {
    let store = store(
        PAST,
        &["counter slow_total every 60.2 = 602 1204 1806 2408 3010 3612", "counter fast_total every 5 = 0 5 10 15"],
    );
    for (name, window) in [("slow", "240s"), ("fast", "20s")] {
        let answer = store.ask(json!({ "expr": format!("rate({name}_total[$__rate_interval])") }), 0, 300, 15).await;
        assert!(answer.sql.ends_with(&format!("[{window}])")) && answer.notices.is_empty(), "{answer:?}");
    }
    assert_eq!(store.at(300, "rate(slow_total[$__rate_interval])", "it").await, ["it = 300:10"]);
    let answer = store.ask(json!({ "expr": "rate(slow_total[1m])" }), 0, 300, 15).await;
    assert_eq!(codes(&answer), [Code::ShortWindow]);
}

#[tokio::test]
async fn filters_narrow_every_selector_and_an_empty_answer_says_why() {
    let store =
        store(PAST, &["gauge g{job_id=a,engine=0} = 1", "gauge g{job_id=a,engine=1} = 2", "gauge g{job_id=b} = 4"]);
    let filtered = |key, value| {
        let filters = json!([{ "key": key, "operator": "=", "value": value }]);
        json!({ "expr": "sum(g) * sum(g)", "instant": true, "adHocFilters": filters })
    };
    assert_eq!(store.text(&store.ask(filtered("job", "a"), -1, 0, 1).await), ["sum(g) * sum(g) = 0:9"]);
    assert_eq!(store.text(&store.ask(filtered("replica", "e1"), -1, 0, 1).await), ["sum(g) * sum(g) = 0:4"]);
    let empty = store.ask(filtered("job", "c"), -1, 0, 1).await;
    assert_eq!(empty.notices[0].text, "The range has no series of g that passes the tests on job.");
    assert_eq!(store.at(0, "g{job='a'}", "").await, [r#"g{engine="0"} = 0:1"#, r#"g{engine="1"} = 0:2"#]);
}

#[tokio::test]
async fn a_value_can_be_a_table_a_heatmap_or_a_variables_options() {
    let store = store(PAST, &["histogram h{job_id=a} le 2,10,+Inf = 1,3,7/7/9 2,6,14/14/18"]);
    let heatmap = store.ask(json!({ "expr": "sum by (le) (h_bucket)", "resultFormat": "heatmap" }), 0, 15, 15).await;
    assert_eq!(store.text(&heatmap), ["2 = -15:1 0:2", "10 = -15:2 0:4", "+Inf = -15:4 0:8"]);
    let table =
        store.ask(json!({ "expr": "sum by (job) (h_sum)", "resultFormat": "table", "instant": true }), 0, 15, 15).await;
    assert_eq!(rows(&table), ["2026-01-01T00:00:15Z | a | 18.0"]);
    for (expr, options) in [
        ("label_values(h_bucket{job='a', le!='2'}, le)", vec!["+Inf", "10"]),
        ("label_values(job)", vec!["a"]),
        ("label_names(h_sum)", vec!["__name__", "cluster", "job", "job_id"]),
        ("metrics(_(sum|count))", vec!["vllm:h_count", "vllm:h_sum"]),
        ("query_result(sum by (job) (h_count))", vec!["{job=\"a\"} 14 1767225615000"]),
    ] {
        let answer = store.ask(json!({ "expr": expr }), 0, 15, 15).await;
        assert!(matches!(answer.body, Body::Table(_)) && rows(&answer) == options, "{expr}: {:?}", rows(&answer));
    }
}

#[tokio::test]
async fn the_rate_interval_suits_the_slowest_pace_but_not_an_outage() {
    let samples = |times: Vec<i64>| times.iter().map(|time| format!("{time}:{time}")).join(" ");
    let slowing = samples((0..40).map(|nth| nth * 5).chain((4..14).map(|nth| nth * 60)).collect());
    let paused = samples((0..20).chain(100..120).map(|nth| nth * 5).collect());
    let store =
        store(PAST, &[&format!("counter slowing_total = {slowing}"), &format!("counter paused_total = {paused}")]);
    for (name, window) in [("slowing", "[240s])"), ("paused", "[20s])")] {
        let answer = store.ask(json!({ "expr": format!("rate({name}_total[$__rate_interval])") }), 0, 780, 15).await;
        assert!(answer.sql.ends_with(window), "{}", answer.sql);
    }
}

#[tokio::test]
async fn what_a_row_stores_can_be_selected_whatever_it_is_called() {
    let store = store(
        PAST,
        &["gauge g{source_app=a,replica=r7} = 1", "gauge g{source_app=b} = 2", "gauge gpu_cache_usage_perc = 3"],
    );
    assert_eq!(store.at(0, "g", "{{source_app}}").await, ["a = 0:1", "b = 0:2"]);
    assert_eq!(store.at(0, "{__name__=~'.*gpu_cache.*'}", "{{__name__}}").await, ["vllm:gpu_cache_usage_perc = 0:3"]);
    let filters = json!([{ "key": "replica", "operator": "=", "value": "r7" }]);
    let answer = store.ask(json!({ "expr": "sum(g)", "instant": true, "adHocFilters": filters }), -1, 0, 1).await;
    assert_eq!(store.text(&answer), ["sum(g) = 0:1"]);
}

#[tokio::test]
async fn a_table_that_would_repeat_a_long_label_too_often_is_refused() {
    let expr = format!("label_replace(vector(1), 'a', '{}', '', '')", "x".repeat(10_000));
    let query = read_query(json!({ "expr": expr, "resultFormat": "table" })).unwrap();
    let request = Request { query, range: TimeRange::new(0, 10_000_000).unwrap(), step: Step::new(1000).unwrap() };
    let error = store(PAST, &["gauge g = 1"]).source.run(&request).await.unwrap_err();
    assert!(error.to_string().contains("as a table the answer is larger than the limit of 64 MiB"), "{error}");
}
