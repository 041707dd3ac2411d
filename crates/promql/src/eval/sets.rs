//! `and`, `or` and `unless`: which series of one side have a value at a step decides what is kept of the other.

use finelog_model::budget::Budget;
use finelog_model::error::Result;

use super::columns::{ABSENT, Columns, Groups, Pacer, is_present};
use crate::plan::{Grouping, SetOperator};

pub fn apply(
    operator: SetOperator,
    on: &Grouping,
    mut left: Columns,
    mut right: Columns,
    budget: &Budget,
) -> Result<Columns> {
    match operator {
        SetOperator::And => keep(&mut left, on, &right, true, budget)?,
        SetOperator::Unless => keep(&mut left, on, &right, false, budget)?,
        SetOperator::Or => {
            keep(&mut right, on, &left, false, budget)?;
            left.append(right)?;
        }
    }
    left.merging_equals()
}

/// Keeps the values of `columns` at the steps where their group has a value in `other`, or else where it has none.
fn keep(columns: &mut Columns, on: &Grouping, other: &Columns, if_matched: bool, budget: &Budget) -> Result<()> {
    let _memory = budget.reserve(other.all.len() * other.steps.count())?;
    let (mut groups, mut present, mut pacer) = (Groups::default(), Vec::<Vec<bool>>::new(), Pacer::new(budget));
    for column in &other.all {
        pacer.after(column.values.len())?;
        let group = groups.number(on.of(&column.labels));
        if group == present.len() {
            present.push(vec![false; column.values.len()]);
        }
        for (present, value) in present[group].iter_mut().zip(&column.values) {
            *present |= is_present(*value);
        }
    }
    for column in &mut columns.all {
        pacer.after(column.values.len())?;
        let matched = groups.find(&on.of(&column.labels)).map(|group| &present[group]);
        for (step, value) in column.values.iter_mut().enumerate() {
            if matched.is_some_and(|matched| matched[step]) != if_matched {
                *value = ABSENT;
            }
        }
    }
    Ok(())
}
