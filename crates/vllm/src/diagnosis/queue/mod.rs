//! Finds the spells in which requests waited, and gives each one cause, so that no two findings advise against each other.

mod cause;
mod findings;
mod load;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use cause::{Cause, SMALLEST_BUDGET};
use cause::{Ceiling, is_thrashing, scrapes};
pub use findings::{batch_limit_bound, kv_cache_bound, lora_bound, token_budget_bound, unexplained_queue};
pub use load::Load;

use super::life::Life;
use super::observations::{Observations, Replica};
use super::signal::Signal;
use super::spell::{SUSTAINED, Spell, longest, stretches};
use super::stalled;
use super::window::{WAITED_SHARE, Window};
use crate::roles::Role;

/// A queue that comes back within this time is still the same spell.
const PAUSE_MS: i64 = 180_000;

/// One scrape could have caught a passing burst, so its queue must be at least this share of the batch.
const LONE_QUEUE: f64 = 0.5;

/// A queue of that share, and of this many requests, matters once it has lasted this long.
const LONG_QUEUE: f64 = 5.0;
const LONG_QUEUE_MS: i64 = 60_000;

/// A queue this long, and longer than the batch, matters however soon it clears.
const DEEP_QUEUE: f64 = 50.0;

/// The spells that matter, by their cause.
pub struct Queues<'a>(BTreeMap<Cause, Vec<Load<'a>>>);

impl<'a> Queues<'a> {
    pub fn of(job: &'a Observations) -> Self {
        let (mut all, prefills_apart) = (BTreeMap::<Cause, Vec<Load>>::new(), job.prefills_apart());
        for replica in &job.replicas {
            for (cause, loads) in of_replica(replica, prefills_apart) {
                all.entry(cause).or_default().extend(loads);
            }
        }
        Self(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn loads(&self, cause: Cause) -> &[Load<'a>] {
        self.0.get(&cause).map_or(&[], Vec::as_slice)
    }

    /// The spells that `cause` explains, and the one among them in which most requests were present.
    ///
    /// Their numbers must add up, so they are only those with the same limit as the latest.
    pub fn spell(&self, cause: Cause) -> Option<(Spell<'a>, &Load<'a>)> {
        let limit = |load: &Load<'a>| cause.setting().and_then(|name| load.life.setting(name));
        let latest = limit(self.loads(cause).iter().max_by_key(|load| load.all.to)?);
        // The caches of two replicas differ a little.
        let loads = self.loads(cause).iter().filter(|load| cause == Cause::Cache || limit(load) == latest);
        let worst = loads.clone().max_by(|a, b| a.is_seen.cmp(&b.is_seen).then(a.demand().total_cmp(&b.demand())))?;
        let windows = loads.flat_map(|load| load.windows.iter().map(|window| (load.life.replica, *window)));
        Some((Spell::new(windows.collect())?, worst))
    }
}

fn of_replica(replica: &Replica, prefills_apart: bool) -> BTreeMap<Cause, Vec<Load<'_>>> {
    let stalls = stalled::stalls(replica);
    let is_stalled = |window: &Window| {
        stalls.get(stalls.partition_point(|(_, to)| *to < window.to)).is_some_and(|(from, _)| *from < window.to)
    };
    let is_held =
        |window: &&Window| (window.shows_queue() || window.had_waited() || window.evicts()) && !is_stalled(window);
    let is_prefill = replica.role() == Some(Role::Prefill);
    let mut spells = BTreeMap::<Cause, (Vec<Load>, Vec<&Window>)>::new();
    for life in Life::all(replica) {
        let held: Vec<&Window> = life.windows.iter().filter(is_held).collect();
        let ceiling = if held.is_empty() { None } else { Ceiling::of(&life, is_prefill) };
        for windows in held.chunk_by(|a, b| b.from - a.to <= PAUSE_MS) {
            let load = Load::new(life, windows);
            let (loads, all) = spells.entry(cause::of(&load, ceiling, is_prefill || !prefills_apart)).or_default();
            loads.push(load);
            all.extend(windows);
        }
    }
    if spells.is_empty() {
        return BTreeMap::new();
    }

    let whole = Window::of_all(&replica.windows);
    let mut together: Vec<&Window> = spells.values().flat_map(|(_, windows)| windows).copied().collect();
    together.sort_by_key(|window| window.to);
    if spells.values().any(|(_, windows)| matters(windows, &whole)) {
        spells.retain(|_, (_, windows)| matters(windows, &whole));
    } else {
        // Spells that matter only together go by the cause of most of them.
        let most = spells.iter().max_by_key(|(_, (_, windows))| windows.len()).map(|(cause, _)| *cause);
        spells.retain(|cause, _| Some(*cause) == most && matters(&together, &whole));
    }
    spells.into_iter().map(|(cause, (loads, _))| (cause, loads)).collect()
}

/// Whether the waiting in `windows` is more than noise, on a replica whose windows add up to `whole`.
fn matters(windows: &[&Window], whole: &Window) -> bool {
    let all = Window::of_all(windows.iter().copied());
    let sum = |window: &Window, signal| window.level(signal).map_or(0.0, |level| level.sum());
    let reaches = |share: f64, least: f64| {
        windows.iter().any(|window| window.peak(Signal::Waiting) >= least.max(share * window.peak(Signal::Running)))
    };
    let requests = sum(whole, Signal::Running) + sum(whole, Signal::Waiting);
    let is_seen = sum(&all, Signal::Waiting) >= WAITED_SHARE * requests
        && (scrapes(windows.iter().copied()) >= 2.0 || reaches(LONE_QUEUE, 2.0));
    let is_counted = all.had_waited() && all.queue_seconds() >= WAITED_SHARE * whole.request_seconds();
    let lasts = |least_ms: i64, holds: fn(&&Window) -> bool| {
        let own = windows.iter().copied().filter(holds);
        let (from, to) = longest(stretches(own.clone()));
        to - from >= least_ms && own.count() >= 2
    };
    let is_long = |window: &&Window| {
        let least = LONG_QUEUE.max(LONE_QUEUE * window.peak(Signal::Running));
        window.level(Signal::Waiting).is_some_and(|waiting| waiting.mean >= least)
    };
    let lasts = lasts(SUSTAINED.unbroken_ms, |_| true) || lasts(LONG_QUEUE_MS, is_long);
    is_seen || is_counted || lasts || reaches(1.0, DEEP_QUEUE) || is_thrashing(&all, whole.finishes())
}
