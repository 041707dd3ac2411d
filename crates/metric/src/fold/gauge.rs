//! Combines gauges as of the same moment, and those moments over each step.
//!
//! A sample stands for the time since its predecessor. For an average that is `[previous, time)`,
//! and a first sample has no weight. For the other functions it is `(previous, time]`, so that every
//! sample, the first too, shows in the step that holds it. A series with a single sample covers that
//! sample's second, so that the series of one scrape still add up.

use super::ending::{Ending, Successors};
use crate::query::Aggregation;
use crate::query::lines::Points;
use crate::query::plan::{OverTime, Plan};
use crate::series::Track;

/// From this time on, a series has this level, or none.
struct Change {
    time: i64,
    series: u32,
    level: Option<f64>,
}

pub fn combine(
    plan: &Plan,
    over: OverTime,
    across: Aggregation,
    gauges: &[(Ending, Track)],
    successors: &Successors,
) -> Points {
    if plan.is_plain_aggregate() {
        return plain_aggregate(plan, across, gauges);
    }
    let mut changes = changes(plan, over, gauges, successors);
    changes.sort_by_key(|change| change.time);
    let (mut levels, mut steps) =
        (Levels::new(gauges.len(), across), Steps { plan, over, steps: Vec::new(), end: i64::MIN });
    let mut since = i64::MIN;
    for Change { time, series, level } in changes {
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
    steps.steps.into_iter().map(value).collect()
}

fn plain_aggregate(plan: &Plan, across: Aggregation, gauges: &[(Ending, Track)]) -> Points {
    let samples = gauges.iter().flat_map(|(_, track)| track.times.iter().zip(&track.values));
    let values = samples.filter(|(time, _)| plan.range.contains(**time)).map(|(_, value)| (*value, 1.0));
    let all = values.reduce(|a, b| (join(across, a.0, b.0), a.1 + b.1));
    all.map(|(value, count)| (plan.range.from(), if across == Aggregation::Avg { value / count } else { value }))
        .into_iter()
        .collect()
}

fn changes(plan: &Plan, over: OverTime, gauges: &[(Ending, Track)], successors: &Successors) -> Vec<Change> {
    let (range, shift) = (plan.range, i64::from(over != OverTime::Avg));
    let mut changes = Vec::with_capacity(gauges.iter().map(|(_, track)| track.times.len() + 1).sum());
    let mut ends = Vec::new();
    for (series, (ending, track)) in (0..).zip(gauges) {
        let times = &track.times[..track.times.partition_point(|time| *time < range.to())];
        let mut begin = |time, level: &f64| changes.push(Change { time, series, level: Some(*level) });
        match (times, track.values.as_slice()) {
            ([only], [level, ..]) if *only >= range.from() => {
                let second = only - only.rem_euclid(1000);
                begin(second, level);
                ends.push((series, ending, second + 1000));
            }
            ([first, .., last], [first_level, later @ ..]) => {
                if shift > 0 {
                    begin(*first, first_level);
                }
                times
                    .iter()
                    .zip(later)
                    .take(times.len() - 1)
                    .for_each(|(previous, level)| begin(previous + shift, level));
                ends.push((series, ending, last + shift));
            }
            _ => {}
        }
    }
    // Replicas stop one after another, and the last total should not be that of the last to stop.
    let group_end = ends.iter().map(|(_, _, end)| *end).max().filter(|_| over == OverTime::Last);
    for (series, ending, own_end) in ends {
        let extended =
            [Some(range.to()), group_end].into_iter().flatten().find(|end| ending.lasts_until(*end, successors));
        changes.push(Change { time: extended.unwrap_or(own_end), series, level: None });
    }
    changes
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

/// Takes spans in time order.
struct Steps<'a> {
    plan: &'a Plan,
    over: OverTime,
    /// Each step's start, its value so far, and the time covered.
    steps: Vec<(i64, f64, f64)>,
    /// The end of the last of them.
    end: i64,
}

impl Steps<'_> {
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
