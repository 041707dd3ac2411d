//! Works out which engines served each series of requests, and so which labels its requests have.
//!
//! A span names neither the model nor the engine, and a client knows no replica. A request therefore takes each label that
//! it lacks from the metrics of its replica, or else from those of its whole job, if they all agree on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::requests::{RequestChunk, Slice, by_origin, distinct};
use finelog_vllm::catalogue::{self, HEARTBEAT};
use finelog_vllm::requests::{CLIENT, OBSERVER};
use itertools::Itertools;

use super::counts::{Counted, Job, job_of};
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
    let origins = by_origin(chunks);
    let placed = origins.iter().map(|chunks| &*chunks[0].series).filter(|series| series.label(OBSERVER) != CLIENT);
    let (placed, mut sources) = (placed.into_group_map_by(|series| job_of(series)), Vec::new());
    // If a busy engine has no records under its own name, they may be among those of another.
    let is_split = |(job, series): (&Job, &Vec<&Series>)| {
        let busy = match counts.get(job) {
            Some(counts) => {
                counts.iter().filter(|counted| counted.is_busy()).map(|counted| &counted.series).collect_vec()
            }
            None => engines.get(job).into_iter().flatten().collect(),
        };
        busy.iter().all(|engine| series.iter().any(|own| names(own, engine))).then(|| job.clone())
    };
    let split: BTreeSet<Job> = placed.iter().filter_map(is_split).collect();
    for chunks in &origins {
        context.budget.checkpoint().await?;
        let (series, slices) = (&chunks[0].series, distinct(chunks, range, &context.budget)?);
        let job = job_of(series);
        let of_job = engines.get(&job).map_or(&[][..], Vec::as_slice);
        let named = of_job.iter().filter(|engine| names(series, engine)).cloned().collect_vec();
        let is_placed = !named.is_empty() && series.label(OBSERVER) != CLIENT && split.contains(&job);
        let engines = if is_placed { named } else { of_job.to_vec() };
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

/// Whether the labels of a `series` of requests name `engine`, alone or among others.
fn names(series: &Series, engine: &Series) -> bool {
    PLACE.iter().all(|key| ["", engine.label(key)].contains(&series.label(key)))
}
