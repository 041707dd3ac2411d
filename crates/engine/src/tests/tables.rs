//! SQL on tables other than vLLM's: their columns, their times, and the range of a query that was given none.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};
use finelog_collect::RowOrder;
use finelog_model::answer::Answer;
use finelog_model::time::TimeRange;
use finelog_store::schema::VLLM_TABLE;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::{Value, json};

use super::files::{write, write_rows};
use super::notation::add_series;
use super::{EPOCH, open, request, rows, sql, store_of};
use crate::Placement;
use crate::saved::read_query;

/// Writes lines at these milliseconds after the epoch of the tests, with a `cluster` column if there is a cluster.
fn write_log(path: &Path, times: &[i64], cluster: Option<&str>, properties: WriterProperties) {
    let text = |text| Arc::new(StringArray::from(vec![text; times.len()])) as ArrayRef;
    let times: ArrayRef = Arc::new(Int64Array::from_iter_values(times.iter().map(|time| EPOCH + time)));
    let columns = [("key", text("/a/0:0")), ("epoch_ms", times)];
    write(path, columns.into_iter().chain(cluster.map(|cluster| ("cluster", text(cluster)))), properties);
}

fn write_metrics(folder: &Path, samples: &str) {
    let mut stored = Vec::new();
    add_series(&format!("counter tokens_total{{job_id=/a}} = {samples}"), &mut stored);
    write_rows(folder, 0, 1, &stored, RowOrder::Finelog);
}

async fn ask(root: &Path, query: Value) -> Answer {
    open(root, Placement::Cheapest).run(&request(query, 0, 60_000, 60_000).unwrap()).await.unwrap()
}

fn stat(answer: &Answer, name: &str) -> f64 {
    answer.stats.iter().find(|stat| stat.name == name).unwrap().value
}

#[tokio::test]
async fn sql_needs_only_the_tables_that_it_reads() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(rows(&ask(root.path(), sql("SELECT 1", "table")).await), ["1"]);

    write_log(&root.path().join("log/seg_L0_1.parquet"), &[1, 2], None, WriterProperties::default());
    let (tables, count) =
        (open(root.path(), Placement::Cheapest).vocabulary().await.unwrap().tables, "SELECT COUNT(*) FROM log");
    assert_eq!(
        tables.iter().map(|(name, _)| name).collect::<Vec<_>>(),
        ["telemetry_deltas", "scheduler_steps", "requests", "log"]
    );
    assert_eq!(rows(&ask(root.path(), sql(count, "table")).await), ["2"]);

    fs::create_dir(root.path().join(VLLM_TABLE)).unwrap();
    fs::write(root.path().join(VLLM_TABLE).join("seg_L0_1.parquet"), "damaged").unwrap();
    let filtered = json!({ "rawSql": count, "filters": [{ "key": "job_id", "value": "/b" }] });
    assert_eq!(rows(&ask(root.path(), filtered).await), ["2"]);
}

#[tokio::test]
async fn the_collector_is_listed_as_a_replica_only_of_its_own_metrics() {
    let mut stored = Vec::new();
    add_series("gauge num_requests_running{job_id=/a,task_id=/a/0,engine=0} = 1", &mut stored);
    add_series("gauge prometheus_source_available{job_id=/a,task_id=/a/0} = 1", &mut stored);
    add_series("gauge prometheus_source_available{job_id=/down,task_id=/down/1} = 0", &mut stored);
    let root = store_of(&stored);
    for (key, metric, listed) in [
        ("replica", "", &["0/e0"][..]),
        ("replica", "prometheus_source_available", &["0", "1"]),
        ("job_id", "", &["/a", "/down"]),
    ] {
        let query = json!({ "queryType": "label_values", "key": key, "metric": metric });
        assert_eq!(rows(&ask(root.path(), query).await), listed, "{key} of {metric}");
    }
}

/// Lists `files` as the live objects of the table `log`. Its keys are not times.
fn write_catalog(root: &Path, files: &[&str]) {
    let folder = "_finelog/tables/log";
    let object = |name: &str| {
        let id = format!("{folder}/{name}");
        json!({ "byteSize": fs::metadata(root.join(&id)).unwrap().len().to_string(), "objectId": id })
    };
    let segment =
        |name: &&str| json!({ "segmentId": name, "source": object(name), "minKeyValue": "1", "maxKeyValue": "2" });
    let live: Value = files.iter().map(segment).collect();
    let catalog = json!({ "versionSegments": [{ "tableSpecVersion": "1", "liveSegments": live }] });
    fs::write(root.join(folder).join("catalog.json"), catalog.to_string()).unwrap();
    let head = json!({ "formatVersion": "1", "activeTableSpecVersion": "1", "catalog": object("catalog.json") });
    fs::write(root.join(folder).join("HEAD.json"), head.to_string()).unwrap();
}

#[tokio::test]
async fn the_log_has_the_columns_of_all_its_files_and_is_pruned_by_its_own_time() {
    let names = ["seg_L0_1.parquet", "seg_L0_3.parquet"];
    for (folder, with_cluster) in itertools::iproduct!(["log", "_finelog/tables/log"], names) {
        let root = tempfile::tempdir().unwrap();
        for (name, times) in names.into_iter().zip([[1, 2], [90_000, 90_001]]) {
            let cluster = (name == with_cluster).then_some("east");
            write_log(&root.path().join(folder).join(name), &times, cluster, WriterProperties::default());
        }
        if folder != "log" {
            write_catalog(root.path(), &names);
        }
        let all = ask(root.path(), sql("SELECT COUNT(*), COUNT(\"cluster\") FROM log", "table")).await;
        assert_eq!(rows(&all), ["4 | 2"], "{folder}, {with_cluster}");
        let recent = ask(root.path(), sql("SELECT COUNT(*) FROM log WHERE $__timeFilter(epoch_ms)", "table")).await;
        assert_eq!((rows(&recent), stat(&recent, "Segments in range")), (vec!["2".to_owned()], 1.0), "{folder}");
    }
}

#[tokio::test]
async fn a_table_is_pruned_by_a_timestamp_column_of_any_precision() {
    let root = tempfile::tempdir().unwrap();
    for (seq, microseconds) in [(1, 1_000_500), (2, 9_000_000)] {
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![microseconds]));
        write(&root.path().join(format!("events/seg_L0_{seq}.parquet")), [("ts", times)], WriterProperties::default());
    }
    for (condition, count, segments) in [
        ("ts > TIMESTAMP '1970-01-01 00:00:01.0004'", 2, 2),
        ("ts < TIMESTAMP '1970-01-01 00:00:01.0006'", 1, 1),
        ("ts >= TIMESTAMP '1970-01-01 00:00:02'", 1, 1),
    ] {
        let answer = ask(root.path(), sql(&format!("SELECT COUNT(*) FROM events WHERE {condition}"), "table")).await;
        assert_eq!(
            (rows(&answer), stat(&answer, "Segments in range")),
            (vec![count.to_string()], f64::from(segments)),
            "{condition}"
        );
    }
}

#[tokio::test]
async fn the_default_range_covers_the_tables_that_the_query_reads() {
    let root = tempfile::tempdir().unwrap();
    write_metrics(&root.path().join(VLLM_TABLE), "0 1");
    write_metrics(&root.path().join("telemetry_v1.marinskyrl"), "900:1");
    let without_statistics = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
    write_log(&root.path().join("log/seg_L0_1.parquet"), &[-5000, 7000], None, without_statistics);
    let source = open(root.path(), Placement::Cheapest);
    for (query, from, to) in [
        (json!({ "metric": "tokens_total" }), 0, 900_001),
        (sql("SELECT * FROM telemetry_deltas", "table"), 0, 900_001),
        (sql("SELECT * FROM telemetry_v1.marinskyrl WHERE $__timeFilter(timestamp_ms)", "table"), 900_000, 900_001),
        (sql("SELECT * FROM log WHERE $__timeFilter(epoch_ms) -- not telemetry_v1.marinskyrl", "table"), -5000, 7001),
        (sql("SELECT * FROM log, telemetry_v1 WHERE epoch_ms > $__timeFrom", "table"), -5000, 15_001),
        (json!({ "rawSql": "SELECT * FROM log, a", "with": { "a": { "metric": "tokens_total" } } }), -5000, 900_001),
        (sql("SELECT $__timeFrom", "table"), 0, 900_001),
    ] {
        let range = source.default_range(&read_query(query.clone()).unwrap()).await.unwrap().range;
        assert_eq!(range, TimeRange::new(EPOCH + from, EPOCH + to).unwrap(), "{query}");
    }
}
