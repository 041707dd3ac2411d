//! A storage for tests, which unlike a store can hold NaN and stale marks.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::Result;

use crate::{Bundle, Labels, Samples, Selection, Storage, Stored};

/// `None` is a stale mark.
#[derive(Default)]
pub struct InMemory(pub BTreeMap<Labels, BTreeMap<i64, Option<f64>>>);

struct One([Labels; 1], Samples);

#[async_trait]
impl Storage for InMemory {
    /// It gives no more than it must, so that a range that is too narrow fails a test.
    async fn select(&self, selection: Selection<'_>, _budget: &Budget) -> Result<Stored> {
        let mut bundles: Vec<Box<dyn Bundle>> = Vec::new();
        for (labels, points) in &self.0 {
            let points = points.range(selection.range.from()..selection.range.to());
            let (times, values): (Vec<i64>, _) =
                points.clone().filter_map(|(time, value)| Some((*time, (*value)?))).unzip();
            let stale = points.filter(|(_, value)| value.is_none()).map(|(time, _)| *time).collect();
            if !times.is_empty() && selection.filters.iter().all(|filter| filter.matches(labels.get(&filter.key))) {
                let samples = Samples { times: Arc::new(times), values, stale: Arc::new(stale), never_falls: false };
                bundles.push(Box::new(One([labels.clone()], samples)));
            }
        }
        Ok(Stored { bundles, memory: Vec::new() })
    }
}

impl Bundle for One {
    fn labels(&self) -> &[Labels] {
        &self.0
    }

    fn unpack(&self, budget: &Budget) -> Result<(Vec<Samples>, Reservation)> {
        Ok((vec![self.1.clone()], budget.reservation()))
    }
}
