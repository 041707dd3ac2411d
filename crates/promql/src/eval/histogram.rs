//! `histogram_quantile` and `histogram_fraction`, on series that each hold one bucket and name its bound in `le`.

use finelog_model::error::Result;
use itertools::Itertools;

use super::Evaluator;
use super::columns::{Column, Columns, Pacer, is_present};
use super::fold::beyond_quantiles;
use crate::labels::NAME;
use crate::parse::Position;
use crate::plan::{Statistic, Vector};
use crate::steps::Steps;

const BOUND: &str = "le";

/// Two counts that differ by less than this share of their sum differ only by rounding.
const ROUNDING: f64 = 1e-12;

#[derive(Debug, Clone, Copy)]
struct Bucket {
    bound: f64,
    /// Of all observations up to the bound.
    count: f64,
}

impl Evaluator {
    pub(super) fn histogram(
        &self,
        statistic: &Statistic,
        input: &Vector,
        position: Position,
        steps: Steps,
    ) -> Result<Columns> {
        let (first, second) = match statistic {
            Statistic::Quantile(quantile, position) => (self.quantiles(quantile, *position, steps)?, None),
            Statistic::Fraction(lower, upper) => (self.scalar(lower, steps)?, Some(self.scalar(upper, steps)?)),
        };
        let (input, mut results) = (self.vector(input, steps)?, Columns::new(steps, &self.budget));
        let (mut pacer, mut buckets) = (Pacer::new(&self.budget), Vec::<Bucket>::new());
        for (labels, members) in input.grouped(|labels| labels.keeping(|key| key != BOUND)) {
            let members = members.into_iter().filter_map(|column| Some((self.bound(column, position)?, column)));
            let members = members.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect_vec();
            let mut was_mended = false;
            for (step, result) in results.add(labels.without_name())?.iter_mut().enumerate() {
                pacer.after(members.len())?;
                buckets.clear();
                for (bound, count) in members.iter().map(|(bound, column)| (*bound, column.values[step])) {
                    match buckets.last_mut() {
                        _ if !is_present(count) => {}
                        Some(last) if last.bound == bound => last.count += count,
                        _ => buckets.push(Bucket { bound, count }),
                    }
                }
                let Some(top) = buckets.last() else { continue };
                *result = match (&second, beyond_quantiles(first.values[step])) {
                    (None, Some(value)) => value,
                    _ if top.bound != f64::INFINITY => f64::NAN,
                    (Some(upper), _) => fraction(first.values[step], upper.values[step], &buckets),
                    (None, None) => {
                        was_mended |= make_ascending(&mut buckets);
                        quantile(first.values[step], &buckets)
                    }
                };
            }
            if was_mended {
                let text = "input to histogram_quantile needed to be fixed for monotonicity (a bucket held less than the one below it)";
                self.inform(format!("{text}{}", of_metric(labels.get(NAME))), position);
            }
        }
        results.merging_equals()
    }

    fn bound(&self, column: &Column, position: Position) -> Option<f64> {
        let text = column.labels.get(BOUND);
        let bound = text.parse().ok();
        if bound.is_none() && !column.is_empty() {
            let name = of_metric(column.labels.get(NAME));
            self.warn(format!("bucket label \"le\" is missing or has a malformed value of {text:?}{name}"), position);
        }
        bound
    }
}

fn of_metric(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!(" for metric name {name:?}") }
}

/// Raises each count to the one below it. Says whether any was lower by more than rounding.
fn make_ascending(buckets: &mut [Bucket]) -> bool {
    let (mut below, mut was_mended) = (buckets.first().map_or(0.0, |bucket| bucket.count), false);
    for Bucket { count, .. } in buckets {
        let is_rounding = (*count - below).abs() < ROUNDING * (count.abs() + below.abs()).min(f64::MAX);
        if is_rounding || *count < below {
            (*count, was_mended) = (below, was_mended || !is_rounding);
        }
        below = *count;
    }
    was_mended
}

/// Observations are taken to be spread evenly in their bucket, and the lowest bucket to begin at 0 if it ends above it.
fn quantile(quantile: f64, buckets: &[Bucket]) -> f64 {
    let [finite @ .., highest, top] = buckets else { return f64::NAN };
    if top.count == 0.0 {
        return f64::NAN;
    }
    let rank = quantile * top.count;
    let mut below = None;
    for own in finite.iter().chain([highest]) {
        if own.count >= rank {
            return match below {
                None if own.bound <= 0.0 => own.bound,
                _ => {
                    let Bucket { bound, count } = below.unwrap_or(Bucket { bound: 0.0, count: 0.0 });
                    bound + (own.bound - bound) * ((rank - count) / (own.count - count))
                }
            };
        }
        below = Some(*own);
    }
    highest.bound
}

/// The share of the observations between two values. Those in a bucket without an end count as infinitely far out.
fn fraction(lower: f64, upper: f64, buckets: &[Bucket]) -> f64 {
    let (Some(first), Some(top)) = (buckets.first(), buckets.last()) else { return f64::NAN };
    if top.count == 0.0 || lower.is_nan() || upper.is_nan() {
        return f64::NAN;
    }
    let floor = Bucket { bound: if first.bound > 0.0 { 0.0 } else { f64::NEG_INFINITY }, count: 0.0 };
    let count_up_to = |value: f64| {
        let mut pairs = std::iter::once(&floor).chain(buckets).zip(buckets);
        let count = match pairs.find(|(_, own)| own.bound > value) {
            None => top.count,
            Some((below, _)) if below.bound >= value => below.count,
            Some((below, own)) if below.bound == f64::NEG_INFINITY => own.count,
            Some((below, own)) => {
                below.count + (own.count - below.count) * (value - below.bound) / (own.bound - below.bound)
            }
        };
        if count > top.count { top.count } else { count }
    };
    if lower >= upper { 0.0 } else { (count_up_to(upper) - count_up_to(lower)) / top.count }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buckets(counts: [f64; 3]) -> Vec<Bucket> {
        [1.0, 3.0, f64::INFINITY].into_iter().zip(counts).map(|(bound, count)| Bucket { bound, count }).collect()
    }

    #[test]
    fn a_quantile_and_a_fraction_interpolate_alike() {
        let buckets = buckets([2.0, 6.0, 8.0]);
        assert_eq!([0.125, 0.5, 0.9].map(|share| quantile(share, &buckets)), [0.5, 2.0, 3.0]);
        assert_eq!([0.5, 2.0, 100.0].map(|value| fraction(0.0, value, &buckets)), [0.125, 0.5, 0.75]);
    }

    #[test]
    fn only_a_real_fall_is_reported() {
        assert!(!make_ascending(&mut buckets([1.0, 1.0 - 1e-15, 2.0])));
        let mut fallen = buckets([2.0, 1.0, 4.0]);
        assert!(make_ascending(&mut fallen));
        assert_eq!(fallen[1].count, 2.0);
    }
}
