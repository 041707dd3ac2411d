//! A binary operator between two vectors, whose series are paired by their labels anew at each step.

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};

use super::columns::{ABSENT, Column, Columns, Groups, Pacer, is_present};
use crate::labels::{Labels, NAME};
use crate::plan::{Grouping, Many, Operator};

/// Stands in a result where a pair was matched and then filtered out, so that a second pair there is noticed.
const FILTERED: f64 = f64::from_bits(ABSENT.to_bits() + 1);

/// Stands in a group's list of partners where it has none.
const NONE: u32 = u32::MAX;

pub fn apply(operator: Operator, on: &Grouping, many: &Many, sides: [Columns; 2], budget: &Budget) -> Result<Columns> {
    let is_swapped = matches!(many, Many::Right(_));
    let [left, right] = &sides;
    let (several, single) = if is_swapped { (right, left) } else { (left, right) };
    let _memory = budget.reserve(single.all.len() * single.steps.count() * size_of::<u32>())?;
    let (groups, mut partners) = partners(single, several, on, if is_swapped { "left" } else { "right" }, budget)?;

    let (mut results, mut result_numbers) = (Columns::new(left.steps, budget), Groups::default());
    let mut pacer = Pacer::new(budget);
    for column in &several.all {
        pacer.after(column.values.len())?;
        let Some(group) = groups.find(&on.of(&column.labels)) else { continue };
        // The latest partner, and the result that the two give.
        let mut pair = (NONE, 0);
        for (step, (&own, partner)) in column.values.iter().zip(&mut partners[group]).enumerate() {
            if !is_present(own) || *partner == NONE {
                continue;
            }
            let Some(other) = single.all.get(*partner as usize) else {
                return Err(Error::invalid(format!(
                    "multiple matches for labels {}: many-to-one matching must be explicit (group_left/group_right)",
                    on.of(&column.labels)
                )));
            };
            if pair.0 != *partner {
                let labels = result_labels(operator, on, many, column, other);
                pair = (*partner, result_numbers.number(labels.clone()));
                if pair.1 == results.all.len() {
                    results.add(labels)?;
                }
            }
            if let Many::Neither = many {
                // No series has this number, so a second one that wants this partner gets the error above.
                *partner = NONE - 1;
            }
            let (left, right) = if is_swapped { (other.values[step], own) } else { (own, other.values[step]) };
            let (value, result) = (operator.apply(left, right, left), &mut results.all[pair.1]);
            if is_present(std::mem::replace(&mut result.values[step], if is_present(value) { value } else { FILTERED }))
            {
                return Err(Error::invalid(format!(
                    "multiple matches for labels {}: grouping labels must ensure unique matches",
                    result.labels
                )));
            }
        }
    }
    for value in results.all.iter_mut().flat_map(|column| &mut column.values) {
        *value = if value.to_bits() == FILTERED.to_bits() { ABSENT } else { *value };
    }
    Ok(results)
}

/// The groups of `single`, and for each the position of the one series that it has at each step.
fn partners(
    single: &Columns,
    several: &Columns,
    on: &Grouping,
    side: &str,
    budget: &Budget,
) -> Result<(Groups, Vec<Vec<u32>>)> {
    let (mut groups, mut partners, mut pacer) = (Groups::default(), Vec::<Vec<u32>>::new(), Pacer::new(budget));
    for (position, column) in (0..).zip(&single.all) {
        pacer.after(column.values.len())?;
        let group = groups.number(on.of(&column.labels));
        if group == partners.len() {
            partners.push(vec![NONE; column.values.len()]);
        }
        for (step, partner) in
            partners[group].iter_mut().enumerate().filter(|(step, _)| is_present(column.values[*step]))
        {
            let Some(earlier) = single.all.get(std::mem::replace(partner, position) as usize) else { continue };
            pacer.after(several.all.len())?;
            // Where the other side is empty, nothing is matched and nothing is wrong.
            if several.values_at(step).next().is_some() {
                return Err(Error::invalid(format!(
                    "found duplicate series for the match group {} on the {side} hand-side of the operation: [{}, {}];\
                     many-to-many matching not allowed: matching labels must be unique on one side",
                    on.of(&column.labels),
                    earlier.labels,
                    column.labels
                )));
            }
        }
    }
    Ok((groups, partners))
}

fn result_labels(operator: Operator, on: &Grouping, many: &Many, own: &Column, other: &Column) -> Labels {
    let is_kept = |key: &str| !matches!(many, Many::Neither) || on.lists(key) == on.is_only;
    let mut labels = own.labels.keeping(|key| is_kept(key) && (operator.is_filter || key != NAME));
    if let Many::Left(taken) | Many::Right(taken) = many {
        for key in taken {
            labels.set(key, other.labels.get(key));
        }
    }
    labels
}
