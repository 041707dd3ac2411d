//! Many small files, which are read in bunches, give the answers of the same rows in one file.

use std::path::Path;

use finelog_collect::{Row, RowOrder};
use finelog_model::answer::Answer;
use finelog_store::schema::VLLM_TABLE;
use serde_json::{Value, json};

use super::{assert_same, files, notation, open, points, request, rows, sql, store_of};
use crate::{Datasource, Placement};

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
