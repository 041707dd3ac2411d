//! Reads back what a directory's writer needs of a segment: its extent, its rows' identities, or its rows.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;
use finelog_model::error::{Error, Result};
use finelog_store::parse_segment_name;
use finelog_store::schema::{LOG_TIME, TELEMETRY_TIME};
use foldhash::HashSet;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;

use super::row::{Kind, Row};
use super::segment::WRITER_KEY;

#[derive(Debug, Clone)]
pub struct StoredSegment {
    pub path: PathBuf,
    pub level: u32,
    pub seqs: RangeInclusive<i64>,
    pub times: RangeInclusive<i64>,
    pub rows: i64,
    /// Whether `write_segment` made it.
    pub ours: bool,
}

impl StoredSegment {
    /// The level in a segment's file name, or `None` if the file is not a segment.
    pub fn level_in(path: &Path) -> Option<u32> {
        parse_segment_name(path.file_name()?.to_str()?).map(|(level, _)| level)
    }

    /// Describes a segment from its footer. Returns `None` if it has no rows.
    pub fn open(path: PathBuf, level: u32) -> Result<Option<Self>> {
        reading(&path, |reader| {
            let (metadata, file) = (reader.metadata(), reader.metadata().file_metadata());
            if file.num_rows() == 0 {
                return Ok(None);
            }
            Ok(Some(Self {
                path: path.clone(),
                level,
                seqs: extent(metadata, "seq")?,
                times: extent(
                    metadata,
                    if reader.schema().index_of(LOG_TIME).is_ok() { LOG_TIME } else { TELEMETRY_TIME },
                )?,
                rows: file.num_rows(),
                ours: file.key_value_metadata().into_iter().flatten().any(|entry| entry.key == WRITER_KEY),
            }))
        })
    }

    /// Whether this is the output of a merge of which `other` was an input.
    pub fn replaces(&self, other: &Self) -> bool {
        self.level > other.level && self.seqs.contains(other.seqs.start()) && self.seqs.contains(other.seqs.end())
    }

    /// Calls `each` with the `batch_id` and `record_index` of every row.
    pub fn for_each_identity(&self, mut each: impl FnMut(&str, i64)) -> Result<()> {
        reading(&self.path, |reader| {
            let columns = ProjectionMask::columns(reader.parquet_schema(), ["batch_id", "record_index"]);
            for batch in batches(reader.with_projection(columns))? {
                let batch = batch?;
                let (ids, indexes) = (texts(&batch, "batch_id")?, integers(&batch, "record_index")?);
                (0..batch.num_rows()).for_each(|row| each(ids.value(row), indexes.value(row)));
            }
            Ok(())
        })
    }

    /// The rows in the order of `seq`.
    pub fn read_rows(&self) -> Result<Vec<Row>> {
        let mut known = HashSet::<Arc<str>>::default();
        let mut share = |column: &StringArray, row: usize| {
            known.get(column.value(row)).cloned().unwrap_or_else(|| {
                let text: Arc<str> = column.value(row).into();
                known.insert(Arc::clone(&text));
                text
            })
        };
        reading(&self.path, |reader| {
            let mut rows = Vec::new();
            for batch in batches(reader)? {
                let batch = &batch?;
                if let Ok(times) = integers(batch, LOG_TIME) {
                    let (seqs, lines) = (integers(batch, "seq")?, texts(batch, "data")?);
                    let (keys, sources) = (texts(batch, "key")?, texts(batch, "source")?);
                    for at in 0..batch.num_rows() {
                        let line = Row::of_line(
                            &share(keys, at),
                            &share(sources, at),
                            times.value(at),
                            lines.value(at).into(),
                        );
                        rows.push((seqs.value(at), line));
                    }
                    continue;
                }
                let (seqs, times) = (integers(batch, "seq")?, integers(batch, "timestamp_ms")?);
                let (ids, indexes) = (texts(batch, "batch_id")?, integers(batch, "record_index")?);
                let (services, kinds, names) = (texts(batch, "service")?, texts(batch, "kind")?, texts(batch, "name")?);
                let values = batch.column_by_name("value").and_then(|column| column.as_primitive_opt::<Float64Type>());
                let values = values.ok_or_else(|| unusable("value"))?;
                let (bodies, units) = (texts(batch, "body_json")?, texts(batch, "unit")?);
                let (resources, clusters) = (texts(batch, "resource_attributes_json")?, texts(batch, "cluster")?);
                let attributes = texts(batch, "attributes_json")?;
                for at in 0..batch.num_rows() {
                    let kind = Kind::ALL.into_iter().find(|kind| kind.as_str() == kinds.value(at));
                    let row = Row {
                        timestamp_ms: times.value(at),
                        batch_id: share(ids, at),
                        record_index: indexes.value(at),
                        service: share(services, at),
                        kind: kind.ok_or_else(|| unusable("kind"))?,
                        name: share(names, at),
                        value: values.is_valid(at).then(|| values.value(at)),
                        body_json: bodies.is_valid(at).then(|| bodies.value(at).to_owned()),
                        unit: units.is_valid(at).then(|| share(units, at)),
                        resource_json: share(resources, at),
                        attributes_json: share(attributes, at),
                        cluster: clusters.is_valid(at).then(|| share(clusters, at)),
                    };
                    rows.push((seqs.value(at), row));
                }
            }
            rows.sort_by_cached_key(|(seq, _)| *seq);
            Ok(rows.into_iter().map(|(_, row)| row).collect())
        })
    }
}

type Reader = ParquetRecordBatchReaderBuilder<File>;

fn reading<T>(path: &Path, read: impl FnOnce(Reader) -> ParquetResult<T>) -> Result<T> {
    let outcome = File::open(path).map_err(ParquetError::from).and_then(Reader::try_new).and_then(read);
    outcome.map_err(|cause| Error::source(format!("cannot read {}: {cause}", path.display())))
}

fn batches(reader: Reader) -> ParquetResult<ParquetRecordBatchReader> {
    reader.with_batch_size(8192).build()
}

/// The least and greatest value of an integer column, from the footer.
fn extent(metadata: &ParquetMetaData, column: &str) -> ParquetResult<RangeInclusive<i64>> {
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for group in metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
        let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == column);
        let Some(Statistics::Int64(statistics)) = chunk.and_then(|chunk| chunk.statistics()) else {
            return Err(unusable(column));
        };
        let (min, max) = statistics.min_opt().zip(statistics.max_opt()).ok_or_else(|| unusable(column))?;
        (least, greatest) = (least.min(*min), greatest.max(*max));
    }
    Ok(least..=greatest)
}

fn texts<'a>(batch: &'a RecordBatch, column: &str) -> ParquetResult<&'a StringArray> {
    batch.column_by_name(column).and_then(|array| array.as_string_opt()).ok_or_else(|| unusable(column))
}

fn integers<'a>(batch: &'a RecordBatch, column: &str) -> ParquetResult<&'a Int64Array> {
    batch.column_by_name(column).and_then(|array| array.as_primitive_opt()).ok_or_else(|| unusable(column))
}

fn unusable(column: &str) -> ParquetError {
    ParquetError::General(format!("the column {column} is missing, or is not as Finelog writes it"))
}
