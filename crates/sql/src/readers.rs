//! Lets DataFusion's scans read through the store, which caches footers and notices a replaced file.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::Schema;
use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{ParquetFileMetrics, ParquetFileReaderFactory};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_store::schema::telemetry_schema;
use finelog_store::{File, FileReader, Store};
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use crate::damaged_file::RecentFiles;

/// `file` as a plan names it. A worker is not sent the tag, and goes by the size and the time.
pub fn planned(file: &File) -> Result<PartitionedFile> {
    let location = object_store::path::Path::parse(&*file.path)
        .map_err(|error| Error::source(format!("cannot read {}: {error}", file.path)))?;
    let last_modified = file.modified.unwrap_or(SystemTime::UNIX_EPOCH).into();
    let meta = ObjectMeta {
        location,
        last_modified,
        size: file.size,
        e_tag: file.tag.as_deref().map(String::from),
        version: None,
    };
    Ok(PartitionedFile::new_from_meta(meta))
}

fn stored(file: &ObjectMeta) -> File {
    let modified = Some(file.last_modified.into()).filter(|modified| *modified != SystemTime::UNIX_EPOCH);
    File { path: file.location.as_ref().into(), size: file.size, modified, tag: file.e_tag.as_deref().map(Arc::from) }
}

#[derive(Debug)]
pub struct Readers {
    store: Arc<Store>,
    recent: RecentFiles,
    budget: Budget,
    is_telemetry: bool,
}

impl Readers {
    /// `schema` is that of the table to be scanned.
    pub fn new(store: Arc<Store>, schema: &Schema, recent: RecentFiles, budget: Budget) -> Self {
        let is_telemetry = telemetry_schema().fields().iter().all(|field| schema.index_of(field.name()).is_ok());
        Self { store, recent, budget, is_telemetry }
    }
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        _metadata_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Box<dyn AsyncFileReader + Send>> {
        let file = stored(&file.object_meta);
        Ok(Box::new(Reader {
            bytes_scanned: ParquetFileMetrics::new(partition, &file.path, metrics).bytes_scanned,
            file: FileReader::new(self.store.location().clone(), file, self.budget.clone()),
            recent: self.recent.clone(),
            store: Arc::clone(&self.store),
            is_telemetry: self.is_telemetry,
        }))
    }
}

struct Reader {
    file: FileReader,
    recent: RecentFiles,
    store: Arc<Store>,
    is_telemetry: bool,
    bytes_scanned: Count,
}

impl Reader {
    async fn metadata(&self) -> Result<Arc<ParquetMetaData>> {
        let footer = self.store.footer(self.file.clone()).await?;
        if self.is_telemetry {
            // A file of another shape would otherwise read as rows of NULLs.
            footer.telemetry_schema()?;
        }
        Ok(Arc::clone(&footer.metadata))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async move { Ok(self.get_byte_ranges(vec![range]).await?.pop().unwrap_or_default()) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move {
            self.recent.record(&self.file);
            let pieces = self.file.get_byte_ranges(ranges).await?;
            self.bytes_scanned.add(pieces.iter().map(Bytes::len).sum());
            Ok(pieces)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        async move { self.metadata().await.map_err(finelog_store::pass_through) }.boxed()
    }
}
