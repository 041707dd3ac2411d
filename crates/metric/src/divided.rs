//! A fold that is divided among several processes, each of which has some of the series.
//!
//! Series with the same [`DividedFold::key`] must meet in one process, with all their samples. Each process then gives a
//! [`Partial`], and [`Merged`] adds those up to what one process would have made of all the series.

use std::collections::BTreeSet;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::read::{Selected, Selector};
use finelog_model::series::{ENGINE_LABELS, EngineKey, Series};
use serde::{Deserialize, Serialize};

use crate::fold::{Folded, Settled};
use crate::form::Form;
use crate::input::Input;
use crate::plan::{Operation, Plan};
use crate::survey::Survey;
use crate::tally::Tally;

/// What every process is told.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DividedFold {
    pub plan: Plan,
    pub with_buckets: bool,
}

/// What one process has made of its series.
#[derive(Serialize, Deserialize)]
pub struct Partial {
    forms: BTreeSet<Form>,
    tallies: Vec<Tally>,
    groups: Settled,
}

/// The sum of the partial results so far.
pub struct Merged {
    /// The forms of the series that pass the plan's filters. If they call for another plan, the fold must be done again.
    pub forms: BTreeSet<Form>,
    tallies: Vec<Tally>,
    folded: Folded,
    /// Pays for the tallies.
    memory: Reservation,
}

impl DividedFold {
    /// The series to read.
    pub fn selector(&self) -> Selector {
        let Plan { metric, filters, range, lookback_ms, .. } = &self.plan;
        Input::selector(metric, filters, range.scan(*lookback_ms), self.with_buckets)
    }

    /// It is the same for all the series of an engine: for a producer's spellings and components, for its `_created`
    /// series, and for the processes that succeed it.
    ///
    /// A group's gauges are combined moment by moment, so they must all meet as well. Their key keeps only those of the
    /// engine's labels that the plan groups by. It never keeps `task_id`, for which a node's name may stand.
    pub fn key(&self, series: &Series) -> EngineKey {
        if !matches!(self.plan.operation, Operation::Gauge(..)) {
            return series.engine_key();
        }
        let is_kept = |label: &str| label != "task_id" && self.plan.group_by.iter().any(|key| key == label);
        ENGINE_LABELS.map(|label| if is_kept(label) { series.label(label).to_owned() } else { String::new() })
    }

    /// Folds one process's series. The reservation pays for the result.
    pub async fn fold(&self, selected: Selected, budget: &Budget) -> Result<(Partial, Reservation)> {
        let plan = &self.plan;
        let input = Input::new(selected, &plan.metric, &plan.filters, plan.range.scan(plan.lookback_ms));
        let forms = input.forms.clone();
        let (folded, tallies) = input.fold_and_tally(plan, budget).await?;
        let (groups, mut memory) = folded.settle(plan, budget).await?;
        memory.grow(bytes_of(&tallies))?;
        Ok((Partial { forms, tallies, groups }, memory))
    }
}

impl Merged {
    pub fn new(budget: &Budget) -> Self {
        Self { forms: BTreeSet::new(), tallies: Vec::new(), folded: Folded::new(budget), memory: budget.reservation() }
    }

    /// Add the partial results in a fixed order, so that rounding does not depend on timing.
    pub fn add(&mut self, mut partial: Partial, budget: &Budget) -> Result<()> {
        self.memory.grow(bytes_of(&partial.tallies))?;
        self.forms.append(&mut partial.forms);
        self.tallies.append(&mut partial.tallies);
        self.folded.merge(partial.groups, budget)
    }

    /// What [`Input::fold`] gives.
    pub fn finish(self, plan: &Plan) -> (Folded, Survey) {
        (self.folded, Survey::new(plan, self.tallies))
    }
}

fn bytes_of(tallies: &[Tally]) -> usize {
    tallies.iter().map(|tally| size_of::<Tally>() + tally.series.heap_bytes()).sum()
}
