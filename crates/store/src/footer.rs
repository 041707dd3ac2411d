//! A Parquet file's metadata, and a cache of it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use finelog_model::error::{Error, Result};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{
    FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};
use parquet::file::statistics::Statistics;

use super::directory::is_segment;
use super::folder_columns::{self, FolderColumn};
use super::schema::{REQUIRED_COLUMNS, TELEMETRY_TIME, as_milliseconds, telemetry_schema};
use super::{File, FileReader, Location, explain_parquet};

/// Enough for most footers to come in one read, with their page indexes. A file that is no larger comes whole.
const TAIL_BYTES: usize = 64 << 10;

/// About what the parsed footer of a small file takes.
const PARSED_BYTES: u64 = 24 << 10;

/// What a listing may keep of small files on a disk, from where they are cheap to read again.
const MOST_KEPT_FROM_DISK: u64 = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub enum Indexes {
    Read,
    Skip,
}

#[derive(Debug)]
pub struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    /// The file's path as messages show it.
    pub shown: String,
    /// The columns that the file's path holds in its place.
    pub folder_columns: Vec<FolderColumn>,
    /// The columns' types as Parquet states them, whichever Arrow types their writer preferred.
    schema: Result<Schema>,
    /// All the bytes of a small file.
    pub(crate) whole: Option<Bytes>,
}

impl Footer {
    /// Whether `file` is so small that reading its footer reads all of it.
    pub(crate) fn holds_all_of(file: &File) -> bool {
        file.size <= TAIL_BYTES as u64
    }

    pub async fn read(mut reader: FileReader, indexes: Indexes) -> Result<Self> {
        let (shown, size) = (reader.shown(), reader.file().size);
        let whole = match indexes {
            Indexes::Read if Self::holds_all_of(reader.file()) => Some(reader.hold_whole_file().await?),
            _ => None,
        };
        let (policy, prefetch) = match indexes {
            Indexes::Read => (PageIndexPolicy::Optional, TAIL_BYTES),
            Indexes::Skip => (PageIndexPolicy::Skip, 24 << 10),
        };
        let unused = ParquetStatisticsPolicy::SkipAll;
        let options = ParquetMetaDataOptions::new().with_size_stats_policy(unused.clone());
        let options =
            if matches!(indexes, Indexes::Skip) { options.with_encoding_stats_policy(unused) } else { options };
        let metadata = ParquetMetaDataReader::new()
            .with_metadata_options(Some(options))
            .with_page_index_policy(policy)
            .with_prefetch_hint(Some(prefetch))
            .load_and_finish(&mut reader, size)
            .await
            .map_err(|error| explain_parquet(&shown, &error))?;
        let (file, about) = (reader.file(), metadata.file_metadata());
        let schema = parquet_to_arrow_schema(about.schema_descr(), None);
        let mut schema = schema.map_err(|error| explain_parquet(&shown, &error));
        if file.modified.is_some() && !is_segment(file.name()) {
            schema = schema.map(|schema| with_hinted_time(schema, about));
        }
        let folder_columns = schema.as_ref().map(|own| folder_columns::parse(file, own)).unwrap_or_default();
        Ok(Self { metadata: Arc::new(metadata), shown, folder_columns, schema, whole })
    }

    pub fn schema(&self) -> Result<&Schema> {
        self.schema.as_ref().map_err(Error::clone)
    }

    /// The schema, or an error that says why the file is not telemetry.
    pub fn telemetry_schema(&self) -> Result<&Schema> {
        let refuse = |cause: String| Error::source(format!("{} is not Finelog telemetry: {cause}", self.shown));
        let schema = self.schema()?;
        // A time and a value are numbers that change from row to row, so only the file itself can hold them.
        let is_in_path = |name: &str| ![TELEMETRY_TIME, "value"].contains(&name) && self.folder_column(name).is_some();
        let is_missing = |name: &&str| schema.column_with_name(name).is_none() && !is_in_path(name);
        let missing: Vec<&str> = REQUIRED_COLUMNS.into_iter().filter(is_missing).collect();
        if !missing.is_empty() {
            return Err(refuse(format!("it lacks the columns {}", missing.join(", "))));
        }
        for expected in telemetry_schema().fields() {
            let Some((_, found)) = schema.column_with_name(expected.name()) else { continue };
            let fits = match (expected.name().as_str(), found.data_type()) {
                // A narrower float rounds a time by a minute or more.
                (TELEMETRY_TIME, DataType::Float16 | DataType::Float32) => false,
                (TELEMETRY_TIME, found) => found.is_numeric() || matches!(found, DataType::Timestamp(..)),
                // Data frame libraries give digits a numeric type.
                (name, _) if !REQUIRED_COLUMNS.contains(&name) => !found.data_type().is_nested(),
                ("value", found) => found.is_numeric(),
                (_, found) => matches!(found, DataType::Utf8 | DataType::Binary),
            };
            // They give a column without values any type.
            if !fits && !found.data_type().is_null() && !self.is_all_null(expected.name()) {
                let (name, expected) = (expected.name(), expected.data_type());
                return Err(refuse(format!("its column {name} is {}, not {expected}", found.data_type())));
            }
        }
        Ok(schema)
    }

    fn is_all_null(&self, name: &str) -> bool {
        let Some(column) = self.column(name) else { return false };
        self.metadata.row_groups().iter().all(|group| {
            let nulls = group.columns().get(column).and_then(|chunk| chunk.statistics()?.null_count_opt());
            nulls == u64::try_from(group.num_rows()).ok()
        })
    }

    /// The column of this name, if the file's path holds it.
    pub fn folder_column(&self, name: &str) -> Option<&FolderColumn> {
        self.folder_columns.iter().find(|column| column.name == name)
    }

    /// The position of a top-level column among the file's leaf columns.
    pub fn column(&self, name: &str) -> Option<usize> {
        let columns = self.metadata.file_metadata().schema_descr().columns();
        columns.iter().position(|column| column.path().parts() == [name])
    }

    /// The first and last value of a time column in a row group, in epoch milliseconds, if the file records them.
    pub fn time_bounds(&self, group: usize, column: &str) -> Option<(i64, i64)> {
        let data_type = self.schema().ok()?.field_with_name(column).ok()?.data_type();
        // The statistics of a decimal are not scaled, and those of an unsigned integer have another order.
        let is_exact = matches!(data_type, DataType::Int64 | DataType::Timestamp(..));
        let (first, last) = self.integer_bounds(group, column).filter(|_| is_exact)?;
        Some((as_milliseconds(first, data_type), as_milliseconds(last, data_type)))
    }

    /// The least and greatest value of a 64-bit column in a row group, if the file records them.
    pub fn integer_bounds(&self, group: usize, column: &str) -> Option<(i64, i64)> {
        match self.metadata.row_groups().get(group)?.columns().get(self.column(column)?)?.statistics()? {
            Statistics::Int64(statistics) => statistics.min_opt().copied().zip(statistics.max_opt().copied()),
            _ => None,
        }
    }
}

/// Parquet has no timestamp in seconds, so some writers store a plain integer and leave its type in a hint for Arrow.
fn with_hinted_time(schema: Schema, about: &FileMetaData) -> Schema {
    let hinted = parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata());
    let time = hinted.as_ref().ok().and_then(|hinted| hinted.field_with_name(TELEMETRY_TIME).ok());
    let Some(time @ DataType::Timestamp(..)) = time.map(Field::data_type) else { return schema };
    let typed = |field: &Arc<Field>| match (field.name().as_str(), field.data_type()) {
        (TELEMETRY_TIME, DataType::Int64) => field.as_ref().clone().with_data_type(time.clone()),
        _ => field.as_ref().clone(),
    };
    Schema::new(schema.fields().iter().map(typed).collect::<Vec<_>>())
}

#[derive(Debug, Clone)]
pub struct Cache(moka::future::Cache<File, Arc<Footer>>);

impl Cache {
    pub fn new(bytes: usize) -> Self {
        let weigh = |_: &File, footer: &Arc<Footer>| {
            let bytes = footer.metadata.memory_size() + footer.whole.as_ref().map_or(0, Bytes::len);
            u32::try_from(bytes).unwrap_or(u32::MAX)
        };
        Self(moka::future::Cache::builder().max_capacity(bytes as u64).weigher(weigh).build())
    }

    pub async fn get(&self, reader: FileReader) -> Result<Arc<Footer>> {
        let file = reader.file().clone();
        let read = async { Footer::read(reader, Indexes::Read).await.map(Arc::new) };
        self.0.try_get_with(file, read).await.map_err(Arc::unwrap_or_clone)
    }

    /// Like [`Self::get`], but the footer is not in the cache afterwards.
    pub async fn take(&self, reader: FileReader) -> Result<Arc<Footer>> {
        match self.0.remove(reader.file()).await {
            Some(footer) => Ok(footer),
            None => Footer::read(reader, Indexes::Read).await.map(Arc::new),
        }
    }

    /// Of how many of `files`, from the first on, a listing may leave the small ones here for their decoder.
    pub fn room_for<'a>(&self, files: impl Iterator<Item = &'a File>, location: &Location) -> usize {
        let half = self.0.policy().max_capacity().unwrap_or(0) / 2;
        let room = if location.is_local() { half.min(MOST_KEPT_FROM_DISK) } else { half };
        let costs = files.map(|file| if Footer::holds_all_of(file) { file.size + PARSED_BYTES } else { 0 });
        let left = costs.scan(room, |room, cost| {
            *room = room.checked_sub(cost)?;
            Some(())
        });
        left.count()
    }
}
