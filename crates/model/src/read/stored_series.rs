//! One series' samples in a range, still in the chunks that hold them.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::{Cursor, Sighting};
use crate::budget::Reservation;
use crate::chunk::{Chunk, Samples};
use crate::error::Result;
use crate::series::Series;
use crate::time::TimeRange;

/// Its chunks are shared with the cache, so a clone copies no sample.
#[derive(Debug, Clone)]
pub struct StoredSeries {
    pub series: Arc<Series>,
    /// Each chunk with the positions of its samples that count, of which there is at least one.
    slices: Vec<(Arc<Chunk>, Range<usize>)>,
}

impl StoredSeries {
    pub(super) fn new(series: Arc<Series>) -> Self {
        Self { series, slices: Vec::new() }
    }

    pub(super) fn add(&mut self, chunk: Arc<Chunk>, range: TimeRange) {
        let positions = chunk.within(range);
        if !positions.is_empty() {
            self.slices.push((chunk, positions));
        }
    }

    /// The number of samples, counting one that is in several chunks each time.
    pub fn len(&self) -> usize {
        self.slices.iter().map(|(_, positions)| positions.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.slices.is_empty()
    }

    /// The times of the first and the last sample.
    pub fn span(&self) -> Option<(i64, i64)> {
        let ends = self.slices.iter().flat_map(|(chunk, at)| [chunk.time(at.start), chunk.time(at.end - 1)]);
        ends.minmax().into_option()
    }

    pub fn sighting(&self) -> Option<Sighting> {
        self.span().map(|(first, last)| Sighting { series: Arc::clone(&self.series), first, last })
    }

    /// The value of the last sample. It unpacks no other.
    pub fn last_value(&self) -> Option<f64> {
        let (chunk, positions) = self.slices.iter().max_by_key(|(chunk, positions)| chunk.time(positions.end - 1))?;
        Some(chunk.value(positions.end - 1))
    }

    /// Takes the samples of `other`, which is the same series, or another spelling of it.
    pub fn merge(&mut self, other: &mut Self) {
        self.slices.append(&mut other.slices);
    }

    /// Keeps only the samples in `ranges`, which lie within the range that was selected.
    pub fn retain(&mut self, ranges: &[TimeRange]) {
        for ((chunk, _), range) in std::mem::take(&mut self.slices).into_iter().cartesian_product(ranges) {
            self.add(chunk, *range);
        }
    }

    /// Each chunk with the positions of its samples that count, in order of their first samples. They may overlap.
    pub fn slices(&self) -> Vec<&(Arc<Chunk>, Range<usize>)> {
        self.slices.iter().sorted_by_key(|(chunk, _)| chunk.first).collect()
    }

    /// Walks through the samples in time order, and holds only a few at a time.
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor::new(self.slices.iter().map(|(chunk, positions)| (&**chunk, positions.clone())))
    }

    /// About the memory that [`Self::cursor`] takes.
    pub fn cursor_bytes(&self) -> usize {
        Cursor::bytes_for(self.len(), self.slices.len())
    }

    /// What [`Self::cursor`] gives, all at once, which is faster. `memory` grows to pay for it.
    pub fn samples(&self, memory: &mut Reservation) -> Result<Samples> {
        let count = self.len();
        memory.grow(count * Samples::bytes_each(&self.series))?;
        let mut samples =
            Samples { times: Vec::with_capacity(count), values: Vec::with_capacity(count), deliveries: Vec::new() };
        let slices = self.slices();
        for (chunk, positions) in &slices {
            chunk.append_to(positions.clone(), &mut samples);
        }
        // Each chunk is already in order, so only chunks that overlap can disturb it.
        if !slices.iter().tuple_windows().all(|((a, _), (b, _))| a.last < b.first) {
            memory.grow(count * Samples::SORTING_BYTES)?;
            samples.normalize();
            memory.shrink(count * Samples::SORTING_BYTES);
        }
        Ok(samples)
    }
}
