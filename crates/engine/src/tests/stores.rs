//! Which rows a source holds: each layout, each way of saving a file, and each way of being wrong.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use finelog_collect::{RowOrder, write_segment};
use finelog_model::error::Result;
use finelog_store::schema::VLLM_TABLE;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::json;

use super::files::rewrite;
use super::notation::add_series;
use super::{EPOCH, open, points, request, rows, sql};
use crate::{Datasource, Placement};

pub fn segment(folder: &Path, level: u32, first_seq: i64, samples: &str) -> PathBuf {
    let mut stored = Vec::new();
    add_series(&format!("counter tokens_total{{job_id=/a}} = {samples}"), &mut stored);
    write_segment(folder, level, first_seq, &stored, RowOrder::Finelog).unwrap()
}

/// The raw row count, and the job's increase.
async fn totals(source: &Datasource) -> Result<(String, f64)> {
    let count = source.run(&request(sql("SELECT COUNT(*) FROM telemetry_v1", "table"), 0, 1, 1)?).await?;
    Ok((rows(&count).concat(), increase(source).await?))
}

async fn increase(source: &Datasource) -> Result<f64> {
    let query = json!({ "metric": "tokens_total", "function": "increase", "instant": true, "filters": [{ "key": "job_id", "value": "/a" }] });
    Ok(points(&source.run(&request(query, 0, 600_000, 1)?).await?)[0].2)
}

pub async fn assert_totals(root: &Path, count: usize, increase: f64) {
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        assert_eq!(totals(&open(root, placement)).await.unwrap(), (count.to_string(), increase), "{placement:?}");
    }
}

#[tokio::test]
async fn projections_and_compacted_inputs_are_never_counted() {
    let root = tempfile::tempdir().unwrap();
    let table = root.path().join(VLLM_TABLE);
    segment(&table, 0, 1, "0 1");
    segment(&table, 0, 3, "30:2 3");
    let output = segment(&table, 1, 1, "0 1 2 3");
    segment(&table, 0, 5, "60:9");
    fs::copy(&output, format!("{}.fidx.power.parquet", output.display())).unwrap();
    segment(&root.path().join(".finelog-telemetry-v1-migration"), 0, 1, "0 100");
    segment(&root.path().join("telemetry_v1"), 0, 1, "0 1");
    assert_totals(root.path(), 5, 9.0).await;
    assert_totals(&table, 5, 9.0).await;
    let health = open(root.path(), Placement::Cheapest).check_health().await.unwrap();
    for fact in
        ["5 rows in 2 files", "from 2027-01-15T08:00:00Z to 2027-01-15T08:01:00Z", "telemetry_v1, telemetry_v1.vllm"]
    {
        assert!(health.contains(fact), "{health}");
    }
}

#[tokio::test]
async fn new_and_rewritten_segments_show_in_the_next_answer() {
    let root = tempfile::tempdir().unwrap();
    let (table, source) = (root.path().join(VLLM_TABLE), open(root.path(), Placement::Cheapest));
    segment(&table, 0, 1, "0 1");
    assert_eq!(totals(&source).await.unwrap(), ("2".into(), 1.0));
    segment(&table, 0, 3, "30:5");
    assert_eq!(totals(&source).await.unwrap(), ("3".into(), 5.0));
    segment(&table, 0, 3, "30:5 7");
    assert_eq!(totals(&source).await.unwrap(), ("4".into(), 7.0));
}

#[tokio::test]
async fn files_outside_the_range_are_not_read() {
    let root = tempfile::tempdir().unwrap();
    segment(root.path(), 0, 1, "0 1");
    segment(root.path(), 0, 3, "9000:2 3");
    let source = open(root.path(), Placement::Cheapest);
    for query in [
        json!({ "metric": "tokens_total" }),
        sql("SELECT value FROM telemetry_v1 WHERE $__timeFilter(timestamp_ms)", "table"),
    ] {
        let answer = source.run(&request(query, 0, 60_000, 60_000).unwrap()).await.unwrap();
        assert_eq!(answer.stats.iter().find(|stat| stat.name == "Segments in range").unwrap().value, 1.0);
    }
}

#[tokio::test]
async fn one_table_can_hold_both_schemas() {
    let root = tempfile::tempdir().unwrap();
    let old = segment(root.path(), 0, 1, "0 1");
    segment(root.path(), 0, 3, "30:4");
    let promoted = ["run_id", "job_id", "execution_uid", "region", "node_name", "process_index"];
    rewrite(&old, &old, WriterProperties::default(), |name, column| {
        (!promoted.contains(&name)).then(|| column.clone())
    });
    assert_totals(root.path(), 3, 4.0).await;
}

#[tokio::test]
async fn an_export_reads_like_a_segment_however_it_was_saved() {
    let (original, root) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let source = |first_seq, samples| segment(original.path(), 0, first_seq, samples);
    let texts_as = |wanted: DataType| {
        move |_: &str, column: &ArrayRef| {
            Some(if column.data_type() == &DataType::Utf8 { cast(column, &wanted).unwrap() } else { column.clone() })
        }
    };
    let bare = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false)
        .build();
    let category = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8));
    rewrite(&source(1, "0 1"), &root.path().join("a b#1%.PARQUET"), bare, texts_as(DataType::LargeUtf8));
    rewrite(
        &source(2, "30:2"),
        &root.path().join("day=2/part-0.parquet"),
        WriterProperties::default(),
        texts_as(category),
    );
    rewrite(
        &source(3, "45:3"),
        &root.path().join("bytes.parquet"),
        WriterProperties::default(),
        texts_as(DataType::Binary),
    );
    rewrite(&source(4, "60:8"), &root.path().join("frame.parquet"), WriterProperties::default(), |name, column| {
        match name {
            "seq" | "batch_id" | "record_index" => None,
            "value" => cast(column, &DataType::Int32).ok(),
            "cluster" => Some(new_null_array(&DataType::Null, column.len())),
            "unit" => Some(new_null_array(&DataType::Float64, column.len())),
            _ => Some(column.clone()),
        }
    });
    for litter in ["._frame.parquet", "_SUCCESS", "notes.txt"] {
        fs::write(root.path().join(litter), "not Parquet").unwrap();
    }
    assert_totals(root.path(), 5, 8.0).await;
}

#[tokio::test]
async fn a_catalog_names_the_live_objects() {
    let root = tempfile::tempdir().unwrap();
    let folder = format!("_finelog/tables/{VLLM_TABLE}");
    let save = |name: &str, content: serde_json::Value| {
        fs::write(root.path().join(&folder).join(name), content.to_string()).unwrap();
        json!({ "objectId": format!("{folder}/{name}"), "byteSize": content.to_string().len().to_string() })
    };
    let object = |seq, samples| {
        let path = segment(&root.path().join(&folder).join("objects"), 0, seq, samples);
        let source = json!({ "objectId": path.strip_prefix(root.path()).unwrap(), "byteSize": fs::metadata(&path).unwrap().len().to_string() });
        json!({ "segmentId": seq.to_string(), "source": source, "minKeyValue": EPOCH.to_string(), "maxKeyValue": (EPOCH + 90_000).to_string() })
    };
    let (first, second, merged, other) =
        (object(1, "0 1"), object(2, "30:2"), object(3, "0 1 2 6"), object(4, "0 100"));
    let catalog = json!({ "versionSegments": [
        { "tableSpecVersion": "1", "liveSegments": [other] },
        { "tableSpecVersion": "2", "liveSegments": [first, second], "retiredSegments": [other] },
    ] });
    let head = |format: &str, catalog| {
        save("HEAD.json", json!({ "formatVersion": format, "activeTableSpecVersion": "2", "catalog": catalog }))
    };
    head("1", save("whole.json", catalog.clone()));
    assert_totals(root.path(), 3, 2.0).await;

    let key = |id: &str, retired| json!({ "tableSpecVersion": "2", "segmentId": id, "retired": retired });
    let delta = json!({
        "segmentRemovals": [key("1", false), key("2", false), key("3", true)],
        "segmentAdditions": [{ "key": key("3", false), "segment": merged }, { "key": key("1", true), "segment": first }],
    });
    let checkpoint = save("checkpoint.json", json!({ "checkpoint": catalog }));
    head("2", save("delta.json", json!({ "parent": checkpoint, "delta": delta })));
    assert_totals(root.path(), 4, 6.0).await;
    assert_totals(&root.path().join(&folder), 4, 6.0).await;
}

pub async fn assert_refused(source: &Path, cause: &str) {
    let source = open(source, Placement::Cheapest);
    let outcomes = [totals(&source).await.err(), increase(&source).await.err(), source.check_health().await.err()];
    for error in outcomes {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
}

#[tokio::test]
async fn a_wrong_source_is_an_error_that_names_the_cause() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| root.path().join(name);
    assert_refused(&at("absent"), "absent does not exist").await;
    assert_refused(root.path(), "holds no Finelog tables and no Parquet files").await;

    fs::create_dir_all(at("new").join(VLLM_TABLE)).unwrap();
    assert_refused(&at("new"), "is empty").await;

    let good = segment(&at("other/logs"), 0, 1, "0 1");
    assert_refused(&at("other"), "set `table` to one of logs").await;
    assert_refused(&good.join("x"), "does not exist").await;
    assert_refused(root.path(), "there is Finelog data in").await;

    for (name, content) in
        [("text", &b"time,value\n1,2\n"[..]), ("nothing", b""), ("cut", &fs::read(&good).unwrap()[..500])]
    {
        segment(&at(name), 0, 1, "0 1");
        fs::write(at(name).join("seg_L0_3.parquet"), content).unwrap();
        assert_refused(&at(name), "seg_L0_3.parquet is not a Parquet file").await;
    }

    let defaults = WriterProperties::default;
    rewrite(&good, &at("narrow/x.parquet"), defaults(), |name, column| {
        (name != "value" && name != "kind").then(|| column.clone())
    });
    assert_refused(&at("narrow"), "x.parquet is not Finelog telemetry: it lacks the columns kind, value").await;
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
    rewrite(&good, &at("typed/x.parquet"), defaults(), |name, column| {
        Some(if name == "name" { &numbers } else { column }.clone())
    });
    assert_refused(&at("typed"), "its column name is Int64, not Utf8").await;
}

#[tokio::test]
async fn a_servers_directory_is_refused_once_its_table_is_object_backed() {
    let root = tempfile::tempdir().unwrap();
    let table = root.path().join(VLLM_TABLE);
    segment(&table, 0, 1, "0 1");
    fs::write(root.path().join("_finelog_catalog.sqlite"), "").unwrap();
    fs::create_dir_all(root.path().join("_finelog/tables/log/objects")).unwrap();
    for source in [root.path(), &table] {
        assert_totals(source, 2, 1.0).await;
    }
    fs::create_dir_all(root.path().join("_finelog/tables").join(VLLM_TABLE)).unwrap();
    for source in [root.path(), &table] {
        assert_refused(source, "use the server's archive").await;
    }
}
