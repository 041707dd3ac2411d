//! A chunk's times and values, each in the narrowest form that holds them exactly.

use std::ops::Range;

use itertools::Itertools;

/// All but `Whole` count from the chunk's first time, which the methods are given.
#[derive(Debug)]
pub enum Times {
    /// The milliseconds by which each sample misses a steady beat. Most series are scraped that evenly.
    Steady {
        period: u32,
        errors: Box<[i16]>,
    },
    Offsets(Box<[u32]>),
    Whole(Box<[i64]>),
}

#[derive(Debug)]
pub enum Values {
    /// Most samples are counts, and most counts move little within a chunk.
    CloseCounts {
        least: u32,
        excess: Box<[u16]>,
    },
    Counts(Box<[u32]>),
    Floats(Box<[f64]>),
}

impl Times {
    /// `times` are in order.
    pub fn new(times: Vec<i64>) -> Self {
        let (first, last) = times.first().zip(times.last()).map_or((0, 0), |(first, last)| (*first, *last));
        let Some(Ok(length)) = last.checked_sub(first).map(u32::try_from) else { return Self::Whole(times.into()) };
        let period = (length as usize / times.len().saturating_sub(1).max(1)) as u32;
        let (mut beat, mut overflow) = (first, 0);
        let error = |time: &i64| {
            let error = time - beat;
            beat = beat.wrapping_add(period.into());
            overflow |= (error + (1 << 15)) as u64 >> 16;
            error as i16
        };
        let errors = times.iter().map(error).collect();
        match overflow {
            0 => Self::Steady { period, errors },
            _ => Self::Offsets(times.iter().map(|time| (time - first) as u32).collect()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Steady { errors, .. } => errors.len(),
            Self::Offsets(offsets) => offsets.len(),
            Self::Whole(times) => times.len(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Steady { errors, .. } => size_of_val(&**errors),
            Self::Offsets(offsets) => size_of_val(&**offsets),
            Self::Whole(times) => size_of_val(&**times),
        }
    }

    pub fn get(&self, first: i64, position: usize) -> i64 {
        match self {
            Self::Steady { period, errors } => {
                first + position as i64 * i64::from(*period) + i64::from(errors[position])
            }
            Self::Offsets(offsets) => first + i64::from(offsets[position]),
            Self::Whole(times) => times[position],
        }
    }

    pub fn append_to(&self, first: i64, positions: Range<usize>, all: &mut Vec<i64>) {
        match self {
            Self::Steady { period, errors } => {
                let period = i64::from(*period);
                let mut next = first.wrapping_add(positions.start as i64 * period);
                all.extend(errors[positions].iter().map(move |&error| {
                    let beat = next;
                    next = beat.wrapping_add(period);
                    beat + i64::from(error)
                }));
            }
            Self::Offsets(offsets) => all.extend(offsets[positions].iter().map(|&offset| first + i64::from(offset))),
            Self::Whole(times) => all.extend_from_slice(&times[positions]),
        }
    }

    /// Adds the milliseconds from `first` to each time. They must fit.
    pub fn append_offsets(&self, first: i64, all: &mut Vec<i32>) {
        match self {
            Self::Steady { period, errors } => {
                let (period, mut next) = (*period as i32, 0_i32);
                all.extend(errors.iter().map(move |&error| {
                    let beat = next;
                    next = beat.wrapping_add(period);
                    beat + i32::from(error)
                }));
            }
            Self::Offsets(offsets) => all.extend(offsets.iter().map(|&offset| offset as i32)),
            Self::Whole(times) => all.extend(times.iter().map(|time| (time - first) as i32)),
        }
    }
}

impl Values {
    pub fn new(values: Vec<f64>) -> Self {
        if !values.iter().all(|&value| f64::from(value as u32) == value) {
            return Self::Floats(values.into());
        }
        let counts: Box<[u32]> = values.iter().map(|&value| value as u32).collect();
        let (least, most) = counts.iter().fold((u32::MAX, 0), |all, &count| (all.0.min(count), all.1.max(count)));
        match u16::try_from(most.saturating_sub(least)) {
            Ok(_) => Self::CloseCounts { least, excess: counts.iter().map(|count| (count - least) as u16).collect() },
            Err(_) => Self::Counts(counts),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::CloseCounts { excess, .. } => size_of_val(&**excess),
            Self::Counts(counts) => size_of_val(&**counts),
            Self::Floats(values) => size_of_val(&**values),
        }
    }

    #[inline]
    pub fn get(&self, position: usize) -> f64 {
        match self {
            Self::CloseCounts { least, excess } => f64::from(*least) + f64::from(excess[position]),
            Self::Counts(counts) => f64::from(counts[position]),
            Self::Floats(values) => values[position],
        }
    }

    pub fn append_to(&self, positions: Range<usize>, all: &mut Vec<f64>) {
        match self {
            Self::CloseCounts { least, excess } => {
                let least = f64::from(*least);
                all.extend(excess[positions].iter().map(move |&excess| least + f64::from(excess)));
            }
            Self::Counts(counts) => all.extend(counts[positions].iter().map(|&count| f64::from(count))),
            Self::Floats(values) => all.extend_from_slice(&values[positions]),
        }
    }

    pub fn falls(&self) -> Vec<usize> {
        match self {
            Self::CloseCounts { excess, .. } => falls(excess),
            Self::Counts(counts) => falls(counts),
            Self::Floats(values) => falls(values),
        }
    }
}

/// The positions of the values that are lower than the one before.
pub fn falls<T: PartialOrd>(values: &[T]) -> Vec<usize> {
    let pairs = || values.iter().zip(values.get(1..).unwrap_or_default());
    // Mostly there is none, and the processor can tell that of many at once.
    if !pairs().fold(false, |fell, (before, after)| fell | (after < before)) {
        return Vec::new();
    }
    pairs().positions(|(before, after)| after < before).map(|position| position + 1).collect()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn times_come_back_exactly_in_every_form() {
        let mut random = ChaCha8Rng::seed_from_u64(19);
        let mut cases = vec![vec![7], vec![i64::MIN, 0, i64::MAX], vec![i64::MAX - 9, i64::MAX], vec![0, 0, 1 << 31]];
        cases.extend((32_766..32_770).flat_map(|off| [vec![0, 40_000 - off, 80_000], vec![0, 40_000 + off, 80_000]]));
        for _ in 0..500 {
            let (mut time, jitter) = (random.random_range(-1 << 50..1 << 50), 1 << random.random_range(0..32));
            let next = |_| {
                time += 15_000 + random.random_range(0..jitter);
                time
            };
            cases.push((0..40).map(next).collect());
        }
        let mut sizes = std::collections::BTreeSet::new();
        for times in cases {
            let (packed, first) = (Times::new(times.clone()), times[0]);
            let (start, mut rest) = (random.random_range(0..=times.len()), Vec::new());
            packed.append_to(first, start..times.len(), &mut rest);
            assert_eq!(rest, times[start..]);
            assert_eq!((0..packed.len()).map(|position| packed.get(first, position)).collect::<Vec<_>>(), times);
            if times[times.len() - 1].checked_sub(first).is_some_and(|length| length < 1 << 31) {
                let mut offsets = Vec::new();
                packed.append_offsets(first, &mut offsets);
                assert_eq!(offsets.iter().map(|offset| first + i64::from(*offset)).collect_vec(), times);
            }
            sizes.insert(packed.heap_bytes() / times.len());
        }
        assert_eq!(Vec::from_iter(sizes), [2, 4, 8]);
    }

    #[test]
    fn values_come_back_exactly_in_every_form() {
        let top = f64::from(u32::MAX);
        for (values, size) in [
            ([70_000.0, 4465.0], 2),
            ([70_000.0, 4464.0], 4),
            ([top, top - 65_535.0], 2),
            ([top, top + 1.0], 8),
            ([-1.0, 1.0], 8),
            ([1.0, 1.5], 8),
        ] {
            let (packed, mut all) = (Values::new(values.into()), Vec::new());
            packed.append_to(0..2, &mut all);
            assert_eq!((&all[..], [packed.get(0), packed.get(1)]), (&values[..], values));
            assert_eq!(packed.falls(), Vec::from_iter((values[1] < values[0]).then_some(1)));
            assert_eq!(packed.heap_bytes(), 2 * size);
        }
    }
}
