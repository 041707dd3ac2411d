//! Reads files that the tests write, through the read interface.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray};
use finelog_model::budget::{Budget, Counted, MemoryPool};
use finelog_model::error::ErrorKind;
use finelog_model::limits::Limits;
use finelog_model::read::{Selector, SeriesReader};
use finelog_model::time::TimeRange;
use finelog_store::{Access, Allowed, Location, Snapshot, Store};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::log::{LineFilter, Reach};
use crate::{Decoding, SeriesCache, StoreReader};

const ROWS: i64 = 900;

/// Row `nth` is at that time and has that value, unless it is a seventh, which has none. Every fifth has no cluster.
fn write(root: &Path, order: &[i64], properties: WriterProperties) {
    let text = |of: fn(i64) -> Option<String>| Arc::new(order.iter().map(|nth| of(*nth)).collect::<StringArray>());
    let columns: [(&str, ArrayRef); 8] = [
        ("timestamp_ms", Arc::new(Int64Array::from(order.to_vec()))),
        ("value", Arc::new(order.iter().map(|nth| (nth % 7 > 0).then_some(*nth as f64)).collect::<Float64Array>())),
        ("name", text(|nth| Some(["a", "b", "c"][nth as usize % 3].into()))),
        ("cluster", text(|nth| (nth % 5 > 0).then(|| "east".into()))),
        ("resource_attributes_json", text(|nth| Some(format!(r#"{{"task_id":"{}"}}"#, nth % 4)))),
        ("attributes_json", text(|_| Some("{}".into()))),
        ("service", text(|_| Some("vllm".into()))),
        ("kind", text(|_| Some("gauge".into()))),
    ];
    write_batch(&root.join("rows.parquet"), &RecordBatch::try_from_iter(columns).unwrap(), properties);
}

fn write_batch(path: &Path, batch: &RecordBatch, properties: WriterProperties) {
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

fn small_pages() -> WriterPropertiesBuilder {
    let zstd = Compression::ZSTD(ZstdLevel::default());
    WriterProperties::builder().set_compression(zstd).set_write_batch_size(10).set_data_page_row_count_limit(70)
}

fn reader(root: &Path, decoding: Decoding) -> StoreReader {
    let location = Location::open(root.to_str().unwrap(), &Access::default(), &Allowed::default()).unwrap();
    StoreReader::new(Snapshot::of(&Store::new(location, None, 1 << 20)), SeriesCache::new(1 << 20, decoding))
}

fn series_named_b() -> Selector {
    Selector::new(Some(BTreeSet::from(["b".to_owned()])), Vec::new(), TimeRange::ALL)
}

/// A store with the rows in time order.
fn store() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), &(0..ROWS).collect_vec(), small_pages().build());
    root
}

#[tokio::test]
async fn both_decoders_give_the_stored_samples_in_each_encoding() {
    let expected = (0..ROWS)
        .filter(|nth| nth % 3 == 1 && nth % 7 > 0)
        .map(|nth| (nth, nth as f64, (nth % 4).to_string(), if nth % 5 > 0 { "east" } else { "local" }.to_owned()));
    // Each encoding, with the number of its row groups that the page decoder must read by itself.
    let encodings = [
        (small_pages(), 1),
        (small_pages().set_max_row_group_row_count(Some(450)), 2),
        // The dictionaries of times and values give way to plain pages.
        (small_pages().set_dictionary_page_size_limit(1200), 1),
        // So do those of the texts.
        (small_pages().set_dictionary_page_size_limit(8), 0),
        (small_pages().set_writer_version(WriterVersion::PARQUET_2_0), 0),
        (small_pages().set_compression(Compression::SNAPPY), 0),
    ];
    let orders = [(0..ROWS).collect_vec(), (0..ROWS).sorted_by_key(|nth| nth % 3).collect_vec()];
    for ((nth, (properties, by_page)), order) in encodings.into_iter().enumerate().cartesian_product(&orders) {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), order, properties.build());
        for (decoding, by_page) in [(Decoding::Fastest, by_page), (Decoding::ArrowOnly, 0)] {
            let budget = Budget::unlimited();
            let selected = reader(root.path(), decoding).select(&series_named_b(), &budget).await.unwrap();
            let found = selected.series.iter().flat_map(|stored| {
                let label = |key| stored.series.label(key).to_owned();
                stored.cursor().map(move |(time, value)| (time, value, label("task_id"), label("cluster")))
            });
            let context = format!("encoding {nth}, {decoding:?}");
            assert_eq!(
                found.sorted_by_key(|sample| sample.0).collect_vec(),
                expected.clone().collect_vec(),
                "{context}"
            );
            assert_eq!(budget.usage().get(Counted::GroupsReadByPage), by_page, "{context}");
        }
    }
}

#[tokio::test]
async fn both_decoders_give_the_stored_lines_in_each_encoding() {
    // Each hundred rows are a job's. A page's first texts are its longest, so that a guess at their end falls short.
    let job = |nth: i64| format!("/job{}/", nth / 100);
    let text =
        |nth: i64| (nth % 7 > 0).then(|| format!("é{nth}{}", "x".repeat(if nth % 70 < 20 { 15_000 } else { 3 })));
    let texts = |of: &dyn Fn(i64) -> Option<String>| Arc::new((0..ROWS).map(of).collect::<StringArray>());
    let columns: [(&str, ArrayRef); 6] = [
        ("seq", Arc::new((0..ROWS).collect::<Int64Array>())),
        ("epoch_ms", Arc::new((0..ROWS).map(|nth| nth / 2).collect::<Int64Array>())),
        ("level", Arc::new((0..ROWS).map(|nth| nth as i32 % 6).collect::<Int32Array>())),
        ("key", texts(&|nth| Some(format!("{}0:0", job(nth))))),
        ("cluster", texts(&|_| None)),
        ("data", texts(&text)),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let encodings = [
        (small_pages(), true),
        (small_pages().set_dictionary_page_size_limit(1200), true),
        (small_pages().set_writer_version(WriterVersion::PARQUET_2_0), false),
    ];
    for (properties, is_by_page) in encodings {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("log")).unwrap();
        write_batch(&root.path().join("log/seg_L1_0000000000000000000.parquet"), &batch, properties.build());
        for (decoding, first) in itertools::iproduct!([Decoding::Fastest, Decoding::ArrowOnly], (0..ROWS).step_by(100))
        {
            let (reader, budget) = (reader(root.path(), decoding), Budget::unlimited());
            let log = reader.log(reader.snapshot().optional_table("log", &budget).await.unwrap().unwrap()).unwrap();
            let filter = LineFilter::new(Some([job(first)].into()), TimeRange::ALL);
            let (lines, _) = log.page(&filter, Reach::Newest, 1000, &budget).await.unwrap().finish();
            let found = lines.into_iter().map(|own| (own.position.seq, own.position.time, own.level as i64, own.text));
            let expected = (first..first + 100).rev().map(|nth| (nth, nth / 2, nth % 6, text(nth).unwrap_or_default()));
            assert!(found.eq(expected), "{decoding:?}, from row {first}");
            // Once for whose the lines are, and once for their texts.
            let reads = if is_by_page && decoding == Decoding::Fastest { 2 } else { 0 };
            assert_eq!(budget.usage().get(Counted::GroupsReadByPage), reads, "{decoding:?}, from row {first}");
        }
    }
}

#[tokio::test]
async fn queries_that_hold_the_same_cached_samples_pay_for_them_once() {
    let (root, pool) = (store(), MemoryPool::new(1 << 20));
    let reader = reader(root.path(), Decoding::Fastest);
    let select = async || reader.select(&series_named_b(), &Budget::new(Limits::default(), &pool)).await.unwrap();
    let first = select().await;
    let (used, samples) = (pool.used(), first.series.iter().map(|stored| stored.len()).sum::<usize>());
    // Each query pays for its own work on each series.
    let own = first.memory.bytes();
    assert!(own > 8 * 1024 && used - own >= 8 * samples, "{used} bytes for {samples} samples");
    let second = select().await;
    assert_eq!(pool.used(), used + own);
    drop((first, second));
    assert_eq!(pool.used(), 0);
}

#[tokio::test]
async fn one_query_running_out_of_its_budget_does_not_fail_another_that_waits_for_the_same_block() {
    let root = store();
    let cramped = Budget::alone(Limits { memory_bytes: 1000, ..Limits::default() });
    let late = Budget::alone(Limits { timeout: Duration::ZERO, ..Limits::default() });
    for (budget, kind) in [(cramped, ErrorKind::TooLarge), (late, ErrorKind::Timeout)] {
        let (reader, selector, ample) = (reader(root.path(), Decoding::Fastest), series_named_b(), Budget::unlimited());
        let (failed, answered) = tokio::join!(reader.select(&selector, &budget), reader.select(&selector, &ample));
        assert_eq!(failed.unwrap_err().kind(), kind);
        assert_eq!(answered.unwrap().series.len(), 8);
    }
}
