//! What the rules see of one job: each replica's metrics in windows of time, and its processes.

use super::Verdict;

/// A stored metric that some rule reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Running,
    Waiting,
    KvCache,
    Preemptions,
    PromptTokens,
    CachedTokens,
    GeneratedTokens,
    AcceptedTokens,
    Finishes,
    Latencies,
    FirstTokens,
    InterTokenGaps,
    InterTokenSeconds,
    TokenPaces,
    TokenPaceSeconds,
}

impl Signal {
    /// Each signal with its canonical name.
    pub const ALL: [(Self, &str); 15] = [
        (Self::Running, "num_requests_running"),
        (Self::Waiting, "num_requests_waiting"),
        (Self::KvCache, "kv_cache_usage_perc"),
        (Self::Preemptions, "num_preemptions_total"),
        (Self::PromptTokens, "prompt_tokens_total"),
        (Self::CachedTokens, "prefix_cache_hits_total"),
        (Self::GeneratedTokens, "generation_tokens_total"),
        (Self::AcceptedTokens, "spec_decode_num_accepted_tokens_total"),
        (Self::Finishes, "request_success_total"),
        (Self::Latencies, "e2e_request_latency_seconds_count"),
        (Self::FirstTokens, "time_to_first_token_seconds_count"),
        (Self::InterTokenGaps, "inter_token_latency_seconds_count"),
        (Self::InterTokenSeconds, "inter_token_latency_seconds_sum"),
        (Self::TokenPaces, "request_time_per_output_token_seconds_count"),
        (Self::TokenPaceSeconds, "request_time_per_output_token_seconds_sum"),
    ];

    pub fn metric(self) -> &'static str {
        Self::ALL.iter().find(|(signal, _)| *signal == self).map_or("", |(_, metric)| metric)
    }

    pub fn is_gauge(self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::KvCache)
    }

    fn family(self) -> &'static str {
        self.metric().trim_end_matches("_count").trim_end_matches("_sum")
    }
}

/// A gauge's samples in one window.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Level {
    pub samples: f64,
    pub above_zero: f64,
    pub mean: f64,
    pub max: f64,
}

/// A counter's deltas in one window, and the time that they cover.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Increase {
    pub amount: f64,
    pub seconds: f64,
}

/// One replica's metrics over a stretch of time that holds a few scrapes.
#[derive(Debug, Clone, Default)]
pub struct Window {
    pub from: i64,
    pub to: i64,
    pub levels: Vec<(Signal, Level)>,
    pub increases: Vec<(Signal, Increase)>,
    /// The inter-token histogram: rising upper bounds, and the gaps at or under each.
    pub gap_buckets: Vec<(f64, f64)>,
}

impl Window {
    pub(super) fn level(&self, signal: Signal) -> Option<Level> {
        self.levels.iter().find(|(own, _)| *own == signal).map(|(_, level)| *level)
    }

    pub(super) fn increase(&self, signal: Signal) -> Option<Increase> {
        self.increases.iter().find(|(own, _)| *own == signal).map(|(_, increase)| *increase)
    }

    /// A counter's increase. Ray omits a counter until its first event, so absence reads as zero.
    pub(super) fn amount(&self, signal: Signal) -> f64 {
        self.increase(signal).map_or(0.0, |increase| increase.amount)
    }

    /// Whether both counters have deltas, and those cover the same scrapes.
    pub(super) fn covers_alike(&self, a: Signal, b: Signal) -> bool {
        self.increase(a).zip(self.increase(b)).is_some_and(|(a, b)| (a.seconds - b.seconds).abs() <= 0.02 * a.seconds)
    }

    /// Finished requests, by whichever of the two counts of them is there.
    pub(super) fn finishes(&self) -> f64 {
        self.amount(Signal::Finishes).max(self.amount(Signal::Latencies))
    }

    pub(super) fn is_busy(&self) -> bool {
        let holds = |signal| self.level(signal).is_some_and(|level| level.max > 0.0);
        holds(Signal::Running) || holds(Signal::Waiting) || self.amount(Signal::GeneratedTokens) > 0.0
    }

    /// Whether requests really waited in this window. One scrape that happened to catch an arrival is not enough.
    pub(super) fn is_queued(&self) -> bool {
        self.level(Signal::Waiting)
            .is_some_and(|waiting| waiting.mean >= 1.0 && waiting.above_zero * 2.0 >= waiting.samples)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Replica {
    pub name: String,
    /// The replica's windows in order of time, without those that hold no sample.
    pub windows: Vec<Window>,
    /// The replica's processes, in order of their first sample.
    pub processes: Vec<Process>,
    pub breaks: Vec<Break>,
}

impl Replica {
    /// The newest process to have reported by the end of `window`.
    pub(super) fn process_in(&self, window: &Window) -> Option<&Process> {
        self.processes.iter().rfind(|process| process.first <= window.to).or(self.processes.first())
    }

    /// Whether the histogram sums of `window` may be Ray's estimates from bucket midpoints.
    pub(super) fn estimates_sums(&self, window: &Window) -> bool {
        self.process_in(window).is_some_and(|process| process.through_ray)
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
}

impl Observations {
    pub(super) fn processes(&self) -> impl Iterator<Item = (&Replica, &Process)> {
        self.replicas.iter().flat_map(|replica| replica.processes.iter().map(move |process| (replica, process)))
    }

    /// The times of the first and the last sample.
    pub fn span(&self) -> (i64, i64) {
        let spans = self.processes().map(|(_, process)| (process.first, process.last));
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
    }

    pub(super) fn has(&self, signal: Signal) -> bool {
        let mut windows = self.replicas.iter().flat_map(|replica| &replica.windows);
        windows.any(|window| window.level(signal).is_some() || window.increase(signal).is_some())
    }

    /// The verdict of a rule that found nothing, which is clear only if the job has all of `signals`.
    pub(super) fn clear_if_it_has(&self, signals: &[Signal]) -> Verdict {
        let missing: Vec<Signal> = signals.iter().copied().filter(|signal| !self.has(*signal)).collect();
        if missing.is_empty() {
            Verdict::Clear
        } else if !self.was_scraped_twice() && !missing.iter().any(|signal| signal.is_gauge()) {
            Verdict::Needs("two scrapes".to_owned())
        } else {
            Verdict::Needs(missing.iter().map(|signal| signal.family()).collect::<Vec<_>>().join(", "))
        }
    }

    pub(super) fn was_scraped_twice(&self) -> bool {
        self.processes().any(|(_, process)| process.intervals > 0.0)
    }
}
