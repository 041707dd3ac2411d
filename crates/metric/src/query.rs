//! What a metric query asks for. `docs/querying.md` describes each field.

use finelog_model::labels::Filter;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Debug, Clone, Default)]
pub struct MetricQuery {
    /// The name, in any spelling.
    pub metric: String,
    /// `None` means the default for the metric's form.
    pub function: Option<Function>,
    pub aggregation: Option<Aggregation>,
    pub quantiles: Vec<f64>,
    pub threshold: Option<f64>,
    pub bounds: bool,
    pub basis: Basis,
    pub cumulative: bool,
    pub filters: Vec<Filter>,
    pub group_by: Vec<String>,
    pub instant: bool,
    pub legend: String,
    /// Whether to judge a histogram's scrapes by their count and sum alone, which are a tenth of their rows. No saved
    /// query sets this.
    pub skips_buckets: bool,
}

impl MetricQuery {
    /// `function` of the series of `metric` that pass `filters`, with every option at its default.
    pub fn new(function: Function, metric: &str, filters: &[Filter]) -> Self {
        Self { metric: metric.to_owned(), function: Some(function), filters: filters.to_vec(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "MetricFunction")]
pub enum Function {
    Rate,
    Increase,
    Total,
    Lifetime,
    Avg,
    Min,
    Max,
    Last,
    Quantile,
    Mean,
    ShareBelow,
    Heatmap,
}

/// What the statistics of a histogram that observes each request once are computed from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Single requests where they cover the selection, and buckets elsewhere.
    #[default]
    Auto,
    Buckets,
    Requests,
}

/// How gauges are combined across series.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Aggregation {
    Sum,
    Avg,
    Min,
    Max,
}

impl std::fmt::Display for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
