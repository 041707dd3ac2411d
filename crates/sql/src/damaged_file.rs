//! Finds the file behind a decoding error that names none, as DataFusion's do.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::limits::cores;
use finelog_model::sync::lock;
use finelog_store::{FileReader, explain_parquet};
use futures::TryStreamExt;
use parquet::arrow::ParquetRecordBatchStreamBuilder;

/// The files that one statement read last, the latest first.
#[derive(Debug, Clone, Default)]
pub struct RecentFiles(Arc<Mutex<VecDeque<FileReader>>>);

impl RecentFiles {
    pub fn record(&self, reader: &FileReader) {
        let mut recent = self.lock();
        recent.retain(|earlier| earlier.file() != reader.file());
        recent.push_front(reader.clone());
        // Other cores go on to further files while an error is on its way up.
        recent.truncate(cores() * 4);
    }

    /// A better error than `error`, if one of the files cannot be decoded.
    pub async fn name_the_damaged_file(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Source && error.to_string().contains("Parquet error") {
            let suspects = self.lock().clone();
            for reader in suspects {
                if let Err(named) = decode_all(reader).await {
                    return named;
                }
            }
        }
        error
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<FileReader>> {
        lock(&self.0)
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
