//! The compact form in which samples are cached and read.

mod bytes;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use bytes::PackedChunk;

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

/// Samples of one series from one part of a file, in time order, at 8 to 12 bytes each.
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

#[derive(Debug)]
enum Times {
    /// Milliseconds since the chunk's first sample.
    Offsets(Box<[u32]>),
    Whole(Box<[i64]>),
}

#[derive(Debug)]
enum Values {
    /// Most samples are counts.
    Counts(Box<[u32]>),
    Floats(Box<[f64]>),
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
        let times = match last.checked_sub(first).map(u32::try_from) {
            Some(Ok(_)) => Times::Offsets(self.times.iter().map(|time| (time - first) as u32).collect()),
            _ => Times::Whole(self.times.into()),
        };
        let values = if self.values.iter().all(|&value| f64::from(value as u32) == value) {
            Values::Counts(self.values.iter().map(|&value| value as u32).collect())
        } else {
            Values::Floats(self.values.into())
        };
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
        let times = match &self.times {
            Times::Offsets(times) => size_of_val(&**times),
            Times::Whole(times) => size_of_val(&**times),
        };
        let values = match &self.values {
            Values::Counts(values) => size_of_val(&**values),
            Values::Floats(values) => size_of_val(&**values),
        };
        // The allocator rounds sizes up by about an eighth.
        (size_of::<Self>() + 32 + times + values + size_of_val(&*self.deliveries)) * 9 / 8
    }

    /// The positions of the samples in `range`.
    pub(crate) fn within(&self, range: TimeRange) -> Range<usize> {
        self.position_after(range.from() - 1)..self.position_after(range.to() - 1)
    }

    /// The position of the first sample that is later than `time`.
    pub(crate) fn position_after(&self, time: i64) -> usize {
        match &self.times {
            Times::Offsets(_) if time < self.first => 0,
            Times::Offsets(offsets) if time >= self.last => offsets.len(),
            Times::Offsets(offsets) => offsets.partition_point(|&offset| self.first + i64::from(offset) <= time),
            Times::Whole(times) => times.partition_point(|&sample| sample <= time),
        }
    }

    /// The time of the sample at `position`, which came from [`Self::within`].
    pub fn time(&self, position: usize) -> i64 {
        match &self.times {
            Times::Offsets(offsets) => self.first + i64::from(offsets[position]),
            Times::Whole(times) => times[position],
        }
    }

    pub fn value(&self, position: usize) -> f64 {
        match &self.values {
            Values::Counts(counts) => f64::from(counts[position]),
            Values::Floats(values) => values[position],
        }
    }

    /// The positions of all its samples.
    pub fn positions(&self) -> Range<usize> {
        0..self.position_after(self.last)
    }

    /// Adds the samples at `positions`, which came from [`Self::within`].
    pub fn append_to(&self, positions: Range<usize>, samples: &mut Samples) {
        self.append_times(positions.clone(), &mut samples.times);
        self.append_values(positions.clone(), &mut samples.values);
        samples.deliveries.extend_from_slice(self.deliveries.get(positions).unwrap_or_default());
    }

    pub fn append_times(&self, positions: Range<usize>, all: &mut Vec<i64>) {
        let first = self.first;
        match &self.times {
            Times::Offsets(offsets) => all.extend(offsets[positions].iter().map(|&offset| first + i64::from(offset))),
            Times::Whole(times) => all.extend_from_slice(&times[positions]),
        }
    }

    pub fn append_values(&self, positions: Range<usize>, all: &mut Vec<f64>) {
        match &self.values {
            Values::Counts(counts) => all.extend(counts[positions].iter().map(|&count| f64::from(count))),
            Values::Floats(values) => all.extend_from_slice(&values[positions]),
        }
    }
}
