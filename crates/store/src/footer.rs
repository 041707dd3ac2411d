//! A Parquet file's metadata, and a cache of it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use finelog_model::error::{Error, Result};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::statistics::Statistics;

use super::schema::{REQUIRED_COLUMNS, as_milliseconds, telemetry_schema};
use super::{File, FileReader, explain_parquet};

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
    /// The columns' types as Parquet states them, whichever Arrow types their writer preferred.
    schema: Result<Schema>,
}

impl Footer {
    pub async fn read(mut reader: FileReader, indexes: Indexes) -> Result<Self> {
        let (shown, size) = (reader.shown(), reader.file().size);
        // Enough for most footers to come in one read.
        let (policy, prefetch) = match indexes {
            Indexes::Read => (PageIndexPolicy::Optional, 64 << 10),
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
        let schema = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None);
        let schema = schema.map_err(|error| explain_parquet(&shown, &error));
        Ok(Self { metadata: Arc::new(metadata), shown, schema })
    }

    pub fn schema(&self) -> Result<&Schema> {
        self.schema.as_ref().map_err(Error::clone)
    }

    /// The schema, or an error that says why the file is not telemetry.
    pub fn telemetry_schema(&self) -> Result<&Schema> {
        let refuse = |cause: String| Error::source(format!("{} is not Finelog telemetry: {cause}", self.shown));
        let schema = self.schema()?;
        let missing: Vec<&str> = REQUIRED_COLUMNS.into_iter().filter(|name| schema.index_of(name).is_err()).collect();
        if !missing.is_empty() {
            return Err(refuse(format!("it lacks the columns {}", missing.join(", "))));
        }
        for expected in telemetry_schema().fields() {
            let Ok(found) = schema.field_with_name(expected.name()) else { continue };
            let fits = match (expected.name().as_str(), found.data_type()) {
                ("timestamp_ms", found) => {
                    matches!(found, DataType::Int64 | DataType::Timestamp(TimeUnit::Millisecond, _))
                }
                // Data frame libraries give a column without values any type, and digits a numeric one.
                (name, _) if !REQUIRED_COLUMNS.contains(&name) => !found.data_type().is_nested(),
                ("value", found) => found.is_numeric() || found.is_null(),
                (_, found) => matches!(found, DataType::Utf8 | DataType::Binary),
            };
            if !fits {
                let (name, expected) = (expected.name(), expected.data_type());
                return Err(refuse(format!("its column {name} is {}, not {expected}", found.data_type())));
            }
        }
        Ok(schema)
    }

    /// The position of a top-level column among the file's leaf columns.
    pub fn column(&self, name: &str) -> Option<usize> {
        let columns = self.metadata.file_metadata().schema_descr().columns();
        columns.iter().position(|column| column.path().parts() == [name])
    }

    /// The first and last value of a time column in a row group, in epoch milliseconds, if the file records them.
    pub fn time_bounds(&self, group: usize, column: &str) -> Option<(i64, i64)> {
        let data_type = self.schema().ok()?.field_with_name(column).ok()?.data_type();
        let (first, last) = self.integer_bounds(group, column)?;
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

#[derive(Debug)]
pub struct Cache(moka::future::Cache<File, Arc<Footer>>);

impl Cache {
    pub fn new(bytes: usize) -> Self {
        let weigh = |_: &File, footer: &Arc<Footer>| u32::try_from(footer.metadata.memory_size()).unwrap_or(u32::MAX);
        Self(moka::future::Cache::builder().max_capacity(bytes as u64).weigher(weigh).build())
    }

    pub async fn get(&self, reader: FileReader) -> Result<Arc<Footer>> {
        let file = reader.file().clone();
        let read = async { Footer::read(reader, Indexes::Read).await.map(Arc::new) };
        self.0.try_get_with(file, read).await.map_err(Arc::unwrap_or_clone)
    }
}
