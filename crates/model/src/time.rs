//! Times, ranges and steps, all in milliseconds since the epoch.

use std::sync::LazyLock;

use chrono::{DateTime, FixedOffset, NaiveDate, SecondsFormat, TimeZone, Utc};
use regex::Regex;

use crate::error::{Error, Result};

/// The end of the year 9999. Within it, sums of a few times and spans cannot overflow.
pub const MAX_TIME_MS: i64 = 253_402_300_800_000;

/// The rows of one scrape are stamped up to this far apart.
pub const SCRAPE_SPREAD_MS: i64 = 1000;

/// The start of 2001. A time before it was almost surely given in the wrong unit.
const EARLIEST_PLAUSIBLE_MS: i64 = 978_307_200_000;

/// A time in 2286, when epoch seconds gain an eleventh digit.
const LATEST_EPOCH_MS: i64 = 10_000_000_000_000;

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

/// Reads a duration such as `500ms`, `5m` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<i64> {
    let refuse =
        |cause: String| Error::invalid(format!("`{text}` is not a duration ({cause}): write it like 15s, 5m or 1h"));
    let duration = humantime::parse_duration(text.trim()).map_err(|error| refuse(error.to_string()))?;
    i64::try_from(duration.as_millis()).ok().filter(|ms| *ms <= MAX_TIME_MS).ok_or_else(|| refuse("too long".into()))
}

/// A time that was given as a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    pub ms: i64,
    /// The unit that the number was in, such as `seconds`.
    pub unit: &'static str,
}

impl Epoch {
    /// Reads `number` in the unit that makes it a time between 2001 and 2286. At most one unit does, since they are a
    /// factor of 1,000 apart. A number such as 0 is a time in none.
    pub fn recognise(number: f64) -> Option<Self> {
        let units = [("seconds", 1e3), ("milliseconds", 1.0), ("microseconds", 1e-3), ("nanoseconds", 1e-6)];
        units
            .into_iter()
            .map(|(unit, unit_ms)| Self { ms: (number * unit_ms).round() as i64, unit })
            .find(|epoch| (EARLIEST_PLAUSIBLE_MS..LATEST_EPOCH_MS).contains(&epoch.ms))
    }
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

/// Reads a date, a date and time, an epoch, `now`, `now-6h` or `now+1m`.
///
/// A time without a zone is in UTC, as every time that the program prints is. A number that [`Epoch`] does not
/// recognise counts milliseconds.
pub fn parse_time(text: &str, now: i64) -> Result<i64> {
    let text = text.trim();
    let time = if text == "now" {
        Some(now)
    } else if let Some(ago) = text.strip_prefix("now-") {
        Some(now - parse_duration(ago)?)
    } else if let Some(ahead) = text.strip_prefix("now+") {
        Some(now + parse_duration(ahead)?)
    } else {
        let epoch = || Some(Epoch::recognise(text.parse().ok()?)?.ms);
        let rfc_3339 = || Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis());
        epoch().or_else(rfc_3339).or_else(|| parse_date(text, &Utc)).or_else(|| text.parse().ok())
    };
    time.filter(|time| (-MAX_TIME_MS..=MAX_TIME_MS).contains(time)).ok_or_else(|| {
        Error::invalid(format!(
            "`{text}` is not a time: write it like 2026-07-28, 2026-07-28T16:00:00Z or now-6h, \
             or as epoch milliseconds or seconds"
        ))
    })
}

/// Reads a date that begins with its year, with or without a time of day, as people and `date` write them:
/// `2026-07-28`, `2026-07-28 16:00` or `20260728-160000`. It is in `zone` unless it names its own.
pub fn parse_date(text: &str, zone: &impl TimeZone) -> Option<i64> {
    static DATE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(concat!(
            "^(?:(?<year>[0-9]{4})[-/_.](?<month>[0-9]{1,2})[-/_.](?<day>[0-9]{1,2})",
            "|(?<year2>20[0-9]{2})(?<month2>[0-9]{2})(?<day2>[0-9]{2}))",
            "(?:(?:[Tt_.-]| +)?(?<hour>[0-9]{1,2})(?<separator>[-:_.]?)(?<minute>[0-9]{2})",
            "(?:(?<separator2>[-:_.]?)(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+)|-(?<fraction2>[0-9]{3}))?)?",
            " ?(?<zone>[Zz]|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)?)?$"
        ))
        .ok()
    });
    let parts = DATE.as_ref()?.captures(text)?;
    let part = |name: &str| parts.name(name).or_else(|| parts.name(&format!("{name}2"))).map(|part| part.as_str());
    let number = |name: &str| part(name).map_or(Some(0), |digits| digits.parse::<u32>().ok());
    // In a date with separators the day can have one digit, so only a separator says where the hour begins.
    if parts.name("day").zip(parts.name("hour")).is_some_and(|(day, hour)| day.end() == hour.start()) {
        return None;
    }
    // In `16:00-07`, the 07 could be seconds or an offset.
    if parts.name("separator2").is_some_and(|second| Some(second.as_str()) != part("separator")) {
        return None;
    }
    let ms = format!("{:0<3.3}", part("fraction").unwrap_or_default()).parse().ok()?;
    let written = NaiveDate::from_ymd_opt(part("year")?.parse().ok()?, number("month")?, number("day")?)?
        .and_hms_milli_opt(number("hour")?, number("minute")?, number("second")?, ms)?;
    let offset: FixedOffset = match part("zone") {
        None => return Some(zone.from_local_datetime(&written).earliest()?.timestamp_millis()),
        Some(offset) if offset.starts_with(['+', '-']) => format!("{:0<5}", offset.replace(':', "")).parse().ok()?,
        Some(_) => FixedOffset::east_opt(0)?,
    };
    Some(offset.from_local_datetime(&written).single()?.timestamp_millis())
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
        for bad in [
            "",
            "yesterday",
            "now-",
            "2026-02-30",
            "07/08/2026",
            "2026-07-28 25:00",
            "NaN",
            "1.5",
            "-9223372036854775808",
        ] {
            assert!(parse_time(bad, 0).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_epoch_is_read_in_the_unit_that_makes_it_recent() {
        for text in ["1785254400.25", "1785254400250", "1785254400250000", "1785254400250000000", "1.78525440025e9"] {
            assert_eq!(parse_time(text, 0).unwrap(), 1_785_254_400_250, "{text}");
        }
        for ms in [0, -5, 60_000, 86_400_000, MAX_TIME_MS] {
            assert_eq!(parse_time(&ms.to_string(), 0).unwrap(), ms);
        }
    }

    #[test]
    fn a_date_is_in_utc_unless_it_names_a_zone() {
        for (text, expected) in [
            ("2026-07-28", "2026-07-28T00:00:00Z"),
            ("2026/7/8", "2026-07-08T00:00:00Z"),
            ("20260728", "2026-07-28T00:00:00Z"),
            ("2026-07-28 16:00", "2026-07-28T16:00:00Z"),
            ("2026-07-28 9:05", "2026-07-28T09:05:00Z"),
            ("2026-07-28T16:00:07", "2026-07-28T16:00:07Z"),
            ("2026-07-28 16:00:07,5 UTC", "2026-07-28T16:00:07.500Z"),
            ("2026-07-28 9:05:07", "2026-07-28T09:05:07Z"),
            ("20260728160007", "2026-07-28T16:00:07Z"),
            ("2026-07-28T16:00+02", "2026-07-28T14:00:00Z"),
            ("2026-07-28 16:00-07:00", "2026-07-28T23:00:00Z"),
            ("2026-07-28 16:00:00 -0730", "2026-07-28T23:30:00Z"),
        ] {
            assert_eq!(format_time(parse_time(text, 0).unwrap()), expected, "{text}");
        }
    }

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
