//! Computes a plan's answer straight from tracks, without a row for each sample.
//!
//! Each producer is folded into steps on its own, on any core. The parts are then added up in a
//! fixed order, so that rounding does not depend on timing. `translate/` is the specification.

mod alignment;
mod ending;
mod gauge;
mod histogram;
mod sums;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;

use super::lines::{Line, Lines, Points};
use super::metric::check_size;
use super::plan::{Operation, Plan, Statistic};
use super::survey::Tally;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::series::{Producer, Track, for_each_producer};
use ending::{Ending, Successors};

/// What a track, or a producer's count and sum, adds to its group.
enum Part {
    Sums(Column, Sums),
    /// A counter's last interval, and its delta per millisecond.
    Ending(Ending, Option<f64>),
    /// Gauges are combined moment by moment, so they stay whole.
    Gauge(Track),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Column {
    Total,
    Count,
    Bucket(f64),
}

#[derive(Debug, Default)]
struct Sums {
    steps: Points,
    /// How many deltas went in.
    deltas: usize,
}

#[derive(Default)]
struct Group {
    columns: Vec<(Column, Sums)>,
    endings: Vec<(Ending, Option<f64>)>,
    tracks: Vec<Track>,
    /// Those of `tracks` that have a sample before the range's end, once all are in.
    gauges: Vec<(Ending, Track)>,
}

#[derive(Default)]
pub struct Folded {
    groups: BTreeMap<Vec<String>, Group>,
    successors: Successors,
    points: usize,
}

pub async fn fold(plan: &Plan, producers: Vec<Producer>, limits: &Limits) -> Result<(Folded, Vec<Tally>)> {
    let shared = Arc::new(plan.clone());
    let mut outcomes = for_each_producer(producers, move |tracks| fold_producer(&shared, tracks));
    let (mut folded, mut tallies) = (Folded::default(), Vec::new());
    while let Some((labels, parts, tallied)) = outcomes.try_next().await? {
        tallies.extend(tallied);
        folded.add(labels, parts);
        check_size(folded.groups.len(), 0, limits)?;
        // Buckets are many times the answer that they make, so they count against memory.
        if folded.points.saturating_mul(size_of::<(i64, f64)>()) > limits.memory_bytes {
            return Err(Error::out_of_memory(limits.memory_bytes));
        }
    }
    folded.end_gauges(plan);
    Ok((folded, tallies))
}

fn fold_producer(plan: &Plan, mut tracks: Vec<Track>) -> (Vec<String>, Vec<Part>, Vec<Tally>) {
    tracks.retain(|track| track.series.matches(&plan.filters));
    // A bucket whose scrapes are the count's has nothing of its own to tell.
    let speaks = |track: &&Track| {
        track.series.le.is_none_or(f64::is_infinite)
            || tracks.last().is_none_or(|last| !Arc::ptr_eq(&track.states, &last.states) || last.series.le.is_some())
    };
    let tallies = tracks.iter().filter(speaks).map(|track| Tally::of(track, plan)).collect();

    let (names, types) = plan.rows();
    tracks.retain(|track| names.contains(&track.series.name) && types.contains(&track.series.sample_type));
    let Some(first) = tracks.first() else { return (Vec::new(), Vec::new(), tallies) };
    let labels = plan.group_by.iter().map(|key| first.series.label(key).to_owned()).collect();
    let parts = match (&plan.operation, tracks.as_slice()) {
        (Operation::Increase, [track]) => vec![Part::Sums(Column::Total, sums::deltas(plan, track))],
        (Operation::Lifetime, [track]) => vec![Part::Sums(Column::Total, sums::increments(plan, track))],
        (Operation::Rate, [track]) => {
            let ending = Ending::of(track, plan.range).map(|(ending, last)| {
                Part::Ending(
                    ending,
                    last.delta.zip(last.previous_time).map(|(delta, start)| delta / (last.time - start) as f64),
                )
            });
            ending.into_iter().chain([Part::Sums(Column::Total, sums::spread_deltas(plan, track))]).collect()
        }
        (Operation::Snapshots(Statistic::Mean), [count, sum]) => {
            let (counts, totals) = sums::paired_deltas(plan, count, sum);
            vec![Part::Sums(Column::Count, counts), Part::Sums(Column::Total, totals)]
        }
        (Operation::Snapshots(_), buckets) => {
            let shared = sums::Stretches::of(plan, first);
            let deltas = |track| if shared.fits(track) { shared.deltas(track) } else { sums::deltas(plan, track) };
            buckets
                .iter()
                .filter_map(|track| Some(Part::Sums(Column::Bucket(track.series.le?), deltas(track))))
                .collect()
        }
        (Operation::Gauge(..), _) => tracks.into_iter().map(Part::Gauge).collect(),
        _ => Vec::new(),
    };
    (labels, parts, tallies)
}

impl Group {
    fn column(&mut self, column: Column) -> &mut Sums {
        let position = self.columns.iter().position(|(known, _)| *known == column).unwrap_or_else(|| {
            self.columns.push((column, Sums::default()));
            self.columns.len() - 1
        });
        &mut self.columns[position].1
    }

    /// The column's sums in the plan's final steps.
    fn take(&mut self, column: Column, plan: &Plan) -> Points {
        sums::finish(plan, std::mem::take(&mut self.column(column).steps))
    }
}

impl Folded {
    fn add(&mut self, labels: Vec<String>, mut parts: Vec<Part>) {
        parts.retain(|part| !matches!(part, Part::Sums(_, sums) if sums.steps.is_empty()));
        if parts.is_empty() {
            return;
        }
        let group = self.groups.entry(labels).or_default();
        for part in parts {
            match part {
                Part::Sums(column, more) => {
                    let sums = group.column(column);
                    self.points -= sums.steps.len();
                    sums.deltas += more.deltas;
                    sums::add(&mut sums.steps, more.steps);
                    self.points += sums.steps.len();
                }
                Part::Ending(ending, per_ms) => {
                    self.successors.note(&ending);
                    group.endings.push((ending, per_ms));
                }
                Part::Gauge(track) => group.tracks.push(track),
            }
        }
    }

    fn end_gauges(&mut self, plan: &Plan) {
        for group in self.groups.values_mut() {
            if plan.aligns_scrapes() {
                alignment::align(&mut group.tracks);
            }
            let with_ending = |track| Some((Ending::of(&track, plan.range)?.0, track));
            group.gauges = group.tracks.drain(..).filter_map(with_ending).collect();
            group.gauges.iter().for_each(|(ending, _)| self.successors.note(ending));
        }
    }

    /// The plan's step may have been widened since the fold, to a multiple of itself.
    pub fn finish(self, plan: &Plan, limits: &Limits) -> Result<Lines> {
        let (mut answer, mut size) = (Lines::default(), 0);
        for (labels, mut group) in self.groups {
            let earlier = answer.lines.len();
            let mut only = |points| answer.lines.push(Line { labels: labels.clone(), points });
            match &plan.operation {
                Operation::Rate => only(rate(plan, group, &self.successors)),
                Operation::Gauge(over, across) => {
                    only(gauge::combine(plan, *over, *across, &group.gauges, &self.successors))
                }
                Operation::Snapshots(Statistic::Mean) => {
                    let pairs = group.take(Column::Total, plan).into_iter().zip(group.take(Column::Count, plan));
                    only(
                        pairs
                            .filter(|(_, (_, count))| *count > 0.0)
                            .map(|((time, total), (_, count))| (time, total / count))
                            .collect(),
                    );
                }
                Operation::Snapshots(statistic) => histogram::read(plan, statistic, &labels, group, &mut answer),
                _ => only(group.take(Column::Total, plan)),
            }
            size += answer.lines.iter().skip(earlier).map(|line| line.points.len()).sum::<usize>();
            check_size(0, size, limits)?;
        }
        Ok(answer)
    }
}

fn rate(plan: &Plan, mut group: Group, successors: &Successors) -> Points {
    let mut totals = group.take(Column::Total, plan);
    for (ending, per_ms) in &group.endings {
        if let Some(per_ms) = per_ms.filter(|_| ending.lasts_until(plan.range.to(), successors)) {
            sums::add(&mut totals, sums::spread_level(plan, ending.last, plan.range.to(), per_ms));
        }
    }
    let per_second = |(time, total): (i64, f64)| {
        let (start, end) = plan.step_of(time);
        (time, total * 1000.0 / (end.min(plan.range.to()) - start.max(plan.range.from())) as f64)
    };
    totals.into_iter().map(per_second).collect()
}
