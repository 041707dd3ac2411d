//! Many small files, which are read in bunches, give the answers of the same rows in one file.

use std::path::Path;

use finelog_collect::{Row, RowOrder};
use finelog_model::answer::Answer;
use finelog_model::time::format_time;
use finelog_store::DiskCacheSettings;
use finelog_store::schema::{NODE_TABLE, VLLM_TABLE};
use serde_json::{Value, json};

use super::logs::filters;
use super::{EPOCH, assert_same, files, notation, open, points, request, rows, settings, sql, store_of};
use crate::{Datasource, Placement, Settings};

const FILES: i64 = 300;
const MINUTE: i64 = 60_000;

/// The rows of one minute. Each job runs for 20 of them, and its counters fall after 13. Amounts are delivered twice.
fn minute(nth: i64) -> Vec<Row> {
    let (job, age, at, mut all) = (nth / 20, nth % 20 % 13, nth * 60, Vec::new());
    for line in [
        format!("gauge num_requests_running{{job_id=/j{job}}} = {at}:{age}.5"),
        format!("counter vllm:tokens_total{{job_id=/j{job}}} = {at}:{}", age * 7),
        format!("histogram h{{job_id=/j{job}}} le 1,+Inf spread 0.001 = {at}:{age},{0}/{0}/{age}", age * 3),
        format!("delta amount{{job_id=/j{job}}} = {at}:2! {at}:2 {}:2", (at - 60).max(0)),
    ] {
        notation::add_series(&line, &mut all);
    }
    if nth % 7 == 0 {
        notation::add_series(
            &format!("event iteration{{job_id=/j{job}}} = {at}:\"index\"={nth},\"decode_tokens\"=8"),
            &mut all,
        );
    }
    all
}

fn write(root: &Path, nth: i64) {
    files::write_rows(&root.join(VLLM_TABLE), 0, 1 + nth * 100, &minute(nth), RowOrder::Arrival);
}

async fn ask(source: &Datasource, query: &Value, from: i64, to: i64) -> Answer {
    source.run(&request(query.clone(), from * MINUTE, to * MINUTE, 10 * MINUTE).unwrap()).await.unwrap()
}

fn stat(answer: &Answer, name: &str) -> f64 {
    answer.stats.iter().find(|stat| stat.name == name).unwrap().value
}

#[tokio::test]
async fn bunches_change_no_answer() {
    let (small, large) = (tempfile::tempdir().unwrap(), store_of(&(0..FILES).flat_map(minute).collect::<Vec<_>>()));
    (0..FILES).for_each(|nth| write(small.path(), nth));
    let (bunched, whole) = (open(small.path(), Placement::Cheapest), open(large.path(), Placement::Cheapest));
    // The first range is read from single files, and the third from bunches that reach beyond it.
    for (from, to) in [(100, 110), (0, FILES), (95, 133)] {
        for filters in [json!([]), json!([{ "key": "job_id", "operator": "=", "value": "/j5" }])] {
            for (metric, function) in
                [("num_requests_running", "avg"), ("tokens_total", "total"), ("h", "quantile"), ("amount", "increase")]
            {
                let query =
                    json!({ "metric": metric, "function": function, "groupBy": ["job_id"], "filters": filters });
                let expected = points(&ask(&whole, &query, from, to).await);
                assert!(!expected.is_empty(), "{query}");
                assert_same(&points(&ask(&bunched, &query, from, to).await), &expected, &query.to_string());
            }
        }
        let steps = sql("SELECT job_id, SUM(decode_tokens) FROM scheduler_steps GROUP BY 1 ORDER BY 1", "table");
        let expected = rows(&ask(&whole, &steps, from, to).await);
        assert!(!expected.is_empty());
        assert_eq!(rows(&ask(&bunched, &steps, from, to).await), expected);
    }
}

#[tokio::test]
async fn a_small_file_is_read_once_for_all_metrics_and_a_new_one_leaves_the_bunches_cached() {
    let root = tempfile::tempdir().unwrap();
    (0..FILES).for_each(|nth| write(root.path(), nth));
    let source = open(root.path(), Placement::Cheapest);
    let total = json!({ "metric": "tokens_total", "function": "total", "instant": true });
    let first = ask(&source, &total, 0, 2 * FILES).await;
    // Each of the 15 jobs counts to 84, and then to 42.
    assert_eq!(points(&first)[0].2, 15.0 * 126.0);
    let other = ask(&source, &json!({ "metric": "h", "function": "mean" }), 0, 2 * FILES).await;
    assert!(stat(&other, "Series decoded") < stat(&first, "Series decoded") / 4.0, "{:?}", other.stats);

    (FILES..FILES + 2).for_each(|nth| write(root.path(), nth));
    let later = ask(&source, &total, 0, 2 * FILES).await;
    assert_eq!(points(&later)[0].2, 15.0 * 126.0 + 7.0);
    assert!(stat(&later, "Series decoded") < stat(&first, "Series decoded") / 4.0, "{:?}", later.stats);
}

fn rows_of(lines: impl IntoIterator<Item = String>) -> Vec<Row> {
    let mut all = Vec::new();
    lines.into_iter().for_each(|line| notation::add_series(&line, &mut all));
    all
}

/// `/b` reports all the time, and `/a` for the first 5 minutes of every 25, in which its node draws 500 W and not 100.
#[tokio::test]
async fn a_pause_shows_whatever_shares_its_files_and_whatever_was_asked_before() {
    let is_up = |nth: i64| nth % 25 < 5;
    let minute = |nth: i64| {
        let jobs = ["b"].into_iter().chain(is_up(nth).then_some("a"));
        rows_of(jobs.map(|job| format!("gauge num_requests_running{{job_id=/{job},node_name={job}}} = {}:1", nth * 60)))
    };
    let (small, large) = (tempfile::tempdir().unwrap(), store_of(&(0..FILES).flat_map(minute).collect::<Vec<_>>()));
    for nth in 0..FILES {
        files::write_rows(&small.path().join(VLLM_TABLE), 0, 1 + nth * 100, &minute(nth), RowOrder::Arrival);
    }
    let watts =
        |nth| format!("gauge gpu_power_watts{{node_name=a}} = {}:{}", nth * 60, if is_up(nth) { 500 } else { 100 });
    let of_a = |metric| json!({ "metric": metric, "instant": true, "filters": filters("job_id = /a") });
    let mut power = of_a("gpu_power_watts");
    power["table"] = NODE_TABLE.into();
    for root in [small.path(), large.path()] {
        files::write_rows(&root.join(NODE_TABLE), 0, 1, &rows_of((0..FILES).map(watts)), RowOrder::Arrival);
        let source = open(root, Placement::Cheapest);
        for _before_and_after_the_whole_store_is_read in 0..2 {
            assert_eq!(points(&ask(&source, &power, 100, 118).await)[0].2, 500.0);
            let jobs = ask(&source, &json!({ "queryType": "label_values", "key": "job_id" }), 112, 120).await;
            assert_eq!(rows(&jobs), ["/b"]);
            for metric in ["num_requests_running", "generation_tokens_total"] {
                let notices = ask(&source, &of_a(metric), 112, 120).await.notices;
                let last_seen = format!("last seen at {}.", format_time(EPOCH + 104 * MINUTE));
                assert!(notices[0].text.ends_with(&last_seen), "{notices:?}");
            }
            ask(&source, &json!({ "metric": "num_requests_running" }), 0, FILES).await;
        }
    }
}

#[tokio::test]
async fn files_with_many_different_series_are_read_only_for_the_wanted_ones() {
    const WIDE_FILES: i64 = 70;
    const OTHERS: i64 = 2000;
    let root = tempfile::tempdir().unwrap();
    for nth in 0..WIDE_FILES {
        let others = (0..OTHERS).map(|own| format!("gauge other{{job_id=/j{nth},own={own}}} = {nth}:1"));
        let all = rows_of(others.chain([format!("counter tokens_total{{job_id=/a}} = {nth}:{}", 3 * nth)]));
        files::write_rows(&root.path().join(VLLM_TABLE), 0, 1 + nth * 10_000, &all, RowOrder::Arrival);
    }
    let query = json!({ "metric": "tokens_total", "function": "increase", "instant": true });
    let answer = ask(&open(root.path(), Placement::Cheapest), &query, 0, 10).await;
    assert_eq!(points(&answer)[0].2, 3.0 * (WIDE_FILES - 1) as f64);
    assert!(stat(&answer, "Series decoded") < (WIDE_FILES * OTHERS / 3) as f64, "{:?}", answer.stats);
}

#[tokio::test]
async fn a_search_for_a_mistyped_metric_decodes_no_other() {
    let root = tempfile::tempdir().unwrap();
    (0..FILES).for_each(|nth| write(root.path(), nth));
    let source = open(root.path(), Placement::Cheapest);
    let mistyped = request(json!({ "metric": "tokns" }), -9 * FILES * MINUTE, -8 * FILES * MINUTE, MINUTE).unwrap();
    assert!(source.run(&mistyped).await.unwrap_err().to_string().starts_with("unknown metric"));
    let answer = ask(&source, &json!({ "metric": "tokens_total" }), 0, FILES).await;
    assert!(stat(&answer, "Series decoded") > 4.0 * FILES as f64, "{:?}", answer.stats);
}

#[tokio::test]
async fn a_new_process_reads_neither_samples_nor_steps_again_for_a_part_of_the_range() {
    let (root, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    (0..FILES).for_each(|nth| write(root.path(), nth));
    let disk_cache = Some(DiskCacheSettings::new(cache.path(), 64));
    let anew = || Datasource::open(Settings { disk_cache: disk_cache.clone(), ..settings(root.path()) }).unwrap();
    let tokens = json!({ "metric": "tokens_total", "function": "total", "instant": true });
    let steps = sql("SELECT SUM(decode_tokens) FROM scheduler_steps", "table");
    for query in [&tokens, &steps] {
        assert!(stat(&ask(&anew(), query, 0, FILES).await, "Bytes read") > 0.0);
    }
    let (tokens, steps) = (ask(&anew(), &tokens, 100, 120).await, ask(&anew(), &steps, 100, 120).await);
    assert_eq!(points(&tokens)[0].2, 126.0);
    // The minutes 105, 112 and 119 have a step.
    assert_eq!(rows(&steps), ["24"]);
    assert_eq!([stat(&tokens, "Bytes read"), stat(&steps, "Bytes read")], [0.0; 2]);
}
