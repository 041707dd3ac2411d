//! Reads what the log's status lines tell of the engines and times that no scrape covers.
//!
//! The lines are stored under names of their own. Here they get the names of the metrics that they stand in for, so that
//! the same code folds and judges both, though never together.

use std::collections::HashMap;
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
use finelog_vllm::catalogue::{self, HEARTBEAT, LOG_PREFIX};
use finelog_vllm::spelling;
use itertools::Itertools;

use crate::context::Context;

/// Scrapes also cover this long before their first and after their last, or until the next would have been overdue.
const MARGIN_MS: i64 = 15_000;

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
        if selected.series.is_empty() {
            return Ok(None);
        }
        let scrapes = Scrapes::read(context, filters, scan).await?;
        let (mut reader, mut memory, mut is_empty) = (InMemory::default(), context.budget.reservation(), true);
        for stored in gather(selected.series, scan).into_iter().flat_map(Producer::into_members) {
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
    /// No filter but that on the job may hide a scrape, or the log would stand in for it.
    async fn read(context: &Context, filters: &[Filter], scan: TimeRange) -> Result<Self> {
        let jobs = filters.iter().filter(|filter| filter.key == "job_id").cloned().collect();
        let lookback_ms = context.shared.lookback_ms;
        let selector = Selector::new(Some([HEARTBEAT.to_owned()].into()), jobs, scan.widened(lookback_ms, lookback_ms));
        let selected = context.reader.select(&selector, &context.budget).await?;
        let mut covered = HashMap::<_, Vec<(i64, i64)>>::new();
        for stored in gather(selected.series, selector.range).into_iter().flat_map(Producer::into_members) {
            context.budget.checkpoint().await?;
            let times = stored.samples(&mut context.budget.reservation())?.times;
            let spans = times.chunk_by(|a, b| b - a <= lookback_ms).map(|run| {
                let interval = run.iter().rev().next_tuple().map_or(0, |(last, before)| last - before);
                (run[0] - MARGIN_MS, run[run.len() - 1] + MARGIN_MS.max(2 * interval))
            });
            for key in ["job_id", "task_id", "ReplicaId"] {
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
    /// A log whose replica the user did not name may be that of any of the job's engines.
    fn covering(&self, series: &Series) -> Vec<(i64, i64)> {
        let job = series.label("job_id");
        let of = |key| {
            self.0.get(&(job.to_owned(), key, series.label(key).to_owned())).filter(|_| !series.label(key).is_empty())
        };
        let is_unnamed = series.label("task_id") == format!("{job}/{DEFAULT_REPLICA}");
        of("ReplicaId")
            .or_else(|| of("task_id"))
            .or_else(|| of("job_id").filter(|_| is_unnamed))
            .cloned()
            .unwrap_or_default()
    }
}
