//! Functions of a window of samples.

use std::ops::Range;
use std::sync::Arc;

use finelog_model::budget::Budget;
use finelog_model::error::Result;
use itertools::Itertools;

use super::clock::Windows;
use super::columns::{Column, Pacer};
use super::fold::{self, Fold, Sum};
use super::rate::Extrapolations;
use crate::steps::Steps;
use crate::storage::Samples;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OverTime {
    Rate,
    Increase,
    Delta,
    LastRate,
    LastDelta,
    Deriv,
    Predict,
    Changes,
    Resets,
    First,
    Last,
    Quantile,
    Fold(Fold),
}

impl OverTime {
    /// Whether its value is one of the series' own.
    pub fn keeps_name(self) -> bool {
        matches!(self, Self::First | Self::Last)
    }

    pub fn needs_pairs(self) -> bool {
        use OverTime::*;
        matches!(self, Rate | Increase | Delta | LastRate | LastDelta | Deriv | Predict)
    }
}

/// One function at all steps.
pub struct Walk<'a> {
    pub function: OverTime,
    pub windows: Windows,
    pub steps: Steps,
    /// One for each step, if the function takes a number.
    pub parameters: &'a [f64],
    pub budget: &'a Budget,
}

impl Walk<'_> {
    /// Fills one column for each series.
    pub fn apply(&self, all: &[Samples], columns: &mut [Column]) -> Result<()> {
        let (mut columns, mut pacer) = (columns.iter_mut(), Pacer::new(self.budget));
        for sharing in all.chunk_by(|a, b| Arc::ptr_eq(&a.times, &b.times)) {
            let times = &sharing[0].times;
            if let OverTime::Rate | OverTime::Increase | OverTime::Delta = self.function {
                let extrapolations = Extrapolations::new(self.function, self.windows, times, self.budget)?;
                for (samples, column) in sharing.iter().zip(&mut columns) {
                    extrapolations.apply(samples, &mut column.values, &mut pacer)?;
                }
                continue;
            }
            let least = if self.function.needs_pairs() { 2 } else { 1 };
            for (samples, column) in sharing.iter().zip(&mut columns) {
                for (step, within) in self.windows.over(times).enumerate().filter(|(_, within)| within.len() >= least) {
                    pacer.after(within.len())?;
                    if let Some(value) = self.of_window(step, samples, within) {
                        column.values[step] = value;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn of_window(&self, step: usize, samples: &Samples, within: Range<usize>) -> Option<f64> {
        let (times, values) = (&samples.times[within.clone()], &samples.values[within]);
        let pairs = || values.iter().zip(&values[1..]);
        Some(match self.function {
            OverTime::Rate | OverTime::Increase | OverTime::Delta => return None,
            OverTime::First => *values.first()?,
            OverTime::Last => *values.last()?,
            OverTime::Fold(fold) => fold.of(values),
            OverTime::Quantile => fold::quantile(*self.parameters.get(step)?, &mut values.to_vec()),
            OverTime::Changes => pairs().filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan())).count() as f64,
            OverTime::Resets => pairs().filter(|(before, after)| after < before).count() as f64,
            OverTime::LastDelta | OverTime::LastRate => {
                let (&[before, last], &[then, now]) = (values.last_chunk()?, times.last_chunk()?);
                match self.function {
                    _ if then == now => return None,
                    OverTime::LastDelta => last - before,
                    _ => (if last < before { last } else { last - before }) / ((now - then) as f64 / 1000.0),
                }
            }
            OverTime::Deriv => regression(times, values, *times.first()?).0,
            OverTime::Predict => {
                let (slope, now) = regression(times, values, self.steps.time(step));
                slope * self.parameters.get(step)? + now
            }
        })
    }
}

/// The slope per second of the line of least squares, and its value at `origin`.
fn regression(times: &[i64], values: &[f64], origin: i64) -> (f64, f64) {
    // The sums below would give a slope that is only nearly zero.
    if let Ok(&level) = values.iter().all_equal_value() {
        return if level.is_finite() { (0.0, level) } else { (f64::NAN, f64::NAN) };
    }
    let mut sums = [Sum::default(); 4];
    for (time, y) in times.iter().zip(values) {
        let x = (time - origin) as f64 / 1000.0;
        for (sum, term) in sums.iter_mut().zip([x, *y, x * y, x * x]) {
            sum.add(term);
        }
    }
    let ([x, y, xy, xx], count) = (sums.map(Sum::total), values.len() as f64);
    let slope = (xy - x * y / count) / (xx - x * x / count);
    (slope, y / count - slope * x / count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regression_finds_a_straight_line_and_a_level() {
        assert_eq!(regression(&[1000, 2000, 4000], &[5.0, 7.0, 11.0], 0), (2.0, 3.0));
        assert_eq!(regression(&[1000, 2001], &[0.1, 0.1], 0), (0.0, 0.1));
    }
}
