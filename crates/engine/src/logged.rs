//! Reads what the log's status lines tell of the engines and times that no scrape covers.
//!
//! The collector stores the lines under names of their own, and the table `log` gives series of the same names. Here they get the names of the metrics that they stand in for, so that
//! the same code folds and judges both, though never together.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use finelog_model::budget::Reservation;
use finelog_model::chunk::{Delivery, Samples};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::read::{InMemory, Selector, SeriesReader};
use finelog_model::series::{DEFAULT_REPLICA, IdentityColumns, SampleType, Series};
use finelog_model::time::TimeRange;
use finelog_series::{Producer, gather};
use finelog_vllm::catalogue::{self, HEARTBEAT, LOG_PREFIX, LOGGED_HEARTBEAT};
use finelog_vllm::spelling;
use itertools::Itertools;

use crate::context::Context;

/// Scrapes also cover this long before their first and after their last, or until the next would have been overdue.
const MARGIN_MS: i64 = 15_000;

/// The collector gives a line the second in its text, which may be this far from when Finelog took the line.
const SAME_LINE_MS: i64 = 5000;

/// Stands for the tasks of a job that the user named for `collect` or `import`, unlike any in the table `log`.
const NAMED_BY_USER: &str = "named by the user";

const UNMATCHED: &str = "The log has more tasks than were collected, and their names differ. Where the collected ones have \
                         data, all are left out. Give `--replica` the task's own number.";

/// A job, and one of its tasks.
type Task = (String, String);

fn task_of(series: &Series) -> Task {
    (series.label("job_id").to_owned(), series.label("task_id").to_owned())
}

pub struct Logged {
    pub reader: InMemory,
    _memory: Reservation,
}

impl Logged {
    /// The lines in `scan` that pass `filters`, if there are any that no scrape covers.
    pub async fn read(context: &Context, filters: &[Filter], scan: TimeRange) -> Result<Option<Self>> {
        let names = catalogue::logged_names().map(String::from).collect();
        let selected =
            context.reader.select(&Selector::new(Some(names), filters.to_vec(), scan), &context.budget).await?;
        // No filter but that on the job may hide a scrape or a task, or the log would stand in for the wrong engine.
        let jobs = filters.iter().filter(|filter| filter.key == "job_id").cloned().collect_vec();
        let mut derived = context.reader.logged_statuses(&jobs, scan, &context.budget).await?;
        let tasks: BTreeSet<Task> = derived.series.iter().map(|own| task_of(&own.series)).collect();
        derived.series.retain(|own| own.series.matches(filters));
        if selected.series.is_empty() && derived.series.is_empty() {
            return Ok(None);
        }
        let mut covers = Vec::new();
        for (series, names) in [(selected.series, &[HEARTBEAT][..]), (derived.series, &[HEARTBEAT, LOGGED_HEARTBEAT])] {
            if !series.is_empty() {
                covers.push((gather(series, scan), Scrapes::read(context, names, &jobs, &tasks, scan).await?));
            }
        }
        let (mut reader, mut memory, mut is_empty) = (InMemory::default(), context.budget.reservation(), true);
        let members = covers.iter_mut().flat_map(|(producers, scrapes)| {
            let scrapes = &*scrapes;
            producers.drain(..).flat_map(Producer::into_members).map(move |stored| (stored, scrapes))
        });
        for (stored, scrapes) in members.collect_vec() {
            context.budget.checkpoint().await?;
            let Some(name) = stored.series.name.strip_prefix(LOG_PREFIX) else { continue };
            let (samples, covered) = (stored.samples(&mut memory)?, scrapes.covering(&stored.series));
            for (piece, samples) in pieces(&samples, &covered, stored.series.sample_type) {
                reader.add(&renamed(&stored.series, name, piece), samples);
                is_empty = false;
            }
        }
        Ok((!is_empty).then_some(Self { reader, _memory: memory }))
    }
}

/// Says that the log's version of `metric` stands in for it.
pub fn notice(metric: &str) -> Notice {
    let caveat = match metric {
        "prompt_tokens_total" => " They leave out cached tokens.",
        _ => "",
    };
    let text = format!(
        "Where there are no scrapes, {metric} comes from the log's status lines or a profile, as {LOG_PREFIX}{metric}."
    );
    Notice::new(Code::FromLog, text + caveat)
}

/// The samples between the `covered` times, each piece with its number.
fn pieces(samples: &Samples, covered: &[(i64, i64)], sample_type: SampleType) -> Vec<(usize, Samples)> {
    let piece_of = |position: &usize| {
        let time = samples.times[*position];
        let piece = covered.partition_point(|(_, to)| *to < time);
        covered.get(piece).is_none_or(|(from, _)| time < *from).then_some(piece)
    };
    let mut pieces = Vec::new();
    for (piece, positions) in &(0..samples.times.len()).chunk_by(piece_of) {
        let (Some(piece), mut own) = (piece, Samples::default()) else { continue };
        for position in positions {
            // A rate spreads an amount over the time since the sample before it, so that time must stay known.
            if sample_type == SampleType::Delta && own.times.is_empty() && position > 0 {
                own.times.push(samples.times[position - 1]);
                own.values.push(0.0);
                own.deliveries.push(Delivery::default());
            }
            own.times.push(samples.times[position]);
            own.values.push(samples.values[position]);
            own.deliveries.extend(samples.deliveries.get(position));
        }
        pieces.push((piece, own));
    }
    pieces
}

/// Each piece is a series of its own, so that no line is drawn across the scrapes between two.
fn renamed(series: &Series, name: &str, piece: usize) -> Arc<Series> {
    let attributes_json = series.attributes_json.replacen('{', &format!(r#"{{"piece":"{piece}","#), 1);
    Arc::new(spelling::identify(IdentityColumns {
        name,
        cluster: &series.cluster,
        service: &series.service,
        kind: if series.sample_type == SampleType::Delta { "counter" } else { "gauge" },
        resource_json: &series.resource_json,
        attributes_json: &attributes_json,
    }))
}

/// A job, and the key and the value of a label that names it, one of its tasks or one of its Ray replicas.
type Place = (String, &'static str, String);

/// When scrapes cover each place.
struct Scrapes(HashMap<Place, Vec<(i64, i64)>>);

impl Scrapes {
    /// A sample of one of `names` counts as a scrape. `logged` are the tasks that have status lines in the table `log`.
    async fn read(
        context: &Context,
        names: &[&str],
        jobs: &[Filter],
        logged: &BTreeSet<Task>,
        scan: TimeRange,
    ) -> Result<Self> {
        let lookback_ms = context.shared.lookback_ms;
        let selector = Selector::new(
            Some(names.iter().map(|name| (*name).to_owned()).collect()),
            jobs.to_vec(),
            scan.widened(lookback_ms, lookback_ms),
        );
        let selected = context.reader.select(&selector, &context.budget).await?;
        let tasks: BTreeSet<Task> = selected.series.iter().map(|own| task_of(&own.series)).collect();
        let is_renamed = |series: &Series| series.attempt().is_none() && !logged.contains(&task_of(series));
        let renamed = selected.series.iter().filter(|own| is_renamed(&own.series)).map(|own| task_of(&own.series));
        let unmatched = logged.difference(&tasks).counts_by(|(job, _)| job);
        let replicas = renamed.unique().counts_by(|(job, _)| job);
        let unclear = replicas.into_iter().filter(|(job, count)| unmatched.get(job).is_some_and(|all| all > count));
        if let Some(jobs) = Some(unclear.map(|(job, _)| job).collect_vec()).filter(|jobs| !jobs.is_empty()) {
            context.snapshot().note(Notice::new(Code::UnmatchedTasks, UNMATCHED).naming(jobs));
        }
        let mut covered = HashMap::<_, Vec<(i64, i64)>>::new();
        for stored in gather(selected.series, selector.range).into_iter().flat_map(Producer::into_members) {
            context.budget.checkpoint().await?;
            let times = stored.samples(&mut context.budget.reservation())?.times;
            let spans = times.chunk_by(|a, b| b - a <= lookback_ms).map(|run| {
                let interval = run.iter().rev().next_tuple().map_or(0, |(last, before)| last - before);
                let (before, after) = if stored.series.name == HEARTBEAT {
                    (MARGIN_MS, MARGIN_MS.max(2 * interval))
                } else {
                    (SAME_LINE_MS, SAME_LINE_MS)
                };
                (run[0] - before, run[run.len() - 1] + after)
            });
            let named = is_renamed(&stored.series).then_some(NAMED_BY_USER);
            for key in ["job_id", "task_id", "ReplicaId"].into_iter().chain(named) {
                let place = (stored.series.label("job_id").to_owned(), key, stored.series.label(key).to_owned());
                covered.entry(place).or_default().extend(spans.clone());
            }
        }
        for spans in covered.values_mut() {
            spans.sort_unstable();
            *spans = spans
                .drain(..)
                .coalesce(|a, b| if b.0 <= a.1 { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) })
                .collect();
        }
        Ok(Self(covered))
    }

    /// The times in which scrapes cover the engine of a log's `series`, in order.
    ///
    /// A log whose replica the user did not name may be that of any of the job's engines, and so may the log of one of
    /// Marin's tasks be that of any replica that the user named.
    fn covering(&self, series: &Series) -> Vec<(i64, i64)> {
        let job = series.label("job_id");
        let of = |key| {
            self.0.get(&(job.to_owned(), key, series.label(key).to_owned())).filter(|_| !series.label(key).is_empty())
        };
        let others = match series.attempt() {
            Some(_) => self.0.get(&(job.to_owned(), NAMED_BY_USER, String::new())),
            None => of("job_id").filter(|_| series.label("task_id") == format!("{job}/{DEFAULT_REPLICA}")),
        };
        of("ReplicaId").or_else(|| of("task_id")).or(others).cloned().unwrap_or_default()
    }
}
