//! Finds the vLLM processes of each job, and when they lived.

use std::collections::BTreeMap;
use std::sync::Arc;

use finelog_metric::tally::median;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::SeriesReader;
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::Track;
use finelog_vllm::diagnosis::{Process, Signal};
use itertools::Itertools;

use super::evidence::OF_EVENTS;
use crate::context::Context;
use crate::tracks;

/// Each replica of each job, by the names of both.
pub type Fleet = BTreeMap<String, BTreeMap<String, Engine>>;

pub struct Engine {
    /// Any of its series, for the labels that say where it runs.
    pub series: Arc<Series>,
    pub processes: Vec<Process>,
}

pub async fn find(context: &Context, reader: &dyn SeriesReader, filters: &[Filter], range: TimeRange) -> Result<Fleet> {
    let mut seen: Vec<(Arc<Series>, Process)> = Vec::new();
    let shown = move |tracks: &[Track]| tracks.iter().filter_map(|track| shown_by(track, range)).collect_vec();
    let keep = |mut more| {
        seen.append(&mut more);
        Ok(())
    };
    tracks::fold(context, reader, &OF_EVENTS.map(Signal::metric), filters, range, shown, keep).await?;

    let mut processes = BTreeMap::<_, Vec<_>>::new();
    for (series, process) in &seen {
        let place = (series.label("job_id"), &series.replica, &series.cluster, &series.resource_json);
        let is_gauge = series.name == Signal::Running.metric();
        processes
            .entry((place, &process.model, series.label("WorkerId")))
            .or_default()
            .push((is_gauge, process, series));
    }
    let mut fleet = Fleet::new();
    for (((job, replica, ..), ..), own) in processes {
        // The gauge tells best when a process lived: Ray keeps listing a dead worker's counters.
        let has_gauge = own.iter().any(|(is_gauge, ..)| *is_gauge);
        let lives =
            own.iter().filter(|(is_gauge, ..)| *is_gauge == has_gauge).flat_map(|(_, each, _)| [each.first, each.last]);
        let Some(((first, last), (_, any, series))) = lives.minmax().into_option().zip(own.first()) else { continue };
        let intervals = own.iter().map(|(_, each, _)| each.intervals).fold(0.0, f64::max);
        let cadence_ms = own.iter().filter_map(|(_, each, _)| each.cadence_ms).reduce(f64::max);
        let process = Process { first, last, intervals, cadence_ms, ..(*any).clone() };
        let engine = || Engine { series: Arc::clone(series), processes: Vec::new() };
        fleet.entry(job.to_owned()).or_default().entry(replica.clone()).or_insert_with(engine).processes.push(process);
    }
    Ok(fleet)
}

/// The process as one of its series shows it, if that has samples in the range.
fn shown_by(track: &Track, range: TimeRange) -> Option<(Arc<Series>, Process)> {
    let (series, positions) = (&track.series, track.within(range));
    let (first, last) = (*track.times[positions.clone()].first()?, track.times[positions.end - 1]);
    let times = &track.times[positions.start.saturating_sub(1)..positions.end];
    let intervals = times.iter().tuple_windows().map(|(before, after)| (after - before) as f64).collect_vec();
    let process = Process {
        place: (series.cluster.clone(), series.label("task_id").to_owned()),
        model: series.label("model_name").to_owned(),
        through_ray: !series.label("WorkerId").is_empty(),
        first,
        last,
        intervals: intervals.len() as f64,
        cadence_ms: median(intervals),
    };
    Some((Arc::clone(series), process))
}
