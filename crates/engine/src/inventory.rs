//! Lists the metrics and labels in a range, for variables and the editors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use serde::Serialize;

use super::datasource::Context;
use super::form::{self, Form};
use super::plan::row_names;
use super::{Aggregation, Answer, Body, Function, LabelValuesQuery, legend};
use crate::error::{Error, Result};
use crate::labels::Filter;
use crate::series::{Run, Selection, Series};
use crate::time::TimeRange;
use crate::vllm::catalogue::{self, MetricType};
use crate::vllm::spelling;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricEntry {
    pub name: String,
    #[serde(rename = "type")]
    metric_type: MetricType,
    unit: &'static str,
    description: &'static str,
    functions: Vec<Function>,
    default_function: Function,
    default_aggregation: Aggregation,
}

/// Sightings of the series of `metric`, or of any metric, that pass `filters` and overlap `range`.
pub(super) async fn sightings(
    context: &Context<'_>,
    metric: Option<&str>,
    filters: &[Filter],
    range: TimeRange,
) -> Result<Vec<Arc<Run>>> {
    let selection = Selection::matching(metric.map(row_names).as_ref(), filters).without_samples();
    let keep =
        |series: &Series| series.matches(filters) && metric.is_none_or(|metric| Form::of(series, metric).is_some());
    context.source.cache.runs(&context.table, range, &selection, &keep).await
}

pub(super) async fn metrics(context: &Context<'_>, filters: &[Filter], range: TimeRange) -> Result<Vec<MetricEntry>> {
    let sightings = sightings(context, None, filters, range).await?;
    let mut forms: BTreeMap<&str, BTreeSet<Form>> = BTreeMap::new();
    for series in sightings.iter().map(|run| &run.series) {
        forms.entry(series.family()).or_default().extend(Form::of(series, series.family()));
    }
    let entry = |(name, forms): (&str, BTreeSet<Form>)| {
        let functions = form::functions(&forms);
        Some(MetricEntry {
            name: name.to_owned(),
            metric_type: forms.first()?.metric_type(),
            unit: legend::stored_unit(name).unwrap_or(""),
            description: catalogue::find(name).map_or("", |metric| metric.description),
            default_function: *functions.first()?,
            functions,
            default_aggregation: form::default_aggregation(name),
        })
    };
    Ok(forms.into_iter().filter_map(entry).collect())
}

async fn selected(context: &Context<'_>, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<Arc<Run>>> {
    let metric = spelling::resolve(query.metric.trim()).canonical;
    sightings(context, Some(metric.as_str()).filter(|metric| !metric.is_empty()), &query.filters, range).await
}

pub(super) async fn label_keys(
    context: &Context<'_>,
    query: &LabelValuesQuery,
    range: TimeRange,
) -> Result<Vec<String>> {
    let sightings = selected(context, query, range).await?;
    // A bucket's bound is neither a filter nor a group.
    let keys =
        sightings.iter().flat_map(|run| run.series.label_keys().filter(|key| *key != "le" || run.series.le.is_none()));
    Ok(keys.collect::<BTreeSet<_>>().into_iter().map(String::from).collect())
}

pub(super) async fn label_values(
    context: &Context<'_>,
    query: &LabelValuesQuery,
    range: TimeRange,
) -> Result<Vec<String>> {
    if query.key.is_empty() {
        return Err(Error::invalid("the query names no label: set its key, for example to job_id"));
    }
    let sightings = selected(context, query, range).await?;
    let values = sightings.iter().map(|run| run.series.label(&query.key)).filter(|value| !value.is_empty());
    Ok(values.collect::<BTreeSet<_>>().into_iter().map(String::from).collect())
}

pub(super) fn as_table(values: Vec<String>) -> Result<Answer> {
    let column: ArrayRef = Arc::new(StringArray::from(values));
    Ok(Answer::new(Body::Table(RecordBatch::try_from_iter([("value", column)])?)))
}
