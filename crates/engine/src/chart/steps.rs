//! Selects the scheduler steps of a chart, engine by engine.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_model::budget::Reservation;
use finelog_model::error::Result;
use finelog_model::labels::{Filter, Test, required_values};
use finelog_model::notice::{Code, Notice};
use finelog_model::read::Sighting;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::steps::{SchedulerStep, StepChunk};
use finelog_vllm::catalogue::HEARTBEAT;
use itertools::Itertools;

use crate::absence::{self, patiently, seen_outside};
use crate::context::Context;
use crate::inventory::sightings;

/// A job and one of its replicas.
pub type Engine = (String, String);

pub fn engine_of(series: &Series) -> Engine {
    (series.label("job_id").to_owned(), series.replica.clone())
}

pub struct Logs {
    /// Each has at least one chunk.
    pub engines: BTreeMap<Engine, Vec<Arc<StepChunk>>>,
    /// Pays for the chunks.
    _memory: Reservation,
}

/// The steps in `range` that `filters` select.
///
/// A log lacks labels that the metrics have, such as the model. A filter on one is therefore applied to the metrics of
/// the step's engine. If the metrics have no engine of that name, it must hold for all of the job's engines.
pub async fn select(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Logs> {
    let (chunks, memory) = context.reader.steps(required_values(filters, "job_id"), range, &context.budget).await?;
    let (mut engines, mut scraped) = (BTreeMap::<Engine, Vec<_>>::new(), None);
    for chunk in chunks {
        let (own, of_metrics): (Vec<&Filter>, Vec<&Filter>) =
            filters.iter().partition(|filter| is_of_log(filter, &chunk.series));
        if !chunk.series.matches(own) {
            continue;
        }
        let engine = engine_of(&chunk.series);
        if !of_metrics.is_empty() {
            if scraped.is_none() {
                let jobs = filters.iter().filter(|filter| filter.key == "job_id").cloned().collect_vec();
                let seen = sightings(context, Some(HEARTBEAT), &jobs, range.scan(context.shared.lookback_ms)).await?;
                scraped = Some(
                    seen.into_iter()
                        .map(|seen| seen.series)
                        .unique_by(|series| Arc::as_ptr(series).addr())
                        .collect_vec(),
                );
            }
            let of_job = scraped.iter().flatten().filter(|series| series.label("job_id") == engine.0).collect_vec();
            let passes = |series: &&&Arc<Series>| series.matches(of_metrics.iter().copied());
            let passing = of_job.iter().filter(passes).collect_vec();
            let is_selected = if of_job.is_empty() {
                chunk.series.matches(of_metrics.iter().copied())
            } else {
                passing.len() == of_job.len() || passing.iter().any(|series| series.replica == engine.1)
            };
            if !is_selected {
                continue;
            }
        }
        engines.entry(engine).or_default().push(chunk);
    }
    Ok(Logs { engines, _memory: memory })
}

/// Whether the labels of a log's `series` are enough to apply `filter`.
fn is_of_log(filter: &Filter, series: &Series) -> bool {
    matches!(filter.test, Test::Anything) || series.label_keys().contains(filter.key.as_str())
}

/// One engine's steps in `range`, in order and without repeats. Only chunks that overlap are copied, and `memory` pays.
pub fn in_order<'a>(
    chunks: &'a [Arc<StepChunk>],
    range: TimeRange,
    memory: &mut Reservation,
) -> Result<Vec<Cow<'a, [SchedulerStep]>>> {
    let slices = chunks.iter().map(|chunk| chunk.within(range)).filter(|steps| !steps.is_empty());
    let mut clusters: Vec<(Vec<&[SchedulerStep]>, &SchedulerStep)> = Vec::new();
    for slice in slices.sorted_by(|a, b| a[0].order(&b[0])) {
        let last = &slice[slice.len() - 1];
        match clusters.last_mut() {
            Some((overlapping, end)) if slice[0].order(end).is_le() => {
                overlapping.push(slice);
                *end = std::cmp::max_by(*end, last, |a, b| a.order(b));
            }
            _ => clusters.push((vec![slice], last)),
        }
    }
    let merge = |(slices, _): (Vec<&'a [SchedulerStep]>, _)| {
        if let [only] = slices[..] {
            return Ok(Cow::Borrowed(only));
        }
        let count: usize = slices.iter().map(|slice| slice.len()).sum();
        memory.grow(count * size_of::<SchedulerStep>())?;
        let mut steps = Vec::with_capacity(count);
        let merged = itertools::kmerge_by(slices, |a: &&SchedulerStep, b: &&SchedulerStep| a.order(b).is_lt());
        steps.extend(merged.dedup_by(|a, b| a.order(b).is_eq()));
        Ok(Cow::Owned(steps))
    };
    clusters.into_iter().map(merge).collect()
}

/// Why `filters` select no step in `range`.
pub async fn why_none(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Notice> {
    let reason = patiently(reason(context, filters, range)).await?.unwrap_or_default();
    Ok(Notice::new(Code::NoSamples, format!("The selection has no scheduler steps in this range.{reason}")))
}

async fn reason(context: &Context, filters: &[Filter], range: TimeRange) -> Result<String> {
    // Outside the range a damaged file is no reason to fail.
    let Ok(logs) = context.reader.list_steps(required_values(filters, "job_id"), &context.budget).await else {
        return Ok(String::new());
    };
    let passes = |seen: &Sighting, keys: fn(&str) -> bool| {
        seen.series.matches(filters.iter().filter(|filter| keys(&filter.key) && is_of_log(filter, &seen.series)))
    };
    let of_jobs =
        logs.into_iter().filter(|seen| passes(seen, |key| ["cluster", "job_id"].contains(&key))).collect_vec();
    let own = of_jobs.iter().filter(|seen| passes(seen, |_| true)).cloned().collect_vec();
    Ok(if own.iter().any(|seen| range.overlaps(seen.first, seen.last)) {
        " It logged steps before and after, or its metrics do not pass the filters.".into()
    } else if let Some(when) = seen_outside(&own, range) {
        format!(" A step was {when}.")
    } else if !of_jobs.is_empty() {
        let replicas = of_jobs.iter().map(|seen| &seen.series.replica).sorted().dedup().take(3).join(", ");
        format!(" The filters leave out those of the job, whose log names replicas such as {replicas}.")
    } else if sightings(context, Some(HEARTBEAT), filters, range).await?.is_empty() {
        absence::reason(context, HEARTBEAT, filters, range).await?
    } else {
        " It has never had any: run vLLM with --enable-logging-iteration-details, and collect its log.".into()
    })
}
