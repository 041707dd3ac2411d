//! How far apart the samples of a selection are, and which windows suit that.

use finelog_model::notice::{Code, Notice};
use finelog_model::read::StoredSeries;
use finelog_model::time::format_duration;
use itertools::Itertools;

/// How many of a series' first gaps are looked at.
const GAPS: usize = 15;

/// The usual milliseconds between two samples of the series that is scraped least often.
pub fn of(selected: &[StoredSeries]) -> Option<i64> {
    let scraped = selected.iter().filter(|stored| !stored.series.sample_type.is_occurrence());
    // A histogram's top bucket stands for the others.
    let scraped = scraped.filter(|stored| stored.series.le.is_none_or(f64::is_infinite));
    let usual = scraped.filter_map(|stored| {
        let gaps = stored.cursor().tuple_windows().map(|(a, b)| b.0 - a.0).take(GAPS).sorted().collect_vec();
        // Of fewer than three gaps, the middle one may be an outage.
        Some((gaps.len() >= 3, *gaps.get(gaps.len().checked_sub(1)? / 2)?))
    });
    // Gaps are a little longer than the interval that was asked for.
    usual.max().map(|(_, ms)| if ms >= 1000 { (ms + 500) / 1000 * 1000 } else { ms })
}

pub fn is_too_short(window: i64, apart: i64) -> bool {
    window < 2 * apart
}

/// Grafana's rule, for samples that are `apart`.
pub fn rate_interval(step: i64, apart: i64) -> i64 {
    (step + apart).max(4 * apart)
}

pub fn warning(window: i64, apart: i64) -> Notice {
    let [window, wanted, apart] = [window, rate_interval(0, apart), apart].map(format_duration);
    Notice::new(
        Code::ShortWindow,
        format!(
            "A window of {window} often holds fewer than the two samples that a rate needs, since they are {apart} \
             apart. Series are then missing from the answer: use a window of {wanted} or more."
        ),
    )
}
