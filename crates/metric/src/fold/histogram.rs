//! Reads quantiles, shares and heatmaps from a group's summed buckets.

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::unit::Bounds;
use itertools::Itertools;

use super::group::{Column, Group};
use super::sums;
use crate::bare_lines::{BareLine, BareLines, POINT_BYTES, Points, bound_label, quantile_labels};
use crate::plan::{Plan, Statistic};

/// How many steps are read between two checkpoints.
const CHECKPOINT_STEPS: usize = 64;

/// One bucket in one step.
#[derive(Clone, Copy)]
struct Bucket {
    /// The bound of the bucket before, which the first bucket lacks.
    lower: Option<f64>,
    upper: f64,
    below: f64,
    at_or_below: f64,
}

/// Adds the group's lines to `answer`, and notes there what makes them doubtful.
pub async fn read(
    plan: &Plan,
    statistic: &Statistic,
    labels: &[String],
    group: Group,
    answer: &mut BareLines,
    budget: &Budget,
) -> Result<()> {
    // Only the bounds that every scrape has can be added up.
    let (scrapes, bounds) = (group.columns.iter().map(|(_, sums)| sums.deltas).max(), group.columns.len());
    let shared = group.columns.into_iter().filter_map(|(column, sums)| match column {
        Column::Bucket(le) if Some(sums.deltas) == scrapes => Some((le, sums::finish(plan, sums.steps))),
        _ => None,
    });
    let shared: Vec<(f64, Points)> = shared.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect();
    let own_labels: Vec<Vec<String>> = match statistic {
        Statistic::Quantiles { quantiles, bounds } => quantile_labels(quantiles, *bounds),
        Statistic::Heatmap => shared.iter().map(|(le, _)| vec![bound_label(*le)]).collect(),
        Statistic::ShareBelow(_) | Statistic::Mean => vec![Vec::new()],
    };
    let mut lines: Vec<BareLine> =
        own_labels.into_iter().map(|own| BareLine { labels: [labels, &own].concat(), points: Vec::new() }).collect();

    let times = shared.first().map_or(&[][..], |(_, steps)| steps);
    let _memory = budget.reserve(lines.len() * times.len() * POINT_BYTES)?;
    let (mut buckets, mut values) = (Vec::new(), Vec::new());
    for (step, &(time, _)) in times.iter().enumerate() {
        if step.is_multiple_of(CHECKPOINT_STEPS) {
            budget.checkpoint().await?;
        }
        let (mut lower, mut total) = (None, 0.0);
        buckets.clear();
        for (upper, steps) in &shared {
            // A scrape that raced with an observation can leave a bucket below the one before it.
            let at_or_below = steps.get(step).map_or(total, |(_, observed)| observed.max(total));
            buckets.push(Bucket { lower: lower.replace(*upper), upper: *upper, below: total, at_or_below });
            total = at_or_below;
        }
        if total <= 0.0 {
            continue;
        }
        let mut note = |bucket: &Bucket| answer.caveats.read_from(statistic, labels, bucket.lower, bucket.upper);
        match statistic {
            Statistic::Quantiles { quantiles, bounds } => {
                for rank in quantiles.iter().map(|quantile| quantile * total) {
                    let bucket = buckets.iter().find(|bucket| bucket.at_or_below >= rank && bucket.at_or_below > 0.0);
                    values.push(bucket.and_then(|bucket| bucket.estimate(rank)));
                    if let Some(bucket) = bucket.filter(|bucket| *bounds || bucket.estimate(rank).is_some()) {
                        note(bucket);
                    }
                    let edges = bucket.map(|bucket| Bounds::of_bucket(bucket.lower, bucket.upper));
                    if *bounds {
                        values.extend([edges.and_then(|edges| edges.lower), edges.and_then(|edges| edges.upper)]);
                    } else if plan.is_one_quantile() {
                        answer.bounds.extend(edges.map(|edges| (lines[values.len() - 1].labels.clone(), edges)));
                    }
                }
            }
            Statistic::ShareBelow(threshold) => {
                let bucket = buckets
                    .iter()
                    .find(|bucket| *threshold <= bucket.upper && (bucket.lower.is_some() || bucket.upper.is_finite()));
                if let Some(bucket) = bucket {
                    note(bucket);
                }
                values.push(bucket.map(|bucket| bucket.count_up_to(*threshold) / total));
            }
            Statistic::Mean => return Err(Error::internal("a mean is not read from buckets")),
            Statistic::Heatmap => values.extend(buckets.iter().map(|bucket| Some(bucket.at_or_below - bucket.below))),
        }
        for (line, value) in lines.iter_mut().zip(values.drain(..)) {
            line.points.extend(value.map(|value| (time, value)));
        }
    }
    if shared.len() < bounds && lines.iter().any(|line| !line.points.is_empty()) {
        answer.caveats.mixed_bounds(labels);
    }
    answer.lines.extend(lines);
    Ok(())
}

impl Bucket {
    /// As Prometheus's `histogram_quantile` does.
    fn estimate(&self, rank: f64) -> Option<f64> {
        if self.upper == f64::INFINITY {
            return self.lower;
        }
        if self.lower.is_none() && self.upper <= 0.0 {
            return Some(self.upper);
        }
        let lower = self.lower.unwrap_or(0.0);
        Some(lower + (self.upper - lower) * ((rank - self.below) / (self.at_or_below - self.below)))
    }

    fn count_up_to(&self, threshold: f64) -> f64 {
        let lower = self.lower.unwrap_or(0.0);
        if threshold == self.upper {
            self.at_or_below
        } else if self.upper == f64::INFINITY || threshold <= lower {
            self.below
        } else {
            self.below + (self.at_or_below - self.below) * ((threshold - lower) / (self.upper - lower))
        }
    }
}
