//! Exports as DuckDB, pandas and Spark write them, and the Parquet files in a source that are not read.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use finelog_collect::{RowOrder, write_segment};
use finelog_model::answer::Answer;
use finelog_model::notice::Code;
use finelog_store::schema::VLLM_TABLE;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use super::files::rewrite;
use super::notation::add_series;
use super::stores::{assert_refused, assert_totals, segment};
use super::{EPOCH, open, points, request, rows, sql};
use crate::Placement;

const PLACEMENTS: [Placement; 2] = [Placement::Cheapest, Placement::PlainSql];

/// Saves the series of a line of notation, with each column changed or left out.
pub fn export(to: &Path, line: &str, change: impl Fn(&str, &ArrayRef) -> Option<ArrayRef>) {
    let (scratch, mut stored) = (tempfile::tempdir().unwrap(), Vec::new());
    add_series(line, &mut stored);
    let original = write_segment(scratch.path(), 0, 1, &stored, RowOrder::Finelog).unwrap();
    rewrite(&original, to, WriterProperties::default(), change);
}

fn without(names: &'static [&str]) -> impl Fn(&str, &ArrayRef) -> Option<ArrayRef> {
    move |name, column| (!names.contains(&name)).then(|| column.clone())
}

async fn ask(root: &Path, placement: Placement, query: Value) -> Answer {
    open(root, placement).run(&request(query, 0, 600_000, 60_000).unwrap()).await.unwrap()
}

fn values(answer: &Answer) -> Vec<f64> {
    points(answer).into_iter().map(|point| point.2).collect()
}

#[tokio::test]
async fn the_names_of_folders_hold_columns() {
    let root = tempfile::tempdir().unwrap();
    let save = |path: &str, samples: &str, moved| {
        export(&root.path().join(path), &format!("counter tokens_total{{job_id=/a}} = {samples}"), without(moved));
    };
    save("cluster=east%2F1/name=tokens_total/0.parquet", "0 1", &["cluster", "name"]);
    save("day=2/cluster=west/0.parquet", "1:100 120", &["cluster"]);
    save("cluster=__HIVE_DEFAULT_PARTITION__/0.parquet", "2:1000 1300", &["cluster"]);
    save("name=ignored/0.parquet", "32:1700", &[]);
    for placement in PLACEMENTS {
        let query =
            json!({ "metric": "tokens_total", "function": "increase", "instant": true, "groupBy": ["cluster"] });
        assert_eq!(values(&ask(root.path(), placement, query).await), [1.0, 700.0, 20.0], "{placement:?}");
    }
    let text =
        "SELECT \"cluster\", day, COUNT(*) FROM telemetry_v1 WHERE name = 'tokens_total' GROUP BY 1, 2 ORDER BY 1";
    let answer = ask(root.path(), Placement::Cheapest, sql(text, "table")).await;
    assert_eq!(rows(&answer), ["east/1 | NULL | 2", "west | 2 | 2", "NULL | NULL | 3"]);
}

#[tokio::test]
async fn a_time_of_any_type_reads_as_milliseconds() {
    let stamp = |unit| DataType::Timestamp(unit, None);
    let units = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    for stored in units.map(stamp).into_iter().chain([DataType::Float64, DataType::Decimal128(18, 3), DataType::UInt64])
    {
        let root = tempfile::tempdir().unwrap();
        export(&root.path().join("x.parquet"), "counter tokens_total{job_id=/a} = 0 1 5", |name, column| {
            match (name, &stored) {
                ("timestamp_ms", DataType::Timestamp(..)) => {
                    cast(&cast(column, &stamp(TimeUnit::Millisecond)).unwrap(), &stored).ok()
                }
                ("timestamp_ms", _) => cast(column, &stored).ok(),
                _ => Some(column.clone()),
            }
        });
        assert_totals(root.path(), 3, 5.0).await;
        let text = format!("SELECT timestamp_ms FROM telemetry_v1 WHERE timestamp_ms = {}", EPOCH + 15_000);
        let answer = ask(root.path(), Placement::Cheapest, sql(&text, "table")).await;
        assert_eq!(rows(&answer), [(EPOCH + 15_000).to_string()], "{stored}");
    }
}

#[tokio::test]
async fn a_column_without_values_may_have_any_type() {
    for stored in [DataType::Null, DataType::Int32, DataType::Float64] {
        let root = tempfile::tempdir().unwrap();
        export(&root.path().join("x.parquet"), "counter tokens_total{job_id=/a} = 0 2", |name, column| {
            let is_empty = ["service", "kind", "cluster"].contains(&name);
            Some(if is_empty { new_null_array(&stored, column.len()) } else { column.clone() })
        });
        assert_totals(root.path(), 2, 2.0).await;
    }
}

#[tokio::test]
async fn a_column_that_cannot_be_read_is_named() {
    let root = tempfile::tempdir().unwrap();
    for stored in [DataType::Float32, DataType::Utf8] {
        export(&root.path().join("x.parquet"), "counter tokens_total{job_id=/a} = 0 2", |name, column| {
            if name == "timestamp_ms" { cast(column, &stored).ok() } else { Some(column.clone()) }
        });
        assert_refused(root.path(), &format!("its column timestamp_ms is {stored}")).await;
    }
    export(&root.path().join("x.parquet"), "delta requests = 1", |name, column| {
        let bytes: ArrayRef = Arc::new(FixedSizeBinaryArray::try_from_iter([[0xff; 16]].into_iter()).unwrap());
        Some(if name == "batch_id" { bytes } else { column.clone() })
    });
    for placement in PLACEMENTS {
        let asked = request(json!({ "metric": "requests" }), 0, 60_000, 60_000).unwrap();
        let error = open(root.path(), placement).run(&asked).await.unwrap_err().to_string();
        assert!(error.contains("batch_id"), "{error}");
    }
}

#[tokio::test]
async fn occurrences_without_ids_all_count() {
    let root = tempfile::tempdir().unwrap();
    export(&root.path().join("a.parquet"), "delta requests = 0:1 0:1 0:1", without(&["seq", "record_index"]));
    export(&root.path().join("b.parquet"), "delta requests = 0:1 0:1", without(&["seq", "record_index", "batch_id"]));
    export(&root.path().join("c.parquet"), "delta requests = 0:1!", without(&["seq"]));
    for placement in PLACEMENTS {
        let query = json!({ "metric": "requests", "function": "increase", "instant": true });
        assert_eq!(values(&ask(root.path(), placement, query).await), [6.0], "{placement:?}");
    }
}

#[tokio::test]
async fn an_export_may_have_any_usual_name_and_be_the_source_itself() {
    let root = tempfile::tempdir().unwrap();
    for (name, samples) in [("a.parquet.gzip", "0 1"), ("b.pq", "30:2"), ("000000_0", "45:7")] {
        export(&root.path().join(name), &format!("counter tokens_total{{job_id=/a}} = {samples}"), without(&[]));
    }
    fs::write(root.path().join("README"), "not Parquet").unwrap();
    assert_totals(root.path(), 4, 7.0).await;
    assert_totals(&root.path().join("a.parquet.gzip"), 2, 1.0).await;
}

#[tokio::test]
async fn a_parquet_file_that_is_not_read_is_named_in_every_answer() {
    let stray_paths =
        ["telemetry_v1.vllm/b.parquet", "telemetry_v1.vllm/old/seg_L0_1.parquet", "b.parquet", "x/y/b.pq"];
    for strays in stray_paths.chunks(1).chain([&stray_paths[..]]) {
        let root = tempfile::tempdir().unwrap();
        let own = segment(&root.path().join(VLLM_TABLE), 0, 1, "0 1");
        for copy in [".fidx.a.parquet", ".tmp"] {
            fs::copy(&own, format!("{}{copy}", own.display())).unwrap();
        }
        segment(&root.path().join(".finelog-telemetry-v1-migration"), 0, 1, "0 1");
        segment(&root.path().join("events"), 0, 1, "0 1");
        let source = open(root.path(), Placement::Cheapest);
        assert!(!source.check_health().await.unwrap().contains("Warning"));

        for stray in strays {
            export(&root.path().join(stray), "gauge x = 1", without(&[]));
        }
        let said = if let [only] = strays { format!("/{only} is not read") } else { "/b.parquet and 3 more".into() };
        for query in [json!({ "metric": "tokens_total" }), sql("SELECT COUNT(*) FROM telemetry_v1", "table")] {
            let notices = ask(root.path(), Placement::Cheapest, query).await.notices;
            let is_said = notices.iter().any(|notice| notice.code == Code::UnreadFiles && notice.text.contains(&said));
            assert!(is_said, "{said}: {notices:?}");
        }
        assert!(source.check_health().await.unwrap().contains(&said), "{said}");
    }
}
