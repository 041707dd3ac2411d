//! Finds the time in a log line's prefix. vLLM's own times have neither a year nor a zone.

use std::sync::LazyLock;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeZone};
use regex::{Captures, Regex};

use finelog_vllm::log::text::pattern;

/// A line may be this much later than the log's end, so that a wrong zone does not push it into the previous year.
const SLACK_MS: i64 = 2 * 86_400_000;

/// What a time without a year or a zone is read against.
#[derive(Debug, Clone, Copy)]
pub struct Clock<Zone> {
    pub zone: Zone,
    /// A moment at or after the log's end. The year is the latest that puts a line before it.
    pub end_ms: i64,
    /// The previous step's time, which settles the hour that occurs twice when summer time ends.
    pub previous_ms: Option<i64>,
}

impl<Zone: TimeZone> Clock<Zone> {
    /// The most complete time in `prefix`, in milliseconds, cut to the second.
    pub fn read(&self, prefix: &str) -> Option<i64> {
        static TIME: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                "(?:(?<year>[0-9]{4})-)?(?<month>[0-9]{2})-(?<day>[0-9]{2})[T ]",
                "(?<hour>[0-9]{2}):(?<minute>[0-9]{2}):(?<second>[0-9]{2})(?:[.,][0-9]+)?",
                "(?<zone>Z|[+-][0-9]{2}:?[0-9]{2})?"
            ))
        });
        let time =
            TIME.captures_iter(prefix).min_by_key(|time| (time.name("zone").is_none(), time.name("year").is_none()))?;
        let ms = match time.name("year") {
            Some(year) => self.in_year(&time, year.as_str().parse().ok()?),
            None => {
                let latest_ms = self.end_ms + SLACK_MS;
                let next_year = DateTime::from_timestamp_millis(latest_ms)?.year() + 1;
                // Ten years are tried, because the last 29 February can be eight years back.
                (0..10).find_map(|back| self.in_year(&time, next_year - back).filter(|ms| *ms <= latest_ms))
            }
        };
        ms.filter(|ms| *ms >= 0)
    }

    fn in_year(&self, time: &Captures<'_>, year: i32) -> Option<i64> {
        let part = |name: &str| time[name].parse().ok();
        let date = NaiveDate::from_ymd_opt(year, part("month")?, part("day")?)?;
        let written = date.and_hms_opt(part("hour")?, part("minute")?, part("second")?)?;
        Some(match time.name("zone").map(|zone| zone.as_str()) {
            Some("Z") => written.and_utc().timestamp_millis(),
            Some(zone) => at_offset(written, zone.parse().ok()?),
            None => in_zone(&self.zone, written, self.previous_ms),
        })
    }
}

/// The moment that was `written` in `zone`. `previous_ms` settles the hour that occurs twice.
pub fn in_zone(zone: &impl TimeZone, written: NaiveDateTime, previous_ms: Option<i64>) -> i64 {
    let readings = zone.from_local_datetime(&written).map(|time| time.timestamp_millis());
    match readings.earliest().zip(readings.latest()).map(|(a, b)| (a.min(b), a.max(b))) {
        Some((first, second)) if previous_ms.is_some_and(|previous| first < previous - 60_000) => second,
        Some((first, _)) => first,
        // This time is in the hour that is skipped when summer time begins, so it has no reading of its own.
        None => at_offset(written, zone.offset_from_utc_datetime(&written).fix()),
    }
}

fn at_offset(written: NaiveDateTime, offset: FixedOffset) -> i64 {
    written.and_utc().timestamp_millis() - i64::from(offset.local_minus_utc()) * 1000
}

#[cfg(test)]
mod tests {
    use arrow::array::timezone::Tz;
    use finelog_model::time::{format_time, parse_time};

    use super::*;

    fn read(zone: &str, end: &str, previous: Option<&str>, prefix: &str) -> Option<String> {
        let ms = |time| parse_time(time, 0).unwrap();
        let clock = Clock { zone: zone.parse::<Tz>().unwrap(), end_ms: ms(end), previous_ms: previous.map(ms) };
        clock.read(prefix).map(format_time)
    }

    #[test]
    fn the_year_is_the_latest_before_the_logs_end() {
        for (prefix, expected) in [
            ("INFO 12-31 23:59:59 [core.py:1] ", "2026-12-31T23:59:59Z"),
            ("INFO 01-01 00:00:01 ", "2027-01-01T00:00:01Z"),
            ("INFO 01-01 09:00:00 ", "2027-01-01T09:00:00Z"),
            ("INFO 02-29 00:00:00 ", "2024-02-29T00:00:00Z"),
        ] {
            assert_eq!(read("UTC", "2027-01-01T00:00:05Z", None, prefix).unwrap(), expected);
        }
    }

    #[test]
    fn a_prefix_with_a_year_or_a_zone_wins() {
        for (prefix, expected) in [
            ("INFO 03-14 09:26:53 ", Some("2026-03-14T00:26:53Z")),
            ("INFO 2025-03-14 09:26:53,120 app - INFO 03-14 09:26:53 ", Some("2025-03-14T00:26:53Z")),
            ("2025-03-14T16:26:53.999999999Z INFO 03-14 09:26:53 ", Some("2025-03-14T16:26:53Z")),
            ("2025-03-14T09:26:53.5-07:00 stdout F INFO 03-14 09:26:53 ", Some("2025-03-14T16:26:53Z")),
            ("INFO 13-45 09:26:53 ", None),
            ("INFO ", None),
        ] {
            assert_eq!(read("Asia/Tokyo", "2026-06-01T00:00:00Z", None, prefix).as_deref(), expected);
        }
    }

    #[test]
    fn the_repeated_hour_follows_the_previous_step() {
        let berlin =
            |previous| read("Europe/Berlin", "2026-11-01T00:00:00Z", Some(previous), "10-25 02:00:01").unwrap();
        assert_eq!(berlin("2026-10-24T23:59:59Z"), "2026-10-25T00:00:01Z");
        assert_eq!(berlin("2026-10-25T00:59:59Z"), "2026-10-25T01:00:01Z");
    }
}
