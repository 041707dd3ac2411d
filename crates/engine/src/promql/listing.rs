//! Lists series, labels and metrics as PromQL names them. It reads no samples.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use finelog_metric::Form;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::names;
use finelog_model::read::SeriesReader;
use finelog_model::series::{SampleType, Series};
use finelog_model::time::TimeRange;
use finelog_promql::{Labels, NAME, SeriesSelector};
use finelog_vllm::catalogue::{self, MetricType};
use itertools::Itertools;
use serde::Serialize;

use super::naming::{self, Matching};
use crate::context::Context;

/// Which series to list.
#[derive(Debug, Clone)]
pub struct Listing {
    /// A series must match one of these, if there are any.
    pub selectors: Vec<SeriesSelector>,
    /// And it must pass all of these.
    pub filters: Vec<Filter>,
    pub range: TimeRange,
}

#[derive(Debug, Serialize)]
pub struct Family {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub help: String,
}

impl Listing {
    pub fn new(selectors: &[SeriesSelector], range: TimeRange) -> Self {
        Self { selectors: selectors.to_vec(), filters: Vec::new(), range }
    }

    /// Passes each series to `visit` with its name, some more than once.
    async fn visit(&self, context: &Context, mut visit: impl FnMut(&Series, String) -> Result<()>) -> Result<()> {
        let all = [SeriesSelector { filters: Vec::new() }];
        for selector in if self.selectors.is_empty() { &all } else { &self.selectors[..] } {
            let matching = Matching::new(&selector.filters, &self.filters);
            let sightings = context.reader.list(&matching.selector(self.range), &context.budget).await?;
            for series in sightings.iter().map(|seen| &seen.series).unique_by(|series| Arc::as_ptr(series).addr()) {
                context.budget.check()?;
                matching.name(series).map_or(Ok(()), |name| visit(series, name))?;
            }
        }
        Ok(())
    }
}

pub async fn series(context: &Context, listing: &Listing) -> Result<Vec<Labels>> {
    let (mut all, mut memory) = (BTreeSet::new(), context.budget.reservation());
    let add = |series: &Series, name: String| {
        let mut labels = naming::labels(series);
        labels.set(NAME, &name);
        let bytes = labels.heap_bytes();
        if all.insert(labels) { memory.grow(2 * bytes) } else { Ok(()) }
    };
    listing.visit(context, add).await?;
    Ok(all.into_iter().collect())
}

pub async fn label_keys(context: &Context, listing: &Listing) -> Result<Vec<String>> {
    let mut keys = BTreeSet::new();
    let add = |series: &Series, _| {
        keys.extend(naming::labels(series).iter().map(|(key, _)| key).chain([NAME]).map(String::from));
        Ok(())
    };
    listing.visit(context, add).await?;
    Ok(keys.into_iter().collect())
}

pub async fn label_values(context: &Context, key: &str, listing: &Listing) -> Result<Vec<String>> {
    let mut values = BTreeSet::new();
    let add = |series: &Series, name| {
        values.insert(if key == NAME { name } else { naming::label(series, key).to_owned() });
        Ok(())
    };
    listing.visit(context, add).await?;
    Ok(values.into_iter().filter(|value| !value.is_empty()).collect())
}

/// With `each_component`, a histogram is listed as its `_bucket`, `_count` and `_sum`.
pub async fn families(context: &Context, listing: &Listing, each_component: bool) -> Result<Vec<Family>> {
    let mut all = BTreeMap::new();
    let add = |series: &Series, name: String| {
        let is_one_of_several = series.sample_type == SampleType::Component && !each_component;
        let name = if is_one_of_several { names::family(&name).to_owned() } else { name };
        all.entry(name.clone()).or_insert_with(|| {
            let kind = match Form::of(series, series.family()).map(Form::metric_type) {
                _ if series.sample_type == SampleType::Observation => "unknown",
                Some(MetricType::Counter) => "counter",
                Some(MetricType::Gauge) => "gauge",
                Some(MetricType::Histogram) => "histogram",
                Some(MetricType::Summary) => "summary",
                None => "unknown",
            };
            Family { name, kind, help: catalogue::find(series.family()).map_or("", |own| own.description).to_owned() }
        });
        Ok(())
    };
    listing.visit(context, add).await?;
    Ok(all.into_values().collect())
}
