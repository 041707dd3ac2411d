//! The compact form in which samples are cached and read.

mod bytes;
mod lists;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use bytes::PackedChunk;
pub use lists::falls;

use self::lists::{Times, Values};
use crate::series::Series;
use crate::time::TimeRange;

/// The identity of a row. Two occurrences at one time differ in it, and a row that was delivered twice does not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delivery {
    record: u64,
    seq: i64,
}

impl Delivery {
    /// In place of the hash of a record, for a row of an export that has no ids. No such row repeats another.
    const UNKNOWN: u64 = 0;

    pub fn new(batch_id: Option<&str>, record_index: Option<i64>, seq: Option<i64>) -> Self {
        let record = record_index.or(seq).map_or(Self::UNKNOWN, |index| {
            let mut hasher = DefaultHasher::new();
            (batch_id, index).hash(&mut hasher);
            hasher.finish().max(Self::UNKNOWN + 1)
        });
        Self { record, seq: seq.unwrap_or(i64::MAX) }
    }
}

/// Samples of one series from one part of a file, in time order, at 4 to 12 bytes each.
#[derive(Debug)]
pub struct Chunk {
    pub series: Arc<Series>,
    /// The time of the first sample.
    pub first: i64,
    /// The time of the last sample.
    pub last: i64,
    times: Times,
    values: Values,
    /// One for each sample of a series of occurrences, else none.
    deliveries: Box<[Delivery]>,
    /// No other chunk of this process has the same.
    pub id: u64,
    /// Set on the chunk of a histogram's first component, by the first query that reads the histogram.
    pub lineup: OnceLock<Box<Lineup>>,
}

/// How the chunks of one histogram's components line up as scrapes. It depends on no query, and so is worked out once.
#[derive(Debug, Clone)]
pub struct Lineup {
    /// A hash of the ids of those chunks.
    pub chunks: u64,
    /// `None` unless all the scrapes are whole and well apart.
    pub scrapes: Option<RegularScrapes>,
}

#[derive(Debug, Clone)]
pub struct RegularScrapes {
    /// For each scrape, the milliseconds from its earliest row to that of the first component.
    pub leads: Box<[u16]>,
    /// The positions of the scrapes at which a component fell.
    pub falls: Box<[usize]>,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Unpacked samples. Until they are normalized they may be in any order, and have repeats.
#[derive(Debug, Default)]
pub struct Samples {
    pub times: Vec<i64>,
    pub values: Vec<f64>,
    /// One for each sample of a series of occurrences, else none.
    pub deliveries: Vec<Delivery>,
}

impl Samples {
    /// The memory that normalizing takes for each sample: a copy of it, and half as much again for a stable sort.
    pub const SORTING_BYTES: usize = size_of::<(i64, f64, Delivery)>() * 3 / 2;

    /// The memory of one unpacked sample of `series`.
    pub fn bytes_each(series: &Series) -> usize {
        size_of::<(i64, f64)>() + if series.sample_type.is_occurrence() { size_of::<Delivery>() } else { 0 }
    }

    pub fn clear(&mut self) {
        self.times.clear();
        self.values.clear();
        self.deliveries.clear();
    }

    /// Orders the samples and removes repeats. Of snapshots at one time, the highest is kept.
    pub fn normalize(&mut self) {
        if self.times.is_sorted_by(|a, b| a < b) {
            return;
        }
        let occurrences = !self.deliveries.is_empty();
        let deliveries = self.deliveries.drain(..).chain(std::iter::repeat(Delivery::default()));
        let mut samples: Vec<(i64, f64, Delivery)> =
            itertools::izip!(self.times.drain(..), self.values.drain(..), deliveries).collect();
        if occurrences {
            samples.sort_by(|a, b| {
                (a.0, a.2.record).cmp(&(b.0, b.2.record)).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2))
            });
            let key = |(time, value, delivery): &(i64, f64, Delivery)| (*time, value.to_bits(), delivery.record);
            samples.dedup_by(|a, b| a.2.record != Delivery::UNKNOWN && key(a) == key(b));
            samples.sort_by(|a, b| (a.0, a.2.seq).cmp(&(b.0, b.2.seq)).then(a.1.total_cmp(&b.1)));
            self.deliveries.extend(samples.iter().map(|sample| sample.2));
        } else {
            samples.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
            samples.dedup_by_key(|sample| sample.0);
        }
        self.times.extend(samples.iter().map(|sample| sample.0));
        self.values.extend(samples.iter().map(|sample| sample.1));
    }

    /// `None` without samples.
    pub fn into_chunk(mut self, series: Arc<Series>) -> Option<Chunk> {
        self.normalize();
        let (first, last) = (*self.times.first()?, *self.times.last()?);
        let (times, values) = (Times::new(self.times), Values::new(self.values));
        Some(Chunk {
            series,
            first,
            last,
            times,
            values,
            deliveries: self.deliveries.into(),
            id: next_id(),
            lineup: OnceLock::new(),
        })
    }
}

impl Chunk {
    /// A series that was seen from `first` to `last`, without its samples.
    pub fn listed(series: Arc<Series>, first: i64, last: i64) -> Self {
        let (times, values) = (Times::Offsets(Box::default()), Values::Counts(Box::default()));
        Self { series, first, last, times, values, deliveries: Box::default(), id: next_id(), lineup: OnceLock::new() }
    }

    pub fn heap_bytes(&self) -> usize {
        let lists = self.times.heap_bytes() + self.values.heap_bytes() + size_of_val(&*self.deliveries);
        // The allocator rounds sizes up by about an eighth.
        (size_of::<Self>() + 32 + lists) * 9 / 8
    }

    /// The positions of the samples in `range`.
    pub(crate) fn within(&self, range: TimeRange) -> Range<usize> {
        self.position_after(range.from() - 1)..self.position_after(range.to() - 1)
    }

    /// The position of the first sample that is later than `time`.
    pub(crate) fn position_after(&self, time: i64) -> usize {
        let (mut low, mut high) = (if time >= self.last { self.times.len() } else { 0 }, self.times.len());
        while low < high && time >= self.first {
            let middle = low.midpoint(high);
            (low, high) = if self.time(middle) <= time { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    /// The time of the sample at `position`, which came from [`Self::within`].
    pub fn time(&self, position: usize) -> i64 {
        self.times.get(self.first, position)
    }

    #[inline]
    pub fn value(&self, position: usize) -> f64 {
        self.values.get(position)
    }

    /// The positions of all its samples.
    pub fn positions(&self) -> Range<usize> {
        0..self.times.len()
    }

    /// Adds the samples at `positions`, which came from [`Self::within`].
    pub fn append_to(&self, positions: Range<usize>, samples: &mut Samples) {
        self.append_times(positions.clone(), &mut samples.times);
        self.append_values(positions.clone(), &mut samples.values);
        samples.deliveries.extend_from_slice(self.deliveries.get(positions).unwrap_or_default());
    }

    pub fn append_times(&self, positions: Range<usize>, all: &mut Vec<i64>) {
        self.times.append_to(self.first, positions, all);
    }

    /// Replaces `offsets` with the milliseconds from the first sample to each. `None` if it is longer than 12 days.
    pub fn offsets<'a>(&self, offsets: &'a mut Vec<i32>) -> Option<&'a [i32]> {
        self.last.checked_sub(self.first).filter(|length| *length < 1 << 30)?;
        offsets.clear();
        self.times.append_offsets(self.first, offsets);
        Some(offsets)
    }

    /// The positions of the samples that are lower than the one before.
    pub fn falls(&self) -> Vec<usize> {
        self.values.falls()
    }

    pub fn append_values(&self, positions: Range<usize>, all: &mut Vec<f64>) {
        self.values.append_to(positions, all);
    }
}
