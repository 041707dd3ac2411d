//! `total`: all the work that a counter's processes did in the range.
//!
//! A sample's whole value is work of the range if its process began after the sample before it. That is known in three
//! ways: the value fell, the `_created` series says so, or the process took over from another of its engine.

use std::collections::{HashMap, HashSet};

use finelog_model::read::StoredSeries;
use finelog_model::series::{EngineKey, ProcessKey, SampleType};
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange};
use finelog_series::{State, Track};

use super::sums::{Stepper, Sums};
use crate::plan::Plan;

/// For each set of labels, the times of the scrapes at which its `_created` series first showed a new process.
#[derive(Debug, Default)]
pub struct Births(HashMap<String, Vec<i64>>);

impl Births {
    pub fn new(creation_times: &[StoredSeries], range: TimeRange) -> Self {
        let mut births: HashMap<String, Vec<i64>> = HashMap::new();
        for stored in creation_times {
            let (mut seen, mut previous) = (HashSet::new(), None);
            for (time, seconds) in stored.cursor().take_while(|(time, _)| *time < range.to()) {
                let before = previous.replace(seconds);
                if before != Some(seconds)
                    && seen.insert(seconds.to_bits())
                    && (before.is_some() || seconds * 1000.0 >= range.from() as f64)
                {
                    births.entry(stored.series.label_set_key().to_owned()).or_default().push(time);
                }
            }
        }
        Self(births)
    }

    /// The times of the track's samples that belong to those scrapes.
    fn times_in(&self, track: &Track, range: TimeRange) -> HashSet<i64> {
        let is_usable =
            |position: &usize| track.times[*position] < range.to() && track.states[*position] != State::Skipped;
        let nearest = |seen: &i64| {
            let position = |time| track.times.partition_point(|sample| *sample < time);
            let near = position(seen - SCRAPE_SPREAD_MS)..position(seen + SCRAPE_SPREAD_MS + 1);
            near.filter(is_usable).map(|position| track.times[position]).min_by_key(|time| (time - seen).abs())
        };
        self.0.get(track.series.label_set_key()).into_iter().flatten().filter_map(nearest).collect()
    }
}

/// When one series of a process was seen, before the range's end.
#[derive(Debug)]
pub struct Presence {
    engine: EngineKey,
    process: ProcessKey,
    attempt: Option<i64>,
    first: i64,
    last: i64,
    /// The first sample's value, if that is in the range and has not been counted. It counts if the process is a successor.
    first_value: Option<f64>,
}

/// The work that the track shows by itself, and its presence, on which the rest depends.
pub fn work(plan: &Plan, track: &Track, births: &Births) -> (Sums, Option<Presence>) {
    let (series, births) = (&track.series, births.times_in(track, plan.range));
    let (mut stepper, mut span, mut first_value) = (Stepper::new(plan), None, None);
    for sample in track.samples().take_while(|sample| sample.time < plan.range.to()) {
        let Some(increment) = sample.increment else { continue };
        span = Some((span.map_or(sample.time, |(first, _)| first), sample.time));
        if sample.time < plan.range.from() {
            continue;
        }
        if !births.is_empty() && births.contains(&sample.time) {
            stepper.add(sample.time, sample.value);
        } else if sample.previous_time.is_some() || series.sample_type == SampleType::Delta {
            stepper.add(sample.time, increment);
        } else {
            first_value = Some(sample.value);
        }
    }
    let presence = span.map(|(first, last)| {
        let (engine, process, attempt) = (series.engine_key(), series.process_key(), series.attempt());
        Presence { engine, process, attempt, first, last, first_value }
    });
    (stepper.sums, presence)
}

/// The processes that took over from another of their engine.
#[derive(Debug, Default)]
pub struct Successions(HashMap<EngineKey, HashMap<ProcessKey, Life>>);

/// When any series of one process was seen.
#[derive(Debug, Clone, Copy)]
struct Life {
    attempt: Option<i64>,
    began: i64,
    ended: i64,
}

impl Successions {
    pub fn note(&mut self, presence: &Presence) {
        let Presence { attempt, first, last, .. } = *presence;
        let lives = self.0.entry(presence.engine.clone()).or_default();
        let life = lives.entry(presence.process.clone()).or_insert(Life { attempt, began: first, ended: last });
        (life.began, life.ended) = (life.began.min(first), life.ended.max(last));
    }

    /// The first sample of a successor's series, as work in its step.
    pub fn first_work(&self, plan: &Plan, presence: &Presence) -> Option<Sums> {
        let (value, lives) = (presence.first_value?, self.0.get(&presence.engine)?);
        let own = lives.get(&presence.process)?;
        let is_after = |time: i64| own.began > time + SCRAPE_SPREAD_MS;
        let is_later_attempt = || lives.values().any(|other| other.attempt.is_some() && other.attempt < own.attempt);
        // Ray goes on listing a dead worker's counters, so a new worker need not wait for the old one's to end.
        let follows = |(process, other): (&ProcessKey, &Life)| {
            is_after(other.ended) || (is_after(other.began) && process.resource_json == presence.process.resource_json)
        };
        let succeeds =
            lives.iter().any(follows) || (lives.values().any(|other| is_after(other.began)) && is_later_attempt());
        succeeds.then(|| Sums { steps: vec![(plan.step_of(presence.first).0, value)], deltas: 1 })
    }
}
