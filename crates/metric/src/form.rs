//! The forms that a metric's rows can take, and the functions that suit each.

use std::collections::BTreeSet;
use std::sync::Arc;

use finelog_model::names;
use finelog_model::series::{SampleType, Series};
use finelog_model::unit::Unit;
use finelog_vllm::catalogue::{self, MetricType};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::query::{Aggregation, Function};

/// Where one name has several forms, the earliest that suits the function is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    Histogram,
    Summary,
    Observations,
    Counter,
    Gauge,
    /// A summary's quantiles.
    SummaryGauge,
    /// A histogram's `_bucket`, named in full. Summed over its bounds it means nothing.
    Bucket,
    /// The `_created` sample that Prometheus clients add to a counter or histogram.
    CreationTime,
}

impl Form {
    /// The form in which `series` holds `metric`, if it does.
    pub fn of(series: &Series, metric: &str) -> Option<Self> {
        let is_named = series.name == metric;
        match series.sample_type {
            SampleType::Component if series.family() == metric && series.is_summary() => Some(Self::Summary),
            SampleType::Component if series.family() == metric => Some(Self::Histogram),
            _ if !is_named => None,
            SampleType::Gauge | SampleType::Counter if metric.ends_with("_created") => Some(Self::CreationTime),
            SampleType::Component if series.le.is_some() => Some(Self::Bucket),
            SampleType::Component | SampleType::Counter | SampleType::Delta => Some(Self::Counter),
            SampleType::Gauge if series.is_summary() => Some(Self::SummaryGauge),
            SampleType::Gauge => Some(Self::Gauge),
            SampleType::Observation => Some(Self::Observations),
        }
    }

    /// What the catalogue says of a metric that has no rows.
    pub fn known(metric: &str) -> Option<Self> {
        let metric_type = |name| catalogue::find(name).map(|metric| metric.metric_type);
        match (metric_type(metric), metric_type(names::family(metric))) {
            (Some(MetricType::Counter), _) => Some(Self::Counter),
            (Some(MetricType::Gauge), _) => Some(Self::Gauge),
            (Some(MetricType::Histogram), _) => Some(Self::Histogram),
            (Some(MetricType::Summary), _) => Some(Self::Summary),
            (None, Some(MetricType::Histogram)) if metric.ends_with("_bucket") => Some(Self::Bucket),
            (None, Some(MetricType::Histogram)) => Some(Self::Counter),
            (None, _) => None,
        }
    }

    pub fn metric_type(self) -> MetricType {
        match self {
            Self::Histogram | Self::Observations | Self::Bucket => MetricType::Histogram,
            Self::Summary | Self::SummaryGauge => MetricType::Summary,
            Self::Counter => MetricType::Counter,
            Self::Gauge | Self::CreationTime => MetricType::Gauge,
        }
    }

    /// The functions that suit this form, with the default first.
    pub fn functions(self) -> &'static [Function] {
        use Function::*;
        match self {
            Self::Counter => &[Rate, Increase, Total, Lifetime],
            Self::Gauge | Self::SummaryGauge => &[Avg, Min, Max, Last],
            Self::Histogram | Self::Observations => &[Quantile, Mean, ShareBelow, Heatmap],
            Self::Summary => &[Mean],
            Self::Bucket | Self::CreationTime => &[],
        }
    }
}

/// The forms in which any of `series` hold `metric`.
pub fn forms<'a>(series: impl IntoIterator<Item = &'a Arc<Series>>, metric: &str) -> BTreeSet<Form> {
    series.into_iter().filter_map(|series| Form::of(series, metric)).collect()
}

/// The functions that suit any of `forms`.
pub fn functions<'a>(forms: impl IntoIterator<Item = &'a Form>) -> Vec<Function> {
    forms.into_iter().flat_map(|form| form.functions()).copied().unique().collect()
}

/// Gauges are summed, but ratios are averaged: the shares of different caches do not add up. Nor do info metrics
/// and temperatures.
pub fn default_aggregation(metric: &str) -> Aggregation {
    match catalogue::unit(metric) {
        _ if names::is_info(metric) => Aggregation::Max,
        Some(Unit::Ratio | Unit::Percent) => Aggregation::Avg,
        Some(Unit::Celsius) => Aggregation::Max,
        _ => Aggregation::Sum,
    }
}
