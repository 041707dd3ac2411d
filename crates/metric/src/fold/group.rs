//! What the producers with the same values of the grouping labels add up to.

use finelog_model::read::StoredSeries;
use serde::{Deserialize, Serialize};

use super::ending::Ending;
use super::gauge::Gauge;
use super::sums::{self, Sums};
use super::total::Presence;
use crate::bare_lines::Points;
use crate::plan::Plan;
use crate::wire;

/// Names one of a group's sums.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Column {
    /// A counter's deltas, the sum of what was observed, or the combined level of gauges.
    Total,
    /// The number of observations.
    Count,
    /// The observations in the bucket with this upper bound.
    Bucket(#[serde(with = "wire::float")] f64),
}

/// Each operation uses only some of the fields. Those that are not sent are empty once the group is settled.
#[derive(Default, Serialize, Deserialize)]
pub struct Group {
    pub columns: Vec<(Column, Sums)>,
    /// How each counter ended, and its last delta per millisecond.
    #[serde(skip)]
    pub last_rates: Vec<(Ending, Option<f64>)>,
    /// When each counter was seen, and the first value that counts if its process is a successor.
    #[serde(skip)]
    pub presences: Vec<Presence>,
    /// Gauges as they arrive. Once all are in, they become `gauges`.
    #[serde(skip)]
    pub stored_gauges: Vec<StoredSeries>,
    #[serde(skip)]
    pub gauges: Vec<Gauge>,
    /// Each observation, with the start of its step.
    #[serde(with = "wire::points")]
    pub observations: Points,
}

impl Group {
    pub fn column(&mut self, column: Column) -> &mut Sums {
        let position = self.columns.iter().position(|(known, _)| *known == column).unwrap_or_else(|| {
            self.columns.push((column, Sums::default()));
            self.columns.len() - 1
        });
        &mut self.columns[position].1
    }

    /// The column's sums in the plan's final steps.
    pub fn take(&mut self, column: Column, plan: &Plan) -> Points {
        sums::finish(plan, std::mem::take(&mut self.column(column).steps))
    }

    /// How many points the group holds.
    pub fn points(&self) -> usize {
        self.observations.len() + self.columns.iter().map(|(_, sums)| sums.steps.len()).sum::<usize>()
    }
}
