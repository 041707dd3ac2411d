//! Adds up a track's deltas in a plan's steps.

use finelog_model::read::StoredSeries;
use finelog_model::series::SampleType;
use finelog_series::{Stretches, Track};
use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};

use crate::bare_lines::Points;
use crate::plan::Plan;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sums {
    /// The start of each step that has a delta, and the sum of its deltas.
    #[serde(with = "crate::wire::points")]
    pub steps: Points,
    /// How many deltas went in.
    pub deltas: usize,
}

impl Sums {
    pub fn add(&mut self, more: Self) {
        self.deltas += more.deltas;
        add(&mut self.steps, more.steps);
    }
}

/// Adds up amounts that come in time order. Most fall in the step of the one before, which saves a division.
pub struct Stepper<'a> {
    plan: &'a Plan,
    pub sums: Sums,
    /// The end of the last step in `sums`.
    end: i64,
}

impl<'a> Stepper<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, sums: Sums::default(), end: i64::MIN }
    }

    #[inline]
    pub fn add(&mut self, time: i64, amount: f64) {
        self.sums.deltas += 1;
        match self.sums.steps.last_mut() {
            Some((_, sum)) if time < self.end => *sum += amount,
            _ => {
                let (start, end) = self.plan.step_of(time);
                self.sums.steps.push((start, amount));
                self.end = end;
            }
        }
    }

    /// Adds `per_ms` for each millisecond from `start` to `end` that lies in the range.
    fn spread(&mut self, start: i64, end: i64, per_ms: f64) {
        let (mut at, end) = (start.max(self.plan.range.from()), end.min(self.plan.range.to()));
        while at < end {
            let until = end.min(if at < self.end { self.end } else { self.plan.step_of(at).1 });
            self.add(at, per_ms * (until - at) as f64);
            at = until;
        }
    }
}

/// Each delta in the step of its later sample.
pub fn deltas(plan: &Plan, track: &Track) -> Sums {
    if track.series.sample_type != SampleType::Delta {
        return of_stretches(&Stretches::of(track, plan.range, plan.step), track);
    }
    let mut stepper = Stepper::new(plan);
    for sample in track.samples().filter(|sample| plan.range.contains(sample.time)) {
        stepper.add(sample.time, sample.value);
    }
    stepper.sums
}

/// The deltas of `track`, which `stretches` fit.
pub fn of_stretches(stretches: &Stretches, track: &Track) -> Sums {
    by_step(stretches, stretches.all.iter().map(|stretch| (stretch.step, stretch.delta(track))).collect())
}

/// The same for a component that was spared beside that track.
pub fn of_spared(stretches: &Stretches, spared: &StoredSeries) -> Sums {
    by_step(stretches, stretches.of_spared(spared).collect())
}

/// `steps` has a point for each of the `stretches`.
fn by_step(stretches: &Stretches, mut steps: Points) -> Sums {
    join_equal_steps(&mut steps);
    Sums { steps, deltas: stretches.deltas }
}

fn join_equal_steps(sums: &mut Points) {
    sums.dedup_by(|later, kept| {
        let same = later.0 == kept.0;
        kept.1 += if same { later.1 } else { 0.0 };
        same
    });
}

/// All work before the range's end. What came before its start goes in its first step.
pub fn increments(plan: &Plan, track: &Track) -> Sums {
    let mut stepper = Stepper::new(plan);
    for sample in track.samples().take_while(|sample| sample.time < plan.range.to()) {
        if let Some(increment) = sample.increment {
            stepper.add(sample.time.max(plan.range.from()), increment);
        }
    }
    stepper.sums
}

/// Each delta spread evenly between its two samples, or in its own millisecond if it has no others.
pub fn spread_deltas(plan: &Plan, track: &Track) -> Sums {
    let mut stepper = Stepper::new(plan);
    for sample in track.samples().take_while(|sample| sample.time < plan.range.to()) {
        let start = sample.previous_time.unwrap_or(sample.time);
        let end = sample.time.max(start + 1);
        if let Some(delta) = sample.delta {
            stepper.spread(start, end, delta / (end - start) as f64);
        }
    }
    stepper.sums
}

pub fn spread_level(plan: &Plan, start: i64, end: i64, per_ms: f64) -> Points {
    let mut stepper = Stepper::new(plan);
    stepper.spread(start, end, per_ms);
    stepper.sums.steps
}

/// The deltas of two components, from the scrapes in which both have one.
pub fn paired_deltas(plan: &Plan, first: &Track, second: &Track) -> (Sums, Sums) {
    let stretches = Stretches::of(first, plan.range, plan.step);
    if stretches.fits(second) {
        return (of_stretches(&stretches, first), of_stretches(&stretches, second));
    }
    let [first, second] = [first, second].map(|track| {
        track
            .samples()
            .filter(|sample| plan.range.contains(sample.time))
            .filter_map(|sample| Some((sample.time, sample.delta?)))
    });
    let mut steppers = (Stepper::new(plan), Stepper::new(plan));
    for ((time, first), (_, second)) in first.merge_join_by(second, |a, b| a.0.cmp(&b.0)).filter_map(EitherOrBoth::both)
    {
        steppers.0.add(time, first);
        steppers.1.add(time, second);
    }
    (steppers.0.sums, steppers.1.sums)
}

pub fn add(sums: &mut Points, more: Points) {
    // Replicas that ran side by side have the same steps.
    if sums.iter().map(|point| point.0).eq(more.iter().map(|point| point.0)) {
        return sums.iter_mut().zip(more).for_each(|(sum, more)| sum.1 += more.1);
    }
    let untouched = sums.partition_point(|sum| more.first().is_none_or(|first| sum.0 < first.0));
    let merged = sums.split_off(untouched).into_iter().merge_join_by(more, |a, b| a.0.cmp(&b.0));
    sums.extend(merged.map(|pair| pair.reduce(|a, b| (a.0, a.1 + b.1))));
}

/// Joins steps into the plan's, which may be wider, and accumulates them if it asks for that.
pub fn finish(plan: &Plan, mut sums: Points) -> Points {
    let Some(step) = plan.step else { return sums };
    sums.iter_mut().for_each(|(time, _)| *time = step.floor(*time));
    join_equal_steps(&mut sums);
    let Some(&(first, _)) = sums.first().filter(|_| plan.cumulative) else { return sums };
    let (mut sums, mut total) = (sums.into_iter().peekable(), 0.0);
    let times =
        std::iter::successors(Some(first), |time| Some(time + step.ms())).take_while(|time| *time < plan.range.to());
    let running = times.map(|time| {
        total += sums.next_if(|sum| sum.0 == time).map_or(0.0, |sum| sum.1);
        (time, total)
    });
    running.collect()
}
