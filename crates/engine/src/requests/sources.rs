//! Works out which engines served each series of requests, and so which labels its requests have.
//!
//! A span names neither the model nor the engine, and a client knows no replica. A request therefore takes each label that
//! it lacks from the metrics of its replica, or else from those of its whole job, if they all agree on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::requests::{RequestChunk, Slice, by_origin, distinct};
use finelog_vllm::catalogue::{self, HEARTBEAT};
use finelog_vllm::requests::{CLIENT, OBSERVER};
use itertools::Itertools;

use super::counts::{self, Counted, Job, job_of};
use crate::context::Context;
use crate::inventory::sightings;

/// The labels by which a request's row can name a part of its job.
const PLACE: [&str; 5] = ["task_id", "ReplicaId", "engine", "pod", "instance"];

/// The requests of one series.
#[derive(Clone)]
pub struct Source {
    pub series: Arc<Series>,
    pub slices: Vec<Slice>,
    /// A series of each engine that may have served them.
    engines: Vec<Arc<Series>>,
}

/// A label's key, whose value differs among the engines that may have served a request.
pub struct Ambiguous(pub String);

impl Source {
    pub fn observer(&self) -> &str {
        self.series.label(OBSERVER)
    }

    /// The series that tell the label `key`.
    fn telling(&self, key: &str) -> &[Arc<Series>] {
        let is_own =
            key == OBSERVER || (!["replica", "task_id"].contains(&key) && self.series.label_keys().contains(key));
        if is_own || self.engines.is_empty() { std::slice::from_ref(&self.series) } else { &self.engines }
    }

    pub fn label(&self, key: &str) -> Result<&str, Ambiguous> {
        self.telling(key)
            .iter()
            .map(|series| series.label(key))
            .all_equal_value()
            .map_err(|_| Ambiguous(key.to_owned()))
    }

    /// The values of the labels `keys`, if its requests pass `filters`.
    pub fn group(&self, filters: &[Filter], keys: &[String]) -> Result<Option<Vec<String>>, Ambiguous> {
        let passes =
            |filter: &Filter| self.telling(&filter.key).iter().map(|series| series.matches([filter])).all_equal_value();
        if filters.iter().any(|filter| passes(filter) == Ok(false)) {
            return Ok(None);
        } else if let Some(filter) = filters.iter().find(|filter| passes(filter).is_err()) {
            return Err(Ambiguous(filter.key.clone()));
        }
        keys.iter().map(|key| self.label(key).map(String::from)).try_collect().map(Some)
    }

    /// Whether the rows have the same value of the label `key` without the help of metrics.
    pub fn has_own(&self, key: &str) -> bool {
        self.label(key).is_ok_and(|value| value == self.series.label(key))
    }

    pub fn within(&self, range: TimeRange) -> Self {
        let slices = self.slices.iter().map(|slice| slice.within(range)).filter(|slice| !slice.rows.is_empty());
        Self { slices: slices.collect(), series: Arc::clone(&self.series), engines: self.engines.clone() }
    }
}

/// The sources of `chunks`, each with its requests in `range`. `jobs` are the filters on the job.
pub async fn of(
    context: &Context,
    chunks: Vec<Arc<RequestChunk>>,
    counts: &BTreeMap<Job, Vec<Counted>>,
    jobs: &[Filter],
    range: TimeRange,
) -> Result<Vec<Source>> {
    let mut engines: BTreeMap<Job, Vec<Arc<Series>>> = BTreeMap::new();
    for (job, counts) in counts {
        engines.insert(job.clone(), counts.iter().map(|counted| Arc::clone(&counted.series)).collect());
    }
    for name in [Some(HEARTBEAT), catalogue::logged_name(HEARTBEAT)] {
        if chunks.iter().any(|chunk| !engines.contains_key(&job_of(&chunk.series))) {
            let seen = sightings(context, name, jobs, range).await?.into_iter().map(|seen| seen.series);
            for (job, series) in
                seen.unique_by(|series| Arc::as_ptr(series).addr()).into_group_map_by(|series| job_of(series))
            {
                engines.entry(job).or_insert(series);
            }
        }
    }
    let mut sources = Vec::new();
    for chunks in by_origin(chunks) {
        context.budget.checkpoint().await?;
        let (series, slices) = (&chunks[0].series, distinct(&chunks, range, &context.budget)?);
        let job = job_of(series);
        let of_job = engines.get(&job).map_or(&[][..], Vec::as_slice);
        let engines =
            engines_of(series, &slices, of_job, counts.get(&job).map_or(&[], Vec::as_slice), &context.budget)?;
        let labels =
            |slice: &Slice| (slice.chunk.series.resource_json.clone(), slice.chunk.series.attributes_json.clone());
        for own in slices.chunk_by(|a, b| Arc::ptr_eq(&a.chunk, &b.chunk) || labels(a) == labels(b)) {
            sources.push(Source {
                series: Arc::clone(&own[0].chunk.series),
                slices: own.to_vec(),
                engines: engines.clone(),
            });
        }
    }
    Ok(sources)
}

/// The engines of the replica that `series` names, unless it has more requests than they finished. Else the job's.
fn engines_of(
    series: &Series,
    slices: &[Slice],
    of_job: &[Arc<Series>],
    counts: &[Counted],
    budget: &Budget,
) -> Result<Vec<Arc<Series>>> {
    let is_named = |engine: &Series| PLACE.iter().all(|key| ["", engine.label(key)].contains(&series.label(key)));
    let named = of_job.iter().filter(|engine| is_named(engine)).cloned().collect_vec();
    if named.is_empty() || named.len() == of_job.len() || series.label(OBSERVER) == CLIENT {
        return Ok(of_job.to_vec());
    }
    let _memory = budget.reserve(slices.iter().map(|slice| 2 * size_of_val(slice.times())).sum())?;
    let times = slices.iter().flat_map(Slice::times).copied().sorted().collect_vec();
    let counts = counts.iter().filter(|counted| is_named(&counted.series)).collect_vec();
    Ok(if counts::has_surplus(&counts, &times) { of_job.to_vec() } else { named })
}
