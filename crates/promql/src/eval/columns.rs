//! The values that pass between operators, and the memory that pays for them.

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::{Error, Result};
use foldhash::HashMap;

use crate::labels::Labels;
use crate::steps::Steps;

/// Stands at a step where a series has no value. It is a signalling NaN, which no arithmetic gives.
pub const ABSENT: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

#[inline]
pub fn is_present(value: f64) -> bool {
    value.to_bits() != ABSENT.to_bits()
}

/// A scalar's value at each step.
pub struct Numbers {
    pub values: Vec<f64>,
    _memory: Reservation,
}

/// One series' value at each step.
pub struct Column {
    pub labels: Labels,
    pub values: Vec<f64>,
}

/// An instant vector at each step.
pub struct Columns {
    pub all: Vec<Column>,
    pub steps: Steps,
    memory: Reservation,
}

/// Numbers each distinct set of labels, in the order in which they are first seen.
#[derive(Default)]
pub struct Groups(HashMap<Labels, usize>);

impl Numbers {
    pub fn from_fn(steps: Steps, budget: &Budget, value: impl FnMut(usize) -> f64) -> Result<Self> {
        let memory = budget.reserve(steps.count() * size_of::<f64>())?;
        Ok(Self { values: (0..steps.count()).map(value).collect(), _memory: memory })
    }
}

impl Column {
    pub fn points(&self, steps: Steps) -> impl Iterator<Item = (i64, f64)> {
        steps.times().zip(self.values.iter().copied()).filter(|(_, value)| is_present(*value))
    }

    pub fn is_empty(&self) -> bool {
        !self.values.iter().any(|value| is_present(*value))
    }

    fn bytes(labels: &Labels, steps: Steps) -> usize {
        size_of::<Self>() + labels.heap_bytes() + steps.count() * size_of::<f64>()
    }
}

impl Columns {
    pub fn new(steps: Steps, budget: &Budget) -> Self {
        Self { all: Vec::new(), steps, memory: budget.reservation() }
    }

    /// Adds a series without values, and gives them to be filled.
    pub fn add(&mut self, labels: Labels) -> Result<&mut [f64]> {
        self.memory.grow(Column::bytes(&labels, self.steps))?;
        let place = self.all.len();
        self.all.push(Column { labels, values: vec![ABSENT; self.steps.count()] });
        Ok(&mut self.all[place].values)
    }

    /// Takes those of `other` that have a value.
    pub fn append(&mut self, other: Self) -> Result<()> {
        let bytes = other.memory.bytes();
        drop(other.memory);
        self.memory.grow(bytes)?;
        for column in other.all {
            if column.is_empty() {
                self.memory.shrink(self.steps.count() * size_of::<f64>());
            } else {
                self.all.push(column);
            }
        }
        Ok(())
    }

    /// Pays for labels that have become longer.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.memory.grow(bytes)
    }

    pub fn values_at(&self, nth: usize) -> impl Iterator<Item = f64> {
        self.all.iter().map(move |column| column.values[nth]).filter(|value| is_present(*value))
    }

    pub fn without_names(mut self) -> Result<Self> {
        for column in &mut self.all {
            column.labels = column.labels.without_name();
        }
        self.merging_equals()
    }

    /// Makes one series of those with the same labels. It is an error if two have a value at one step.
    pub fn merging_equals(mut self) -> Result<Self> {
        let (mut groups, mut merged) = (Groups::default(), Vec::<Column>::new());
        for column in std::mem::take(&mut self.all).into_iter().filter(|column| !column.is_empty()) {
            let Some(kept) = merged.get_mut(groups.number(column.labels.clone())) else {
                merged.push(column);
                continue;
            };
            for (kept, value) in kept.values.iter_mut().zip(column.values).filter(|(_, value)| is_present(*value)) {
                if is_present(std::mem::replace(kept, value)) {
                    return Err(Error::invalid("vector cannot contain metrics with the same labelset"));
                }
            }
        }
        Ok(Self { all: merged, ..self })
    }

    /// The series of each group, with its labels.
    pub fn grouped(&self, group_of: impl Fn(&Labels) -> Labels) -> Vec<(Labels, Vec<&Column>)> {
        let (mut groups, mut members) = (Groups::default(), Vec::<(Labels, Vec<&Column>)>::new());
        for column in &self.all {
            let labels = group_of(&column.labels);
            match members.get_mut(groups.number(labels.clone())) {
                Some((_, known)) => known.push(column),
                None => members.push((labels, vec![column])),
            }
        }
        members
    }
}

impl Groups {
    /// A new group's number is the count of those before it.
    pub fn number(&mut self, labels: Labels) -> usize {
        let next = self.0.len();
        *self.0.entry(labels).or_insert(next)
    }

    pub fn find(&self, labels: &Labels) -> Option<usize> {
        self.0.get(labels).copied()
    }
}

/// Checks the budget now and then, in a loop whose rounds do unequal amounts of work.
pub struct Pacer<'a> {
    budget: &'a Budget,
    work: usize,
}

impl<'a> Pacer<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, work: 0 }
    }

    #[inline]
    pub fn after(&mut self, values: usize) -> Result<()> {
        self.work += values + 1;
        if self.work < 1 << 16 {
            return Ok(());
        }
        self.work = 0;
        self.budget.check()
    }
}
