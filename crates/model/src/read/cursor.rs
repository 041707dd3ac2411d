//! Walks through one series' samples in time order, however its chunks overlap.

use std::ops::Range;

use crate::chunk::{Chunk, Samples};

/// How many samples a cursor unpacks from one chunk at a time.
const BATCH: usize = 128;

/// An iterator over times and values. Repeats are left out, as [`Samples::normalize`] defines them.
#[derive(Debug)]
pub struct Cursor<'a> {
    /// Each chunk with its positions that are still to be read. The one whose next sample is earliest comes last.
    unread: Vec<(&'a Chunk, Range<usize>)>,
    batch: Samples,
    /// The position of the next sample in `batch`.
    next: usize,
}

impl<'a> Cursor<'a> {
    /// About the memory of a cursor over so many samples, in so many chunks.
    pub(super) fn bytes_for(samples: usize, chunks: usize) -> usize {
        size_of::<Self>() + samples.min(BATCH) * size_of::<(i64, f64)>() + chunks * size_of::<(&Chunk, Range<usize>)>()
    }

    /// No range of positions is empty.
    pub(super) fn new(slices: impl Iterator<Item = (&'a Chunk, Range<usize>)>) -> Self {
        let mut unread: Vec<_> = slices.collect();
        unread.sort_by_key(|(chunk, positions)| std::cmp::Reverse(chunk.time(positions.start)));
        Self { unread, batch: Samples::default(), next: 0 }
    }

    /// Unpacks every chunk's samples up to one time, which is chosen so that none gives much more than a batch.
    #[cold]
    fn refill(&mut self) {
        let (mut until, mut involved) = (i64::MAX, 0);
        for (chunk, positions) in self.unread.iter().rev() {
            if chunk.time(positions.start) > until {
                break;
            }
            until = until.min(chunk.time(positions.end.min(positions.start + BATCH) - 1));
            involved += 1;
        }
        self.batch.clear();
        self.next = 0;
        let untouched = self.unread.len() - involved;
        for (chunk, positions) in &mut self.unread[untouched..] {
            let end = chunk.position_after(until).clamp(positions.start, positions.end);
            chunk.append_to(positions.start..end, &mut self.batch);
            positions.start = end;
        }
        if involved > 1 {
            self.batch.normalize();
        }
        // A chunk that is left may now continue later than one that was not involved.
        for (chunk, positions) in self.unread.split_off(untouched) {
            if !positions.is_empty() {
                let time = chunk.time(positions.start);
                let place = self.unread.partition_point(|(other, at)| other.time(at.start) >= time);
                self.unread.insert(place, (chunk, positions));
            }
        }
    }
}

impl Iterator for Cursor<'_> {
    type Item = (i64, f64);

    #[inline]
    fn next(&mut self) -> Option<(i64, f64)> {
        if self.next == self.batch.times.len() {
            self.refill();
        }
        let sample = (*self.batch.times.get(self.next)?, *self.batch.values.get(self.next)?);
        self.next += 1;
        Some(sample)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use rand::prelude::*;

    use super::*;
    use crate::budget::Budget;
    use crate::names::Spelling;
    use crate::read::{InMemory, Selector, SeriesReader};
    use crate::series::{IdentityColumns, Series};
    use crate::time::TimeRange;

    #[tokio::test]
    async fn overlapping_chunks_give_the_highest_value_at_each_time_a_few_at_once() {
        let columns =
            IdentityColumns { name: "", cluster: "", service: "", kind: "", resource_json: "", attributes_json: "" };
        let series = Arc::new(Series::new(columns, Spelling { canonical: "x".into(), age: 0, bare_counter: false }));
        for seed in 0..200 {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let (mut reader, mut expected) = (InMemory::default(), BTreeMap::new());
            let range = TimeRange::new(random.random_range(0..1000), random.random_range(2000..4000)).unwrap();
            let chunks = random.random_range(1..7);
            for _ in 0..chunks {
                let (start, apart) = (random.random_range(0..2000), *[1, 3, 700].choose(&mut random).unwrap());
                let times: Vec<i64> = (0..random.random_range(1..900)).map(|nth| start + nth * apart).collect();
                let values: Vec<f64> = times.iter().map(|_| random.random_range(0..9).into()).collect();
                for (time, value) in times.iter().zip(&values).filter(|(time, _)| range.contains(**time)) {
                    let kept = expected.entry(*time).or_insert(*value);
                    *kept = value.max(*kept);
                }
                reader.add(&series, Samples { times, values, deliveries: Vec::new() });
            }
            let selected = reader.select(&Selector::new(None, Vec::new(), range), &Budget::unlimited()).await.unwrap();
            let (mut walked, mut at_once) = (Vec::new(), Vec::new());
            for stored in &selected.series {
                let mut cursor = stored.cursor();
                while let Some(sample) = cursor.next() {
                    assert!(cursor.batch.times.len() <= chunks * BATCH, "seed {seed}");
                    walked.push(sample);
                }
                let Samples { times, values, .. } = stored.samples(&mut Budget::unlimited().reservation()).unwrap();
                at_once.extend(times.into_iter().zip(values));
            }
            assert_eq!(walked, Vec::from_iter(expected), "seed {seed}");
            assert_eq!(at_once, walked, "seed {seed}");
        }
    }
}
