//! The compact form in which samples are cached and read.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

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
        Some(Chunk { series, first, last, times, values, deliveries: self.deliveries.into() })
    }
}

impl Chunk {
    /// A series that was seen from `first` to `last`, without its samples.
    pub fn listed(series: Arc<Series>, first: i64, last: i64) -> Self {
        let (times, values) = (Times::Offsets(Box::default()), Values::Counts(Box::default()));
        Self { series, first, last, times, values, deliveries: Box::default() }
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
    pub(crate) fn time(&self, position: usize) -> i64 {
        match &self.times {
            Times::Offsets(offsets) => self.first + i64::from(offsets[position]),
            Times::Whole(times) => times[position],
        }
    }

    /// Adds the samples at `positions`, which came from [`Self::within`].
    pub(crate) fn append_to(&self, positions: Range<usize>, samples: &mut Samples) {
        let first = self.first;
        match &self.times {
            Times::Offsets(offsets) => {
                samples.times.extend(offsets[positions.clone()].iter().map(|&offset| first + i64::from(offset)));
            }
            Times::Whole(times) => samples.times.extend_from_slice(&times[positions.clone()]),
        }
        match &self.values {
            Values::Counts(counts) => samples.values.extend(counts[positions.clone()].iter().map(|&n| f64::from(n))),
            Values::Floats(values) => samples.values.extend_from_slice(&values[positions.clone()]),
        }
        samples.deliveries.extend_from_slice(self.deliveries.get(positions).unwrap_or_default());
    }
}
