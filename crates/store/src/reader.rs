//! Feeds one version of a file to the Parquet decoder.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use finelog_model::budget::{Budget, Counted};
use finelog_model::error::Error;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use super::footer::{Footer, Indexes};
use super::{File, Location};

/// It counts what it reads, but never stops for its budget: other requests may be waiting for the same footer.
#[derive(Debug, Clone)]
pub struct FileReader {
    location: Location,
    file: File,
    budget: Budget,
    metadata: Option<Arc<ParquetMetaData>>,
    /// All the file's bytes, if they have been read.
    whole: Option<Bytes>,
}

impl FileReader {
    pub fn new(location: Location, file: File, budget: Budget) -> Self {
        Self { location, file, budget, metadata: None, whole: None }
    }

    /// Spares the decoder from reading the footer again, and a small file at all.
    pub fn with_footer(self, footer: &Footer) -> Self {
        Self { metadata: Some(Arc::clone(&footer.metadata)), whole: footer.whole.clone(), ..self }
    }

    /// Reads all of the file, and answers later reads from that.
    pub(crate) async fn hold_whole_file(&mut self) -> Result<Bytes, Error> {
        let all = 0..self.file.size;
        let whole = self.read(vec![all]).await?.pop().unwrap_or_default();
        Ok(self.whole.insert(whole).clone())
    }

    async fn read(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>, Error> {
        if let Some(whole) = &self.whole {
            self.location.check_ranges(&self.file, &ranges)?;
            return Ok(ranges.into_iter().map(|range| whole.slice(range.start as usize..range.end as usize)).collect());
        }
        let pieces = self.location.read_ranges(&self.file, ranges).await?;
        self.budget.usage().add(Counted::BytesRead, pieces.iter().map(|piece| piece.len() as u64).sum());
        Ok(pieces)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The file's path as messages show it.
    pub fn shown(&self) -> String {
        self.location.show(&self.file.path)
    }
}

/// Our own error if the decoder passed one through, else its complaint about the file `shown`.
pub fn explain_parquet(shown: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<Error>().cloned()).unwrap_or_else(|| {
        Error::source(format!("{shown} is not a Parquet file, or is truncated or corrupt ({error})"))
    })
}

pub fn pass_through(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for FileReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async move { Ok(self.get_byte_ranges(vec![range]).await?.pop().unwrap_or_default()) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move { self.read(ranges).await.map_err(pass_through) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        async move {
            match &self.metadata {
                Some(metadata) => Ok(Arc::clone(metadata)),
                None => Ok(Footer::read(self.clone(), Indexes::Read).await.map_err(pass_through)?.metadata),
            }
        }
        .boxed()
    }
}
