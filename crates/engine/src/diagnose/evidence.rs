//! Reads what the rules need to know of each job.
//!
//! A first pass finds each job's processes. Their span and cadence, and not the range asked for, then set the width of
//! that job's windows, so a short serve in a wide range loses no detail.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use finelog_model::budget::Reservation;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::names::family;
use finelog_model::time::{SCRAPE_SPREAD_MS, Step, TimeRange};
use finelog_series::Track;
use finelog_vllm::diagnosis::{Observations, Process, Replica, Signal, shortest_gap_ms};
use itertools::Itertools;

use super::processes::{self, Fleet};
use super::windows::{self, GAP_BUCKETS, Windows};
use crate::context::Context;
use crate::tracks;

/// A window holds about two scrapes, whose cadence is always a little over the nominal one.
const CADENCES_PER_WINDOW: f64 = 1.9;
const MAX_WINDOWS: usize = 720;
const MIN_WINDOWS: usize = 10;

/// The windows of all replicas together.
const WINDOW_BUDGET: usize = 8000;

/// About the memory of one window with every signal.
const WINDOW_BYTES: usize = 1536;

/// The signals that tell restarts and gaps.
pub const OF_EVENTS: [Signal; 2] = [Signal::Running, Signal::GeneratedTokens];

pub struct Evidence {
    pub jobs: BTreeMap<String, Job>,
    /// Comments that say what was read, for the inspector.
    pub method: String,
    /// Pays for `jobs`.
    _memory: Reservation,
}

pub struct Job {
    pub observations: Observations,
    pub window_ms: i64,
}

/// How one job's samples are cut up.
#[derive(Clone, Copy)]
pub struct Scale {
    pub window: Step,
    /// The shortest time between two samples that can be a gap.
    pub gap_ms: i64,
}

pub async fn gather(context: &Context, filters: &[Filter], range: TimeRange, signals: &[Signal]) -> Result<Evidence> {
    let fleet = processes::find(context, filters, range).await?;
    let scales = Arc::new(scales(&fleet));
    let buckets = signals.contains(&Signal::InterTokenGaps).then_some(GAP_BUCKETS);
    let names =
        signals.iter().map(|signal| signal.metric()).chain(buckets).sorted_by_key(|name| family(name)).collect_vec();

    let (mut found, mut memory) = (HashMap::<(String, String), Windows>::new(), context.budget.reservation());
    let shared_scales = Arc::clone(&scales);
    let cut = move |tracks: &[Track]| {
        let series = &tracks.first()?.series;
        let (job, replica) = (series.label("job_id"), &series.replica);
        Some(((job.to_owned(), replica.clone()), windows::cut(tracks, range, *shared_scales.get(job)?)))
    };
    let keep = |cut: Option<((String, String), windows::Cut)>| {
        let Some((engine, cut)) = cut else { return Ok(()) };
        memory.grow(found.entry(engine).or_default().add(cut) * WINDOW_BYTES)
    };
    if !fleet.is_empty() {
        tracks::fold(context, &names, filters, range, cut, keep).await?;
    }

    let mut jobs = BTreeMap::new();
    for (id, replicas) in fleet {
        context.budget.checkpoint().await?;
        let window_ms = scales.get(&id).map_or(0, |scale| scale.window.ms());
        let replica = |(name, processes): (String, Vec<Process>)| {
            let (windows, breaks) = found.remove(&(id.clone(), name.clone())).unwrap_or_default().finish(window_ms);
            Replica { name, windows, processes, breaks }
        };
        let observations = tidied(replicas.into_iter().map(replica).collect());
        jobs.insert(id, Job { observations, window_ms });
    }
    let method = format!(
        "-- Each replica's samples of these metrics are summed up in windows of a few scrapes:\n--   {}\n\
         -- The rules of docs/diagnosis.md then judge those windows. The view telemetry_deltas shows the samples.",
        names.join("\n--   ")
    );
    Ok(Evidence { jobs, method, _memory: memory })
}

fn scales(fleet: &Fleet) -> HashMap<String, Scale> {
    let replicas: usize = fleet.values().map(BTreeMap::len).sum();
    let windows = (WINDOW_BUDGET / replicas.max(1)).clamp(MIN_WINDOWS, MAX_WINDOWS);
    let scale = |replicas: &BTreeMap<String, Vec<Process>>| {
        let processes = replicas.values().flatten();
        let gap_ms = processes.clone().filter_map(shortest_gap_ms).min().unwrap_or(i64::MAX);
        Scale { window: window(processes, windows), gap_ms }
    };
    fleet.iter().map(|(id, replicas)| (id.clone(), scale(replicas))).collect()
}

/// A whole number of minutes that holds a few scrapes, and divides the processes' span into at most `windows`.
fn window<'a>(processes: impl Iterator<Item = &'a Process> + Clone, windows: usize) -> Step {
    let times = processes.clone().flat_map(|process| [process.first, process.last]);
    let span = times.minmax().into_option().map_or(0, |(first, last)| last - first);
    let cadence = processes.filter_map(Process::usual_interval_ms).fold(0.0, f64::max);
    Step::MINUTE.covering((CADENCES_PER_WINDOW * cadence).max(span as f64 / windows as f64))
}

/// Puts everything in order, and keeps the windows within the job's span.
fn tidied(replicas: Vec<Replica>) -> Observations {
    let mut job = Observations { replicas };
    let (first, last) = job.span();
    for replica in &mut job.replicas {
        replica.processes.sort_by_key(|process| process.first);
        // Two metrics report each break, stamped a little apart.
        replica.breaks.sort_by_key(|gap| gap.to);
        replica.breaks.dedup_by(|next, kept| {
            let same = next.to - kept.to < SCRAPE_SPREAD_MS;
            kept.counter_fell |= same && next.counter_fell;
            same
        });
        for window in &mut replica.windows {
            (window.from, window.to) = (window.from.clamp(first, last), window.to.clamp(first, last));
            window.gap_buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Two processes with different bounds don't add up to one histogram.
            if !window.gap_buckets.is_sorted_by_key(|(_, gaps)| *gaps) {
                window.gap_buckets.clear();
            }
        }
    }
    job
}
