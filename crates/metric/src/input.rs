//! The samples that a metric query is computed from.

use std::collections::BTreeSet;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::names;
use finelog_model::read::{Selected, Selector, SeriesReader, StoredSeries};
use finelog_model::series::varies_within_producer;
use finelog_model::time::TimeRange;
use finelog_series::{Producer, gather};

use crate::fold::{self, Births, Folded};
use crate::form::{self, Form};
use crate::plan::{Operation, Plan, names_to_read, selects_processes};
use crate::survey::Survey;
use crate::tally::Tally;

/// The producers of one metric, in the compact chunks that the reader gave.
pub struct Input {
    producers: Vec<Producer>,
    /// The metric's `_created` series.
    creation_times: Vec<StoredSeries>,
    memory: Reservation,
    /// The forms of the series that pass the query's filters.
    pub forms: BTreeSet<Form>,
}

impl Input {
    /// Reads the samples in `scan` of the metric with the canonical name `metric`.
    pub async fn read(
        reader: &dyn SeriesReader,
        metric: &str,
        filters: &[Filter],
        scan: TimeRange,
        with_buckets: bool,
        budget: &Budget,
    ) -> Result<Self> {
        let selected = reader.select(&Self::selector(metric, filters, scan, with_buckets), budget).await?;
        Ok(Self::new(selected, metric, filters, scan))
    }

    pub(crate) fn selector(metric: &str, filters: &[Filter], scan: TimeRange, with_buckets: bool) -> Selector {
        // A counter or a gauge may have a successor that a filter hides. The function is not known yet, so it is read.
        let may_compare = !matches!(Form::known(metric), Some(Form::Histogram | Form::Summary));
        let is_later =
            |filter: &&Filter| varies_within_producer(&filter.key) || (may_compare && selects_processes(filter));
        let early = filters.iter().filter(|filter| !is_later(filter)).cloned().collect();
        Selector { with_buckets, ..Selector::new(Some(names_to_read(metric)), early, scan) }
    }

    /// From what [`Self::selector`] selects.
    pub(crate) fn new(
        Selected { series, memory }: Selected,
        metric: &str,
        filters: &[Filter],
        scan: TimeRange,
    ) -> Self {
        let created = names::created(metric);
        let (creation_times, series) =
            series.into_iter().partition(|stored| Some(&stored.series.name) == created.as_ref());
        let creation_times = gather(creation_times, scan).into_iter().flat_map(Producer::into_members).collect();
        let mut producers = gather(series, scan);
        producers.retain(|producer| producer.series().any(|series| Form::of(series, metric).is_some()));
        let selected = producers.iter().flat_map(Producer::series).filter(|series| series.matches(filters));
        Self { forms: form::forms(selected, metric), producers, creation_times, memory }
    }

    /// Folds the samples into the plan's steps. The survey may then call for wider ones, which [`Folded::finish`] makes.
    pub async fn fold(self, plan: &Plan, budget: &Budget) -> Result<(Folded, Survey)> {
        let (folded, tallies) = self.fold_and_tally(plan, budget).await?;
        Ok((folded, Survey::new(plan, tallies)))
    }

    pub(crate) async fn fold_and_tally(self, plan: &Plan, budget: &Budget) -> Result<(Folded, Vec<Tally>)> {
        let selected = self.creation_times.iter().filter(|stored| stored.series.matches(&plan.filters));
        let mut tallies: Vec<Tally> = selected.map(|stored| Tally::of_gauge(stored, plan.range)).collect();
        let births =
            Births::new(if plan.operation == Operation::Total { &self.creation_times } else { &[] }, plan.range);
        let (folded, mut more) = fold::fold(plan, self.producers, births, self.memory, budget).await?;
        tallies.append(&mut more);
        Ok((folded, tallies))
    }

    /// The survey alone, without computing any answer.
    pub async fn survey(self, plan: &Plan, budget: &Budget) -> Result<Survey> {
        Ok(Survey::new(plan, fold::tally(plan, self.producers, budget).await?))
    }
}
