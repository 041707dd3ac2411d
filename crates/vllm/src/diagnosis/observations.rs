//! What the rules see of one job: each replica's metrics in windows of time, its processes and its settings.

use finelog_model::time::SCRAPE_SPREAD_MS;

use super::Verdict;
use super::life::SeenSetting;
use super::signal::Signal;
use super::window::Window;
use crate::roles::{self, Role};
use crate::settings::STARTED_AT;

/// A slot holds about two scrapes or more, whose cadence is always a little over the nominal one.
const CADENCES_PER_SLOT: f64 = 1.9;

#[derive(Debug, Clone, Default)]
pub struct Replica {
    pub name: String,
    /// The replica's windows in order of time. Each has at least one scrape.
    pub windows: Vec<Window>,
    /// The replica's scraped processes, in order of their first sample.
    pub processes: Vec<Process>,
    /// In order of their ends.
    pub breaks: Vec<Break>,
    pub settings: Vec<SeenSetting>,
    /// What its histograms had counted since its start, at its last scrape.
    pub lifetime: Window,
}

impl Replica {
    /// The newest process to have reported by the end of `window`.
    pub fn process_in(&self, window: &Window) -> Option<&Process> {
        let later = self.processes.partition_point(|process| process.first <= window.to + SCRAPE_SPREAD_MS);
        self.processes.get(later.saturating_sub(1))
    }

    /// Adds windows from the log. The delta between two distant scrapes tells of the same work as the lines between
    /// them, so of the two only that which covers most of the time is kept.
    pub fn add_logged(&mut self, mut logged: Vec<Window>) {
        logged.iter_mut().for_each(|window| window.is_logged = true);
        let mut is_kept = vec![true; logged.len()];
        for scraped in &mut self.windows {
            let from = scraped.increases.iter().flatten().map(|increase| increase.from).fold(scraped.from, i64::min);
            let position = |time| logged.partition_point(|window| window.to <= time);
            let between = position(from)..position(scraped.to);
            let covered: i64 = logged[between.clone()].iter().map(|window| window.to - window.from).sum();
            match logged[between.clone()].last().filter(|_| 2 * covered >= scraped.to - from) {
                Some(last) => *scraped = Window { levels: scraped.levels, ..Window::new(last.to, scraped.to) },
                None => is_kept[between].fill(false),
            }
        }
        self.windows.extend(logged.into_iter().zip(is_kept).filter_map(|(window, is_kept)| is_kept.then_some(window)));
        self.windows.sort_by_key(|window| window.to);
    }

    /// When its log shows vLLM starting, in no order.
    pub(super) fn logged_starts(&self) -> impl Iterator<Item = i64> {
        self.settings.iter().filter(|seen| seen.setting.name == STARTED_AT).map(|seen| seen.first)
    }

    /// The time of the first scrape after each of its restarts, in order.
    pub(super) fn restarts(&self) -> Vec<i64> {
        let resets = self.breaks.iter().filter(|gap| gap.counter_fell).map(|reset| reset.to);
        let first = self.processes.first().map_or(0, |process| process.first);
        let starts = self.processes.iter().map(|process| process.first).filter(|time| time - first > SCRAPE_SPREAD_MS);
        let mut times: Vec<i64> = resets.chain(starts).collect();
        times.sort_unstable();
        times
    }

    pub(super) fn role(&self) -> Option<Role> {
        let total = |of: fn(&Window) -> f64| self.windows.iter().map(of).sum::<f64>();
        roles::role(total(Window::finishes), total(|window| window.amount(Signal::GeneratedTokens)))
    }
}

/// One vLLM process, as seen in the series that share one resource, model and Ray worker.
#[derive(Debug, Clone, Default)]
pub struct Process {
    /// The process's cluster and task, which stay the same when Ray replaces a replica under a new name.
    pub place: (String, String),
    pub model: String,
    pub through_ray: bool,
    pub first: i64,
    pub last: i64,
    /// The number of intervals between the process's samples.
    pub intervals: f64,
    /// The median length of the intervals between the process's samples.
    pub cadence_ms: Option<f64>,
}

impl Process {
    /// The usual time between the process's scrapes, or `None` if it has fewer than five.
    pub fn usual_interval_ms(&self) -> Option<f64> {
        self.cadence_ms.filter(|_| self.intervals >= 4.0)
    }
}

/// Two neighbouring samples of a series that are unusually far apart, or between which a counter fell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Break {
    pub from: i64,
    pub to: i64,
    pub counter_fell: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Observations {
    pub replicas: Vec<Replica>,
    /// A window holds the scrapes of one stretch of this length. The first begins at the job's first sample.
    pub window_ms: i64,
}

impl Observations {
    pub(super) fn processes(&self) -> impl Iterator<Item = (&Replica, &Process)> {
        self.replicas.iter().flat_map(|replica| replica.processes.iter().map(move |process| (replica, process)))
    }

    pub(super) fn windows(&self) -> impl Iterator<Item = &Window> + Clone {
        self.replicas.iter().flat_map(|replica| &replica.windows)
    }

    /// The times of the first and the last sample.
    pub fn span(&self) -> (i64, i64) {
        let ends = |replica: &Replica| Some((replica.windows.first()?.from, replica.windows.last()?.to));
        self.replicas.iter().filter_map(ends).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
    }

    /// The same in windows of at least `least_ms`, for the rules that need many tokens to go by.
    pub(super) fn in_slots(&self, least_ms: i64) -> Self {
        let cadence = self.processes().filter_map(|(_, process)| process.usual_interval_ms()).fold(0.0, f64::max);
        let own_ms = self.window_ms.max(1);
        let window_ms = (least_ms.max((CADENCES_PER_SLOT * cadence) as i64) + own_ms - 1) / own_ms * own_ms;
        let (origin, _) = self.span();
        let slot = |window: &Window| (window.to - origin) / window_ms;
        let joined = |replica: &Replica| Replica {
            name: replica.name.clone(),
            windows: replica
                .windows
                .chunk_by(|a, b| slot(a) == slot(b) && a.is_logged == b.is_logged)
                .map(Window::of_all)
                .collect(),
            processes: replica.processes.clone(),
            breaks: replica.breaks.clone(),
            settings: replica.settings.clone(),
            lifetime: Window::default(),
        };
        Self { replicas: self.replicas.iter().map(joined).collect(), window_ms }
    }

    pub(super) fn has(&self, signal: Signal) -> bool {
        self.windows().any(|window| window.has(signal))
    }

    /// Whether some of its replicas only prefill, so that the others get their prompts from those.
    pub(super) fn prefills_apart(&self) -> bool {
        let has = |role| self.replicas.iter().any(|replica| replica.role() == Some(role));
        has(Role::Prefill) && has(Role::Generating)
    }

    /// The verdict of a rule that found nothing, which is clear if the job has all of `signals` or did no work.
    pub(super) fn clear_if_it_has(&self, signals: &[Signal]) -> Verdict {
        let missing: Vec<&str> = signals.iter().filter(|signal| !self.has(**signal)).map(|own| own.family()).collect();
        if missing.is_empty() || !self.windows().any(Window::made_progress) {
            Verdict::Clear
        } else {
            Verdict::Needs(missing.join(", "))
        }
    }
}
