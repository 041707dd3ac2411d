//! Finds the file behind a decoding error that names none, as DataFusion's do.

use futures::TryStreamExt;
use parquet::arrow::ParquetRecordBatchStreamBuilder;

use super::{FileReader, Table, explain_parquet};
use crate::error::{Error, ErrorKind, Result};

impl Table {
    /// A better error than `error`, if one of the files that the query read last cannot be decoded.
    pub async fn blame(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Source && error.to_string().contains("Parquet error") {
            for file in self.usage.last_read() {
                if let Err(named) = decode_all(self.reader(&file)).await {
                    return named;
                }
            }
        }
        error
    }
}

async fn decode_all(reader: FileReader) -> Result<()> {
    let shown = reader.shown();
    let failed = |error| explain_parquet(&shown, &error);
    let mut batches = ParquetRecordBatchStreamBuilder::new(reader).await.map_err(failed)?.build().map_err(failed)?;
    while batches.try_next().await.map_err(failed)?.is_some() {
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}
