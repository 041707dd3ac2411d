//! `label_replace` and `label_join`.

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use itertools::Itertools;

use super::columns::Columns;
use crate::labels::Labels;
use crate::plan::Relabelling;

/// Nested calls can double a value at each level.
const MAX_VALUE_BYTES: usize = 1 << 20;

pub fn apply(target: &str, source: &Relabelling, mut columns: Columns, budget: &Budget) -> Result<Columns> {
    for nth in 0..columns.all.len() {
        budget.check()?;
        if let Some(value) = new_value(source, &columns.all[nth].labels)? {
            columns.charge(target.len() + value.len())?;
            columns.all[nth].labels.set(target, &value);
        }
    }
    columns.merging_equals()
}

/// `None` if the labels stay as they are.
fn new_value(source: &Relabelling, labels: &Labels) -> Result<Option<String>> {
    let check = |bytes: usize| match bytes > MAX_VALUE_BYTES {
        true => Err(Error::limit(format!("a label's value would pass the limit of {} MiB", MAX_VALUE_BYTES >> 20))),
        false => Ok(()),
    };
    match source {
        Relabelling::Replace { key, pattern, replacement } => {
            let Some(captures) = pattern.captures(labels.get(key)) else { return Ok(None) };
            check(replacement.matches('$').count().saturating_mul(labels.get(key).len()))?;
            let mut value = String::new();
            captures.expand(replacement, &mut value);
            Ok(Some(value))
        }
        Relabelling::Join { keys, separator } => {
            check(keys.iter().map(|key| labels.get(key).len() + separator.len()).sum())?;
            Ok(Some(keys.iter().map(|key| labels.get(key)).join(separator)))
        }
    }
}
