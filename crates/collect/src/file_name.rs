//! Finds the time of a scrape in its file's name.

use std::sync::LazyLock;

use chrono::TimeZone;
use finelog_model::time::{AbsurdTime, Epoch, parse_date};
use itertools::Itertools;
use regex::Regex;

use finelog_vllm::log::text::pattern;

/// The time in `name`, if it has exactly one that is plainly a time: an epoch, or a date with a time of day. A date
/// that names no zone is in `zone`.
pub fn time_in(name: &str, zone: &impl TimeZone, now: i64) -> Option<i64> {
    static STAMP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            "(?<date>20[0-9]{2}[-_.]?[0-9]{2}[-_.]?[0-9]{2}[T _.-]?",
            // Four digits alone after a date could be a serial number, so a time needs its seconds or a separator.
            "(?:[0-9]{2}[-:_.]?[0-9]{2}[-:_.]?[0-9]{2}(?:[.,][0-9]+)?(?:-[0-9]{3}Z|-[01][0-9]:?[03]0)?|[0-9]{2}[-:_.][0-9]{2})",
            "(?:Z|[+][0-9]{2}:?[0-9]{2})?)",
            "|[0-9]{10,}(?:[.][0-9]+)?"
        ))
    });
    let times = STAMP.captures_iter(name).filter_map(|parts| {
        let stamp = parts.get(0)?;
        // Digits within a longer number or a hash are no time.
        let word_before = name[..stamp.start()].rsplit(|c: char| !c.is_ascii_alphanumeric()).next()?;
        let follows_hash = !word_before.is_empty() && word_before.chars().all(|c| c.is_ascii_hexdigit());
        if follows_hash || name[stamp.end()..].starts_with(|c: char| c.is_ascii_hexdigit()) {
            return None;
        }
        let time = match parts.name("date") {
            Some(_) => parse_date(stamp.as_str(), zone)?,
            None => Epoch::recognise(stamp.as_str().parse().ok()?)?.ms,
        };
        AbsurdTime::of(time, now).is_none().then_some(time)
    });
    times.exactly_one().ok()
}

#[cfg(test)]
mod tests {
    use chrono::FixedOffset;

    use super::*;

    /// 2026-07-28T16:00:00Z.
    const TIME: i64 = 1_785_254_400_000;

    fn time(name: &str) -> Option<i64> {
        time_in(name, &FixedOffset::east_opt(2 * 3600).unwrap(), TIME)
    }

    #[test]
    fn reads_epochs_and_stamps() {
        for name in [
            "1785254400000.txt",
            "1785254400",
            "1785254400.000.txt.gz",
            "scrape1785254400.txt",
            "metrics-1785254400000.prom",
            "pod7_8000_1785254400000000000.prom",
            "2026-07-28T16:00:00Z.txt",
            "2026-07-28T09:00:00-07:00.txt",
            "2026-07-28T17:00:00+0100.txt",
            "2026-07-28T16-00-00-000Z.txt",
            "vllm_20260728T160000Z.txt",
            "metrics-20260728-180000.txt",
            "20260728180000.txt",
            "2026-07-28_18-00-00.prom.gz",
            "2026-07-28 18.00.txt",
        ] {
            assert_eq!(time(name), Some(TIME), "{name}");
        }
    }

    #[test]
    fn takes_nothing_that_is_not_plainly_one_time() {
        for name in [
            "s0.txt",
            "0000000017.txt",
            "2026-07-28.txt",
            "2026-07-28-0001.txt",
            "20260728_0002.txt",
            "run-3141592653.txt",
            "1785254400-1785254460.txt",
            "9fa1785254400c.txt",
        ] {
            assert_eq!(time(name), None, "{name}");
        }
    }
}
