//! Times, ranges and steps, all in milliseconds since the epoch.

mod text;

use chrono::Utc;
pub use text::{Epoch, format_duration, format_time, parse_date, parse_duration, parse_time};

use crate::error::{Error, Result};

/// The end of the year 9999. Within it, sums of a few times and spans cannot overflow.
pub const MAX_TIME_MS: i64 = 253_402_300_800_000;

/// The rows of one scrape are stamped up to this far apart.
pub const SCRAPE_SPREAD_MS: i64 = 1000;

/// The start of 2001. A time before it was almost surely given in the wrong unit.
const EARLIEST_PLAUSIBLE_MS: i64 = 978_307_200_000;

const YEAR_MS: i64 = 366 * 86_400_000;

/// The half-open range `[from, to)`, never empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimeRange {
    from: i64,
    to: i64,
}

impl TimeRange {
    pub const ALL: Self = Self { from: -MAX_TIME_MS, to: MAX_TIME_MS };

    pub fn new(from: i64, to: i64) -> Result<Self> {
        if let Some(time) = [from, to].into_iter().find(|time| !(-MAX_TIME_MS..=MAX_TIME_MS).contains(time)) {
            return Err(Error::invalid(format!("{time} is not a time in epoch milliseconds")));
        }
        if from >= to {
            return Err(Error::invalid(format!(
                "the time range is empty: from ({}) must be before to ({})",
                format_time(from),
                format_time(to)
            )));
        }
        Ok(Self { from, to })
    }

    #[inline]
    pub fn from(self) -> i64 {
        self.from
    }

    #[inline]
    pub fn to(self) -> i64 {
        self.to
    }

    pub fn width(self) -> i64 {
        self.to - self.from
    }

    #[inline]
    pub fn contains(self, time: i64) -> bool {
        self.from <= time && time < self.to
    }

    /// Whether any moment of `first..=last` lies in the range.
    #[inline]
    pub fn overlaps(self, first: i64, last: i64) -> bool {
        first < self.to && last >= self.from
    }

    /// The start and end of the step that holds `time`. Without a `step`, the whole range is one.
    #[inline]
    pub fn step_of(self, time: i64, step: Option<Step>) -> (i64, i64) {
        step.map_or((self.from, self.to), |step| (step.floor(time), step.floor(time) + step.ms()))
    }

    /// The range that starts `before` earlier and ends `after` later.
    pub fn widened(self, before: i64, after: i64) -> Self {
        Self {
            from: self.from.saturating_sub(before.max(0)).max(-MAX_TIME_MS),
            to: self.to.saturating_add(after.max(0)).min(MAX_TIME_MS),
        }
    }

    /// The rows to read for this range: each first sample's predecessor, and the whole last scrape.
    pub fn scan(self, lookback_ms: i64) -> Self {
        self.widened(lookback_ms, SCRAPE_SPREAD_MS)
    }
}

/// The width of the epoch-aligned steps of a chart, at least one millisecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step(i64);

impl Step {
    pub const MINUTE: Self = Self(60_000);

    pub fn new(ms: i64) -> Result<Self> {
        if (1..=MAX_TIME_MS).contains(&ms) {
            Ok(Self(ms))
        } else {
            Err(Error::invalid(format!("a step of {ms} ms is out of range: use a duration such as 60s")))
        }
    }

    #[inline]
    pub fn ms(self) -> i64 {
        self.0
    }

    /// The start of the step that holds `time`.
    #[inline]
    pub fn floor(self, time: i64) -> i64 {
        time - time.rem_euclid(self.0)
    }

    /// The least multiple of this step that is at least `ms` wide.
    pub fn covering(self, ms: f64) -> Self {
        let multiple = (ms / self.0 as f64).ceil().max(1.0) as i64;
        Self(self.0.saturating_mul(multiple).min(MAX_TIME_MS))
    }
}

pub fn now_ms() -> i64 {
    Utc::now().timestamp_millis()
}

/// Why no serve can have run at some time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AbsurdTime {
    #[error("before 2001")]
    Past,
    #[error("over a year ahead")]
    Future,
}

impl AbsurdTime {
    /// The first and the last time at which a serve can have run.
    pub fn limits(now: i64) -> (i64, i64) {
        (EARLIEST_PLAUSIBLE_MS, now.saturating_add(YEAR_MS))
    }

    /// Returns `None` for a time within the [`limits`](Self::limits).
    pub fn of(ms: i64, now: i64) -> Option<Self> {
        let (first, last) = Self::limits(now);
        if ms < first { Some(Self::Past) } else { (ms > last).then_some(Self::Future) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_before_2001_or_over_a_year_ahead_is_absurd() {
        let now = 1_785_254_400_000;
        let verdicts = [now / 1000, now, now + YEAR_MS, now + YEAR_MS + 1].map(|ms| AbsurdTime::of(ms, now));
        assert_eq!(verdicts, [Some(AbsurdTime::Past), None, None, Some(AbsurdTime::Future)]);
    }

    #[test]
    fn a_range_is_never_empty() {
        assert!(TimeRange::new(5, 5).unwrap_err().to_string().contains("must be before"));
    }

    #[test]
    fn steps_align_to_the_epoch_and_widen_by_multiples() {
        let step = Step::new(15_000).unwrap();
        assert_eq!([step.floor(29_999), step.floor(30_000), step.floor(-1)], [15_000, 30_000, -15_000]);
        assert_eq!(step.covering(60_400.0).ms(), 75_000);
    }
}
