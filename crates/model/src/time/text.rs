//! Reads and writes times and durations as people type them.

use std::sync::LazyLock;

use chrono::{DateTime, FixedOffset, NaiveDate, SecondsFormat, TimeZone, Utc};
use regex::Regex;

use super::{EARLIEST_PLAUSIBLE_MS, MAX_TIME_MS};
use crate::error::{Error, Result};

/// A time in 2286, when epoch seconds gain an eleventh digit.
const LATEST_EPOCH_MS: i64 = 10_000_000_000_000;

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
}
