//! Whether a series is still live after its last sample.

use std::collections::HashMap;

use crate::series::{Sample, Track};
use crate::time::{SCRAPE_SPREAD_MS, TimeRange};

/// The labels that an engine keeps when it is restarted or replaced.
const SLOT: [&str; 7] = ["cluster", "service", "job_id", "task_id", "engine", "ReplicaId", "model_name"];

/// A series' samples before the range's end.
#[derive(Debug)]
pub struct Ending {
    slot: [String; 7],
    attempt: Option<i64>,
    first: i64,
    pub last: i64,
    /// Between the last two samples.
    interval: Option<i64>,
}

impl Ending {
    /// With the last sample, or the first of several at that time.
    pub fn of(track: &Track, range: TimeRange) -> Option<(Self, Sample)> {
        let mut samples =
            track.samples().take_while(|sample| sample.time < range.to()).filter(|sample| !sample.is_skipped);
        let first = samples.next()?;
        let last = samples.fold(first, |last, sample| if sample.time > last.time { sample } else { last });
        let ending = Self {
            slot: SLOT.map(|key| track.series.label(key).to_owned()),
            attempt: track.series.label("attempt").parse().ok(),
            first: first.time,
            last: last.time,
            interval: last.previous_time.map(|previous| last.time - previous),
        };
        Some((ending, last))
    }

    /// Whether the last level lasts until `end`: the next sample is not overdue, and no successor has begun.
    pub fn lasts_until(&self, end: i64, successors: &Successors) -> bool {
        let is_replaced = successors.0.get(&self.slot).is_some_and(|&(newest_start, newest_attempt)| {
            newest_start > self.last + SCRAPE_SPREAD_MS || (self.attempt.is_some() && newest_attempt > self.attempt)
        });
        !is_replaced && self.interval.is_some_and(|interval| end - self.last <= 2 * interval)
    }
}

/// For each engine, the latest start and the highest attempt among the selected series.
#[derive(Debug, Default)]
pub struct Successors(HashMap<[String; 7], (i64, Option<i64>)>);

impl Successors {
    pub fn note(&mut self, ending: &Ending) {
        let (start, attempt) = self.0.entry(ending.slot.clone()).or_insert((ending.first, ending.attempt));
        (*start, *attempt) = (ending.first.max(*start), ending.attempt.max(*attempt));
    }
}
