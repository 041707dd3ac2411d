//! Cuts a track of running totals into *stretches*: consecutive snapshots that have no reset or step edge between them.
//!
//! A stretch's deltas add up to its last value less the value before its first. A histogram's components usually share
//! their times and states, so one pass over those serves them all.

use std::sync::Arc;

use finelog_model::read::StoredSeries;
use finelog_model::time::{Step, TimeRange};

use crate::track::{State, Track};

#[derive(Debug, Clone, Copy)]
pub struct Stretch {
    /// The start of its step.
    pub step: i64,
    /// The position of the sample before its first.
    pub before: usize,
    /// The position of its last sample.
    pub last: usize,
}

impl Stretch {
    /// The sum of its deltas, in the track that it was found in or in another that [fits](Stretches::fits).
    #[inline]
    pub fn delta(&self, track: &Track) -> f64 {
        track.values[self.last] - track.values[self.before]
    }
}

pub struct Stretches {
    times: Arc<Vec<i64>>,
    states: Arc<Vec<State>>,
    pub all: Vec<Stretch>,
    /// The number of deltas in all of them.
    pub deltas: usize,
}

impl Stretches {
    /// Those of the samples in `range`. Without a `step`, the whole range is one.
    pub fn of(track: &Track, range: TimeRange, step: Option<Step>) -> Self {
        Self::in_steps(track, range, |time| range.step_of(time, step))
    }

    /// The same for steps of any widths. `step_of` gives a number for the step that holds a time, and that step's end.
    #[inline]
    pub fn in_steps(track: &Track, range: TimeRange, mut step_of: impl FnMut(i64) -> (i64, i64)) -> Self {
        let (mut all, mut deltas): (Vec<Stretch>, usize) = (Vec::new(), 0);
        let (mut before, mut end) = (0, i64::MIN);
        for (position, (&time, &state)) in track.times.iter().zip(track.states.iter()).enumerate() {
            if state == State::Counted && range.contains(time) {
                deltas += 1;
                match all.last_mut() {
                    Some(stretch) if time < end && stretch.last == before => stretch.last = position,
                    _ => {
                        let start;
                        (start, end) = step_of(time);
                        all.push(Stretch { step: start, before, last: position });
                    }
                }
            }
            if state != State::Skipped {
                before = position;
            }
        }
        Self { times: Arc::clone(&track.times), states: Arc::clone(&track.states), all, deltas }
    }

    /// Each stretch's step and delta in a component that was [spared](crate::Producer::tracks_sparing) beside their track.
    ///
    /// It unpacks only the values at their ends.
    pub fn of_spared<'a>(&'a self, spared: &'a StoredSeries) -> impl Iterator<Item = (i64, f64)> + 'a {
        // The slice that is being read, and the number of samples in those before it.
        let (slices, mut nth, mut passed) = (spared.slices(), 0, 0);
        let mut value = move |position: usize| {
            while position - passed >= slices[nth].1.len() {
                (passed, nth) = (passed + slices[nth].1.len(), nth + 1);
            }
            let (chunk, positions) = slices[nth];
            chunk.value(positions.start + position - passed)
        };
        let mut known = None;
        self.all.iter().map(move |stretch| {
            let before = match known {
                Some((position, value)) if position == stretch.before => value,
                _ => value(stretch.before),
            };
            (stretch.step, known.insert((stretch.last, value(stretch.last))).1 - before)
        })
    }

    /// Whether `track` has the same stretches.
    pub fn fits(&self, track: &Track) -> bool {
        Arc::ptr_eq(&self.times, &track.times) && Arc::ptr_eq(&self.states, &track.states)
    }
}
