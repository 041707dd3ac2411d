//! Lists the metrics and labels in a range, for variables and the editors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use finelog_metric::plan::row_names;
use finelog_metric::{Aggregation, Form, Function, form};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::{Error, Result};
use finelog_model::labels::{Filter, required_values};
use finelog_model::read::{Selector, SeriesReader, Sighting, StoredSeries};
use finelog_model::time::TimeRange;
use finelog_model::unit::Unit;
use finelog_vllm::catalogue::{self, HEARTBEAT, LOG_PREFIX, MetricType};
use finelog_vllm::requests::{OBSERVER, Quantity};
use finelog_vllm::{settings, spelling};
use itertools::Itertools;
use serde::Serialize;

use crate::context::Context;
use crate::request::LabelValuesQuery;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricEntry {
    pub name: String,
    #[serde(rename = "type")]
    metric_type: MetricType,
    unit: String,
    description: &'static str,
    functions: Vec<Function>,
    default_function: Function,
    default_aggregation: Aggregation,
}

/// Sightings of the series of `metric`, or of any metric, that pass `filters` and overlap `range`.
pub async fn sightings(
    context: &Context,
    metric: Option<&str>,
    filters: &[Filter],
    range: TimeRange,
) -> Result<Vec<Sighting>> {
    let selector = Selector::new(metric.map(row_names), filters.to_vec(), range);
    let mut sightings = context.reader.list(&selector, &context.budget).await?;
    if metric.is_some_and(|metric| metric.starts_with(LOG_PREFIX)) {
        let logged = context.reader.logged_statuses(filters, range, &context.budget).await?;
        sightings.extend(
            logged.series.iter().filter(|own| selector.matches(&own.series)).filter_map(StoredSeries::sighting),
        );
    }
    sightings.retain(|seen| metric.is_none_or(|metric| Form::of(&seen.series, metric).is_some()));
    Ok(sightings)
}

/// When the requests of the jobs that `filters` select ended. No other filter is applied, but that on the observer.
pub async fn request_sightings(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Vec<Sighting>> {
    let mut sightings =
        context.reader.list_requests(required_values(filters, "job_id"), range, &context.budget).await?;
    let own = || filters.iter().filter(|filter| ["cluster", "job_id", OBSERVER].contains(&filter.key.as_str()));
    sightings.retain(|seen| seen.series.matches(own()));
    Ok(sightings)
}

pub async fn metrics(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Vec<MetricEntry>> {
    let sightings = sightings(context, None, filters, range).await?;
    let mut forms: BTreeMap<&str, BTreeSet<Form>> = BTreeMap::new();
    for series in sightings.iter().map(|seen| &seen.series) {
        forms.entry(series.family()).or_default().extend(Form::of(series, series.family()));
    }
    let lacking = Quantity::OF_HISTOGRAMS.into_iter().filter(|(name, _)| !forms.contains_key(name)).collect::<Vec<_>>();
    if !lacking.is_empty() && !request_sightings(context, filters, range).await?.is_empty() {
        forms.extend(lacking.into_iter().map(|(name, _)| (name, [Form::Observations].into())));
    }
    let entry = |(name, forms): (&str, BTreeSet<Form>)| {
        let functions = form::functions(&forms);
        Some(MetricEntry {
            name: name.to_owned(),
            metric_type: forms.first()?.metric_type(),
            unit: catalogue::unit(name).map(Unit::grafana_id).unwrap_or_default(),
            description: catalogue::find(name).map_or("", |metric| metric.description),
            default_function: *functions.first()?,
            functions,
            default_aggregation: form::default_aggregation(name),
        })
    };
    Ok(forms.into_iter().filter_map(entry).collect())
}

async fn selected(context: &Context, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<Sighting>> {
    let metric = spelling::resolve(query.metric.trim()).canonical;
    let mut seen =
        sightings(context, Some(metric.as_str()).filter(|metric| !metric.is_empty()), &query.filters, range).await?;
    // The log stands in for a job that has no scrapes.
    let scraped: BTreeSet<String> =
        seen.iter().map(|seen| seen.series.label("job_id")).unique().map(String::from).collect();
    let may_lack_scrapes = required_values(&query.filters, "job_id").is_none_or(|jobs| !jobs.is_subset(&scraped));
    if may_lack_scrapes && let Some(name) = catalogue::logged_name(if metric.is_empty() { HEARTBEAT } else { &metric })
    {
        let logged = sightings(context, Some(name), &query.filters, range).await?;
        seen.extend(logged.into_iter().filter(|seen| !scraped.contains(seen.series.label("job_id"))));
    }
    // So do requests. They alone have an observer.
    if metric.is_empty() || metric == HEARTBEAT || Quantity::of_metric(&metric).is_some() {
        let mut requests = request_sightings(context, &query.filters, range).await?;
        let known: BTreeSet<&str> = seen.iter().map(|seen| seen.series.label("job_id")).collect();
        let is_alone =
            |seen: &Sighting| !known.contains(seen.series.label("job_id")) && seen.series.matches(&query.filters);
        requests
            .retain(|seen| query.key == OBSERVER || (query.key.is_empty() && metric != HEARTBEAT) || is_alone(seen));
        seen.append(&mut requests);
    }
    Ok(seen)
}

pub async fn label_keys(context: &Context, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
    let sightings = selected(context, query, range).await?;
    // A bucket's bound is neither a filter nor a group.
    let keys = sightings
        .iter()
        .flat_map(|seen| seen.series.label_keys().filter(|key| *key != "le" || seen.series.le.is_none()));
    Ok(keys.collect::<BTreeSet<_>>().into_iter().map(String::from).collect())
}

pub async fn label_values(context: &Context, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
    if query.key.is_empty() {
        return Err(Error::invalid("the query names no label: set its key, for example to job_id"));
    }
    let mut sightings = selected(context, query, range).await?;
    // The collector's own rows, settings and other programs' series are of no engine, so their `replica` is not the serve's.
    if query.key == "replica" && query.metric.trim().is_empty() {
        sightings.retain(|Sighting { series, .. }| {
            !catalogue::is_about_collector(&series.name)
                && series.name != settings::METRIC
                && !spelling::is_kept(series)
        });
    }
    let values = sightings.iter().map(|seen| seen.series.label(&query.key)).filter(|value| !value.is_empty());
    Ok(values.collect::<BTreeSet<_>>().into_iter().map(String::from).collect())
}

pub fn as_table(values: Vec<String>) -> Result<Answer> {
    let column: ArrayRef = Arc::new(StringArray::from(values));
    Ok(Answer::new(Body::Table(RecordBatch::try_from_iter([("value", column)])?)))
}

pub fn as_names(metrics: Vec<MetricEntry>) -> Result<Answer> {
    as_table(metrics.into_iter().map(|metric| metric.name).collect())
}
