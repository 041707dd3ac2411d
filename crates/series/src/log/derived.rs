//! Makes of a task's lines the steps, samples and settings that the collector would have stored of them.
//!
//! Each has the time at which Finelog took its line, since vLLM's own times have no zone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use finelog_model::budget::Reservation;
use finelog_model::chunk::{Chunk, Delivery, Samples};
use finelog_model::error::Result;
use finelog_model::read::Sighting;
use finelog_model::series::{IdentityColumns, Series};
use finelog_model::time::TimeRange;
use finelog_vllm::catalogue::LOG_PREFIX;
use finelog_vllm::log::labels;
use finelog_vllm::log::status_samples::StatusSamples;
use finelog_vllm::settings::{self, Source};
use finelog_vllm::spelling;
use itertools::Itertools;

use super::parsed::{Mark, Parsed, Parsing, Wanted};
use super::{Position, Stream};
use crate::steps::{STEP_ROW, StepChunk};

/// The collector gives a step the second in its line, which may be this far from when Finelog took the line.
pub const SAME_STEP_MS: i64 = 10_000;

/// Status lines are read this far beyond a range, since an idle engine logs none.
const IDLE_MARGIN_MS: i64 = 3_600_000;

/// A cluster and a key.
type Attempt<'a> = (&'a str, &'a str);

/// The id of each Ray actor of each attempt.
#[derive(Default)]
struct RayNames(HashMap<(String, String, String), String>);

fn attempt(parsed: &Parsed) -> Attempt<'_> {
    (&parsed.stream.cluster, &parsed.stream.key)
}

/// Each attempt's parts, with all their marks in order.
fn by_attempt(all: &[Arc<Parsed>]) -> impl Iterator<Item = (Vec<&Parsed>, Vec<&(Position, Mark)>)> {
    let attempts = all.iter().map(Arc::as_ref).into_group_map_by(|parsed| attempt(parsed)).into_values();
    attempts.map(|parts| {
        let marks = parts.iter().flat_map(|part| &part.marks).sorted_by_key(|(position, _)| *position).collect();
        (parts, marks)
    })
}

fn up_to(range: TimeRange) -> Result<TimeRange> {
    TimeRange::new(TimeRange::ALL.from(), range.to())
}

fn json<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    serde_json::Value::from_iter(labels.sorted()).to_string()
}

fn series(stream: &Stream, kind: &str, name: &str, attributes_json: &str) -> Arc<Series> {
    let (cluster, resource_json) = (&stream.cluster, &stream.labels_json(&["attempt", "job_id", "task_id"]));
    let columns = IdentityColumns { name, cluster, service: STEP_ROW[0], kind, resource_json, attributes_json };
    Arc::new(spelling::identify(columns))
}

impl RayNames {
    /// A replica may have said its name only when it started, so all earlier lines are searched.
    async fn read(parsing: &Parsing<'_>, is_needed: bool, range: TimeRange) -> Result<Self> {
        let mut names = Self::default();
        if is_needed {
            let all = parsing.read(Wanted::RayNames, up_to(range)?, &mut parsing.budget.reservation()).await?;
            for (parts, marks) in by_attempt(&all) {
                let Stream { cluster, key, .. } = &*parts[0].stream;
                for (_, mark) in marks {
                    if let Mark::Named { actor, id } = mark {
                        names.0.entry((cluster.clone(), key.clone(), actor.clone())).or_insert_with(|| id.clone());
                    }
                }
            }
        }
        Ok(names)
    }

    /// The `ReplicaId` of an engine under Ray: the one that its metrics have if the log has named it, else its actor.
    fn of<'a>(&'a self, stream: &Stream, actor: &'a Option<String>) -> Option<&'a str> {
        let actor = actor.as_ref()?;
        Some(self.0.get(&(stream.cluster.clone(), stream.key.clone(), actor.clone())).unwrap_or(actor))
    }
}

fn has_actors(all: &[Arc<Parsed>]) -> bool {
    let mut marks = all.iter().flat_map(|parsed| &parsed.marks);
    marks.any(|(_, mark)| matches!(mark, Mark::Status { actor: Some(_), .. } | Mark::Settings { actor: Some(_), .. }))
}

/// The chunks of steps that have any in `range`.
pub async fn steps(parsing: &Parsing<'_>, range: TimeRange, memory: &mut Reservation) -> Result<Vec<StepChunk>> {
    let all = parsing.read(Wanted::Steps, range, memory).await?;
    let engines =
        || all.iter().flat_map(|parsed| parsed.steps.iter().map(|(engine, steps)| (&parsed.stream, engine, steps)));
    let is_through_ray = engines().any(|(_, engine, _)| engine.ray_actor.is_some());
    let names = RayNames::read(parsing, is_through_ray, range).await?;
    let chunks = engines().map(|(stream, engine, steps)| {
        let attributes = json(labels(&engine.index.to_string(), names.of(stream, &engine.ray_actor)));
        StepChunk::sharing(series(stream, STEP_ROW[1], STEP_ROW[2], &attributes), Arc::clone(steps))
    });
    Ok(chunks.filter(|chunk| !chunk.within(range).is_empty()).collect())
}

/// The steps in `range` of `logged`, without those that the same job has `stored` too, under whichever replica.
pub fn unstored(
    logged: Vec<StepChunk>,
    stored: &[Arc<StepChunk>],
    range: TimeRange,
    memory: &mut Reservation,
) -> Result<Vec<Arc<StepChunk>>> {
    let (mut kept, near) = (Vec::new(), range.widened(SAME_STEP_MS, SAME_STEP_MS));
    for (job, chunks) in logged.into_iter().into_group_map_by(|chunk| chunk.series.label("job_id").to_owned()) {
        let own = stored.iter().filter(|chunk| chunk.series.label("job_id") == job).map(|chunk| chunk.within(near));
        let search_bytes = own.clone().map(<[_]>::len).sum::<usize>() * size_of::<(u64, i64)>();
        if search_bytes == 0 {
            kept.extend(chunks.into_iter().map(Arc::new));
            continue;
        }
        memory.grow(search_bytes)?;
        let known = own.flatten().map(|step| (step.fingerprint(), step.time)).sorted_unstable().collect_vec();
        for chunk in chunks {
            let rest = chunk.within(range).iter().filter(|step| {
                let earliest = (step.fingerprint(), step.time - SAME_STEP_MS);
                let next = known.get(known.partition_point(|other| *other < earliest));
                next.is_none_or(|next| *next > (earliest.0, step.time + SAME_STEP_MS))
            });
            let rest: Arc<[_]> = rest.copied().collect();
            memory.grow(size_of_val(&*rest))?;
            kept.extend((!rest.is_empty()).then(|| Arc::new(StepChunk::sharing(chunk.series, rest))));
        }
        memory.shrink(search_bytes);
    }
    Ok(kept)
}

/// The samples that the status lines give, of at least `range`.
pub async fn statuses(parsing: &Parsing<'_>, range: TimeRange, memory: &mut Reservation) -> Result<Vec<Arc<Chunk>>> {
    let around = range.widened(IDLE_MARGIN_MS, IDLE_MARGIN_MS);
    let mut held = parsing.budget.reservation();
    let all = parsing.read(Wanted::Statuses, around, &mut held).await?;
    let (names, mut chunks) = (RayNames::read(parsing, has_actors(&all), around).await?, Vec::new());
    for (parts, marks) in by_attempt(&all).collect_vec() {
        parsing.budget.checkpoint().await?;
        let (stream, mut lines) = (&parts[0].stream, StatusSamples::default());
        let mut engines = HashMap::<_, (Arc<str>, BTreeMap<(&str, bool), Samples>)>::new();
        for (position, mark) in marks.into_iter().filter(|(position, _)| around.contains(position.time)) {
            match mark {
                Mark::Settings { line, .. } if line.begins_run => lines.restart(),
                Mark::Status { engine, actor, status } => {
                    let new = || (json(labels(engine, names.of(stream, actor))).into(), BTreeMap::new());
                    let (attributes, metrics) = engines.entry((engine, actor)).or_insert_with(new);
                    lines.add(attributes, position.time, *status, |time, values| {
                        for (name, is_amount, value) in values {
                            let Some(value) = value else { continue };
                            let samples: &mut Samples = metrics.entry((*name, *is_amount)).or_default();
                            samples.times.push(time);
                            samples.values.push(*value);
                            samples.deliveries.extend(is_amount.then(Delivery::default));
                        }
                    });
                }
                _ => {}
            }
        }
        for (attributes, metrics) in engines.into_values() {
            for ((name, is_amount), samples) in metrics {
                let kind = if is_amount { "counter" } else { "gauge" };
                let chunk = samples.into_chunk(series(stream, kind, &format!("{LOG_PREFIX}{name}"), &attributes));
                memory.grow(chunk.as_ref().map_or(0, Chunk::heap_bytes))?;
                chunks.extend(chunk.map(Arc::new));
            }
        }
    }
    Ok(chunks)
}

/// When each setting held in `range`: from its line to the next run, or to the attempt's last line.
pub async fn settings(parsing: &Parsing<'_>, range: TimeRange) -> Result<Vec<Sighting>> {
    let mut memory = parsing.budget.reservation();
    let all = parsing.read(Wanted::Settings, up_to(range)?, &mut memory).await?;
    let (names, mut sightings) = (RayNames::read(parsing, has_actors(&all), range).await?, Vec::new());
    for (parts, marks) in by_attempt(&all) {
        let (stream, end) = (&parts[0].stream, parts.iter().map(|part| part.span.1).max().unwrap_or_default());
        let lines = marks.into_iter().filter_map(|(position, mark)| match mark {
            Mark::Settings { actor, line } => Some((actor, (position.time, line))),
            _ => None,
        });
        for (actor, lines) in lines.into_group_map() {
            let mut values = BTreeMap::new();
            let ends = lines.iter().skip(1).map(|(next, _)| next - 1).chain([end]);
            for ((first, line), last) in lines.iter().zip(ends) {
                line.update(&mut values, Some(*first));
                let (first, last) = (range.from().max(*first), last.min(range.to() - 1));
                for (name, value) in values.iter().filter(|_| first <= last) {
                    let own = [("setting", name.as_str()), ("value", value), ("source", Source::Log.as_str())];
                    let attributes = json(own.into_iter().chain(names.of(stream, actor).map(|id| ("ReplicaId", id))));
                    sightings.push(Sighting {
                        series: series(stream, "gauge", settings::METRIC, &attributes),
                        first,
                        last,
                    });
                }
            }
        }
    }
    Ok(sightings)
}
