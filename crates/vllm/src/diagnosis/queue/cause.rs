//! Names the one limit that kept requests waiting in a spell.
//!
//! In each step, vLLM's scheduler takes waiting requests until the batch is full, the step's tokens are spent, or the
//! cache has no room. It passes over those whose adapter has no slot, or whose KV blocks have not arrived. So a request
//! that still waits met one of these, and each leaves its own trace.

use std::collections::BTreeMap;

use super::super::life::Life;
use super::super::signal::Signal;
use super::super::window::Window;
use super::load::Load;
use crate::settings::{KV_CACHE_TOKENS, MAX_LORAS, MAX_NUM_BATCHED_TOKENS, MAX_NUM_SEQS};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Cache,
    BatchLimit,
    TokenBudget,
    /// The steps are full of prompts, and a larger budget would only make them longer.
    Prompts,
    Adapters,
    Deferred,
    Unknown,
}

impl Cause {
    /// The setting that sets the limit.
    pub fn setting(self) -> Option<&'static str> {
        match self {
            Self::Cache => Some(KV_CACHE_TOKENS),
            Self::BatchLimit => Some(MAX_NUM_SEQS),
            Self::TokenBudget => Some(MAX_NUM_BATCHED_TOKENS),
            Self::Adapters => Some(MAX_LORAS),
            Self::Prompts | Self::Deferred | Self::Unknown => None,
        }
    }
}

/// Preemptions decide a spell from this number, and from this share of its finished requests. So do as many scrapes
/// that find swapped requests.
const PREEMPTIONS: f64 = 3.0;
const PREEMPTED_SHARE: f64 = 0.01;

const FULL_CACHE: f64 = 0.97;
const NEARLY_FULL_CACHE: f64 = 0.9;

/// A cache that is short in this share of the scrapes decides, since raising any other limit would fill it for good.
const SHORT_CACHE_SHARE: f64 = 0.25;

/// The gauge is read after a step's finished requests have left, so a full batch shows a little under its limit. A limit
/// that is only inferred must be met more closely, and a small one exactly.
const UNDER_KNOWN_LIMIT: Slack = Slack { share: 0.06, one_from: 4.0 };
const UNDER_CEILING: Slack = Slack { share: 0.02, one_from: 8.0 };

/// In a window of several scrapes, the batch must also average this share of the limit while requests wait.
const MEAN_OF_LIMIT: f64 = 0.85;

/// If no scrape found the queue, the batch must average this share of the limit, idle moments included.
const UNSEEN_MEAN_OF_LIMIT: f64 = 0.7;

/// Steps are full from this share of the budget. Beyond the other, the estimate must include cached tokens.
const FULL_STEPS: f64 = 0.85;
const OVERFULL_STEPS: f64 = 1.15;

/// The smallest budget that vLLM has chosen by itself, and the smallest since its V1 engine.
const SMALLEST_OLD_BUDGET: f64 = 512.0;
pub const SMALLEST_BUDGET: f64 = 2048.0;

const SATURATED_PROMPT_RATIO: f64 = 8.0;
const SATURATED_GAP_SECONDS: f64 = 0.05;

#[derive(Clone, Copy)]
struct Slack {
    share: f64,
    /// From this limit up, the slack is at least one request.
    one_from: f64,
}

/// A number of running requests that a life never passes.
#[derive(Clone, Copy)]
pub struct Ceiling {
    requests: f64,
    slack: Slack,
    /// Whether `max_num_seqs` gives it, or else the scrapes.
    is_set: bool,
}

impl Ceiling {
    /// The setting, or else the most that ever ran, if most scrapes that found a queue also found about that many.
    ///
    /// A prefill replica runs as many requests as have prompts that fit a step, so its flat batch shows no limit.
    pub fn of(life: &Life, is_prefill: bool) -> Option<Self> {
        if let Some(requests) = life.batch_limit() {
            return Some(Self { requests, slack: UNDER_KNOWN_LIMIT, is_set: true });
        }
        let ceiling = Self { requests: life.most_running, slack: UNDER_CEILING, is_set: false };
        let with_room = life.windows.iter().filter(|window| is_telling(window) && !cache_is_full(window));
        let pinned = scrapes(with_room.clone().filter(|window| window.has(Signal::KvCache) && ceiling.holds(window)));
        let is_slots = life.adapter_slots() == Some(ceiling.requests) && life.can_fill_slots(ceiling.requests);
        (!is_prefill && !is_slots && pinned >= 2.0 && pinned > 0.5 * scrapes(with_room)).then_some(ceiling)
    }

    fn holds(self, window: &Window) -> bool {
        let Some((running, waiting)) = window.level(Signal::Running).zip(window.level(Signal::Waiting)) else {
            return false;
        };
        let one = if self.requests >= self.slack.one_from { 1.0 } else { 0.0 };
        let least = self.requests - f64::max(one, self.slack.share * self.requests);
        running.max >= least && running.sum() >= MEAN_OF_LIMIT * least * waiting.above_zero
    }

    /// People set round limits, and a limit is met exactly. A batch that the token budget holds is neither, but by chance.
    fn looks_chosen(self, load: &Load) -> bool {
        let exact = load.windows.iter().copied().filter(|window| window.peak(Signal::Running) == self.requests);
        self.requests % 8.0 == 0.0 && scrapes(exact) >= 0.5 * scrapes(load.windows.iter().copied())
    }
}

pub fn is_thrashing(window: &Window, finishes: f64) -> bool {
    window.amount(Signal::Preemptions) >= PREEMPTIONS.max(PREEMPTED_SHARE * finishes)
        || window.level(Signal::Swapped).is_some_and(|swapped| swapped.above_zero >= PREEMPTIONS)
}

/// `computes_prompts` is false for a decode replica, whose prompt tokens all come from another.
pub fn of(load: &Load, ceiling: Option<Ceiling>, computes_prompts: bool) -> Cause {
    if is_thrashing(&load.all, load.all.finishes()) {
        return Cause::Cache;
    }
    if !load.is_seen {
        let filled = load.life.batch_limit().zip(load.running());
        let is_full = filled.is_some_and(|(limit, running)| running >= UNSEEN_MEAN_OF_LIMIT * limit);
        return if is_full && !load.all.evicts() { Cause::BatchLimit } else { Cause::Unknown };
    }
    let tokens = load.tokens_per_step().filter(|_| computes_prompts);
    let may_be_budget = tokens.is_some_and(|tokens| is_like_a_budget(tokens, &load.life));
    let ceiling = ceiling.filter(|ceiling| ceiling.is_set || !may_be_budget || ceiling.looks_chosen(load));
    let with_room = with_room_in_batch_and_cache(load, tokens, computes_prompts);
    let of_window = |window: &Window| {
        let share = |part, whole| Some(window.level(part)?.sum() / window.level(whole)?.sum());
        if share(Signal::Deferred, Signal::Waiting).is_some_and(|deferred| deferred >= 0.5) {
            Cause::Deferred
        } else if !window.evicts() && ceiling.is_some_and(|ceiling| ceiling.is_set && ceiling.holds(window)) {
            Cause::BatchLimit
        } else if cache_is_full(window) {
            Cause::Cache
        } else if ceiling.is_some_and(|ceiling| ceiling.holds(window)) {
            Cause::BatchLimit
        } else if window.peak(Signal::KvCache) >= NEARLY_FULL_CACHE {
            Cause::Cache
        } else if window.has(Signal::KvCache) {
            with_room
        } else {
            Cause::Unknown
        }
    };

    let mut votes = BTreeMap::<Cause, f64>::new();
    for window in load.windows.iter().filter(|window| is_telling(window)) {
        *votes.entry(of_window(window)).or_default() += scrapes([*window]);
    }
    let all: f64 = votes.values().sum();
    let wins = |cause: Cause, votes: f64| votes >= all * if cause == Cause::Cache { SHORT_CACHE_SHARE } else { 0.5 };
    votes.into_iter().find(|(cause, votes)| wins(*cause, *votes)).map_or(Cause::Unknown, |(cause, _)| cause)
}

fn with_room_in_batch_and_cache(load: &Load, tokens: Option<f64>, computes_prompts: bool) -> Cause {
    let (life, all) = (&load.life, &load.all);
    let budget = life.number(MAX_NUM_BATCHED_TOKENS);
    let is_saturated = all.prompt_ratio() >= SATURATED_PROMPT_RATIO
        && all.mean_gap().is_some_and(|gap| gap >= SATURATED_GAP_SECONDS)
        && budget.is_none_or(|budget| budget >= SMALLEST_BUDGET);
    if computes_prompts && is_saturated {
        return Cause::Prompts;
    }
    let Some(fill) = tokens.map(|tokens| tokens / budget.unwrap_or(SMALLEST_BUDGET)) else { return Cause::Unknown };
    let fills_slots = life.can_fill_slots(all.peak(Signal::Running));
    let is_only_candidate = life.batch_limit().is_some() && !fills_slots;
    match fill {
        ..FULL_STEPS if fills_slots => Cause::Adapters,
        FULL_STEPS.. if budget.is_some() && (fill <= OVERFULL_STEPS || is_only_candidate) => Cause::TokenBudget,
        _ => Cause::Unknown,
    }
}

/// Whether steps of so many tokens are at the budget, or, if that is unknown, at a power of two as budgets usually are.
fn is_like_a_budget(tokens: f64, life: &Life) -> bool {
    match life.number(MAX_NUM_BATCHED_TOKENS) {
        Some(budget) => (FULL_STEPS..=OVERFULL_STEPS).contains(&(tokens / budget)),
        None => {
            let nearest = tokens.log2().round().exp2();
            nearest >= SMALLEST_OLD_BUDGET && (tokens / nearest - 1.0).abs() <= 0.1
        }
    }
}

/// A scrape with a queue and nothing running fell between two batches, and says nothing of their size.
fn is_telling(window: &Window) -> bool {
    window.shows_queue() && window.level(Signal::Running).is_none_or(|running| running.max > 0.0)
}

fn cache_is_full(window: &Window) -> bool {
    // With few and long requests, the next one doesn't fit long before the cache looks full.
    let with_one_more = window.busy_mean(Signal::KvCache).zip(window.busy_mean(Signal::Running));
    window.evicts()
        || window.peak(Signal::KvCache) >= FULL_CACHE
        || with_one_more.is_some_and(|(usage, running)| usage + usage / running >= 1.0)
}

/// How many scrapes of `windows` found requests waiting.
pub fn scrapes<'a>(windows: impl IntoIterator<Item = &'a Window>) -> f64 {
    windows.into_iter().filter_map(|window| window.level(Signal::Waiting)).map(|waiting| waiting.above_zero).sum()
}
