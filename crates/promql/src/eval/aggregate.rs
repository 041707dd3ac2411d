//! Aggregations that give new series: one for each group, or for each of a group's values.

use finelog_model::error::Result;

use super::Evaluator;
use super::columns::{ABSENT, Columns, Groups, Pacer, is_present};
use super::fold::{self, Accumulator, Fold};
use crate::labels::Labels;
use crate::plan::{Aggregation, Grouping, Vector};
use crate::steps::Steps;
use crate::value::format_value;

impl Evaluator {
    pub(super) fn aggregate(
        &self,
        aggregation: &Aggregation,
        by: &Grouping,
        input: &Vector,
        steps: Steps,
    ) -> Result<Columns> {
        match aggregation {
            Aggregation::Fold(fold) => self.fold(*fold, by, input, steps),
            Aggregation::Quantile(quantile, position) => {
                let quantiles = self.quantiles(quantile, *position, steps)?;
                self.quantile(&quantiles.values, by, &self.vector(input, steps)?)
            }
            Aggregation::Top(count) => self.extremes(count, true, by, input, steps),
            Aggregation::Bottom(count) => self.extremes(count, false, by, input, steps),
            Aggregation::CountValues(key) => self.count_values(key, by, &self.vector(input, steps)?),
        }
    }

    fn fold(&self, fold: Fold, by: &Grouping, input: &Vector, steps: Steps) -> Result<Columns> {
        let (mut groups, mut memory) = (Groups::default(), self.budget.reservation());
        let mut totals: Vec<(Labels, Vec<Accumulator>)> = Vec::new();
        self.in_batches(input, steps, &mut |batch| {
            self.budget.check()?;
            for column in batch.all.iter().filter(|column| !column.is_empty()) {
                let labels = by.of(&column.labels);
                let group = groups.number(labels.clone());
                if group == totals.len() {
                    memory.grow(labels.heap_bytes() + steps.count() * size_of::<Accumulator>())?;
                    totals.push((labels, vec![Accumulator::default(); steps.count()]));
                }
                let pairs = totals[group].1.iter_mut().zip(&column.values).filter(|(_, value)| is_present(**value));
                match fold {
                    // The commonest gets a loop without a choice in it.
                    Fold::Sum => pairs.for_each(|(so_far, value)| Fold::Sum.add(so_far, *value)),
                    _ => pairs.for_each(|(so_far, value)| fold.add(so_far, *value)),
                }
            }
            Ok(())
        })?;
        let mut results = Columns::new(steps, &self.budget);
        for (labels, accumulators) in totals {
            for (result, so_far) in results.add(labels)?.iter_mut().zip(&accumulators) {
                *result = fold.result(so_far).unwrap_or(ABSENT);
            }
        }
        Ok(results)
    }

    fn quantile(&self, quantiles: &[f64], by: &Grouping, input: &Columns) -> Result<Columns> {
        let (mut results, mut pacer) = (Columns::new(input.steps, &self.budget), Pacer::new(&self.budget));
        let mut values = Vec::new();
        for (labels, members) in input.grouped(|labels| by.of(labels)) {
            for (step, (result, quantile)) in results.add(labels)?.iter_mut().zip(quantiles).enumerate() {
                pacer.after(members.len())?;
                values.clear();
                values.extend(members.iter().map(|column| column.values[step]).filter(|value| is_present(*value)));
                if !values.is_empty() {
                    *result = fold::quantile(*quantile, &mut values);
                }
            }
        }
        Ok(results)
    }

    fn count_values(&self, key: &str, by: &Grouping, input: &Columns) -> Result<Columns> {
        let (mut results, mut groups) = (Columns::new(input.steps, &self.budget), Groups::default());
        let mut pacer = Pacer::new(&self.budget);
        for column in &input.all {
            let (mut labels, mut latest) = (by.of(&column.labels), None);
            for (step, value) in column.values.iter().enumerate().filter(|(_, value)| is_present(**value)) {
                pacer.after(1)?;
                let group = match latest {
                    Some((bits, group)) if bits == value.to_bits() => group,
                    _ => {
                        if by.is_only || !by.lists(key) {
                            labels.set(key, &format_value(*value));
                        }
                        groups.number(labels.clone())
                    }
                };
                latest = Some((value.to_bits(), group));
                if group == results.all.len() {
                    results.add(labels.clone())?;
                }
                let count = &mut results.all[group].values[step];
                *count = if is_present(*count) { *count + 1.0 } else { 1.0 };
            }
        }
        Ok(results)
    }
}
