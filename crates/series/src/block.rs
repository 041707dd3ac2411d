//! What is decoded at one time, and what the cache keeps as one entry.

use std::sync::Arc;

use finelog_model::budget::SharedBytes;
use finelog_model::chunk::Chunk;
use finelog_model::series::Series;

use crate::steps::StepChunk;

/// The wanted samples, or the wanted scheduler steps, of one part of a file or of one reply from a server.
#[derive(Debug, Default)]
pub struct Block {
    pub chunks: Vec<Arc<Chunk>>,
    pub steps: Vec<Arc<StepChunk>>,
    /// The memory of the chunks. A query claims the share of it that it holds.
    pub memory: Arc<SharedBytes>,
    /// The memory of the series that this block was the first to hold.
    pub series_bytes: usize,
}

impl Block {
    pub fn of_samples(chunks: Vec<Arc<Chunk>>) -> Self {
        Self {
            memory: SharedBytes::new(chunks.iter().map(|chunk| chunk.heap_bytes()).sum()),
            chunks,
            ..Self::default()
        }
    }

    /// The samples of the series that are `wanted`.
    pub fn part(&self, wanted: impl Fn(&Series) -> bool) -> Self {
        Self::of_samples(self.chunks.iter().filter(|chunk| wanted(&chunk.series)).cloned().collect())
    }

    pub fn of_steps(steps: Vec<Arc<StepChunk>>) -> Self {
        Self { memory: SharedBytes::new(steps.iter().map(|chunk| chunk.heap_bytes()).sum()), steps, ..Self::default() }
    }
}

/// Is shown each block of a read in turn. An error ends the read.
pub type Visit<'a> = &'a mut (dyn FnMut(&Block) -> finelog_model::error::Result<()> + Send);
