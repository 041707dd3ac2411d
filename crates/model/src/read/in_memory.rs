//! A reader over samples that are already in memory, such as a test's.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Selected, Selector, SeriesReader, Sighting};
use crate::budget::Budget;
use crate::chunk::{Chunk, Samples};
use crate::error::{Error, Result};
use crate::series::Series;

/// Holds one table, the default one.
#[derive(Debug, Default)]
pub struct InMemory(Vec<Arc<Chunk>>);

impl InMemory {
    /// Adds one chunk, as a file would. A series can be given several, and they may overlap.
    pub fn add(&mut self, series: &Arc<Series>, samples: Samples) {
        self.0.extend(samples.into_chunk(Arc::clone(series)).map(Arc::new));
    }

    fn chunks<'a>(&'a self, selector: &'a Selector) -> Result<impl Iterator<Item = &'a Arc<Chunk>>> {
        if let Some(table) = &selector.table {
            return Err(Error::invalid(format!("there is no table {table}")));
        }
        Ok(self
            .0
            .iter()
            .filter(|chunk| selector.range.overlaps(chunk.first, chunk.last) && selector.matches(&chunk.series)))
    }
}

#[async_trait]
impl SeriesReader for InMemory {
    async fn select(&self, selector: &Selector, budget: &Budget) -> Result<Selected> {
        let chunks: Vec<Arc<Chunk>> = self.chunks(selector)?.cloned().collect();
        let memory = budget.reserve(chunks.iter().map(|chunk| chunk.heap_bytes()).sum())?;
        Ok(Selected::from_chunks(chunks, selector.range, memory))
    }

    async fn list(&self, selector: &Selector, _budget: &Budget) -> Result<Vec<Sighting>> {
        Ok(self.chunks(selector)?.map(|chunk| Sighting::from(&**chunk)).collect())
    }
}
