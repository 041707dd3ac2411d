//! Computes a plan's answer straight from the samples, without making a row for each.
//!
//! Each producer is folded into steps on its own, on any core. Their contributions are then added up in a fixed order,
//! so that rounding does not depend on timing.

mod alignment;
mod contribution;
mod ending;
mod gauge;
mod group;
mod histogram;
mod observation;
mod observed;
mod sums;
mod total;

use std::collections::BTreeMap;

use contribution::{Contribution, FoldedProducer, Unpacked};
use ending::Successors;
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_series::{Producer, for_each_producer};
use futures::TryStreamExt;
use group::{Column, Group};
pub use observed::{Observed, exact_quantile};
use serde::{Deserialize, Serialize};
use sums::Sums;
pub use total::Births;
use total::Successions;

use crate::bare_lines::{BareLine, BareLines, POINT_BYTES, Points};
use crate::plan::{Operation, Plan, Statistic};
use crate::tally::Tally;

/// What all producers have contributed, by the values of the labels that the plan groups by.
pub struct Folded {
    groups: BTreeMap<Vec<String>, Group>,
    /// The processes that a filter hides, grouped alike.
    hidden: BTreeMap<Vec<String>, Group>,
    successors: Successors,
    successions: Successions,
    /// Pays for the groups.
    memory: Reservation,
    /// Pays for the samples of gauges, which are read again when they are combined.
    _samples: Option<Reservation>,
}

/// Groups that hold only sums and observations, and so can be added to those of other engines.
#[derive(Serialize, Deserialize)]
pub struct Settled(Vec<(Vec<String>, Group)>);

/// `samples` pays for the producers' samples.
pub async fn fold(
    plan: &Plan,
    producers: Vec<Producer>,
    births: Births,
    samples: Reservation,
    budget: &Budget,
) -> Result<(Folded, Vec<Tally>)> {
    let (shared_plan, shared_budget, filters) = (plan.clone(), budget.clone(), plan.scan_filters());
    let mut outcomes = for_each_producer(producers, move |producer| {
        Unpacked::new(producer, &shared_plan, &filters, &shared_budget)?.fold(&shared_plan, &births, &shared_budget)
    });
    let (mut folded, mut tallies) = (Folded::new(budget), Vec::new());
    while let Some(mut producer) = outcomes.try_next().await? {
        tallies.append(&mut producer.tallies);
        folded.add(producer)?;
        budget.limits().check_answer(folded.groups.len(), 0)?;
    }
    if matches!(plan.operation, Operation::Gauge(..)) {
        folded._samples = Some(samples);
        for group in folded.groups.values_mut().chain(folded.hidden.values_mut()) {
            group.gauges =
                gauge::prepare(plan, std::mem::take(&mut group.stored_gauges), &mut folded.memory, budget).await?;
            for gauge in &group.gauges {
                folded.successors.note(&gauge.ending);
            }
        }
    }
    Ok((folded, tallies))
}

/// The tallies that [`fold`] gives, without the fold.
pub async fn tally(plan: &Plan, producers: Vec<Producer>, budget: &Budget) -> Result<Vec<Tally>> {
    let (plan, budget) = (plan.clone(), budget.clone());
    for_each_producer(producers, move |producer| {
        Ok(Unpacked::new(producer, &plan, &plan.filters, &budget)?.tallies(&plan))
    })
    .try_concat()
    .await
}

impl Folded {
    pub(crate) fn new(budget: &Budget) -> Self {
        let (groups, hidden, successors, successions) = Default::default();
        Self { groups, hidden, successors, successions, memory: budget.reservation(), _samples: None }
    }

    /// The groups as another process can [`Self::merge`] them, and what pays for them.
    pub(crate) async fn settle(mut self, plan: &Plan, budget: &Budget) -> Result<(Settled, Reservation)> {
        for group in self.groups.values_mut() {
            let before = group.points();
            settle(plan, group, &self.successors, &self.successions, budget).await?;
            self.memory.grow((group.points() - before) * POINT_BYTES)?;
        }
        Ok((Settled(self.groups.into_iter().collect()), self.memory))
    }

    pub(crate) fn merge(&mut self, Settled(groups): Settled, budget: &Budget) -> Result<()> {
        for (labels, mut more) in groups {
            let group = self.groups.entry(labels).or_default();
            let before = group.points();
            group.observations.append(&mut more.observations);
            for (column, sums) in more.columns {
                group.column(column).add(sums);
            }
            self.memory.grow((group.points() - before) * POINT_BYTES)?;
        }
        budget.limits().check_answer(self.groups.len(), 0)
    }

    fn add(&mut self, producer: FoldedProducer) -> Result<()> {
        if producer.contributions.is_empty() {
            return Ok(());
        }
        let groups = if producer.is_selected { &mut self.groups } else { &mut self.hidden };
        let group = groups.entry(producer.labels).or_default();
        let before = group.points();
        for contribution in producer.contributions {
            match contribution {
                Contribution::Sums(column, more) => group.column(column).add(more),
                Contribution::LastRate(ending, per_ms) => {
                    self.successors.note(&ending);
                    group.last_rates.push((ending, per_ms));
                }
                Contribution::Presence(presence) => {
                    self.successions.note(&presence);
                    group.presences.push(presence);
                }
                Contribution::Gauge(stored) => group.stored_gauges.push(stored),
                Contribution::Observations(mut more) => group.observations.append(&mut more),
            }
        }
        drop(producer.memory);
        self.memory.grow((group.points() - before) * POINT_BYTES)
    }

    /// The plan's step may have been widened since the fold, to a multiple of itself.
    pub async fn finish(self, plan: &Plan, budget: &Budget) -> Result<BareLines> {
        let (mut answer, mut points, mut memory) = (BareLines::default(), 0, budget.reservation());
        for (labels, mut group) in self.groups {
            settle(plan, &mut group, &self.successors, &self.successions, budget).await?;
            // A running total has a point in every later step.
            let _totals =
                budget.reserve(usize::from(plan.cumulative) * group.columns.len() * plan.steps() * POINT_BYTES)?;
            let earlier = answer.lines.len();
            let mut only = |points| answer.lines.push(BareLine { labels: labels.clone(), points });
            match &plan.operation {
                Operation::Increase | Operation::Total | Operation::Lifetime => only(group.take(Column::Total, plan)),
                Operation::Rate => only(rate(plan, group)),
                Operation::Gauge(..) => only(std::mem::take(&mut group.column(Column::Total).steps)),
                Operation::Snapshots(Statistic::Mean)
                | Operation::Observations(Statistic::Mean | Statistic::ShareBelow(_)) => only(mean(plan, group)),
                Operation::Snapshots(statistic) => {
                    histogram::read(plan, statistic, &labels, group, &mut answer, budget).await?
                }
                Operation::Observations(Statistic::Heatmap) => {
                    answer.lines.extend(observation::heatmap(plan, &labels, group))
                }
                Operation::Observations(Statistic::Quantiles { quantiles, bounds }) => {
                    let _copy = budget.reserve(group.observations.len() * 2 * size_of::<f64>())?;
                    let mut observed = Observed::default();
                    for (step, value) in group.observations {
                        observed.0.entry(step).or_default().push(value);
                    }
                    let values = observation::quantiles(plan, quantiles, observed, budget).await?;
                    answer.lines.extend(observation::quantile_lines(&labels, quantiles, *bounds, values));
                }
            }
            points += answer.lines.iter().skip(earlier).map(|line| line.points.len()).sum::<usize>();
            budget.limits().check_answer(0, points)?;
            memory.resize(points * POINT_BYTES)?;
        }
        Ok(answer)
    }
}

/// Adds to a group's total what could not be known until all its gauges, and all the processes of its engines, were in.
async fn settle(
    plan: &Plan,
    group: &mut Group,
    successors: &Successors,
    successions: &Successions,
    budget: &Budget,
) -> Result<()> {
    budget.checkpoint().await?;
    for presence in std::mem::take(&mut group.presences) {
        if let Some(work) = successions.first_work(plan, &presence) {
            group.column(Column::Total).add(work);
        }
    }
    for (ending, per_ms) in std::mem::take(&mut group.last_rates) {
        if let Some(per_ms) = per_ms.filter(|_| ending.lasts_until(plan, plan.range.to(), successors)) {
            let rest = sums::spread_level(plan, ending.last, plan.range.to(), per_ms);
            sums::add(&mut group.column(Column::Total).steps, rest);
        }
    }
    let gauges = std::mem::take(&mut group.gauges);
    if let Operation::Gauge(over, across) = plan.operation
        && !gauges.is_empty()
    {
        let steps = gauge::combine(plan, over, across, &gauges, successors, budget).await?;
        *group.column(Column::Total) = Sums { steps, deltas: 0 };
    }
    Ok(())
}

fn mean(plan: &Plan, mut group: Group) -> Points {
    let pairs = group.take(Column::Total, plan).into_iter().zip(group.take(Column::Count, plan));
    pairs.filter(|(_, (_, count))| *count > 0.0).map(|((time, total), (_, count))| (time, total / count)).collect()
}

fn rate(plan: &Plan, mut group: Group) -> Points {
    let per_second = |(time, total): (i64, f64)| {
        let (start, end) = plan.step_of(time);
        (time, total * 1000.0 / (end.min(plan.range.to()) - start.max(plan.range.from())) as f64)
    };
    group.take(Column::Total, plan).into_iter().map(per_second).collect()
}
