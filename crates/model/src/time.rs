//! Times, ranges and steps, all in milliseconds since the epoch.

use chrono::{DateTime, SecondsFormat, Utc};

use crate::error::{Error, Result};

/// The end of the year 9999. Within it, sums of a few times and spans cannot overflow.
pub const MAX_TIME_MS: i64 = 253_402_300_800_000;

/// The rows of one scrape are stamped up to this far apart.
pub const SCRAPE_SPREAD_MS: i64 = 1000;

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

/// Reads a duration such as `500ms`, `5m` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<i64> {
    let refuse =
        |cause: String| Error::invalid(format!("`{text}` is not a duration ({cause}): write it like 15s, 5m or 1h"));
    let duration = humantime::parse_duration(text.trim()).map_err(|error| refuse(error.to_string()))?;
    i64::try_from(duration.as_millis()).ok().filter(|ms| *ms <= MAX_TIME_MS).ok_or_else(|| refuse("too long".into()))
}

/// Reads epoch milliseconds, RFC 3339, `now`, `now-6h` or `now+1m`.
pub fn parse_time(text: &str, now: i64) -> Result<i64> {
    let text = text.trim();
    let time = if text == "now" {
        Some(now)
    } else if let Some(ago) = text.strip_prefix("now-") {
        Some(now - parse_duration(ago)?)
    } else if let Some(ahead) = text.strip_prefix("now+") {
        Some(now + parse_duration(ahead)?)
    } else {
        text.parse().ok().or_else(|| DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis()))
    };
    time.filter(|time| (-MAX_TIME_MS..=MAX_TIME_MS).contains(time)).ok_or_else(|| {
        Error::invalid(format!(
            "`{text}` is not a time: use epoch milliseconds, RFC 3339 (2026-07-28T16:00:00Z) or now-6h"
        ))
    })
}

/// RFC 3339 in UTC, with milliseconds only where there are any.
pub fn format_time(ms: i64) -> String {
    DateTime::from_timestamp_millis(ms)
        .map_or_else(|| ms.to_string(), |time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

pub fn format_duration(ms: i64) -> String {
    humantime::format_duration(std::time::Duration::from_millis(ms.unsigned_abs())).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_of_time() {
        assert_eq!(parse_time("1785255000000", 0).unwrap(), 1_785_255_000_000);
        assert_eq!(parse_time("1970-01-01T01:00:01+01:00", 0).unwrap(), 1000);
        assert_eq!(parse_time("now-6h", 21_600_005).unwrap(), 5);
        assert_eq!(parse_time("now", 7).unwrap(), 7);
        for bad in ["", "yesterday", "now-", "2026-07-28", "9223372036854775807", "-9223372036854775808"] {
            assert!(parse_time(bad, 0).is_err(), "{bad}");
        }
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
