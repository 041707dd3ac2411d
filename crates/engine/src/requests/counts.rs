//! How many requests the scrapes counted, and whether single requests agree with that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use finelog_model::budget::Reservation;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::series::Series;
use finelog_model::time::{TimeRange, now_ms};
use finelog_series::Track;
use itertools::Itertools;

use crate::context::Context;
use crate::tracks::{self, RAY_DELAY_MS};

/// A request's end and the scrape that counts it may be timed by different clocks.
const SLACK_MS: i64 = 5000;

/// vLLM sends its spans every 5 s, so those of a running serve's last scrapes may still be on their way.
const SPAN_DELAY_MS: i64 = 10_000;
const RUNNING_MS: i64 = 120_000;

/// How far a request may lie outside the time between the two scrapes that count it.
pub const MARGIN_MS: i64 = SLACK_MS + RAY_DELAY_MS;

/// These count a request when it ends, the better first.
const FINISHED: [&str; 2] = ["e2e_request_latency_seconds_count", "request_success_total"];

/// A cluster and a job.
pub type Job = (String, String);

pub fn job_of(series: &Series) -> Job {
    (series.cluster.clone(), series.label("job_id").to_owned())
}

/// The time between two scrapes of an engine.
#[derive(Debug, Clone, Copy)]
pub struct Interval {
    pub from: i64,
    pub to: i64,
    pub finished: usize,
    /// After a reset, more may have finished than were counted.
    pub is_complete: bool,
}

/// The intervals of one series that overlap the range.
pub struct Counted {
    pub series: Arc<Series>,
    pub intervals: Vec<Interval>,
}

impl Counted {
    pub fn is_busy(&self) -> bool {
        self.intervals.iter().any(|interval| interval.finished > 0)
    }
}

/// The counts of each job that `filters` select, from the best metric that it has. The last resort is `own_count`.
pub async fn read(
    context: &Context,
    filters: &[Filter],
    own_count: Option<&str>,
    range: TimeRange,
    memory: &mut Reservation,
) -> Result<BTreeMap<Job, Vec<Counted>>> {
    let names = FINISHED.into_iter().chain(own_count).unique().collect_vec();
    let (mut found, whole) = (Vec::new(), range.widened(0, context.shared.lookback_ms));
    let unpack = move |tracks: &[Track]| tracks.iter().map(|track| counted(track, range)).collect_vec();
    let keep = |mut more: Vec<Counted>| {
        memory.grow(more.iter().map(|counted| size_of_val(counted.intervals.as_slice())).sum())?;
        found.append(&mut more);
        Ok(())
    };
    tracks::fold(context, &context.reader, &names, filters, whole, unpack, keep).await?;
    let rank = |counted: &Counted| names.iter().position(|name| *name == counted.series.name);
    let best = |(job, all): (Job, Vec<Counted>)| (job, all.into_iter().min_set_by_key(rank));
    Ok(found.into_iter().into_group_map_by(|counted| job_of(&counted.series)).into_iter().map(best).collect())
}

fn counted(track: &Track, range: TimeRange) -> Counted {
    let running_until = track.times.last().filter(|last| now_ms() - **last < RUNNING_MS);
    let settled = running_until.map_or(i64::MAX, |last| last - SPAN_DELAY_MS);
    let intervals = track.samples().filter(|sample| sample.time <= settled).filter_map(|sample| {
        let (from, finished) = (sample.previous_time?, sample.increment?.round() as usize);
        let interval = Interval { from, to: sample.time, finished, is_complete: sample.delta.is_some() };
        range.overlaps(from, sample.time).then_some(interval)
    });
    Counted { series: Arc::clone(&track.series), intervals: intervals.collect() }
}

/// Requests that the scrapes counted, and that are not among the single ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shortfall {
    pub missing: usize,
    /// The start of the first interval that lacks any, and the end of the last.
    pub from: i64,
    pub to: i64,
}

/// Gives each of the requests that ended at `times` to the interval around it that closes first and has room.
///
/// Some interval then lacks requests only if no other way of sharing them out would fill all. `times` ascend.
pub fn shortfall(counts: &[&Counted], times: &[i64]) -> Option<Shortfall> {
    let windows = counts.iter().flat_map(|counted| {
        let early_ms = SLACK_MS + tracks::delay_ms(&counted.series);
        let busy = counted.intervals.iter().filter(|interval| interval.finished > 0);
        busy.map(move |interval| (interval.from - early_ms, interval.to + SLACK_MS, interval))
    });
    let mut later = windows.sorted_by_key(|(opens, ..)| *opens).peekable();
    let (mut open, mut rest, mut found) = (BinaryHeap::new(), times, None::<Shortfall>);
    loop {
        let next_opening = later.peek().map(|(opens, ..)| *opens);
        let Some(mut first) = open.peek_mut() else {
            let Some((opens, closes, interval)) = later.next() else { return found };
            rest = &rest[rest.partition_point(|time| *time < opens)..];
            open.push(Reverse((closes, interval.from, interval.to, interval.finished)));
            continue;
        };
        let Reverse((closes, from, to, room)) = &mut *first;
        let until = next_opening.map_or(*closes, |opens| opens.min(*closes));
        let taken = rest[..rest.len().min(*room)].partition_point(|time| *time < until);
        (*room, rest) = (*room - taken, &rest[taken..]);
        if *room > 0 && until < *closes {
            drop(first);
            open.extend(later.next().map(|(_, closes, own)| Reverse((closes, own.from, own.to, own.finished))));
            continue;
        }
        if *room > 0 {
            let all = found.get_or_insert(Shortfall { missing: 0, from: *from, to: *to });
            *all = Shortfall {
                missing: all.missing.saturating_add(*room),
                from: all.from.min(*from),
                to: all.to.max(*to),
            };
        }
        std::collections::binary_heap::PeekMut::pop(first);
    }
}

/// Whether more requests ended at `times` than these engines finished, in the time that the scrapes of all of them cover.
///
/// It cannot be told after a reset.
pub fn has_surplus(counts: &[&Counted], times: &[i64]) -> bool {
    let covered = |counted: &&Counted| {
        let (first, last) = counted.intervals.first().zip(counted.intervals.last())?;
        let is_complete = counted.intervals.iter().all(|interval| interval.is_complete);
        is_complete.then(|| (first.from + SLACK_MS, last.to - SLACK_MS - tracks::delay_ms(&counted.series)))
    };
    let shared = counts.iter().map(covered).reduce(|a, b| a.zip(b).map(|(a, b)| (a.0.max(b.0), a.1.min(b.1))));
    let finished = counts.iter().flat_map(|counted| &counted.intervals).map(|interval| interval.finished);
    let before = |time: i64| times.partition_point(|own| *own < time);
    shared
        .flatten()
        .is_some_and(|(from, to)| before(to).saturating_sub(before(from)) > finished.fold(0, usize::saturating_add))
}

#[cfg(test)]
mod tests {
    use finelog_model::series::IdentityColumns;

    use super::*;

    /// An engine whose scrapes at these seconds each counted so many more.
    fn engine(scrapes: &[(i64, usize)]) -> Counted {
        let (name, cluster, service, kind, resource_json, attributes_json) = Default::default();
        let identity = IdentityColumns { name, cluster, service, kind, resource_json, attributes_json };
        let interval =
            |(&(from, _), &(to, finished))| Interval { from: from * 1000, to: to * 1000, finished, is_complete: true };
        let intervals = scrapes.iter().tuple_windows().map(interval).collect();
        Counted { series: Arc::new(finelog_vllm::spelling::identify(identity)), intervals }
    }

    #[test]
    fn a_spell_without_requests_is_not_made_up_for_by_another() {
        let scraped = engine(&[(0, 0), (60, 2), (120, 2), (180, 2)]);
        let missing =
            |seconds: &[i64]| shortfall(&[&scraped], &seconds.iter().map(|second| second * 1000).collect_vec());
        assert_eq!(missing(&[10, 63, 70, 80, 118, 170]), None);
        assert_eq!(missing(&[10, 20, 30, 40, 130, 170]), Some(Shortfall { missing: 2, from: 60_000, to: 120_000 }));
        assert_eq!(missing(&[]), Some(Shortfall { missing: 6, from: 0, to: 180_000 }));
    }

    #[test]
    fn an_outage_of_one_engine_does_not_take_the_requests_of_another() {
        let (steady, unreachable) = (engine(&[(0, 0), (60, 1), (120, 1), (180, 1)]), engine(&[(-10, 0), (180, 2)]));
        assert_eq!(shortfall(&[&unreachable, &steady], &[20_000, 90_000, 140_000, 150_000, 160_000]), None);
        assert_eq!(shortfall(&[&unreachable, &steady], &[20_000, 90_000, 140_000, 150_000]).unwrap().missing, 1);
    }

    #[test]
    fn only_requests_between_scrapes_can_be_a_surplus() {
        let scraped = engine(&[(0, 0), (60, 1), (120, 1)]);
        assert!(!has_surplus(&[&scraped], &[-9000, 30_000, 90_000, 119_000, 500_000]));
        assert!(has_surplus(&[&scraped], &[30_000, 40_000, 90_000]));
    }
}
