//! Operators that order series by their values: `topk`, `bottomk` and `sort`.

use std::cmp::Ordering;

use finelog_model::error::{Error, Result};

use super::Evaluator;
use super::columns::{ABSENT, Columns, Groups, Pacer, is_present};
use crate::parse::Position;
use crate::plan::{Grouping, Scalar, Vector};
use crate::steps::Steps;
use crate::value::format_value;

/// NaN comes last in either direction.
fn order(is_descending: bool, a: f64, b: f64) -> Ordering {
    match a.partial_cmp(&b) {
        Some(order) if is_descending => order.reverse(),
        Some(order) => order,
        None => a.is_nan().cmp(&b.is_nan()),
    }
}

impl Evaluator {
    /// Keeps, at each step, the first `count` values of each group. Of equal values, the earlier series' comes first.
    pub(super) fn extremes(
        &self,
        count: &Scalar,
        is_top: bool,
        by: &Grouping,
        input: &Vector,
        steps: Steps,
    ) -> Result<Columns> {
        let counts = self.scalar(count, steps)?;
        match counts.values.iter().find(|count| count.is_nan() || **count >= i64::MAX as f64) {
            Some(count) if count.is_nan() => return Err(Error::invalid("Parameter value is NaN")),
            Some(count) => {
                return Err(Error::invalid(format!("Scalar value {} overflows int64", format_value(*count))));
            }
            None => {}
        }
        let (mut columns, mut groups) = (self.vector(input, steps)?, Groups::default());
        let mut numbered: Vec<_> = std::mem::take(&mut columns.all)
            .into_iter()
            .map(|column| (groups.number(by.of(&column.labels)), column))
            .collect();
        numbered.sort_by_key(|(group, _)| *group);
        let (mut pacer, mut ranked) = (Pacer::new(&self.budget), Vec::new());
        for members in numbered.chunk_by_mut(|a, b| a.0 == b.0) {
            for (step, count) in counts.values.iter().map(|count| *count as usize).enumerate() {
                pacer.after(members.len())?;
                ranked.clear();
                let values = members.iter().map(|(_, column)| column.values[step]).enumerate();
                ranked.extend(values.filter(|(_, value)| is_present(*value)));
                if count < ranked.len() {
                    ranked.select_nth_unstable_by(count, |a, b| order(is_top, a.1, b.1).then(a.0.cmp(&b.0)));
                    for (member, _) in &ranked[count..] {
                        members[*member].1.values[step] = ABSENT;
                    }
                }
            }
            if steps.is_instant() {
                members.sort_by(|a, b| order(is_top, a.1.values[0], b.1.values[0]));
            }
        }
        columns.all = numbered.into_iter().map(|(_, column)| column).filter(|column| !column.is_empty()).collect();
        Ok(columns)
    }

    pub(super) fn sorted(
        &self,
        is_descending: bool,
        input: &Vector,
        position: Position,
        steps: Steps,
    ) -> Result<Columns> {
        let mut columns = self.vector(input, steps)?;
        if steps.is_instant() {
            columns.all.sort_by(|a, b| order(is_descending, a.values[0], b.values[0]));
        } else if self.clock.query.count() > 1 {
            self.warn(
                "sort is ineffective for range queries since results are always ordered by labels".into(),
                position,
            );
        }
        Ok(columns)
    }
}
