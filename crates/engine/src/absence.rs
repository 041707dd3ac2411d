//! Finds out why a metric has no rows: an unknown name, a family that is not forwarded, or a serve that ended.

use std::collections::BTreeSet;
use std::time::Duration;

use finelog_metric::{Form, form};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::labels::{Filter, required_values};
use finelog_model::names;
use finelog_model::notice::{Code, Notice};
use finelog_model::read::Sighting;
use finelog_model::time::{TimeRange, format_time};
use finelog_vllm::catalogue::{self, HEARTBEAT, LOGGED_HEARTBEAT};
use itertools::Itertools;

use crate::context::Context;
use crate::inventory::{metrics, request_sightings, sightings};

/// A hint is not worth a long search of a large store.
const PATIENCE: Duration = Duration::from_secs(2);

/// How far before the range a serve is sought before the whole store is: an hour, a day and a week.
const REACHES_MS: [i64; 3] = [3_600_000, 86_400_000, 7 * 86_400_000];

const GAP: &str = " There is a gap in its telemetry.";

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

fn near_names<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(200).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::sorensen_dice(&typed, &name) + if name.contains(&typed) { 0.5 } else { 0.0 }
    };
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

/// Why `filters` select no sample of `metric` in `range`.
pub async fn explain(context: &Context, metric: &str, filters: &[Filter], range: TimeRange) -> Result<Notice> {
    let reason = patiently(reason(context, metric, filters, range)).await?.unwrap_or_default();
    Ok(Notice::new(Code::NoSamples, format!("{metric} has no samples in this range.{reason}")))
}

/// A sentence that begins with a space, or nothing.
pub async fn reason(context: &Context, metric: &str, filters: &[Filter], range: TimeRange) -> Result<String> {
    if !sightings(context, Some(metric), filters, range).await?.is_empty() {
        return Ok(GAP.into());
    }
    let reporting =
        if metric == HEARTBEAT { Vec::new() } else { sightings(context, Some(HEARTBEAT), filters, range).await? };
    if !reporting.is_empty() {
        let family = names::family(metric);
        let is_optional = catalogue::find(family).is_some()
            && !catalogue::is_about_collector(family)
            && catalogue::FORWARDED.iter().all(|default| default.name != family);
        // Finelog's collector names the task's attempt. `collect` and `import` do not, and they keep every family.
        let is_forwarded = reporting.iter().any(|seen| seen.series.attempt().is_some());
        let hint = if is_optional && is_forwarded { " Finelog does not forward it by default." } else { "" };
        return Ok(format!(" The serve is reporting, but not this family.{hint}"));
    }
    if !sightings(context, Some(LOGGED_HEARTBEAT), filters, range).await?.is_empty() {
        return Ok(
            " The serve has only its log's status lines or a profile, which do not give this. Scrape its /metrics too."
                .into(),
        );
    }
    for name in [metric, HEARTBEAT, LOGGED_HEARTBEAT].into_iter().dedup() {
        // Outside the range a damaged file is no reason to fail.
        let Ok(sightings) = nearest(context, name, filters, range).await else {
            return Ok(String::new());
        };
        if let Some(when) = seen_outside(&sightings, range) {
            return Ok(format!(" The selection was {when}."));
        } else if !sightings.is_empty() {
            return Ok(GAP.into());
        }
    }
    let requests = request_sightings(context, filters, TimeRange::ALL).await.unwrap_or_default();
    let jobs = filters.iter().filter(|filter| filter.key == "job_id").cloned().collect_vec();
    if requests.iter().any(|seen| seen.series.matches(filters))
        && sightings(context, Some(HEARTBEAT), &jobs, range).await?.is_empty()
    {
        let only =
            || " The serve has only single requests, which do not give this here. Scrape its /metrics too.".into();
        return Ok(seen_outside(&requests, range).map_or_else(only, |when| format!(" The selection was {when}.")));
    }
    if filters.is_empty() {
        return Ok(" The store has none.".into());
    }
    Ok(format!(" No series in the store matches the filters.{}", near_jobs(context, filters).await))
}

/// Sightings that include the last one before `range`. The search goes back only as far as it must.
async fn nearest(context: &Context, metric: &str, filters: &[Filter], range: TimeRange) -> Result<Vec<Sighting>> {
    for reach in REACHES_MS {
        let found = sightings(context, Some(metric), filters, range.widened(reach, 0)).await?;
        if found.iter().any(|seen| seen.last < range.from()) {
            return Ok(found);
        }
    }
    sightings(context, Some(metric), filters, TimeRange::ALL).await
}

/// When the series of `sightings` were last seen before `range`, or else first seen after it. `None` if one spans it.
pub fn seen_outside(sightings: &[Sighting], range: TimeRange) -> Option<String> {
    if sightings.iter().any(|seen| range.overlaps(seen.first, seen.last)) {
        return None;
    }
    if let Some(last) = sightings.iter().map(|seen| seen.last).filter(|last| *last < range.from()).max() {
        return Some(format!("last seen at {}", format_time(last)));
    }
    let first = sightings.iter().map(|seen| seen.first).min().filter(|first| *first >= range.to())?;
    Some(format!("first seen at {}", format_time(first)))
}

/// Suggests jobs for one that the filters name, and that the store lacks.
async fn near_jobs(context: &Context, filters: &[Filter]) -> String {
    let Some(wanted) = required_values(filters, "job_id") else { return String::new() };
    let all = sightings(context, Some(HEARTBEAT), &[], TimeRange::ALL).await.unwrap_or_default();
    let jobs: BTreeSet<&str> = all.iter().map(|seen| seen.series.label("job_id")).collect();
    let Some(unknown) = wanted.iter().find(|job| !jobs.contains(job.as_str())) else { return String::new() };
    match near_names(unknown, jobs.into_iter()).as_slice() {
        [] => format!(" It has no job {unknown}."),
        near => format!(" It has no job {unknown}: did you mean {}?", near.join(", ")),
    }
}
