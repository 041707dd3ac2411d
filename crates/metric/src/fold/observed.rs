//! The exact statistics of values that do not come as a track, such as those of single requests.

use std::collections::BTreeMap;

use finelog_model::budget::Budget;
use finelog_model::error::Result;

use super::{observation, sums};
use crate::bare_lines::{BareLine, bound_label};
use crate::plan::{Plan, Statistic};

/// The values of each step that has any, by its start.
#[derive(Debug, Default)]
pub struct Observed(pub(super) BTreeMap<i64, Vec<f64>>);

impl Observed {
    /// Adds a value for each of `times`, which lie in the plan's range and ascend. NaN is no value.
    pub fn add(&mut self, plan: &Plan, mut times: &[i64], mut values: impl Iterator<Item = f64>) {
        while let Some(&first) = times.first() {
            let (start, end) = plan.step_of(first);
            let count = times.partition_point(|time| *time < end);
            let own = self.0.entry(start).or_default();
            own.reserve(count);
            own.extend(values.by_ref().take(count).filter(|value| !value.is_nan()));
            if own.is_empty() {
                self.0.remove(&start);
            }
            times = &times[count..];
        }
    }

    /// The lines of the group with these `labels`.
    pub async fn lines(self, plan: &Plan, labels: &[String], budget: &Budget) -> Result<Vec<BareLine>> {
        let totals = |total: &dyn Fn(&[f64]) -> f64| {
            sums::finish(plan, self.0.iter().map(|(step, values)| (*step, total(values))).collect())
        };
        let ratio = |total: &dyn Fn(&[f64]) -> f64| {
            let pairs = totals(total).into_iter().zip(totals(&|values| values.len() as f64));
            let points = pairs.map(|((step, total), (_, count))| (step, total / count)).collect();
            vec![BareLine { labels: labels.to_vec(), points }]
        };
        Ok(match plan.statistic() {
            None => Vec::new(),
            Some(Statistic::Mean) => ratio(&|values| values.iter().sum()),
            Some(Statistic::ShareBelow(threshold)) => {
                ratio(&|values| values.iter().filter(|value| *value <= threshold).count() as f64)
            }
            Some(Statistic::Heatmap) => {
                let mut counts = BTreeMap::<u64, BTreeMap<i64, f64>>::new();
                for (step, values) in &self.0 {
                    budget.checkpoint().await?;
                    for value in values {
                        *counts
                            .entry(observation::bound_of(*value).to_bits())
                            .or_default()
                            .entry(*step)
                            .or_default() += 1.0;
                    }
                }
                let line = |(bound, counts): (u64, BTreeMap<i64, f64>)| BareLine {
                    labels: [labels, &[bound_label(f64::from_bits(bound))]].concat(),
                    points: sums::finish(plan, counts.into_iter().collect()),
                };
                counts.into_iter().map(line).collect()
            }
            Some(Statistic::Quantiles { quantiles, bounds }) => {
                let values = observation::quantiles(plan, quantiles, self, budget).await?;
                observation::quantile_lines(labels, quantiles, *bounds, values)
            }
        })
    }
}

/// The value at `quantile` of `values`, of which there is at least one. It lies between the two around its place.
pub fn exact_quantile(values: &mut [f64], quantile: f64) -> f64 {
    let place = quantile * (values.len() - 1) as f64;
    let (_, &mut below, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    below + (above.iter().copied().reduce(f64::min).unwrap_or(below) - below) * place.fract()
}
