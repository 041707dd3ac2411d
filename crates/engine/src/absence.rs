//! Finds out why a metric has no rows: an unknown name, a family that is not forwarded, or a serve that ended.

use std::collections::BTreeSet;
use std::time::Duration;

use finelog_metric::{Form, Plan, form};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::names;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{TimeRange, format_time};
use finelog_vllm::catalogue;
use itertools::Itertools;

use crate::context::Context;
use crate::inventory::{metrics, sightings};

/// Every serve reports this gauge, from its first scrape on.
const BEACON: &str = "num_requests_running";

/// A hint is not worth a long search of a large store.
const PATIENCE: Duration = Duration::from_secs(2);

/// The forms of a metric that the query selected no rows of. An error if nothing knows its name.
pub async fn forms(context: &Context, metric: &str, range: TimeRange) -> Result<BTreeSet<Form>> {
    if let Some(form) = Form::known(metric) {
        return Ok(BTreeSet::from([form]));
    }
    for range in [range, TimeRange::ALL] {
        let forms =
            form::forms(sightings(context, Some(metric), &[], range).await?.iter().map(|seen| &seen.series), metric);
        if !forms.is_empty() {
            return Ok(forms);
        }
    }
    let stored = patiently(metrics(context, &[], range)).await?.unwrap_or_default();
    let names = stored.iter().map(|entry| entry.name.as_str()).chain(catalogue::metrics().map(|known| known.name));
    Err(Error::invalid(match near_names(metric, names).as_slice() {
        [] => format!("unknown metric {metric}: SELECT DISTINCT name FROM telemetry_deltas lists those in the range"),
        near => format!("unknown metric {metric}: did you mean {}?", near.join(", ")),
    }))
}

fn near_names<'a>(metric: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let metric: String = metric.to_lowercase().chars().take(200).collect();
    let likeness = |name: &str| strsim::sorensen_dice(&metric, name) + if name.contains(&metric) { 0.5 } else { 0.0 };
    let near = names.unique().map(|name| (likeness(name), name)).filter(|(likeness, _)| *likeness >= 0.5);
    near.sorted_by(|a, b| b.0.total_cmp(&a.0)).take(3).map(|(_, name)| name).collect()
}

/// The result of a search that an answer can do without, or `None` if it is too slow or too large to finish.
pub async fn patiently<T>(search: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    match tokio::time::timeout(PATIENCE, search).await {
        Ok(Err(error)) if ![ErrorKind::Limit, ErrorKind::TooLarge].contains(&error.kind()) => Err(error),
        outcome => Ok(outcome.ok().and_then(Result::ok)),
    }
}

/// Why the plan selects no sample in its range.
pub async fn explain(context: &Context, plan: &Plan) -> Result<Notice> {
    let reason = patiently(reason(context, plan)).await?.unwrap_or_default();
    Ok(Notice::new(Code::NoSamples, format!("{} has no samples in this range.{reason}", plan.metric)))
}

async fn reason(context: &Context, plan: &Plan) -> Result<String> {
    let Plan { metric, filters, range, .. } = plan;
    if metric != BEACON && !sightings(context, Some(BEACON), filters, *range).await?.is_empty() {
        let family = names::family(metric);
        let is_optional = catalogue::find(family).is_some()
            && !family.starts_with("prometheus_")
            && catalogue::FORWARDED.iter().all(|default| default.name != family);
        let hint = if is_optional { " Finelog does not forward it by default." } else { "" };
        return Ok(format!(" The serve is reporting, but not this family.{hint}"));
    }
    for name in [metric, BEACON].into_iter().dedup() {
        // Outside the range a damaged file is no reason to fail.
        let Ok(sightings) = sightings(context, Some(name), filters, TimeRange::ALL).await else {
            return Ok(String::new());
        };
        if let Some(last) = sightings.iter().map(|seen| seen.last).filter(|last| *last < range.from()).max() {
            return Ok(format!(" The selection was last seen at {}.", format_time(last)));
        }
        match sightings.iter().map(|seen| seen.first).min() {
            Some(first) if first >= range.to() => {
                return Ok(format!(" The selection was first seen at {}.", format_time(first)));
            }
            Some(_) => return Ok(" There is a gap in its telemetry.".into()),
            None => {}
        }
    }
    Ok(if filters.is_empty() { " The store has none." } else { " No series in the store matches the filters." }.into())
}
