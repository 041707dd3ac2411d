//! A metric query, checked against the form of its metric.

use std::collections::BTreeSet;

use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::names;
use finelog_model::notice::{Code, Notice};
use finelog_model::series::{PROCESS_LABELS, SampleType, Series};
use finelog_model::time::{MAX_TIME_MS, SCRAPE_SPREAD_MS, Step, TimeRange};
use finelog_vllm::spelling;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::form::{self, Form};
use crate::query::{Aggregation, Function, MetricQuery};
use crate::request_rows::RequestRows;
use crate::wire;

const DEFAULT_QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];
const MAX_QUANTILES: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The canonical name.
    pub metric: String,
    pub operation: Operation,
    #[serde(with = "wire::filters")]
    pub filters: Vec<Filter>,
    pub group_by: Vec<String>,
    #[serde(with = "wire::range")]
    pub range: TimeRange,
    /// `None` for one value over the whole range.
    #[serde(with = "wire::step")]
    pub step: Option<Step>,
    pub cumulative: bool,
    pub lookback_ms: i64,
    /// The rows of the observations, if they are single requests. Such a plan is never sent to workers.
    #[serde(skip)]
    pub requests: Option<RequestRows>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    Increase,
    Total,
    Lifetime,
    Rate,
    Gauge(OverTime, Aggregation),
    /// A statistic of the snapshots of a histogram or summary.
    Snapshots(Statistic),
    /// A statistic of rows that each hold one observed value.
    Observations(Statistic),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverTime {
    Avg,
    Min,
    Max,
    Last,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Statistic {
    Mean,
    Quantiles { quantiles: Vec<f64>, bounds: bool },
    ShareBelow(#[serde(with = "wire::float")] f64),
    Heatmap,
}

/// The canonical name of the query's metric, which may be given in any spelling.
pub fn metric_name(query: &MetricQuery) -> Result<String> {
    let metric = spelling::resolve(query.metric.trim()).canonical;
    if metric.is_empty() {
        return Err(Error::invalid("the query names no metric: choose one, such as generation_tokens_total"));
    }
    Ok(metric)
}

/// The canonical names of the rows that a metric may have.
pub fn row_names(metric: &str) -> BTreeSet<String> {
    names::components(metric).into_iter().chain([metric.to_owned()]).collect()
}

/// The canonical names that a query on `metric` reads: its rows, and for a counter the times at which it began.
pub fn names_to_read(metric: &str) -> BTreeSet<String> {
    row_names(metric).into_iter().chain(names::created(metric)).collect()
}

/// Whether `filter` chooses among the processes of an engine, and so could hide a successor or a predecessor.
pub fn selects_processes(filter: &Filter) -> bool {
    PROCESS_LABELS.contains(&filter.key.as_str())
}

/// How far before the range a query reads.
pub fn lookback_ms(query: &MetricQuery, range: TimeRange, configured_ms: i64) -> i64 {
    if query.function == Some(Function::Lifetime) { range.from().clamp(0, MAX_TIME_MS) } else { configured_ms }
}

/// Samples that are further apart have an outage between them. It is at least two seconds, since a lone sample stands for
/// its second, and must not overlap another.
fn longest_interval_ms(lookback_ms: i64) -> i64 {
    lookback_ms.max(2 * SCRAPE_SPREAD_MS)
}

/// Whether a series is still live at `end`, if its last sample was at `last` and came `interval` after the one before.
pub fn is_live_at(end: i64, last: i64, interval: i64, lookback_ms: i64) -> bool {
    end - last <= 2 * interval.min(longest_interval_ms(lookback_ms))
}

impl Plan {
    /// `forms` are those of the selected series, or else what is known of the metric.
    pub fn new(
        query: &MetricQuery,
        forms: &BTreeSet<Form>,
        range: TimeRange,
        step: Step,
        lookback_ms: i64,
    ) -> Result<Self> {
        let metric = metric_name(query)?;
        let suitable = form::functions(forms);
        let Some(&default) = suitable.first() else {
            return Err(Error::invalid(if forms.contains(&Form::Bucket) {
                let family = names::family(&metric);
                format!("{metric} is part of a histogram: query {family} with quantile, mean, share_below or heatmap")
            } else {
                format!("{metric} holds the time at which a series began, not a measurement: query the metric itself")
            }));
        };
        let function = query.function.unwrap_or(default);
        let Some(&form) = forms.iter().find(|form| form.functions().contains(&function)) else {
            return Err(unsuited(function, &metric, forms, &suitable));
        };
        let gauge =
            |over| Operation::Gauge(over, query.aggregation.unwrap_or_else(|| form::default_aggregation(&metric)));
        let of = |statistic| {
            if form == Form::Observations {
                Operation::Observations(statistic)
            } else {
                Operation::Snapshots(statistic)
            }
        };
        let operation = match function {
            Function::Increase => Operation::Increase,
            Function::Total => Operation::Total,
            Function::Lifetime => Operation::Lifetime,
            Function::Rate => Operation::Rate,
            Function::Avg => gauge(OverTime::Avg),
            Function::Min => gauge(OverTime::Min),
            Function::Max => gauge(OverTime::Max),
            Function::Last => gauge(OverTime::Last),
            Function::Mean => of(Statistic::Mean),
            Function::Heatmap => of(Statistic::Heatmap),
            Function::Quantile => {
                of(Statistic::Quantiles { quantiles: quantiles(&query.quantiles)?, bounds: query.bounds })
            }
            Function::ShareBelow => of(Statistic::ShareBelow(query.threshold.ok_or_else(|| {
                Error::invalid("share_below needs a threshold, in the metric's unit: for example 0.5 for half a second")
            })?)),
        };
        if query.cumulative && matches!(operation, Operation::Rate | Operation::Gauge(..)) {
            return Err(Error::invalid(format!(
                "cumulative suits increase, total and the histogram functions, not {function}"
            )));
        }
        let step = (!query.instant).then_some(step);
        let plan = Self {
            metric,
            cumulative: step.is_some() && (query.cumulative || operation == Operation::Lifetime),
            operation,
            filters: query.filters.clone(),
            group_by: query.group_by.iter().filter(|key| !key.is_empty()).unique().cloned().collect(),
            range,
            step,
            lookback_ms,
            requests: None,
        };
        plan.check_labels(function)?;
        Ok(plan)
    }

    fn check_labels(&self, function: Function) -> Result<()> {
        let mut keys = self.group_by.iter().chain(self.filters.iter().map(|filter| &filter.key));
        if self.statistic().is_some() && keys.any(|key| key == "le") {
            return Err(Error::invalid(format!(
                "{function} needs all of a histogram's buckets, so le cannot be a filter or a group: use share_below or heatmap to see buckets"
            )));
        }
        match self.own_labels().iter().find(|own| self.group_by.iter().any(|key| key == *own)) {
            Some(own) => Err(Error::invalid(format!("{function} adds the label {own}, so it cannot also be a group"))),
            None => Ok(()),
        }
    }

    /// A warning for each option of `query` that this plan's function does not take.
    pub fn unused_options(&self, query: &MetricQuery) -> Vec<Notice> {
        let is_quantile = matches!(self.statistic(), Some(Statistic::Quantiles { .. }));
        let options = [
            ("aggregation", "gauges", query.aggregation.is_some() && !matches!(self.operation, Operation::Gauge(..))),
            ("quantiles", "quantile", !query.quantiles.is_empty() && !is_quantile),
            ("bounds", "quantile", query.bounds && !is_quantile),
            (
                "threshold",
                "share_below",
                query.threshold.is_some() && !matches!(self.statistic(), Some(Statistic::ShareBelow(_))),
            ),
        ];
        let warn = |(option, suits, _)| {
            let text =
                format!("The field `{option}` is for {suits}, and has no effect on this query of {}.", self.metric);
            Notice::new(Code::UnusedField, text)
        };
        options.into_iter().filter(|(.., is_unused)| *is_unused).map(warn).collect()
    }

    /// A notice that names `series`, and concerns their groups. `None` if there are no series.
    pub fn notice<'a>(&self, code: Code, text: String, series: impl IntoIterator<Item = &'a Series>) -> Option<Notice> {
        let series = series.into_iter().collect_vec();
        let group = |series: &&Series| self.group_by.iter().cloned().zip(self.group_of(series)).collect();
        let notice = Notice { groups: series.iter().map(group).collect(), ..Notice::new(code, text) };
        (!series.is_empty()).then(|| notice.naming(series.iter().map(|series| series.shown())))
    }

    /// The values of the labels that the plan groups by.
    pub fn group_of(&self, series: &Series) -> Vec<String> {
        self.group_by.iter().map(|key| series.label(key).to_owned()).collect()
    }

    /// Whether the answer depends on which process of an engine came after which, selected or not.
    pub fn compares_processes(&self) -> bool {
        matches!(self.operation, Operation::Total | Operation::Rate | Operation::Gauge(..))
            && !self.is_plain_aggregate()
    }

    /// The filters that every series which the answer depends on passes.
    pub fn scan_filters(&self) -> Vec<Filter> {
        let is_early = |filter: &&Filter| match self.requests {
            // A request may pass a filter by the labels of its serve's metrics.
            Some(_) => filter.key == "job_id",
            None => !self.compares_processes() || !selects_processes(filter),
        };
        self.filters.iter().filter(is_early).cloned().collect()
    }

    pub fn longest_interval_ms(&self) -> i64 {
        longest_interval_ms(self.lookback_ms)
    }

    pub fn statistic(&self) -> Option<&Statistic> {
        match &self.operation {
            Operation::Snapshots(statistic) | Operation::Observations(statistic) => Some(statistic),
            _ => None,
        }
    }

    /// The labels that the function adds to those of the groups.
    pub fn own_labels(&self) -> &'static [&'static str] {
        match self.statistic() {
            Some(Statistic::Quantiles { bounds: true, .. }) => &["quantile", "bound"],
            Some(Statistic::Quantiles { .. }) => &["quantile"],
            Some(Statistic::Heatmap) => &["le"],
            _ => &[],
        }
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.group_by.iter().map(String::as_str).chain(self.own_labels().iter().copied())
    }

    /// The names and types of the rows that the answer is computed from.
    pub fn rows(&self) -> (Vec<String>, &'static [SampleType]) {
        let [bucket, count, sum] = names::components(&self.metric);
        let own = vec![self.metric.clone()];
        match &self.operation {
            Operation::Snapshots(Statistic::Mean) => (vec![count, sum], &[SampleType::Component]),
            Operation::Snapshots(_) => (vec![bucket], &[SampleType::Component]),
            Operation::Observations(_) => (own, &[SampleType::Observation]),
            Operation::Gauge(..) => (own, &[SampleType::Gauge]),
            _ if names::family(&self.metric) != self.metric => {
                (own, &[SampleType::Counter, SampleType::Delta, SampleType::Component])
            }
            _ => (own, &[SampleType::Counter, SampleType::Delta]),
        }
    }

    /// Whether the answer is computed from `series`, or from others of its scrapes.
    pub fn concerns(&self, series: &Series) -> bool {
        Form::of(series, &self.metric).is_some() && self.rows().1.contains(&series.sample_type)
    }

    /// Whether each delta falls in one step, so that steps finer than the scrapes would be empty.
    pub fn counts_whole_deltas(&self) -> bool {
        matches!(self.operation, Operation::Increase | Operation::Total | Operation::Snapshots(_))
            && self.step.is_some()
            && !self.cumulative
    }

    /// Whether each line is one quantile, with no lines beside it for its bounds.
    pub fn is_one_quantile(&self) -> bool {
        self.step.is_none() && matches!(self.statistic(), Some(Statistic::Quantiles { bounds: false, .. }))
    }

    /// Whether the answer is an ordinary aggregate of the samples in the range.
    pub fn is_plain_aggregate(&self) -> bool {
        use Aggregation as A;
        use OverTime as T;
        self.step.is_none()
            && matches!(
                self.operation,
                Operation::Gauge(T::Avg, A::Avg) | Operation::Gauge(T::Min, A::Min) | Operation::Gauge(T::Max, A::Max)
            )
    }

    /// Whether the answer is several series' combined level at one moment, so that the rows of a scrape need one time.
    pub fn aligns_scrapes(&self) -> bool {
        match self.operation {
            Operation::Gauge(OverTime::Min, across) => across != Aggregation::Min,
            Operation::Gauge(OverTime::Max, across) => across != Aggregation::Max,
            Operation::Gauge(OverTime::Last, _) => true,
            _ => false,
        }
    }

    /// How many steps the range touches, at most.
    pub fn steps(&self) -> usize {
        self.step.map_or(1, |step| (self.range.width() / step.ms() + 2) as usize)
    }

    /// The start and end of the step that holds `time`, a time in the range.
    pub fn step_of(&self, time: i64) -> (i64, i64) {
        self.range.step_of(time, self.step)
    }
}

fn unsuited(function: Function, metric: &str, forms: &BTreeSet<Form>, suitable: &[Function]) -> Error {
    let needed =
        [Form::Counter, Form::Gauge, Form::Histogram].into_iter().filter(|form| form.functions().contains(&function));
    let choices = match suitable {
        [earlier @ .., last] if !earlier.is_empty() => format!("{} or {last}", earlier.iter().join(", ")),
        only => only.iter().join(""),
    };
    Error::invalid(format!(
        "{function} needs a {}, but {metric} is a {}: use {choices}",
        needed.map(Form::metric_type).join(" or "),
        forms.iter().map(|form| form.metric_type()).dedup().join(" and a ")
    ))
}

fn quantiles(given: &[f64]) -> Result<Vec<f64>> {
    if let Some(bad) = given.iter().find(|quantile| !(0.0..=1.0).contains(*quantile)) {
        return Err(Error::invalid(format!("the quantile {bad} is not between 0 and 1: write p99 as 0.99")));
    }
    if given.len() > MAX_QUANTILES {
        return Err(Error::limit(format!(
            "the query asks for more than the limit of {MAX_QUANTILES} quantiles: use heatmap"
        )));
    }
    let given = if given.is_empty() { &DEFAULT_QUANTILES[..] } else { given };
    Ok(given.iter().map(|quantile| quantile.abs()).sorted_by(f64::total_cmp).dedup().collect())
}
