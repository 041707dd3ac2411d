//! Reads quantiles, shares and heatmaps from a group's summed buckets.

use itertools::Itertools;

use super::{Column, Group, sums};
use crate::query::lines::{Line, Lines, Points, bound_label};
use crate::query::plan::{Plan, Statistic};

/// One bucket in one step.
#[derive(Clone, Copy)]
struct Bucket {
    /// `None` for the first.
    lower: Option<f64>,
    upper: f64,
    below: f64,
    at_or_below: f64,
}

pub fn read(plan: &Plan, statistic: &Statistic, labels: &[String], group: Group, answer: &mut Lines) {
    // Only the bounds that every scrape has can be added up.
    let (scrapes, bounds) = (group.columns.iter().map(|(_, sums)| sums.deltas).max(), group.columns.len());
    let shared = group.columns.into_iter().filter_map(|(column, sums)| match column {
        Column::Bucket(le) if Some(sums.deltas) == scrapes => Some((le, sums::finish(plan, sums.steps))),
        _ => None,
    });
    let shared: Vec<(f64, Points)> = shared.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect();
    let own_labels: Vec<Vec<String>> = match statistic {
        Statistic::Quantiles { quantiles, bounds: false } => {
            quantiles.iter().map(|quantile| vec![quantile.to_string()]).collect()
        }
        Statistic::Quantiles { quantiles, bounds: true } => {
            let sides = quantiles.iter().cartesian_product(["", "lower", "upper"]);
            sides.map(|(quantile, side)| vec![quantile.to_string(), side.to_owned()]).collect()
        }
        Statistic::Heatmap => shared.iter().map(|(le, _)| vec![bound_label(*le)]).collect(),
        Statistic::ShareBelow(_) | Statistic::Mean => vec![Vec::new()],
    };
    let mut lines: Vec<Line> =
        own_labels.into_iter().map(|own| Line { labels: [labels, &own].concat(), points: Vec::new() }).collect();

    let (mut buckets, mut values) = (Vec::new(), Vec::new());
    for (step, &(time, _)) in shared.first().into_iter().flat_map(|(_, steps)| steps.iter().enumerate()) {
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
        let mut note = |bucket: &&Bucket| answer.caveats.read_from(statistic, bucket.lower, bucket.upper);
        match statistic {
            Statistic::Quantiles { quantiles, bounds } => {
                for rank in quantiles.iter().map(|quantile| quantile * total) {
                    let bucket = buckets.iter().find(|bucket| bucket.at_or_below >= rank && bucket.at_or_below > 0.0);
                    values.push(bucket.and_then(|bucket| bucket.estimate(rank)));
                    bucket.iter().filter(|bucket| *bounds || bucket.estimate(rank).is_some()).for_each(&mut note);
                    if *bounds {
                        values.push(bucket.and_then(|bucket| bucket.lower.or((bucket.upper > 0.0).then_some(0.0))));
                        values.push(bucket.map(|bucket| bucket.upper).filter(|upper| upper.is_finite()));
                    }
                }
            }
            Statistic::ShareBelow(threshold) => {
                let bucket = buckets
                    .iter()
                    .find(|bucket| *threshold <= bucket.upper && (bucket.lower.is_some() || bucket.upper.is_finite()))
                    .inspect(note);
                values.push(bucket.map(|bucket| bucket.count_up_to(*threshold) / total));
            }
            Statistic::Heatmap | Statistic::Mean => {
                values.extend(buckets.iter().map(|bucket| Some(bucket.at_or_below - bucket.below)))
            }
        }
        for (line, value) in lines.iter_mut().zip(values.drain(..)) {
            line.points.extend(value.map(|value| (time, value)));
        }
    }
    answer.caveats.mixed_bounds |= shared.len() < bounds && lines.iter().any(|line| !line.points.is_empty());
    answer.lines.extend(lines);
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
