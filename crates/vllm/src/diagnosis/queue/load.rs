//! What a replica had to do during one spell of queueing.

use super::super::life::Life;
use super::super::signal::Signal;
use super::super::window::Window;

/// Advice leaves the cache this full at most, so that running requests can still grow.
pub const SAFE_USAGE: f64 = 0.9;

/// Logged steps stand for a spell if they hold this share of its decoding.
const LOGGED_SHARE: f64 = 0.5;

pub struct Load<'a> {
    pub life: Life<'a>,
    /// The windows whose scrapes found the queue, or else all that tell of it. There is at least one.
    pub windows: Vec<&'a Window>,
    /// All of `windows` as one.
    pub all: Window,
    /// Whether any scrape found the queue. If not, only the counters tell of it.
    pub is_seen: bool,
}

impl<'a> Load<'a> {
    pub fn new(life: Life<'a>, held: &[&'a Window]) -> Self {
        let is_seen = held.iter().any(|window| window.shows_queue());
        let is_kept = |window: &&Window| !is_seen || window.shows_queue() || window.evicts();
        let windows: Vec<&Window> = held.iter().copied().filter(is_kept).collect();
        Self { life, all: Window::of_all(windows.iter().copied()), windows, is_seen }
    }

    /// The mean number of running requests.
    pub fn running(&self) -> Option<f64> {
        if self.is_seen {
            return self.all.busy_mean(Signal::Running);
        }
        self.over_time(self.all.request_seconds() - self.all.queue_seconds()).filter(|running| *running > 0.0)
    }

    /// The most requests that were running or waiting at once, or their mean if no scrape found the queue.
    pub fn demand(&self) -> f64 {
        let at_once = self.windows.iter().map(|window| window.peak(Signal::Running) + window.peak(Signal::Waiting));
        let mean = self.over_time(self.all.request_seconds()).filter(|_| !self.is_seen);
        at_once.chain(mean).fold(0.0, f64::max)
    }

    /// The largest batch that the cache has room for, if its use is known.
    pub fn room(&self) -> Option<f64> {
        let usage = Some(self.all.peak(Signal::KvCache)).filter(|usage| self.is_seen && *usage > 0.0)?;
        Some(SAFE_USAGE * self.all.peak(Signal::Running) / usage)
    }

    /// The batch that would leave no request waiting, as far as `max_num_seqs` allows.
    pub fn wanted_batch(&self) -> f64 {
        self.demand().min(self.life.batch_limit().unwrap_or(f64::INFINITY))
    }

    /// The tokens that a step computed on average.
    ///
    /// Without logged steps, their number is that of the decodes over the requests that shared each step.
    pub fn tokens_per_step(&self) -> Option<f64> {
        let logged = self.all.steps();
        if logged.count > 0.0 && logged.decode_requests >= LOGGED_SHARE * self.all.decodes() {
            return Some((logged.prefill_tokens + logged.decode_tokens) / logged.count);
        }
        let of_window = |window: &&Window| {
            let steps = window.decodes() / window.busy_mean(Signal::Running).filter(|_| window.shows_queue())?;
            Some((window.computed_tokens() + window.amount(Signal::GeneratedTokens), steps))
        };
        let (tokens, steps) = self.windows.iter().filter_map(of_window).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        (steps > 0.0).then(|| tokens / steps)
    }

    /// By Little's law, requests' time over the time that passed is their mean number.
    fn over_time(&self, seconds: f64) -> Option<f64> {
        let passed = self.windows.iter().filter_map(|window| window.increase(Signal::QueueSeconds));
        Some(passed.map(|increase| increase.seconds()).sum::<f64>()).filter(|all| *all > 0.0).map(|all| seconds / all)
    }
}
