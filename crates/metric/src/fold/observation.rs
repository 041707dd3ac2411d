//! The exact statistics of a metric whose rows are single observations.

use std::collections::BTreeMap;

use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_series::Track;

use super::group::{Column, Group};
use super::observed::{Observed, exact_quantile};
use super::sums::{self, Stepper, Sums};
use crate::bare_lines::{BareLine, POINT_BYTES, Points, bound_label, quantile_labels};
use crate::plan::Plan;

/// For more quantiles than this, one sort is quicker than a search for each.
const MOST_SELECTED: usize = 6;

fn in_range<'a>(plan: &'a Plan, track: &'a Track) -> impl Iterator<Item = (i64, f64)> + 'a {
    track.times.iter().copied().zip(track.values.iter().copied()).filter(|(time, _)| plan.range.contains(*time))
}

/// For each step, the number of observations and the sum of their `amount`.
pub fn count_and_sum(plan: &Plan, track: &Track, amount: impl Fn(f64) -> f64) -> (Sums, Sums) {
    let (mut counts, mut totals) = (Stepper::new(plan), Stepper::new(plan));
    for (time, value) in in_range(plan, track) {
        counts.add(time, 1.0);
        totals.add(time, amount(value));
    }
    (counts.sums, totals.sums)
}

/// Observations have no buckets of their own, so they are counted in powers of two, and in 0 if they are not positive.
pub fn bound_of(value: f64) -> f64 {
    if value > 0.0 { 2_f64.powf(value.log2().ceil()) } else { 0.0 }
}

pub fn buckets(plan: &Plan, track: &Track) -> Vec<(f64, Sums)> {
    let mut by_bound: BTreeMap<u64, Stepper<'_>> = BTreeMap::new();
    for (time, value) in in_range(plan, track) {
        by_bound.entry(bound_of(value).to_bits()).or_insert_with(|| Stepper::new(plan)).add(time, 1.0);
    }
    by_bound.into_iter().map(|(bound, counts)| (f64::from_bits(bound), counts.sums)).collect()
}

/// A line for each of the group's [`buckets`].
pub fn heatmap<'a>(plan: &'a Plan, labels: &'a [String], group: Group) -> impl Iterator<Item = BareLine> + 'a {
    group.columns.into_iter().filter_map(move |(column, counts)| {
        let Column::Bucket(bound) = column else { return None };
        Some(BareLine { labels: [labels, &[bound_label(bound)]].concat(), points: sums::finish(plan, counts.steps) })
    })
}

/// Each observation, with the start of its step.
pub fn in_steps(plan: &Plan, track: &Track) -> Points {
    in_range(plan, track).map(|(time, value)| (plan.step_of(time).0, value)).collect()
}

/// The points of each of `quantiles`, interpolated between the two observations around its place.
pub async fn quantiles(plan: &Plan, quantiles: &[f64], observed: Observed, budget: &Budget) -> Result<Vec<Points>> {
    let Observed(mut by_step) = observed;
    let steps: Vec<i64> = match (by_step.keys().next(), plan.step.filter(|_| plan.cumulative)) {
        (Some(&first), Some(step)) => (first..plan.range.to()).step_by(step.ms() as usize).collect(),
        _ => by_step.keys().copied().collect(),
    };
    // Sorting the values takes half as much again as they do.
    let count: usize = by_step.values().map(Vec::len).sum();
    let _memory = budget.reserve(count * size_of::<f64>() * 3 / 2 + steps.len() * quantiles.len() * POINT_BYTES)?;
    let sorts = plan.cumulative || quantiles.len() > MOST_SELECTED;
    let (mut lines, mut values) = (vec![Points::new(); quantiles.len()], Vec::new());
    for step in steps {
        budget.checkpoint().await?;
        if let Some(mut own) = by_step.remove(&step) {
            if plan.cumulative {
                values.append(&mut own)
            } else {
                values = own
            }
            if sorts {
                // This sort is quick on a list that is mostly in order, as a cumulative one is.
                values.sort_by(f64::total_cmp);
            }
        }
        for (line, quantile) in lines.iter_mut().zip(quantiles) {
            let place = quantile * (values.len() - 1) as f64;
            let (below, above) = (place.floor() as usize, place.ceil() as usize);
            let value = match sorts {
                true => exact_quantile(&mut [values[below], values[above]], place.fract()),
                false => exact_quantile(&mut values, *quantile),
            };
            line.push((step, value));
        }
    }
    Ok(lines)
}

/// Labels the result of [`quantiles`]. An exact value is its own lower and upper bound.
pub fn quantile_lines(labels: &[String], quantiles: &[f64], bounds: bool, values: Vec<Points>) -> Vec<BareLine> {
    let values = values.into_iter().flat_map(|points| std::iter::repeat_n(points, if bounds { 3 } else { 1 }));
    let line = |(own, points): (Vec<String>, Points)| BareLine { labels: [labels, &own].concat(), points };
    quantile_labels(quantiles, bounds).into_iter().zip(values).map(line).collect()
}
