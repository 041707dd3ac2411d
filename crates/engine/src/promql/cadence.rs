//! How far apart the samples of a selection are, and which windows suit that.

use finelog_model::notice::{Code, Notice};
use finelog_model::read::StoredSeries;
use finelog_model::series::SampleType;
use finelog_model::time::format_duration;
use itertools::Itertools;

/// So many long gaps in a row are a slower pace. Fewer may be outages.
const PACE_GAPS: usize = 8;

/// The milliseconds between two samples of the series that is scraped least often, where it is.
pub fn of(selected: &[StoredSeries]) -> Option<i64> {
    let scraped = selected.iter().filter(|stored| !stored.series.sample_type.is_occurrence());
    // A histogram's top bucket stands for its other series.
    let is_telling = |stored: &&StoredSeries| stored.series.le.is_some_and(f64::is_infinite);
    let has_buckets = scraped.clone().any(|stored| is_telling(&stored));
    let paces = scraped
        .filter(|stored| is_telling(stored) || !has_buckets || stored.series.sample_type != SampleType::Component);
    // Gaps are a little longer than the interval that was asked for.
    paces.filter_map(slowest_pace).max().map(|(_, ms)| if ms >= 1000 { (ms + 500) / 1000 * 1000 } else { ms })
}

/// With whether there are gaps enough to tell it from an outage.
fn slowest_pace(stored: &StoredSeries) -> Option<(bool, i64)> {
    let gaps = stored.cursor().tuple_windows().map(|(a, b)| b.0 - a.0).collect_vec();
    let sustained = gaps.windows(PACE_GAPS).filter_map(|run| run.iter().min()).max().copied();
    let median = || gaps.iter().copied().sorted().nth(gaps.len().checked_sub(1)? / 2);
    Some((gaps.len() >= 3, sustained.or_else(median)?))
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
