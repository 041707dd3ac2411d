//! vLLM's rows are read from every telemetry table that holds them.

use std::fs;
use std::path::Path;

use finelog_collect::{Row, RowOrder};
use finelog_model::answer::Answer;
use serde_json::{Value, json};

use super::files::write_rows;
use super::notation::add_series;
use super::{EPOCH, open, points, request, rows, settings, sql};
use crate::saved::read_query;
use crate::{Datasource, Placement, Settings};

/// Writes a table from lines of notation, each with its service.
fn write_table(root: &Path, table: &str, first_seq: i64, lines: &[(&str, &str)]) {
    let mut stored: Vec<Row> = Vec::new();
    for (service, line) in lines {
        let start = stored.len();
        add_series(line, &mut stored);
        stored[start..].iter_mut().for_each(|row| row.service = (*service).into());
    }
    write_rows(&root.join(table), 0, first_seq, &stored, RowOrder::Finelog);
}

fn write_rl_table(root: &Path) {
    let serve = ("marinskyrl", "delta requests{job_id=/rl,metric_source=vllm} = 100:20 200:20");
    write_table(
        root,
        "telemetry_v1.marinskyrl",
        1,
        &[serve, ("marinskyrl", "delta requests{job_id=/trainer} = 500:300")],
    );
}

async fn ask(source: &Datasource, query: Value) -> Answer {
    source.run(&request(query, 0, 600_000, 60_000).unwrap()).await.unwrap()
}

async fn requests_by_job(source: &Datasource) -> Vec<String> {
    let query = json!({ "metric": "requests", "function": "increase", "instant": true, "groupBy": ["job_id"] });
    points(&ask(source, query).await).iter().map(|(labels, _, value)| format!("{} {value}", labels[0].1)).collect()
}

async fn default_range(source: &Datasource) -> (i64, i64) {
    let range = source.default_range(&read_query(json!({ "metric": "requests" })).unwrap()).await.unwrap().range;
    (range.from() - EPOCH, range.to() - EPOCH)
}

#[tokio::test]
async fn every_table_gives_its_serves_and_a_migrated_row_counts_once() {
    let root = tempfile::tempdir().unwrap();
    let migrated =
        [("vllm", "delta requests{job_id=/a} = 10:1 20:1"), ("vllm", "event iteration{job_id=/a} = 10:\"index\"=1")];
    write_table(root.path(), "telemetry_v1.vllm", -3, &migrated);
    let older = [("vllm", "delta requests{job_id=/old} = 5:7"), ("zephyr", "delta requests{job_id=/other} = 1:9")];
    write_table(root.path(), "telemetry_v1", 1, &[migrated, older].concat());
    write_table(root.path(), "telemetry_v1.node_agent", 1, &[("vllm", "delta requests{job_id=/node} = 1")]);
    write_rl_table(root.path());
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let source = open(root.path(), placement);
        assert_eq!(requests_by_job(&source).await, ["/a 2", "/old 7", "/rl 40"], "{placement:?}");
        for (text, expected) in [
            ("SELECT SUM(delta) FROM telemetry_deltas", "49.0"),
            ("SELECT COUNT(*) FROM scheduler_steps", "1"),
            ("SELECT COUNT(*) FROM telemetry_v1", "3"),
        ] {
            assert_eq!(rows(&ask(&source, sql(text, "table")).await), [expected], "{text}, {placement:?}");
        }
    }
    let source = open(root.path(), Placement::Cheapest);
    assert_eq!(default_range(&source).await, (5000, 200_001));
    let health = source.check_health().await.unwrap();
    assert!(health.contains("vLLM's rows in telemetry_v1, telemetry_v1.marinskyrl."), "{health}");

    let chosen = Settings { table: Some("telemetry_v1.marinskyrl".into()), ..settings(root.path()) };
    assert_eq!(requests_by_job(&Datasource::open(chosen).unwrap()).await, ["/rl 40", "/trainer 300"]);
}

#[tokio::test]
async fn a_store_needs_no_main_table() {
    let root = tempfile::tempdir().unwrap();
    write_rl_table(root.path());
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let source = open(root.path(), placement);
        assert_eq!(requests_by_job(&source).await, ["/rl 40"]);
        assert_eq!(default_range(&source).await, (100_000, 200_001));
        assert!(source.check_health().await.unwrap().contains("Reading vLLM's rows in telemetry_v1.marinskyrl, from"));
    }
}

#[tokio::test]
async fn a_damaged_additional_table_is_named_and_leaves_the_other_serves() {
    let root = tempfile::tempdir().unwrap();
    write_rl_table(root.path());
    fs::create_dir(root.path().join("telemetry_v1.levanter")).unwrap();
    fs::write(root.path().join("telemetry_v1.levanter/seg_L0_1.parquet"), "damaged").unwrap();
    let answer = ask(&open(root.path(), Placement::Cheapest), json!({ "metric": "requests" })).await;
    assert!(!answer.lines().is_empty());
    assert!(answer.notices.iter().any(|notice| notice.text.contains("serves in telemetry_v1.levanter are missing")));
}
