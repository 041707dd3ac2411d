//! One replica's metrics and scheduler steps over a stretch of time.

use super::signal::Signal;

/// A queue is too short to matter below this share of the running requests.
const SHORTEST_QUEUE: f64 = 0.05;

/// Finished requests have waited if the queue took this share of their time, and this long on average.
pub const WAITED_SHARE: f64 = 0.1;
const WAITED_SECONDS: f64 = 0.25;

/// Ray rebuilds a sum from the middles of buckets, so a request that never waited adds half of the first bucket.
const RAY_SECONDS_WITHOUT_WAITING: f64 = 0.15;

/// Fewer gaps between tokens than this say little of their distribution.
const MIN_GAPS: f64 = 100.0;

/// A gauge's samples.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Level {
    pub samples: f64,
    pub above_zero: f64,
    pub mean: f64,
    pub max: f64,
}

impl Level {
    pub fn pool(self, other: Self) -> Self {
        let samples = self.samples + other.samples;
        let mean = (self.sum() + other.sum()) / samples;
        Self { samples, above_zero: self.above_zero + other.above_zero, mean, max: self.max.max(other.max) }
    }

    pub(super) fn sum(self) -> f64 {
        self.mean * self.samples
    }

    /// The mean of the samples above zero, since an idle moment says nothing of the load.
    pub(super) fn busy_mean(self) -> Option<f64> {
        (self.above_zero > 0.0).then(|| self.sum() / self.above_zero)
    }

    pub(super) fn is_never_zero(self) -> bool {
        self.above_zero == self.samples
    }
}

/// A sum of a counter's deltas, and the times of the samples before the first and at the last.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Increase {
    pub amount: f64,
    pub from: i64,
    pub to: i64,
}

impl Increase {
    pub(super) fn seconds(self) -> f64 {
        (self.to - self.from) as f64 / 1000.0
    }
}

/// Sums over logged scheduler steps of one kind.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Steps {
    pub count: f64,
    pub seconds: f64,
    pub prefill_tokens: f64,
    pub decode_requests: f64,
    pub decode_tokens: f64,
    /// The time that decoding requests spent in these steps, all added up.
    pub decoding_seconds: f64,
}

impl Steps {
    pub fn add(&mut self, more: Self) {
        self.count += more.count;
        self.seconds += more.seconds;
        self.prefill_tokens += more.prefill_tokens;
        self.decode_requests += more.decode_requests;
        self.decode_tokens += more.decode_tokens;
        self.decoding_seconds += more.decoding_seconds;
    }
}

/// It runs from the scrape before its first to its last, so a window of one scrape has the deltas that led up to it.
#[derive(Debug, Clone, Default)]
pub struct Window {
    pub from: i64,
    pub to: i64,
    /// Whether it comes from the log's status lines, and not from scrapes.
    pub is_logged: bool,
    /// Ray omits a counter until its first event, and may estimate a histogram's sum from the middles of its buckets.
    pub is_through_ray: bool,
    pub(super) levels: [Option<Level>; Signal::GAUGES],
    pub(super) increases: [Option<Increase>; Signal::ALL.len() - Signal::GAUGES],
    /// The inter-token histogram: rising upper bounds, and the gaps at or under each.
    pub(super) gap_buckets: Vec<(f64, f64)>,
    /// The steps that only decode.
    pub plain_steps: Steps,
    /// The steps that work on a prompt.
    pub prompt_steps: Steps,
}

impl Window {
    pub fn new(from: i64, to: i64) -> Self {
        Self { from, to, ..Self::default() }
    }

    /// All of `windows` as one. They are in order of time.
    pub(super) fn of_all<'a>(windows: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut windows = windows.into_iter();
        let mut all = windows.next().cloned().unwrap_or_default();
        for window in windows {
            all.to = window.to;
            all.is_logged &= window.is_logged;
            all.is_through_ray |= window.is_through_ray;
            for (signal, _) in Signal::ALL {
                window.level(signal).into_iter().for_each(|level| all.add_level(signal, level));
                window.increase(signal).into_iter().for_each(|increase| all.add_increase(signal, increase));
            }
            window.gap_buckets.iter().for_each(|(le, gaps)| all.add_gaps(*le, *gaps));
            all.plain_steps.add(window.plain_steps);
            all.prompt_steps.add(window.prompt_steps);
        }
        all
    }

    pub fn add_level(&mut self, signal: Signal, level: Level) {
        if let Some(own) = self.levels.get_mut(signal as usize) {
            *own = Some(own.map_or(level, |own| own.pool(level)));
        }
    }

    pub fn add_increase(&mut self, signal: Signal, more: Increase) {
        if let Some(position) = (signal as usize).checked_sub(Signal::GAUGES) {
            let own = self.increases[position].get_or_insert(Increase { amount: 0.0, ..more });
            *own =
                Increase { amount: own.amount + more.amount, from: own.from.min(more.from), to: own.to.max(more.to) };
        }
    }

    pub fn add_gaps(&mut self, le: f64, gaps: f64) {
        let position = self.gap_buckets.partition_point(|(bound, _)| *bound < le);
        match self.gap_buckets.get_mut(position) {
            Some((bound, sum)) if *bound == le => *sum += gaps,
            _ => self.gap_buckets.insert(position, (le, gaps)),
        }
    }

    pub(super) fn level(&self, signal: Signal) -> Option<Level> {
        *self.levels.get(signal as usize)?
    }

    pub(super) fn increase(&self, signal: Signal) -> Option<Increase> {
        self.increases[(signal as usize).checked_sub(Signal::GAUGES)?]
    }

    pub(super) fn has(&self, signal: Signal) -> bool {
        self.level(signal).is_some() || self.increase(signal).is_some()
    }

    /// A gauge's highest sample, or zero.
    pub(super) fn peak(&self, signal: Signal) -> f64 {
        self.level(signal).map_or(0.0, |level| level.max)
    }

    pub(super) fn busy_mean(&self, signal: Signal) -> Option<f64> {
        self.level(signal)?.busy_mean()
    }

    /// A counter's increase. Ray omits a counter until its first event, so absence reads as zero.
    pub(super) fn amount(&self, signal: Signal) -> f64 {
        self.increase(signal).map_or(0.0, |increase| increase.amount)
    }

    /// A counter's increase per second. For a sum of seconds, Little's law makes that a mean number of requests.
    pub(super) fn rate(&self, signal: Signal) -> Option<f64> {
        self.increase(signal).filter(|increase| increase.to > increase.from).map(|own| own.amount / own.seconds())
    }

    /// Whether both counters have deltas, and those cover the same scrapes.
    pub(super) fn covers_alike(&self, a: Signal, b: Signal) -> bool {
        let seconds = |signal| self.increase(signal).map(Increase::seconds);
        seconds(a).zip(seconds(b)).is_some_and(|(a, b)| (a - b).abs() <= 0.02 * a)
    }

    /// Finished requests, by whichever of the two counts of them is there.
    pub(super) fn finishes(&self) -> f64 {
        self.amount(Signal::Finishes).max(self.amount(Signal::Latencies))
    }

    /// The prompt tokens that came from no cache, as far as the serve forwards its hits.
    pub(super) fn computed_tokens(&self) -> f64 {
        let hits = self.amount(Signal::LocalHits) + self.amount(Signal::RemoteHits);
        (self.amount(Signal::PromptTokens) - hits.max(self.amount(Signal::CachedTokens))).max(0.0)
    }

    /// The computed prompt tokens for each generated token.
    pub(super) fn prompt_ratio(&self) -> f64 {
        let generated = self.amount(Signal::GeneratedTokens);
        if generated > 0.0 { self.computed_tokens() / generated } else { 0.0 }
    }

    /// How often a decoding request was in a step. Without speculative decoding, it gains one token each time.
    ///
    /// It is of the time that the token counter covers, also where scrapes were cut before their histograms.
    pub(super) fn decodes(&self) -> f64 {
        let (gaps, tokens) = (Signal::InterTokenGaps, Signal::GeneratedTokens);
        match self.rate(gaps).zip(self.increase(tokens)) {
            Some((rate, counted)) if !self.covers_alike(gaps, tokens) => rate * counted.seconds(),
            _ => self.amount(if self.has(gaps) { gaps } else { tokens }),
        }
    }

    /// The mean time between two tokens of a request, if the window has enough of them.
    pub(super) fn mean_gap(&self) -> Option<f64> {
        let (gaps, seconds) = (self.amount(Signal::InterTokenGaps), self.amount(Signal::InterTokenSeconds));
        (gaps >= MIN_GAPS && seconds > 0.0).then(|| seconds / gaps)
    }

    pub(super) fn steps(&self) -> Steps {
        let mut all = self.plain_steps;
        all.add(self.prompt_steps);
        all
    }

    /// Whether any of its scrapes found a request.
    pub(super) fn shows_requests(&self) -> bool {
        self.peak(Signal::Running) > 0.0 || self.peak(Signal::Waiting) > 0.0
    }

    /// Whether it took running requests out of the cache.
    pub(super) fn evicts(&self) -> bool {
        self.amount(Signal::Preemptions) > 0.0 || self.peak(Signal::Swapped) > 0.0
    }

    pub(super) fn made_progress(&self) -> bool {
        self.amount(Signal::GeneratedTokens) + self.amount(Signal::PromptTokens) + self.finishes() > 0.0
    }

    pub(super) fn is_busy(&self) -> bool {
        self.shows_requests() || self.made_progress()
    }

    /// Whether its scrapes found a queue that is long enough to matter.
    pub(super) fn shows_queue(&self) -> bool {
        let running = self.level(Signal::Running).map_or(0.0, |running| running.mean);
        self.level(Signal::Waiting).is_some_and(|waiting| waiting.mean >= f64::max(0.5, SHORTEST_QUEUE * running))
    }

    /// The time that the requests which finished in it had spent in the queue.
    pub(super) fn queue_seconds(&self) -> f64 {
        let excess = if self.is_through_ray { RAY_SECONDS_WITHOUT_WAITING } else { 0.0 };
        (self.amount(Signal::QueueSeconds) - excess * self.amount(Signal::QueueTimes)).max(0.0)
    }

    /// The time that those requests took in all.
    pub(super) fn request_seconds(&self) -> f64 {
        self.amount(Signal::LatencySeconds).max(self.queue_seconds() + self.amount(Signal::InterTokenSeconds))
    }

    /// Whether the requests that finished in it had waited long enough to matter, whatever the scrapes found.
    pub(super) fn had_waited(&self) -> bool {
        let least = f64::max(WAITED_SHARE * self.request_seconds(), WAITED_SECONDS * self.amount(Signal::QueueTimes));
        least > 0.0 && self.queue_seconds() >= least
    }
}
