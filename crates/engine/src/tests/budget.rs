//! Every kind of query keeps to the limits on memory and time, alone and beside others.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use finelog_collect::RowOrder;
use finelog_model::error::ErrorKind;
use finelog_model::limits::Limits;
use finelog_store::schema::VLLM_TABLE;
use futures::future::join_all;
use serde_json::{Value, json};
use tracing::instrument::WithSubscriber;

use super::files::write_rows;
use super::notation::row;
use super::{points, request, rows, settings, sql};
use crate::{Datasource, Request, Settings};

const SAMPLES: i64 = 20_000;
const JOBS: i64 = 4;

/// Each job has a gauge at 3, and a counter that gains 1 a second, in files of 2000 seconds.
fn store() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (job, file) in itertools::iproduct!(0..JOBS, 0..SAMPLES / 2000) {
        let labels = [("job_id".to_owned(), format!("/{job}"))];
        let samples = (file * 2000..(file + 1) * 2000).flat_map(|nth| {
            let sample = |form, name, value| row(form, name, &labels, nth * 1000, value, 0);
            [sample("gauge", "num_requests_running", 3.0), sample("counter", "generation_tokens_total", nth as f64)]
        });
        let first_seq = (job * SAMPLES + file * 2000) * 2;
        write_rows(&root.path().join(VLLM_TABLE), 0, first_seq, &samples.collect::<Vec<_>>(), RowOrder::Finelog);
    }
    root
}

fn limited(root: &Path, limits: Limits) -> Datasource {
    Datasource::open(Settings { limits, ..settings(root) }).unwrap()
}

fn with_memory(root: &Path, memory_bytes: usize) -> Datasource {
    limited(root, Limits { memory_bytes, ..Limits::default() })
}

fn over_all(query: Value) -> Request {
    request(query, 0, SAMPLES * 1000, 3_600_000).unwrap()
}

#[tokio::test]
async fn every_kind_of_query_charges_its_memory() {
    let root = store();
    let (cramped, roomy) = (with_memory(root.path(), 250 << 10), with_memory(root.path(), 256 << 20));
    for query in [
        json!({ "metric": "num_requests_running" }),
        json!({ "metric": "generation_tokens_total" }),
        json!({ "queryType": "diagnose" }),
        sql("SELECT MAX(delta) FROM telemetry_deltas", "table"),
        sql("SELECT * FROM range(100000)", "table"),
        sql("SELECT MAX(value - total) FROM (SELECT value, SUM(value) OVER () AS total FROM range(100000))", "table"),
    ] {
        let asked = over_all(query.clone());
        assert_eq!(cramped.run(&asked).await.unwrap_err().kind(), ErrorKind::TooLarge, "{query}");
        let answer = roomy.run(&asked).await.unwrap_or_else(|error| panic!("{query}: {error}"));
        let peak = answer.stats.iter().find(|stat| stat.name == "Peak memory").unwrap().value;
        assert!(peak > f64::from(250 << 10), "{query}: {peak}");
    }
}

#[tokio::test]
async fn queries_that_fit_only_one_at_a_time_take_turns() {
    let root = store();
    // A job's counter takes 180 KB in chunks, and 320 KB more while it is unpacked.
    let source = with_memory(root.path(), 700 << 10);
    let increase = |job| {
        let filters = json!([{ "key": "job_id", "value": format!("/{job}") }]);
        over_all(
            json!({ "metric": "generation_tokens_total", "function": "increase", "instant": true, "filters": filters }),
        )
    };
    let requests: Vec<Request> = (0..JOBS).map(increase).collect();
    for answer in join_all(requests.iter().map(|request| source.run(request))).await {
        assert_eq!(points(&answer.unwrap()), [(Vec::new(), 0, (SAMPLES - 1) as f64)]);
    }
}

#[tokio::test]
async fn the_inputs_of_sql_need_only_fit_one_at_a_time() {
    let root = store();
    // Either metric takes 720 KB in chunks.
    let input = |metric, function| json!({ "metric": metric, "function": function, "instant": true });
    let with = json!({
        "a": input("num_requests_running", "min"),
        "b": input("generation_tokens_total", "increase"),
        "c": input("num_requests_running", "max"),
    });
    let query = json!({ "rawSql": "SELECT a.value, b.value AS b, c.value AS c FROM a, b, c", "with": with });
    let answer = with_memory(root.path(), 1420 << 10).run(&over_all(query)).await.unwrap();
    assert_eq!(rows(&answer), ["12.0 | 79996.0 | 12.0"]);
}

#[tokio::test]
async fn series_take_memory_even_with_few_samples() {
    let root = tempfile::tempdir().unwrap();
    for file in 0..20 {
        let lone = |nth: i64| row("gauge", "num_requests_running", &[("step".into(), nth.to_string())], nth, 1.0, 0);
        let rows: Vec<_> = (file * 100..(file + 1) * 100).map(lone).collect();
        write_rows(&root.path().join(VLLM_TABLE), 0, file * 100, &rows, RowOrder::Finelog);
    }
    for query in [json!({ "metric": "num_requests_running" }), json!({ "queryType": "metric_names" })] {
        let error = with_memory(root.path(), 2 << 20).run(&over_all(query)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
    }
}

#[tokio::test]
async fn the_slices_of_a_sorted_result_are_not_each_charged_for_all_of_it() {
    let root = tempfile::tempdir().unwrap();
    // 400,000 groups take about 10 MiB, and are sorted in 50 slices.
    let text = "SELECT SUM(gap) FROM (SELECT n - LAG(n) OVER (ORDER BY n) AS gap
        FROM (SELECT value AS n, COUNT(*) FROM range(400000) GROUP BY 1 HAVING COUNT(*) > 0))";
    let answer = with_memory(root.path(), 96 << 20).run(&over_all(sql(text, "table"))).await.unwrap();
    assert_eq!(rows(&answer), ["399999"]);
}

#[tokio::test]
async fn a_query_that_is_too_large_to_run_can_be_explained() {
    let root = store();
    let source = limited(root.path(), Limits { memory_bytes: 500 << 10, series: 1, ..Limits::default() });
    let by_job = json!({ "metric": "generation_tokens_total", "function": "increase", "groupBy": ["job_id"] });
    for query in
        [by_job.clone(), json!({ "rawSql": "SELECT * FROM a", "format": "time_series", "with": { "a": by_job } })]
    {
        let asked = over_all(query);
        source.run(&asked).await.unwrap_err();
        let portable = source.explain(&asked).await.unwrap().portable;
        assert!(
            portable.starts_with("-- The range is too large")
                && portable.contains("SUM(delta)")
                && portable.contains("% 3600000"),
            "{portable}"
        );
    }
}

/// A store whose only file is a pipe, so that opening it never returns, as on a stalled mount.
fn stalled_store() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let source = json!({ "objectId": format!("_finelog/tables/{VLLM_TABLE}/pipe"), "byteSize": "1000" });
    let catalog = json!({ "versionSegments": [{ "liveSegments": [{ "segmentId": "1", "source": source }] }] });
    let head =
        json!({ "formatVersion": "1", "catalog": { "objectId": format!("_finelog/tables/{VLLM_TABLE}/catalog") } });
    let folder = root.path().join("_finelog/tables").join(VLLM_TABLE);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("catalog"), catalog.to_string()).unwrap();
    std::fs::write(folder.join("HEAD.json"), head.to_string()).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(folder.join("pipe")).status().unwrap().success());
    root
}

#[tokio::test]
async fn files_that_hang_hold_up_no_other_query() {
    let root = stalled_store();
    let impatient = || limited(root.path(), Limits { timeout: Duration::from_secs(2), ..Limits::default() });
    let sources: Vec<Datasource> = (0..=finelog_model::limits::cores()).map(|_| impatient()).collect();
    let asked = over_all(json!({ "metric": "num_requests_running" }));
    for outcome in join_all(sources.iter().map(|source| source.run(&asked))).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
    }
    let answer = limited(root.path(), Limits::default()).run(&over_all(sql("SELECT 1", "table"))).await;
    assert_eq!(rows(&answer.unwrap()), ["1"]);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_slow_query_is_logged_and_a_quick_one_is_not() {
    let (root, log) = (stalled_store(), Log::default());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish();
    let queries = async {
        let quick = over_all(json!({ "queryType": "label_values" }));
        limited(root.path(), Limits::default()).run(&quick).await.unwrap_err();
        let source = limited(root.path(), Limits { timeout: Duration::from_secs(1), ..Limits::default() });
        source.run(&over_all(json!({ "metric": "num_requests_running", "function": "max" }))).await.unwrap_err();
    };
    queries.with_subscriber(subscriber).await;
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert_eq!(log.matches("slow query").count(), 1, "{log}");
    assert!(
        log.contains("max of num_requests_running from 2027-01-15T08:00:00Z") && log.contains("time limit of 1 s"),
        "{log}"
    );
}
