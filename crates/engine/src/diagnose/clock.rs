//! Decides where each replica's windows end: at its own scrapes, so that no verdict depends on where the minute falls.

use std::collections::HashMap;
use std::sync::Arc;

use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::read::SeriesReader;
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange};
use finelog_series::Track;
use finelog_vllm::diagnosis::{Signal, Window, shortest_gap_ms};
use itertools::Itertools;

use super::evidence::OF_EVENTS;
use super::processes::Fleet;
use crate::chart::steps::{Engine, engine_of};
use crate::context::Context;
use crate::tracks;

const MAX_WINDOWS: usize = 720;
const MIN_WINDOWS: usize = 48;

/// The windows of all replicas together, unless that leaves each fewer than the least.
const WINDOW_BUDGET: usize = 4000;

/// How one job's time is cut up. A window holds a replica's scrapes in one stretch of `window_ms`.
#[derive(Clone, Copy)]
pub struct Scale {
    origin: i64,
    pub window_ms: i64,
    /// The shortest time between two samples that can be a gap.
    pub gap_ms: i64,
}

impl Scale {
    fn stretch(self, time: i64) -> i64 {
        (time - self.origin).div_euclid(self.window_ms)
    }
}

pub struct Clock {
    pub scale: Scale,
    /// The time of each window's last scrape. There is at least one.
    ends: Vec<i64>,
    /// For each window but the last, the time at which the samples of the next begin.
    limits: Vec<i64>,
}

impl Clock {
    fn new(scale: Scale, mut ends: Vec<i64>) -> Self {
        ends.sort_unstable();
        ends.reverse();
        ends.dedup_by(|earlier, kept| {
            scale.stretch(*earlier) == scale.stretch(*kept) || *kept - *earlier < SCRAPE_SPREAD_MS / 2
        });
        ends.reverse();
        // The other metrics of a scrape are stamped a little apart.
        let limits = ends.iter().tuple_windows().map(|(end, next)| end + 1 + SCRAPE_SPREAD_MS.min((next - end) / 2));
        Self { scale, limits: limits.collect(), ends }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The number of the window that a sample at `time` belongs to, and the time at which those of the next begin.
    ///
    /// `from` is the number for an earlier time. Samples come in order, so the next window is nearly always the one.
    pub fn window_of(&self, time: i64, from: &mut usize) -> (usize, i64) {
        let is_passed = |limit: &i64| *limit <= time;
        let later = &self.limits[*from..];
        let near = later.iter().take(2).take_while(|limit| is_passed(limit)).count();
        *from += if near < 2 { near } else { later.partition_point(is_passed) };
        let number = *from;
        (number, self.limits.get(number).copied().unwrap_or(i64::MAX))
    }

    /// The windows, still empty, of a replica whose first sample is at `first`. None reaches far into a gap.
    pub fn windows(&self, first: i64) -> Vec<Window> {
        let longest = self.scale.gap_ms.saturating_add(self.scale.window_ms);
        let starts = std::iter::once(first).chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(from, to)| Window::new(from.clamp(to.saturating_sub(longest), *to), *to)).collect()
    }
}

/// The clock of each replica of `fleet`.
pub async fn find(
    context: &Context,
    reader: &dyn SeriesReader,
    fleet: &Fleet,
    filters: &[Filter],
    range: TimeRange,
) -> Result<HashMap<Engine, Clock>> {
    let scales = Arc::new(scales(fleet));
    let shared = Arc::clone(&scales);
    let ends_in = move |tracks: &[Track]| {
        let track = tracks.first()?;
        let scale = *shared.get(track.series.label("job_id"))?;
        let (mut times, mut ends) = (&track.times[track.within(range)], Vec::new());
        while let Some(first) = times.first() {
            let end = scale.origin + (scale.stretch(*first) + 1) * scale.window_ms;
            let count = times.iter().take_while(|time| **time < end).count();
            ends.push(times[count - 1]);
            times = &times[count..];
        }
        Some((engine_of(&track.series), track.series.name == Signal::Running.metric(), ends))
    };
    // The gauge gives the times, and the counter only where there is no gauge.
    let (mut found, mut memory) = (HashMap::<Engine, [Vec<i64>; 2]>::new(), context.budget.reservation());
    let keep = |seen: Option<(Engine, bool, Vec<i64>)>| {
        let Some((engine, is_gauge, ends)) = seen else { return Ok(()) };
        found.entry(engine).or_default()[usize::from(!is_gauge)].extend(&ends);
        memory.grow(size_of_val(&ends[..]))
    };
    tracks::fold(context, reader, &OF_EVENTS.map(Signal::metric), filters, range, ends_in, keep).await?;
    let clock = |(engine, ends): (Engine, [Vec<i64>; 2])| {
        let clock = Clock::new(*scales.get(&engine.0)?, ends.into_iter().find(|ends| !ends.is_empty())?);
        Some((engine, clock))
    };
    Ok(found.into_iter().filter_map(clock).collect())
}

/// A job's own span, and not the range asked for, sets its scale. So a short serve in a wide range loses no detail.
fn scales(fleet: &Fleet) -> HashMap<String, Scale> {
    let replicas: usize = fleet.values().map(|job| job.len()).sum();
    let windows = (WINDOW_BUDGET / replicas.max(1)).clamp(MIN_WINDOWS, MAX_WINDOWS) as i64;
    let mut scales = HashMap::new();
    for (id, engines) in fleet {
        let processes = engines.values().flat_map(|engine| &engine.processes);
        let times = processes.clone().flat_map(|process| [process.first, process.last]);
        let Some((origin, last)) = times.minmax().into_option() else { continue };
        let gap_ms = processes.filter_map(shortest_gap_ms).min().unwrap_or(i64::MAX);
        scales.insert(
            id.clone(),
            Scale { origin, window_ms: ((last - origin) / windows + 1).max(SCRAPE_SPREAD_MS), gap_ms },
        );
    }
    scales
}
