//! What can be asked of a data source.

use std::collections::BTreeMap;
use std::fmt;

use finelog_metric::{Basis, MetricQuery};
use finelog_model::labels::Filter;
use finelog_model::time::{Step, TimeRange, format_time};
use finelog_series::log::Reach;
use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::chart::Targets;
use crate::summary::Measure;

/// How much of a query's text is enough to recognise it in a log.
const LOGGED_CHARS: usize = 500;

#[derive(Debug, Clone)]
pub struct Request {
    pub query: Query,
    pub range: TimeRange,
    pub step: Step,
}

#[derive(Debug, Clone)]
pub enum Query {
    Metric(MetricQuery),
    Sql(SqlQuery),
    Chart(ChartQuery),
    Summary(SummaryQuery),
    Diagnose(Vec<Filter>),
    LabelValues(LabelValuesQuery),
    MetricNames(Vec<Filter>),
    Logs(LogsQuery),
    Promql(PromqlQuery),
    /// A query on series that reads this table, in place of those with vLLM's rows.
    InTable(String, Box<Query>),
}

#[derive(Debug, Clone)]
pub struct LogsQuery {
    pub filters: Vec<Filter>,
    /// Each must match somewhere in a line.
    pub patterns: Vec<Regex>,
    pub limit: usize,
    pub reach: Reach,
    /// Whether to count the lines in each step, in place of listing them.
    pub volume: bool,
}

#[derive(Debug, Clone)]
pub struct PromqlQuery {
    pub expr: String,
    pub instant: bool,
    pub legend: String,
    pub format: PromqlFormat,
    pub min_step: Option<Step>,
    /// They narrow every selector.
    pub filters: Vec<Filter>,
}

/// What a panel makes of the value of a PromQL query.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum PromqlFormat {
    #[default]
    TimeSeries,
    Table,
    Heatmap,
}

impl Query {
    /// The same query, but SQL gives its rows as they are, whatever a panel would make of them.
    pub fn with_plain_rows(self) -> Self {
        match self {
            Self::Sql(query) => Self::Sql(SqlQuery { format: Format::Table, ..query }),
            Self::InTable(table, query) => Self::InTable(table, Box::new(query.with_plain_rows())),
            other => other,
        }
    }

    fn has_steps(&self) -> bool {
        match self {
            Self::Metric(query) => !query.instant,
            Self::Chart(query) => {
                use Chart::*;
                ![BatchSize, Settings, Stalled, Restarts, Gaps].contains(&query.chart)
            }
            Self::Sql(_) | Self::Promql(_) => true,
            Self::Logs(query) => query.volume,
            Self::InTable(_, query) => query.has_steps(),
            Self::Summary(_) | Self::Diagnose(_) | Self::LabelValues(_) | Self::MetricNames(_) => false,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct SqlQuery {
    pub raw_sql: String,
    pub format: Format,
    pub legend: String,
    pub filters: Vec<Filter>,
    /// These are kept apart from `filters`, because the SQL can place them itself with a macro.
    pub ad_hoc_filters: Vec<Filter>,
    /// Metric queries that the SQL reads as tables.
    pub with: BTreeMap<String, MetricQuery>,
    /// The metric query that the SQL was generated from.
    pub origin: Option<Box<MetricQuery>>,
}

#[derive(Debug, Clone)]
pub struct ChartQuery {
    pub chart: Chart,
    /// The filters, the basis, and for goodput whether it is one number. [`Chart::SinceStart`] also takes the metric and its function from here.
    pub selection: MetricQuery,
    /// For [`Chart::SinceStart`] and [`Chart::Settings`], as in a [`SummaryQuery`].
    pub baseline: Option<String>,
    pub targets: Targets,
}

/// `docs/dashboards.md` describes each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "ChartName")]
pub enum Chart {
    BatchSize,
    RequestStatus,
    KvCache,
    FirstTokenLatency,
    PrefillSpeed,
    DecodeSpeed,
    RequestLatency,
    MeanBatchSize,
    TokenThroughput,
    Settings,
    Stalled,
    Restarts,
    Gaps,
    SinceStart,
    SlowestRequests,
    LatencyByTime,
    LatencyByPrompt,
    LatencyByOutput,
    GoodputShare,
    GoodputRate,
    Concurrency,
    OutsideEngine,
}

#[derive(Debug, Clone)]
pub struct SummaryQuery {
    pub filters: Vec<Filter>,
    /// The labels that tell the rows apart.
    pub group_by: Vec<String>,
    pub measures: Vec<&'static Measure>,
    pub basis: Basis,
    /// The job to compare the selection with. It is empty if a dashboard's variable had no job to offer.
    pub baseline: Option<String>,
}

impl SummaryQuery {
    /// Every measure of each serve that passes `filters`.
    pub fn new(filters: Vec<Filter>) -> Self {
        Self {
            filters,
            group_by: vec!["cluster".into(), "job_id".into()],
            measures: Measure::ALL.iter().collect(),
            basis: Basis::Auto,
            baseline: None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct LabelValuesQuery {
    pub key: String,
    /// Empty for the labels of all metrics.
    pub metric: String,
    pub filters: Vec<Filter>,
}

/// What a panel makes of the rows of a SQL query.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, TS)]
#[serde(rename_all = "snake_case")]
#[ts(rename = "SqlFormat")]
pub enum Format {
    #[default]
    Table,
    TimeSeries,
}

impl Request {
    /// Equal for two requests only if they have the same answer.
    pub fn key(&self) -> String {
        // A query holds numbers and regular expressions, which cannot be hashed. `Debug` writes every field, and quotes text.
        format!("{:?} {:?} {:?}", self.query, self.range, self.query.has_steps().then_some(self.step))
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The beginning of a query's text, on one line.
pub fn for_log(text: &str) -> String {
    text.chars().take(LOGGED_CHARS).collect::<String>().split_whitespace().join(" ")
}

/// One line that tells the request from others, for a log.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {} to {}", self.query, format_time(self.range.from()), format_time(self.range.to()))
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Query::Metric(MetricQuery { metric, function: Some(function), .. }) => write!(f, "{function} of {metric}"),
            Query::Metric(query) => write!(f, "metric {}", query.metric),
            Query::Sql(query) => write!(f, "SQL `{}`", for_log(&query.raw_sql)),
            Query::Promql(query) => write!(f, "PromQL `{}`", for_log(&query.expr)),
            Query::Chart(query) => write!(f, "chart {}", query.chart),
            Query::Summary(_) => write!(f, "summary"),
            Query::Diagnose(_) => write!(f, "diagnosis"),
            Query::LabelValues(query) => write!(f, "values of {}", query.key),
            Query::MetricNames(_) => write!(f, "metric names"),
            Query::Logs(query) => write!(f, "{}", if query.volume { "log volume" } else { "log lines" }),
            Query::InTable(table, query) => write!(f, "{query} in {table}"),
        }
    }
}
