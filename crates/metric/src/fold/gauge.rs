//! Combines gauges as of the same moment, and those moments over each step.
//!
//! A sample stands for the time since its predecessor. For an average that is `[previous, time)`,
//! and a first sample has no weight. For the other functions it is `(previous, time]`, so that every
//! sample, the first too, shows in the step that holds it. A series with a single sample covers that
//! sample's second, so that the series of one scrape still add up.
//!
//! An outage is a hole: a sample that is further than the lookback from its predecessor counts as a first one.
//!
//! The series are merged in time order through their cursors, so only a few samples of each are unpacked at a time.

use std::collections::HashMap;
use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::read::StoredSeries;
use itertools::Itertools;

use super::alignment::{Aligned, CHECKPOINT_SAMPLES, scrape_starts};
use super::ending::{Ending, Successors};
use crate::bare_lines::Points;
use crate::plan::{OverTime, Plan};
use crate::query::Aggregation;

/// A series that has a sample before the range's end.
pub struct Gauge {
    stored: StoredSeries,
    /// When the scrapes of its process began. Empty unless its samples are to take those times.
    scrape_starts: Arc<Vec<i64>>,
    pub ending: Ending,
}

impl Gauge {
    fn samples(&self) -> Aligned<'_> {
        Aligned::new(&self.stored, &self.scrape_starts)
    }
}

/// Finds the scrapes and the ending of each of one group's series. `memory` grows to pay for the scrapes.
pub async fn prepare(
    plan: &Plan,
    group: Vec<StoredSeries>,
    memory: &mut Reservation,
    budget: &Budget,
) -> Result<Vec<Gauge>> {
    let mut starts: Vec<Arc<Vec<i64>>> = vec![Arc::default(); group.len()];
    if plan.aligns_scrapes() {
        let processes = (0..group.len()).into_group_map_by(|&position| {
            let series = &group[position].series;
            (&series.cluster, &series.service, &series.resource_json)
        });
        for positions in processes.into_values() {
            if positions.len() > 1 {
                let members = positions.iter().map(|&position| &group[position]).collect_vec();
                let shared = Arc::new(scrape_starts(&members, memory, budget).await?);
                for position in positions {
                    starts[position] = Arc::clone(&shared);
                }
            }
        }
    }
    let mut gauges = Vec::with_capacity(group.len());
    for (stored, scrape_starts) in group.into_iter().zip(starts) {
        budget.checkpoint().await?;
        if let Some(ending) = ending(plan, &stored, &scrape_starts) {
            gauges.push(Gauge { stored, scrape_starts, ending });
        }
    }
    Ok(gauges)
}

fn ending(plan: &Plan, stored: &StoredSeries, scrape_starts: &[i64]) -> Option<Ending> {
    let mut times =
        Aligned::new(stored, scrape_starts).map(|(time, _)| time).take_while(|time| *time < plan.range.to());
    let first = times.next()?;
    let (before_last, last) = times.fold((None, first), |(_, last), time| (Some(last), time));
    let before_last = before_last.filter(|before| last - before <= plan.longest_interval_ms());
    Some(Ending::new(&stored.series, first, before_last, last))
}

/// From this time on, a series has this level, or none.
struct Change {
    time: i64,
    series: u32,
    level: Option<f64>,
}

fn is_earlier(a: &Change, b: &Change) -> bool {
    a.time < b.time
}

pub async fn combine(
    plan: &Plan,
    over: OverTime,
    across: Aggregation,
    gauges: &[Gauge],
    successors: &Successors,
    budget: &Budget,
) -> Result<Points> {
    if plan.is_plain_aggregate() {
        return plain_aggregate(plan, across, gauges, budget).await;
    }
    use {Aggregation as Across, OverTime as Over};
    if matches!((over, across), (Over::Avg, Across::Sum) | (Over::Max, Across::Max) | (Over::Min, Across::Min)) {
        return one_by_one(plan, over, across, gauges, successors, budget).await;
    }
    let _cursors = budget.reserve(gauges.iter().map(|gauge| gauge.stored.cursor_bytes()).sum())?;
    let changes = itertools::kmerge_by(changes(plan, over, gauges, successors), is_earlier);
    let (mut levels, mut steps) = (Levels::new(gauges.len(), across), StepValues::new(plan, over));
    let mut since = i64::MIN;
    for (nth, Change { time, series, level }) in changes.enumerate() {
        if nth.is_multiple_of(CHECKPOINT_SAMPLES) {
            budget.checkpoint().await?;
        }
        if time > since
            && let Some(level) = levels.combined()
        {
            steps.add(since, time, level);
        }
        levels.set(series as usize, level);
        since = time;
    }
    let value =
        |(time, value, weight): (i64, f64, f64)| (time, if over == OverTime::Avg { value / weight } else { value });
    Ok(steps.steps.into_iter().map(value).collect())
}

/// Where the two functions can swap places, each series is folded alone, which is several times faster than a merge.
async fn one_by_one(
    plan: &Plan,
    over: OverTime,
    across: Aggregation,
    gauges: &[Gauge],
    successors: &Successors,
    budget: &Budget,
) -> Result<Points> {
    let _cursors = budget.reserve(gauges.iter().map(|gauge| gauge.stored.cursor_bytes()).sum())?;
    let (mut values, mut reported) = (HashMap::<i64, f64>::new(), Vec::<(i64, i64)>::new());
    for own in changes(plan, over, gauges, successors) {
        let (mut steps, mut since, mut held) = (StepValues::new(plan, over), i64::MIN, None);
        for (nth, Change { time, level, .. }) in own.enumerate() {
            if nth.is_multiple_of(CHECKPOINT_SAMPLES) {
                budget.checkpoint().await?;
            }
            if let Some(held) = held.filter(|_| time > since) {
                steps.add(since, time, held);
                match reported.last_mut() {
                    Some((_, end)) if *end == since => *end = time,
                    _ => reported.push((since, time)),
                }
            }
            (since, held) = (time, level);
        }
        for (step, value, _) in steps.steps {
            values.entry(step).and_modify(|joined| *joined = join(across, *joined, value)).or_insert(value);
        }
    }
    // An average is over the time in which any series reported.
    reported.sort_unstable();
    let (mut covered, mut until) = (StepValues::new(plan, over), i64::MIN);
    for (start, end) in reported {
        covered.add(start.max(until), end, 0.0);
        until = until.max(end);
    }
    let point = |(step, _, weight): (i64, f64, f64)| {
        Some((step, values.get(&step)? / if over == OverTime::Avg { weight } else { 1.0 }))
    };
    Ok(covered.steps.into_iter().filter_map(point).collect())
}

async fn plain_aggregate(plan: &Plan, across: Aggregation, gauges: &[Gauge], budget: &Budget) -> Result<Points> {
    let (mut joined, mut count) = (Levels::neutral(across), 0.0);
    for gauge in gauges {
        budget.checkpoint().await?;
        for (time, value) in gauge.samples() {
            if plan.range.contains(time) {
                (joined, count) = (join(across, joined, value), count + 1.0);
            }
        }
    }
    let value = if across == Aggregation::Avg { joined / count } else { joined };
    Ok(Points::from_iter((count > 0.0).then_some((plan.range.from(), value))))
}

/// The changes of one series, in time order.
struct Changes<'a> {
    plan: &'a Plan,
    samples: Aligned<'a>,
    series: u32,
    /// What a level begins after the sample before it: 1 ms, or nothing for an average.
    shift: i64,
    /// The sample to give next, which has been read to see whether an outage lies before it.
    ahead: Option<(i64, f64)>,
    /// The time of the sample before that one, unless there is none or an outage lies between them.
    previous: Option<i64>,
    /// When the level that was just given ends, if no other follows on from it.
    end: Option<i64>,
    /// When the last level ends, if the series is still live after its last sample.
    live_until: Option<i64>,
}

impl Iterator for Changes<'_> {
    type Item = Change;

    #[inline]
    fn next(&mut self) -> Option<Change> {
        if let Some(time) = self.end.take() {
            return Some(Change { time, series: self.series, level: None });
        }
        loop {
            let (time, level) = self.ahead?;
            self.ahead = self.samples.next().filter(|(next, _)| *next < self.plan.range.to());
            let goes_on = self.ahead.is_some_and(|(next, _)| next - time <= self.plan.longest_interval_ms());
            let (start, end) = match std::mem::replace(&mut self.previous, goes_on.then_some(time)) {
                Some(previous) => (previous + self.shift, time + self.shift),
                None if goes_on && self.shift > 0 => (time, time + self.shift),
                None if !goes_on && time >= self.plan.range.from() => second_of(time),
                None => continue,
            };
            if !goes_on {
                self.end = Some(self.live_until.filter(|_| self.ahead.is_none()).unwrap_or(end));
            }
            return Some(Change { time: start, series: self.series, level: Some(level) });
        }
    }
}

/// The start and the end of the second that holds `time`.
fn second_of(time: i64) -> (i64, i64) {
    let start = time - time.rem_euclid(1000);
    (start, start + 1000)
}

/// Boxed, because merging them moves them about.
fn changes<'a>(plan: &'a Plan, over: OverTime, gauges: &'a [Gauge], successors: &Successors) -> Vec<Box<Changes<'a>>> {
    let shift = i64::from(over != OverTime::Avg);
    let own_end = |ending: &Ending| match ending.interval {
        Some(_) => Some(ending.last + shift),
        None => (ending.last >= plan.range.from()).then(|| second_of(ending.last).1),
    };
    // Replicas stop one after another, and the last total should not be that of the last to stop.
    let group_end = gauges.iter().filter_map(|gauge| own_end(&gauge.ending)).max().filter(|_| over == OverTime::Last);
    let of_gauge = |(series, gauge): (u32, &'a Gauge)| {
        let mut ends = [Some(plan.range.to()), group_end].into_iter().flatten();
        let live_until = ends.find(|end| gauge.ending.lasts_until(plan, *end, successors));
        let mut samples = gauge.samples();
        let ahead = samples.next();
        Box::new(Changes { plan, samples, series, shift, ahead, previous: None, end: None, live_until })
    };
    (0..).zip(gauges).map(of_gauge).collect()
}

fn join(across: Aggregation, a: f64, b: f64) -> f64 {
    match across {
        Aggregation::Sum | Aggregation::Avg => a + b,
        Aggregation::Min => a.min(b),
        Aggregation::Max => a.max(b),
    }
}

/// The series' current levels, as the leaves of a tree in which each node joins its two children.
///
/// A change costs a path to the root, and unlike a running total it leaves no rounding behind.
struct Levels {
    across: Aggregation,
    nodes: Vec<f64>,
    is_reporting: Vec<bool>,
    reporting: usize,
}

impl Levels {
    fn new(series: usize, across: Aggregation) -> Self {
        Self {
            across,
            nodes: vec![Self::neutral(across); 2 * series.max(1)],
            is_reporting: vec![false; series],
            reporting: 0,
        }
    }

    fn neutral(across: Aggregation) -> f64 {
        match across {
            Aggregation::Sum | Aggregation::Avg => 0.0,
            Aggregation::Min => f64::INFINITY,
            Aggregation::Max => f64::NEG_INFINITY,
        }
    }

    fn set(&mut self, series: usize, level: Option<f64>) {
        let was_reporting = std::mem::replace(&mut self.is_reporting[series], level.is_some());
        self.reporting = self.reporting + usize::from(level.is_some()) - usize::from(was_reporting);
        let (mut node, mut joined) = (self.is_reporting.len() + series, level.unwrap_or(Self::neutral(self.across)));
        self.nodes[node] = joined;
        while node > 1 {
            joined = join(self.across, joined, self.nodes[node ^ 1]);
            node /= 2;
            self.nodes[node] = joined;
        }
    }

    fn combined(&self) -> Option<f64> {
        let divisor = if self.across == Aggregation::Avg { self.reporting as f64 } else { 1.0 };
        (self.reporting > 0).then(|| self.nodes[1] / divisor)
    }
}

/// Works out the value of each step from the combined levels, which it takes in time order.
struct StepValues<'a> {
    plan: &'a Plan,
    over: OverTime,
    /// Each step's start, its value so far, and the time covered.
    steps: Vec<(i64, f64, f64)>,
    /// The end of the last of `steps`.
    end: i64,
}

impl<'a> StepValues<'a> {
    fn new(plan: &'a Plan, over: OverTime) -> Self {
        Self { plan, over, steps: Vec::new(), end: i64::MIN }
    }

    #[inline]
    fn add(&mut self, start: i64, end: i64, level: f64) {
        let (mut at, end) = (start.max(self.plan.range.from()), end.min(self.plan.range.to()));
        while at < end {
            if at >= self.end {
                let (start, end) = self.plan.step_of(at);
                self.steps.push((start, if self.over == OverTime::Avg { 0.0 } else { level }, 0.0));
                self.end = end;
            }
            let until = end.min(self.end);
            if let Some((_, value, covered)) = self.steps.last_mut() {
                let width = (until - at) as f64;
                *covered += width;
                *value = match self.over {
                    OverTime::Avg => *value + level * width,
                    OverTime::Min => value.min(level),
                    OverTime::Max => value.max(level),
                    OverTime::Last => level,
                };
            }
            at = until;
        }
    }
}
