//! `rate`, `increase` and `delta`: the change between a window's first and last samples, stretched to the window.
//!
//! The change is stretched to an edge if the nearest sample is within 1.1 of the samples' mean distance from it.
//! Otherwise the series is taken to begin or end half that distance from the sample. A counter is never stretched
//! back past the moment at which it would have been zero.

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use itertools::Itertools;

use super::clock::Windows;
use super::columns::Pacer;
use super::over_time::OverTime;
use crate::storage::Samples;

/// All that depends only on the samples' times, for each window that has two.
pub struct Extrapolations {
    windows: Vec<Extrapolation>,
    is_counter: bool,
    /// The window's seconds for a rate, else 1.
    divisor: f64,
    _memory: Reservation,
}

struct Extrapolation {
    step: usize,
    /// The positions of its first and last samples.
    first: usize,
    last: usize,
    /// Seconds: those that are added before the samples, those between them, and those added after them.
    before: f64,
    sampled: f64,
    after: f64,
    factor: f64,
}

impl Extrapolations {
    pub fn new(function: OverTime, windows: Windows, times: &[i64], budget: &Budget) -> Result<Self> {
        let memory = budget.reserve(windows.count * size_of::<Extrapolation>())?;
        let seconds = |ms: i64| ms as f64 / 1000.0;
        let divisor = if function == OverTime::Rate { seconds(windows.width) } else { 1.0 };
        let mut all = Vec::with_capacity(windows.count);
        for (step, within) in windows.over(times).enumerate().filter(|(_, within)| within.len() >= 2) {
            let (first, last, end) = (within.start, within.end - 1, windows.end(step));
            let sampled = seconds(times[last] - times[first]);
            let apart = sampled / (last - first) as f64;
            let stretch = |gap: f64| if gap >= apart * 1.1 { apart / 2.0 } else { gap };
            let before = stretch(seconds(times[first] - (end - windows.width)));
            let after = stretch(seconds(end - times[last]));
            let factor = (sampled + before + after) / sampled / divisor;
            all.push(Extrapolation { step, first, last, before, sampled, after, factor });
        }
        Ok(Self { windows: all, is_counter: function != OverTime::Delta, divisor, _memory: memory })
    }

    /// `samples` have the times that it was made for.
    pub fn apply(&self, samples: &Samples, column: &mut [f64], pacer: &mut Pacer) -> Result<()> {
        let values = &samples.values[..];
        let pairs = || values.iter().zip(values.iter().skip(1));
        // Most counters never fall, and this test takes many values at a time.
        let has_fallen = self.is_counter
            && !samples.never_falls
            && pairs().fold(false, |fell, (before, after)| fell | (after < before));
        let peaks = if has_fallen { pairs().positions(|(before, after)| after < before).collect() } else { Vec::new() };
        let mut later_peaks = &peaks[..];
        for window in &self.windows {
            let start = values[window.first];
            let mut change = values[window.last] - start;
            if has_fallen {
                later_peaks = &later_peaks[later_peaks.partition_point(|peak| *peak < window.first)..];
                let within = &later_peaks[..later_peaks.partition_point(|peak| *peak < window.last)];
                pacer.after(within.len())?;
                change = within.iter().fold(change, |change, peak| change + values[*peak]);
            }
            let mut factor = window.factor;
            // The product spares most windows the division.
            if self.is_counter && start >= 0.0 && window.sampled * start <= 2.0 * window.before * change && change > 0.0
            {
                let before = window.before.min(window.sampled * (start / change));
                factor = (window.sampled + before + window.after) / window.sampled / self.divisor;
            }
            column[window.step] = change * factor;
        }
        pacer.after(values.len() + self.windows.len())
    }
}
