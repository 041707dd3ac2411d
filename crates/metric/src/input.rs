//! The samples that a metric query is computed from.

use std::collections::BTreeSet;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::{Selected, Selector, SeriesReader};
use finelog_model::series::varies_within_producer;
use finelog_model::time::TimeRange;
use finelog_series::{Producer, gather};

use crate::fold::{self, Folded};
use crate::form::{self, Form};
use crate::plan::{Plan, row_names};
use crate::survey::Survey;

/// The producers of one metric, in the compact chunks that the reader gave.
pub struct Input {
    producers: Vec<Producer>,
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
        budget: &Budget,
    ) -> Result<Self> {
        let of_producers = filters.iter().filter(|filter| !varies_within_producer(&filter.key)).cloned().collect();
        let selector = Selector::new(Some(row_names(metric)), of_producers, scan);
        let Selected { series, memory } = reader.select(&selector, budget).await?;
        let mut producers = gather(series, scan);
        producers.retain(|producer| producer.series().any(|series| Form::of(series, metric).is_some()));
        let selected = producers.iter().flat_map(Producer::series).filter(|series| series.matches(filters));
        Ok(Self { forms: form::forms(selected, metric), producers, memory })
    }

    /// Folds the samples into the plan's steps. The survey may then call for wider ones, which [`Folded::finish`] makes.
    pub async fn fold(self, plan: &Plan, budget: &Budget) -> Result<(Folded, Survey)> {
        let (folded, tallies) = fold::fold(plan, self.producers, self.memory, budget).await?;
        Ok((folded, Survey::new(plan, tallies)))
    }

    /// The survey alone, without computing any answer.
    pub async fn survey(self, plan: &Plan, budget: &Budget) -> Result<Survey> {
        Ok(Survey::new(plan, fold::tally(plan, self.producers, budget).await?))
    }
}
