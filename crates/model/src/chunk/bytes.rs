//! A chunk's samples as bytes, for another process or for a disk.
//!
//! All numbers are little-endian. The first and last times come first, and then three lists: of times, of values and of
//! deliveries. Each list begins with the size of one item and the number of items. Two-byte items are followed by what they
//! count from: a period, or a least value.

use std::sync::{Arc, OnceLock};

use super::lists::{Times, Values};
use super::{Chunk, Delivery, next_id};
use crate::series::Series;

/// A chunk that is still bytes, and so has cost nothing to read yet.
#[derive(Debug, Clone, Copy)]
pub struct PackedChunk<'a> {
    first: i64,
    last: i64,
    /// The size of one item, the items, and what they count from.
    lists: [(u8, &'a [u8], u32); 3],
}

impl Chunk {
    /// Appends all but its series.
    pub fn pack(&self, bytes: &mut Vec<u8>) {
        bytes.extend([self.first, self.last].map(i64::to_le_bytes).as_flattened());
        match &self.times {
            Times::Steady { period, errors } => {
                write(bytes, errors, i16::to_le_bytes);
                bytes.extend(period.to_le_bytes());
            }
            Times::Offsets(offsets) => write(bytes, offsets, u32::to_le_bytes),
            Times::Whole(times) => write(bytes, times, i64::to_le_bytes),
        }
        match &self.values {
            Values::CloseCounts { least, excess } => {
                write(bytes, excess, u16::to_le_bytes);
                bytes.extend(least.to_le_bytes());
            }
            Values::Counts(counts) => write(bytes, counts, u32::to_le_bytes),
            Values::Floats(values) => write(bytes, values, f64::to_le_bytes),
        }
        write(bytes, &self.deliveries, |Delivery { record, seq }| {
            (u128::from(record) << 64 | u128::from(seq as u64)).to_le_bytes()
        });
    }
}

impl<'a> PackedChunk<'a> {
    /// Takes one chunk from the front of `bytes`. `None` if they are not one.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (first, last) = (i64::from_le_bytes(take(bytes)?), i64::from_le_bytes(take(bytes)?));
        let mut list = |sizes: &[u8]| {
            let ([size], count) = (take(bytes)?, u32::from_le_bytes(take(bytes)?) as usize);
            let items = bytes.split_off(..count.checked_mul(size.into())?)?;
            let base = if size == 2 { u32::from_le_bytes(take(bytes)?) } else { 0 };
            sizes.contains(&size).then_some((count, (size, items, base)))
        };
        let (times, values, deliveries) = (list(&[2, 4, 8])?, list(&[2, 4, 8])?, list(&[16])?);
        let is_whole = times.0 == values.0 && [0, times.0].contains(&deliveries.0);
        is_whole.then_some(Self { first, last, lists: [times.1, values.1, deliveries.1] })
    }

    pub fn unpack(self, series: Arc<Series>) -> Chunk {
        let Self { first, last, lists: [times, values, (_, deliveries, _)] } = self;
        let times = match times {
            (2, errors, period) => Times::Steady { period, errors: read(errors, i16::from_le_bytes) },
            (4, offsets, _) => Times::Offsets(read(offsets, u32::from_le_bytes)),
            (_, times, _) => Times::Whole(read(times, i64::from_le_bytes)),
        };
        let values = match values {
            (2, excess, least) => Values::CloseCounts { least, excess: read(excess, u16::from_le_bytes) },
            (4, counts, _) => Values::Counts(read(counts, u32::from_le_bytes)),
            (_, values, _) => Values::Floats(read(values, f64::from_le_bytes)),
        };
        let deliveries = read(deliveries, |bytes| {
            let both = u128::from_le_bytes(bytes);
            Delivery { record: (both >> 64) as u64, seq: both as i64 }
        });
        Chunk { series, first, last, times, values, deliveries, id: next_id(), lineup: OnceLock::new() }
    }
}

fn write<T: Copy, const N: usize>(bytes: &mut Vec<u8>, items: &[T], to_bytes: impl Fn(T) -> [u8; N]) {
    bytes.push(N as u8);
    bytes.extend((items.len() as u32).to_le_bytes());
    bytes.extend(items.iter().flat_map(|item| to_bytes(*item)));
}

fn read<T, const N: usize>(bytes: &[u8], from_bytes: impl Fn([u8; N]) -> T) -> Box<[T]> {
    bytes.as_chunks().0.iter().map(|item| from_bytes(*item)).collect()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
