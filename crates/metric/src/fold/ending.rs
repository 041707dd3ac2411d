//! Whether a series is still live after its last sample.

use std::collections::HashMap;

use finelog_model::series::{EngineKey, Series};
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange};
use finelog_series::{Sample, Track};

use crate::plan::{Plan, is_live_at};

/// When a series began and when it was last seen, counting only its samples before the range's end.
#[derive(Debug)]
pub struct Ending {
    engine: EngineKey,
    attempt: Option<i64>,
    first: i64,
    pub last: i64,
    /// The time between the last two samples, if there are two.
    pub interval: Option<i64>,
}

impl Ending {
    pub fn new(series: &Series, first: i64, before_last: Option<i64>, last: i64) -> Self {
        Self {
            engine: series.engine_key(),
            attempt: series.attempt(),
            first,
            last,
            interval: before_last.map(|previous| last - previous),
        }
    }

    /// The track's ending, and its last sample. Of several at that time, it is the first.
    pub fn of_track(track: &Track, range: TimeRange) -> Option<(Self, Sample)> {
        let mut samples =
            track.samples().take_while(|sample| sample.time < range.to()).filter(|sample| !sample.is_skipped);
        let first = samples.next()?;
        let last = samples.fold(first, |last, sample| if sample.time > last.time { sample } else { last });
        Some((Self::new(&track.series, first.time, last.previous_time, last.time), last))
    }

    /// Whether the last level lasts until `end`: the next sample is not overdue, and no successor has begun.
    pub fn lasts_until(&self, plan: &Plan, end: i64, successors: &Successors) -> bool {
        let is_replaced = successors.0.get(&self.engine).is_some_and(|&(newest_start, newest_attempt)| {
            newest_start > self.last + SCRAPE_SPREAD_MS || (self.attempt.is_some() && newest_attempt > self.attempt)
        });
        !is_replaced && self.interval.is_some_and(|interval| is_live_at(end, self.last, interval, plan.lookback_ms))
    }
}

/// For each engine, the latest start and the highest attempt among its series, selected or not.
#[derive(Debug, Default)]
pub struct Successors(HashMap<EngineKey, (i64, Option<i64>)>);

impl Successors {
    pub fn note(&mut self, ending: &Ending) {
        let (start, attempt) = self.0.entry(ending.engine.clone()).or_insert((ending.first, ending.attempt));
        (*start, *attempt) = (ending.first.max(*start), ending.attempt.max(*attempt));
    }
}
