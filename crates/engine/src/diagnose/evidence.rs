//! Reads what the rules need to know of each job: its scrapes, and then its log's status lines, settings and steps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use finelog_model::budget::Reservation;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::names::family;
use finelog_model::read::SeriesReader;
use finelog_model::series::Series;
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange};
use finelog_series::Track;
use finelog_series::steps::SchedulerStep;
use finelog_vllm::diagnosis::{Observations, Replica, Signal, Steps, Window, needs_gap_buckets};
use itertools::Itertools;

use super::clock::Clock;
use super::windows::{Cut, GAP_BUCKETS};
use super::{clock, processes};
use crate::chart::steps::{self, Engine, engine_of};
use crate::context::Context;
use crate::logged::Logged;
use crate::serve_settings::ServeSettings;
use crate::tracks;

/// About the memory of one window with its buckets.
const WINDOW_BYTES: usize = size_of::<Window>() + 512;

/// The signals that tell restarts and gaps.
pub const OF_EVENTS: [Signal; 2] = [Signal::Running, Signal::GeneratedTokens];

pub struct Evidence {
    pub jobs: BTreeMap<String, Observations>,
    /// Comments that say what was read, for the inspector.
    pub method: String,
    /// A series of each replica.
    series: HashMap<Engine, Arc<Series>>,
    /// Pays for `jobs`.
    memory: Reservation,
}

impl Evidence {
    pub async fn of_scrapes(
        context: &Context,
        filters: &[Filter],
        range: TimeRange,
        signals: &[Signal],
    ) -> Result<Self> {
        Self::read(context, &context.reader, filters, range, signals, &[]).await
    }

    /// Adds the log's status lines where no scrape covers them. Says whether there were any.
    pub async fn add_status_lines(&mut self, context: &Context, filters: &[Filter], range: TimeRange) -> Result<bool> {
        let scan = range.scan(context.shared.lookback_ms);
        let Some(lines) = Logged::read(context, filters, scan).await? else { return Ok(false) };
        let logged = Self::read(
            context,
            &lines.reader,
            filters,
            range,
            &Signal::ALL.map(|(signal, _)| signal),
            &[Signal::DEFERRED_IN_LOG],
        )
        .await?;
        self.memory.grow(logged.memory.bytes())?;
        for (id, from_log) in logged.jobs {
            let job = self.jobs.entry(id).or_default();
            job.window_ms = job.window_ms.max(from_log.window_ms);
            let mut replicas: BTreeMap<_, _> = job.replicas.drain(..).map(|own| (own.name.clone(), own)).collect();
            for Replica { name, windows, .. } in from_log.replicas {
                replicas
                    .entry(name.clone())
                    .or_insert_with(|| Replica { name, ..Replica::default() })
                    .add_logged(windows);
            }
            job.replicas = replicas.into_values().collect();
        }
        for (engine, series) in logged.series {
            self.series.entry(engine).or_insert(series);
        }
        Ok(true)
    }

    pub async fn add_settings(&mut self, context: &Context, filters: &[Filter], range: TimeRange) -> Result<()> {
        let settings = ServeSettings::read(context, filters, range).await?;
        for (id, job) in &mut self.jobs {
            for replica in &mut job.replicas {
                let series = self.series.get(&(id.clone(), replica.name.clone()));
                replica.settings = series.map(|series| settings.of_engine(series)).unwrap_or_default();
                self.memory.grow(size_of_val(&replica.settings[..]))?;
            }
        }
        Ok(())
    }

    pub async fn add_steps(&mut self, context: &Context, filters: &[Filter], range: TimeRange) -> Result<()> {
        let logs = steps::select(context, filters, range).await?;
        for (id, job) in &mut self.jobs {
            for replica in &mut job.replicas {
                let Some(chunks) = logs.engines.get(&(id.clone(), replica.name.clone())) else { continue };
                context.budget.checkpoint().await?;
                for steps in steps::in_order(chunks, range, &mut context.budget.reservation())? {
                    add_steps(&steps, &mut replica.windows);
                }
            }
        }
        Ok(())
    }

    /// Any series of a replica, for the labels that say where it runs.
    pub fn series_of(&self, job: &str, replica: &str) -> Option<&Series> {
        self.series.get(&(job.to_owned(), replica.to_owned())).map(Arc::as_ref)
    }

    async fn read(
        context: &Context,
        reader: &dyn SeriesReader,
        filters: &[Filter],
        range: TimeRange,
        signals: &[Signal],
        others: &[&'static str],
    ) -> Result<Self> {
        let names = signals
            .iter()
            .map(|signal| signal.metric())
            .chain(others.iter().copied())
            .sorted_by_key(|name| family(name))
            .collect_vec();
        let method = format!(
            "-- Each replica's samples of these metrics are summed up in windows of one or more scrapes:\n--   {}\n\
             -- The rules of docs/diagnosis.md then judge those windows. The view telemetry_deltas shows the samples.",
            names.join("\n--   ")
        );
        let mut evidence =
            Self { jobs: BTreeMap::new(), method, series: HashMap::new(), memory: context.budget.reservation() };
        let fleet = processes::find(context, reader, filters, range).await?;
        if fleet.is_empty() {
            return Ok(evidence);
        }

        let clocks = Arc::new(clock::find(context, reader, &fleet, filters, range).await?);
        let mut replicas = BTreeMap::<Engine, Replica>::new();
        for (id, engines) in fleet {
            for (name, processes::Engine { series, mut processes }) in engines {
                let engine = (id.clone(), name.clone());
                let Some(clock) = clocks.get(&engine) else { continue };
                evidence.memory.grow(clock.len() * WINDOW_BYTES)?;
                evidence.jobs.entry(id.clone()).or_default().window_ms = clock.scale.window_ms;
                evidence.series.insert(engine.clone(), series);
                processes.sort_by_key(|process| process.first);
                let windows = clock.windows(processes.first().map_or(i64::MAX, |process| process.first));
                replicas.insert(engine, Replica { name, windows, processes, ..Replica::default() });
            }
        }
        add_samples(context, reader, &names, filters, range, &clocks, &mut replicas).await?;
        if signals.contains(&Signal::InterTokenGaps) && replicas.values().any(needs_gap_buckets) {
            add_samples(context, reader, &[GAP_BUCKETS], filters, range, &clocks, &mut replicas).await?;
        }

        for ((id, _), mut replica) in replicas {
            // Two metrics report each break, stamped a little apart.
            replica.breaks.sort_by_key(|gap| gap.to);
            replica.breaks.dedup_by(|next, kept| {
                let same = next.to - kept.to < SCRAPE_SPREAD_MS;
                kept.counter_fell |= same && next.counter_fell;
                same
            });
            evidence.jobs.entry(id).or_default().replicas.push(replica);
        }
        Ok(evidence)
    }
}

async fn add_samples(
    context: &Context,
    reader: &dyn SeriesReader,
    names: &[&'static str],
    filters: &[Filter],
    range: TimeRange,
    clocks: &Arc<HashMap<Engine, Clock>>,
    replicas: &mut BTreeMap<Engine, Replica>,
) -> Result<()> {
    let clocks = Arc::clone(clocks);
    let cut = move |tracks: &[Track]| {
        let engine = engine_of(&tracks.first()?.series);
        let cut = Cut::new(tracks, range, clocks.get(&engine)?);
        Some((engine, cut))
    };
    let keep = |cut: Option<(Engine, Cut)>| {
        if let Some((replica, cut)) = cut.and_then(|(engine, cut)| Some((replicas.get_mut(&engine)?, cut))) {
            cut.add_to(replica);
        }
        Ok(())
    };
    tracks::fold(context, reader, names, filters, range, cut, keep).await
}

/// Both are in order of time.
fn add_steps(mut steps: &[SchedulerStep], windows: &mut [Window]) {
    let first = windows.partition_point(|window| steps.first().is_some_and(|step| window.to < step.time));
    for window in &mut windows[first..] {
        let (own, later) = steps.split_at(steps.partition_point(|step| step.time <= window.to));
        for step in own.iter().filter(|step| step.time > window.from) {
            let [_, prefill_tokens, decode_requests, decode_tokens] = step.counts();
            let seconds = step.elapsed_ms().unwrap_or(0.0) / 1000.0;
            let decoding_seconds = seconds * decode_requests;
            // An idle engine of a data-parallel serve runs steps without tokens.
            let count = f64::from(prefill_tokens + decode_tokens > 0.0);
            let sums = if prefill_tokens > 0.0 { &mut window.prompt_steps } else { &mut window.plain_steps };
            sums.add(Steps {
                count,
                seconds: count * seconds,
                prefill_tokens,
                decode_requests,
                decode_tokens,
                decoding_seconds,
            });
        }
        steps = later;
        if steps.is_empty() {
            break;
        }
    }
}
