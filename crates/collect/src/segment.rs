//! Writes rows as one Parquet segment, encoded and named like Finelog's own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringBuilder};
use finelog_model::error::{Error, Result};
use finelog_store::schema::{log_schema, telemetry_schema};
use foldhash::{HashMap, HashMapExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::row::Row;

/// The footer key that marks a segment as ours. Others' segments may hold columns that a merge would lose.
pub const WRITER_KEY: &str = "gpx_finelog.writer";

/// The ending of a segment that is not published yet. No reader takes it for data.
pub const DRAFT_ENDING: &str = ".draft";

/// The resource attributes that are also columns, in the schema's order.
const PROMOTED: [&str; 6] = ["run_id", "job_id", "execution_uid", "region", "node_name", "process_index"];

const BATCH_ROWS: usize = 8192;

/// The orders that Finelog's files come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowOrder {
    /// Rows are sorted by `seq`, as in level 0.
    Arrival,
    /// Rows are sorted by service, run, name, time and `seq`, as in compacted files.
    Finelog,
    /// Rows are sorted by time and `seq`, as in older compacted files.
    Time,
}

/// Publishes `rows`, numbered from `first_seq` as given, as a segment in `table_dir`, which is made if need be. Either
/// all the rows are lines of a log, or none is.
///
/// The segment appears whole or not at all, and is on disk when this returns.
pub fn write_segment(table_dir: &Path, level: u32, first_seq: i64, rows: &[Row], order: RowOrder) -> Result<PathBuf> {
    let encode = if rows.first().is_some_and(Row::is_line) { encode_lines } else { encode };
    publish_segment(table_dir, level, first_seq, |file| encode(file, first_seq, rows, order))
}

/// Like [`write_segment`], for whatever `encode` writes.
pub fn publish_segment(
    table_dir: &Path,
    level: u32,
    first_seq: i64,
    encode: impl FnOnce(&File) -> Result<(), ParquetError>,
) -> Result<PathBuf> {
    let name = format!("seg_L{level}_{first_seq:019}.parquet");
    let (path, draft) = (table_dir.join(&name), table_dir.join(format!(".{name}{DRAFT_ENDING}")));
    let publish = || -> Result<(), ParquetError> {
        fs::create_dir_all(table_dir)?;
        let file = File::create(&draft)?;
        encode(&file)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        Ok(())
    };
    if let Err(error) = publish() {
        // A draft that cannot be removed is harmless, and the next writer clears it.
        let _ = fs::remove_file(&draft);
        let cause = match error {
            ParquetError::External(cause) => cause.to_string(),
            other => other.to_string(),
        };
        return Err(Error::source(format!("cannot write {}: {cause}", path.display())));
    }
    // The segment is published, so a file system that cannot sync a directory must not cause a second write.
    let _ = File::open(table_dir).and_then(|directory| directory.sync_all());
    Ok(path)
}

fn properties(order: RowOrder) -> WriterProperties {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(true)
        .set_statistics_enabled(EnabledStatistics::Page)
        .set_statistics_truncate_length(Some(64))
        .set_column_index_truncate_length(Some(64))
        .set_max_row_group_row_count(Some(if order == RowOrder::Time { 16 << 10 } else { 128 << 10 }))
        .set_key_value_metadata(Some(vec![KeyValue::new(WRITER_KEY.to_owned(), "1".to_owned())]))
        .build()
}

/// A compacted file of the log is sorted by key.
fn encode_lines(file: &File, first_seq: i64, rows: &[Row], order: RowOrder) -> Result<(), ParquetError> {
    let mut writer = ArrowWriter::try_new(file, log_schema(), Some(properties(order)))?;
    let mut numbered: Vec<(i64, &Row)> = (first_seq..).zip(rows).collect();
    if order == RowOrder::Finelog {
        numbered.sort_by_key(|(_, row)| &row.name);
    }
    // A line can be a megabyte long, and one batch must hold less than 2 GiB.
    for numbered in numbered.chunks(BATCH_ROWS / 16) {
        let rows = || numbered.iter().map(|(_, row)| *row);
        let columns = vec![
            integers(numbered.iter().map(|(seq, _)| *seq)),
            texts(rows().map(|row| Some(&*row.name))),
            texts(rows().map(|row| Some(&*row.service))),
            texts(rows().map(|row| Some(row.text()))),
            integers(rows().map(|row| row.timestamp_ms)),
            Arc::new(Int32Array::from_iter_values(rows().map(|row| row.level() as i32))),
            texts(rows().map(|row| row.cluster.as_deref())),
        ];
        writer.write(&RecordBatch::try_new(log_schema(), columns)?)?;
    }
    writer.close().map(drop)
}

fn encode(file: &File, first_seq: i64, rows: &[Row], order: RowOrder) -> Result<(), ParquetError> {
    let mut writer = ArrowWriter::try_new(file, telemetry_schema(), Some(properties(order)))?;
    let resources = Distinct::of(rows, |row| &row.resource_json);
    let promoted: Vec<Promoted> = resources.texts.iter().map(|json| promote(json)).collect();
    let promoted_of = |position: usize| &promoted[resources.ids[position] as usize];
    let positions = match order {
        RowOrder::Arrival => (0..rows.len()).collect(),
        RowOrder::Time => sorted_by_time_within(rows, |_| ()),
        RowOrder::Finelog => {
            let (services, names) = (Distinct::of(rows, |row| &row.service), Distinct::of(rows, |row| &row.name));
            let (service_ranks, name_ranks) = (ranks(&services.texts), ranks(&names.texts));
            // Rows without a run go last.
            let run_ranks = ranks(&promoted.iter().map(|[run, ..]| (run.is_none(), run)).collect::<Vec<_>>());
            sorted_by_time_within(rows, |position| {
                [
                    service_ranks[services.ids[position] as usize],
                    run_ranks[resources.ids[position] as usize],
                    name_ranks[names.ids[position] as usize],
                ]
            })
        }
    };
    for positions in positions.chunks(BATCH_ROWS) {
        let rows: Vec<&Row> = positions.iter().map(|position| &rows[*position]).collect();
        let rows = || rows.iter().copied();
        let mut columns = vec![
            integers(positions.iter().map(|position| first_seq + *position as i64)),
            Arc::new(Int32Array::from_value(1, positions.len())),
            integers(rows().map(|row| row.timestamp_ms)),
            texts(rows().map(|row| Some(&*row.batch_id))),
            integers(rows().map(|row| row.record_index)),
            texts(rows().map(|row| Some(&*row.service))),
        ];
        for column in 0..PROMOTED.len() {
            columns.push(texts(positions.iter().map(|position| promoted_of(*position)[column].as_deref())));
        }
        columns.extend([
            texts(rows().map(|row| Some(row.kind.as_str()))),
            texts(rows().map(|row| Some(&*row.name))),
            Arc::new(rows().map(|row| row.value).collect::<Float64Array>()),
            texts(rows().map(|row| row.body_json.as_deref())),
            texts(rows().map(|row| row.unit.as_deref())),
            texts(rows().map(|row| Some(&*row.resource_json))),
            texts(rows().map(|row| Some(&*row.attributes_json))),
            texts(rows().map(|row| row.cluster.as_deref())),
        ]);
        writer.write(&RecordBatch::try_new(telemetry_schema(), columns)?)?;
    }
    writer.close()?;
    Ok(())
}

type Promoted = [Option<String>; PROMOTED.len()];

fn promote(resource_json: &str) -> Promoted {
    let resource: serde_json::Value = serde_json::from_str(resource_json).unwrap_or_default();
    PROMOTED.map(|key| resource.get(key)?.as_str().map(String::from))
}

/// The distinct texts of one field, and each row's place among them.
struct Distinct<'a> {
    texts: Vec<&'a str>,
    ids: Vec<u32>,
}

impl<'a> Distinct<'a> {
    fn of(rows: &'a [Row], field: impl Fn(&'a Row) -> &'a Arc<str>) -> Self {
        let (mut texts, mut known) = (Vec::new(), HashMap::new());
        let mut last: Option<(&Arc<str>, u32)> = None;
        let ids = rows.iter().map(field).map(|text| match last {
            Some((previous, id)) if Arc::ptr_eq(previous, text) => id,
            _ => {
                let id = *known.entry(&**text).or_insert_with(|| {
                    texts.push(&**text);
                    texts.len() as u32 - 1
                });
                last = Some((text, id));
                id
            }
        });
        let ids = ids.collect();
        Self { texts, ids }
    }
}

/// Each value's place in sorted order, equal for equal values.
fn ranks<T: Ord>(values: &[T]) -> Vec<u32> {
    let mut sorted: Vec<&T> = values.iter().collect();
    sorted.sort_unstable();
    values.iter().map(|value| sorted.partition_point(|other| *other < value) as u32).collect()
}

fn sorted_by_time_within<G: Ord>(rows: &[Row], group: impl Fn(usize) -> G) -> Vec<usize> {
    let mut keys: Vec<_> =
        rows.iter().enumerate().map(|(position, row)| (group(position), row.timestamp_ms, position)).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(.., position)| position).collect()
}

fn integers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn texts<'a>(values: impl ExactSizeIterator<Item = Option<&'a str>> + Clone) -> ArrayRef {
    let bytes = values.clone().flatten().map(str::len).sum();
    let mut builder = StringBuilder::with_capacity(values.len(), bytes);
    builder.extend(values);
    Arc::new(builder.finish())
}
