//! The same work takes much longer than it did earlier.
//!
//! A step has a fixed cost, which is to read the weights, and a cost for each request, each token and the cache in use.
//! So more work makes a step longer, but by less than in proportion. What a step takes beyond that is a slowdown.

use super::Finding;
use super::observations::{Observations, Replica};
use super::signal::Signal;
use super::spell::{SUSTAINED, Spell};
use super::window::Window;
use super::wording::{amount, milliseconds};

pub const SLOT_MS: i64 = 30_000;

/// A step must be this many times as long as an earlier one, and this many times what its work explains.
const SLOWER: f64 = 2.5;
const UNEXPLAINED: f64 = 1.25;

/// A time that is worked out from a gauge's few samples needs this much more.
const GAUGE_MARGIN: f64 = 1.5;

/// The fixed cost of a step is taken to be at least that of this many requests or tokens, or of this share of the cache.
const FIXED_REQUESTS: f64 = 16.0;
const FIXED_TOKENS: f64 = 128.0;
const FIXED_CACHE: f64 = 0.05;

/// An engine that makes this many times its earlier tokens a second is busier, and not slower.
const BUSIER: f64 = 1.25;

const FEWEST_STEPS: f64 = 10.0;
/// Few, since the slower an engine is, the fewer it has.
const FEWEST_DECODES: f64 = 10.0;

/// A window is held against at most this many earlier ones, and must be slower than this share of them.
const REFERENCES: usize = 32;
const FASTER_SHARE: f64 = 0.1;

const SHORTEST_MS: i64 = 60_000;

const ADVICE: &str = "No limit of vLLM's explains it. Look for other work on the host or its GPUs, for throttling by heat \
                      or power, and for requests that cost more than their tokens, such as images or structured output.";

/// A window's usual step.
#[derive(Clone, Copy)]
struct Step {
    seconds: f64,
    requests: f64,
    tokens: f64,
    cache: f64,
    margin: f64,
}

/// What each way of measuring gives: the logged steps without prompts, and the metrics.
type Measures = [Option<Step>; 2];

/// `job` is in slots of [`SLOT_MS`].
pub fn check(job: &Observations) -> Option<Finding> {
    let slow: Vec<Vec<Option<(Step, Step)>>> = job.replicas.iter().map(slow_windows).collect();
    let mut verdicts = slow.iter().flatten();
    let spell = Spell::lasting(SUSTAINED, job, |_, _| verdicts.next().is_some_and(Option::is_some))?;
    let mut pairs: Vec<&(Step, Step)> = slow.iter().flatten().flatten().collect();
    pairs.sort_by(|a, b| (a.0.seconds / a.1.seconds).total_cmp(&(b.0.seconds / b.1.seconds)));
    let (now, earlier) = pairs.get(pairs.len() / 2)?;
    let facts = format!(
        "A step took {} for {} requests, where it had taken {} for {}",
        milliseconds(now.seconds),
        amount(now.requests),
        milliseconds(earlier.seconds),
        amount(earlier.requests),
    );
    let finding = spell.found(&facts, ADVICE);
    (finding.during.1 - finding.during.0 >= SHORTEST_MS).then_some(finding)
}

/// For each window that is slow, its step and an earlier one.
fn slow_windows(replica: &Replica) -> Vec<Option<(Step, Step)>> {
    let (mut earlier, mut model) = (Vec::<Measures>::new(), None);
    let judge = |window: &Window| {
        let own_model = replica.process_in(window).map(|process| &process.model);
        if std::mem::replace(&mut model, own_model) != own_model {
            earlier.clear();
        }
        // Work that is done again after a preemption is in no count of tokens.
        if window.evicts() {
            return None;
        }
        let own = [of_logged_steps(window), of_metrics(window)];
        // The mean batch of a window with idle moments is less than the batch of its steps.
        let is_steady = window.level(Signal::Running).is_some_and(|running| running.is_never_zero());
        let references = earlier.iter().step_by(earlier.len().div_ceil(REFERENCES).max(1));
        let faster = references.clone().filter_map(|other| {
            let pair = own.iter().zip(other).find_map(|(own, other)| own.zip(*other))?;
            is_slower(pair.0, pair.1).then_some(pair)
        });
        let is_slow = is_steady && faster.clone().count() as f64 >= FASTER_SHARE * references.count() as f64;
        let slow = faster.min_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)).filter(|_| is_slow);
        if slow.is_none() && own.iter().any(Option::is_some) {
            earlier.push(own);
        }
        slow
    };
    replica.windows.iter().map(judge).collect()
}

fn is_slower(now: Step, earlier: Step) -> bool {
    let growth = |fixed: f64, of: fn(Step) -> f64| (fixed + of(now)) / (fixed + of(earlier));
    let explained = growth(FIXED_REQUESTS, |step| step.requests)
        .max(growth(FIXED_TOKENS, |step| step.tokens))
        .max(growth(FIXED_CACHE, |step| step.cache));
    let slower = now.seconds / earlier.seconds / now.margin.max(earlier.margin);
    slower >= SLOWER.max(UNEXPLAINED * explained) && now.requests / earlier.requests <= BUSIER * slower
}

fn of_logged_steps(window: &Window) -> Option<Step> {
    let steps = Some(window.plain_steps).filter(|steps| steps.count >= FEWEST_STEPS && steps.seconds > 0.0)?;
    Some(Step {
        seconds: steps.seconds / steps.count,
        requests: steps.decode_requests / steps.count,
        tokens: steps.decode_tokens / steps.count,
        cache: window.busy_mean(Signal::KvCache).unwrap_or_default(),
        margin: 1.0,
    })
}

fn of_metrics(window: &Window) -> Option<Step> {
    let running = window.level(Signal::Running).filter(|_| window.decodes() >= FEWEST_DECODES)?;
    let gaps = window.increase(Signal::InterTokenGaps).map_or(window.decodes(), |gaps| gaps.amount);
    let gap = window.increase(Signal::InterTokenSeconds).map(|seconds| seconds.amount / gaps);
    let (seconds, requests, margin) = match gap.filter(|_| !window.is_through_ray) {
        Some(gap) => (gap, window.rate(Signal::InterTokenSeconds)?.max(running.busy_mean().unwrap_or(1.0)), 1.0),
        None if running.is_never_zero() && running.samples >= 2.0 => {
            let seconds = window.increase(Signal::GeneratedTokens)?.seconds();
            (running.mean * seconds / window.decodes(), running.mean, GAUGE_MARGIN)
        }
        None => return None,
    };
    let tokens = requests * (window.computed_tokens() + window.amount(Signal::GeneratedTokens)) / window.decodes();
    let cache = window.busy_mean(Signal::KvCache).unwrap_or_default();
    (seconds > 0.0).then_some(Step { seconds, requests, tokens, cache, margin })
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    /// From the tenth minute on, so many requests run at so many seconds a token.
    fn later(running: f64, gap: f64) -> Option<Finding> {
        check(&serve(1, |_, minute, window| {
            if minute >= 10 {
                let tokens = running * 60.0 / gap;
                window.hold(Signal::Running, running);
                window.add(Signal::InterTokenSeconds, running * 60.0);
                window.add(Signal::InterTokenGaps, tokens);
                window.add(Signal::GeneratedTokens, tokens);
                window.add(Signal::PromptTokens, 2.0 * tokens);
            }
        }))
    }

    #[test]
    fn the_same_batch_in_four_times_the_time() {
        let finding = later(20.0, 0.16).unwrap();
        assert!(finding.evidence.starts_with("A step took 160 ms for 20 requests, where it had taken 40 ms for 20"));
        assert_eq!(finding.during, (10 * MINUTE, 20 * MINUTE));
    }

    #[test]
    fn a_batch_that_grew_because_the_same_arrivals_take_longer() {
        assert!(later(80.0, 0.16).is_some());
    }

    #[test]
    fn an_engine_so_slow_that_it_makes_few_tokens() {
        assert!(later(2.0, 1.5).is_some());
    }

    #[test]
    fn neither_a_larger_batch_nor_a_small_change_is_one() {
        assert_eq!(later(200.0, 0.16), None);
        assert_eq!(later(20.0, 0.09), None);
    }
}
