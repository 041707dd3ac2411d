//! What is decoded at one time, and what the cache keeps as one entry.

use std::sync::Arc;

use bytes::Bytes;
use finelog_model::budget::SharedBytes;
use finelog_model::chunk::Chunk;
use finelog_model::series::Series;

use crate::log::parsed::Parsed;
use crate::requests::RequestChunk;
use crate::steps::StepChunk;

/// The wanted samples, steps, requests or lines of one part of a file, of a bunch of small files, or of one reply from a server.
#[derive(Debug, Default)]
pub struct Block {
    pub chunks: Vec<Arc<Chunk>>,
    pub steps: Vec<Arc<StepChunk>>,
    pub requests: Vec<Arc<RequestChunk>>,
    pub log: Vec<Arc<Parsed>>,
    /// A bunch's samples, from which its other blocks are made.
    pub packed: Bytes,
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

    pub fn of_packed(packed: Bytes) -> Self {
        Self { memory: SharedBytes::new(packed.len()), packed, ..Self::default() }
    }

    pub fn of_log(log: Vec<Arc<Parsed>>) -> Self {
        Self { memory: SharedBytes::new(log.iter().map(|parsed| parsed.heap_bytes()).sum()), log, ..Self::default() }
    }

    pub fn of_events(steps: Vec<Arc<StepChunk>>, requests: Vec<Arc<RequestChunk>>) -> Self {
        let bytes = steps.iter().map(|chunk| chunk.heap_bytes()).chain(requests.iter().map(|chunk| chunk.heap_bytes()));
        Self { memory: SharedBytes::new(bytes.sum()), steps, requests, ..Self::default() }
    }
}

/// Is shown each block of a read in turn. An error ends the read.
pub type Visit<'a> = &'a mut (dyn FnMut(&Block) -> finelog_model::error::Result<()> + Send);
