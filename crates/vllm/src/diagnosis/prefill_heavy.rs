//! Prompt work stalls decoding.
//!
//! A step that carries a chunk of a prompt delays the next token of every decoding request. Logged steps show that
//! directly. In the inter-token histogram it shows as a second, slower group. When every step carries one there is only
//! the slow group, and then requests also wait.

use std::collections::HashSet;

use super::Verdict;
use super::life::Life;
use super::observations::{Observations, Replica};
use super::queue::{Cause, Queues, SMALLEST_BUDGET};
use super::signal::Signal;
use super::spell::{SUSTAINED, Spell};
use super::window::Window;
use super::wording::{amount, list, milliseconds, percent, whole};
use crate::settings::{ENABLE_PREFIX_CACHING, MAX_NUM_BATCHED_TOKENS};

/// A window counts as stalled by prompts only from this many uncached prompt tokens for each generated token.
const PROMPT_RATIO: f64 = 4.0;
const STALLED_SHARE: f64 = 0.4;

/// The quantile of the gaps between tokens that stands for a step without prompt work.
const UNSTALLED_QUANTILE: f64 = 0.05;

/// Prompts are taken to be read in chunks of at least this many tokens, which bounds the number of steps that they stall.
const SMALLEST_CHUNK: f64 = 512.0;

/// Logged steps without prompts show the time of an unstalled step from this number up.
const FEWEST_PLAIN_STEPS: f64 = 10.0;

/// Whether the replica ever has so much prompt work that the rule reads its histogram of gaps, which is the costliest.
pub fn needs_gap_buckets(replica: &Replica) -> bool {
    let is_heavy = |window: &Window| window.computed_tokens() >= PROMPT_RATIO * window.amount(Signal::GeneratedTokens);
    replica.windows.iter().any(|window| window.computed_tokens() > 0.0 && is_heavy(window))
}

/// `job` is in slots of a minute.
pub fn check(job: &Observations, queues: &Queues) -> Verdict {
    if job.prefills_apart() {
        return Verdict::Clear;
    }
    // The advice for those is the opposite.
    let short_of_budget: HashSet<&str> =
        queues.loads(Cause::TokenBudget).iter().map(|load| load.life.replica.name.as_str()).collect();
    let stalled = Spell::lasting(SUSTAINED, job, |replica, window| {
        stalled_share(window) >= STALLED_SHARE && !short_of_budget.contains(replica.name.as_str())
    });
    let (spell, effect) = match (stalled, queues.spell(Cause::Prompts)) {
        (Some(spell), _) => {
            let decoding = |window: &Window| window.amount(Signal::InterTokenSeconds);
            let lost: f64 = spell.windows().map(|(_, window)| stalled_share(window) * decoding(window)).sum();
            let effect = format!("about {} of decoding time lost in stalls", percent(lost / decoding(spell.all())));
            (spell, effect)
        }
        (None, Some((spell, _))) => {
            let waiting = amount(spell.all().busy_mean(Signal::Waiting).unwrap_or_default());
            (spell, format!("{waiting} requests waiting per replica"))
        }
        (None, None) if job.windows().any(|window| window.prompt_ratio() >= PROMPT_RATIO) => {
            return job.clear_if_it_has(&[Signal::InterTokenGaps]);
        }
        (None, None) => return job.clear_if_it_has(&[Signal::PromptTokens, Signal::GeneratedTokens]),
    };
    let all = spell.all();
    let knows_hits = [Signal::CachedTokens, Signal::LocalHits].into_iter().any(|signal| all.has(signal));
    let facts = format!(
        "{} {}prompt tokens per generated token, about {} between tokens, {effect}",
        amount(all.prompt_ratio()),
        if knows_hits { "uncached " } else { "" },
        milliseconds(all.mean_gap().unwrap_or_default()),
    );
    Verdict::Found(spell.found(&facts, advice(&spell)))
}

fn advice(spell: &Spell) -> String {
    let life = spell.windows().last().and_then(|(replica, window)| {
        Life::all(replica).into_iter().find(|life| life.windows.last().is_some_and(|last| last.to >= window.to))
    });
    let budget = match life.and_then(|life| life.number(MAX_NUM_BATCHED_TOKENS)) {
        Some(budget) if budget < SMALLEST_BUDGET => String::new(),
        Some(budget) => format!(
            "Lower --max-num-batched-tokens from {} to about {} for smoother decoding, at the cost of later first tokens. ",
            whole(budget),
            whole(budget / 4.0)
        ),
        None => "Lower --max-num-batched-tokens for smoother decoding, at the cost of later first tokens. ".to_owned(),
    };
    let sharing = match life.and_then(|life| life.setting(ENABLE_PREFIX_CACHING)) {
        Some("false") => "turn on --enable-prefix-caching",
        _ => "put the text that prompts share at their start",
    };
    format!(
        "{budget}To do less prompt work here, {}.",
        list([sharing, "add replicas", "move prefill to its own"], "or")
    )
}

/// The share of decoding time that was lost to prompts: the time that stalled steps took beyond an unstalled one.
pub fn stalled_share(window: &Window) -> f64 {
    if window.prompt_ratio() < PROMPT_RATIO || window.mean_gap().is_none() {
        return 0.0;
    }
    let (plain, prompts) = (window.plain_steps, window.prompt_steps);
    if plain.count < FEWEST_PLAIN_STEPS || plain.decoding_seconds <= 0.0 {
        return estimated_share(window);
    }
    let unstalled = plain.decoding_seconds / plain.decode_requests;
    (prompts.decoding_seconds - unstalled * prompts.decode_requests).max(0.0) / window.steps().decoding_seconds
}

/// The same from the midpoints of the histogram's buckets.
fn estimated_share(window: &Window) -> f64 {
    // Two processes with different bounds don't add up to one histogram.
    let buckets = Some(&window.gap_buckets).filter(|buckets| buckets.is_sorted_by_key(|(_, gaps)| *gaps));
    let Some(&(_, gaps)) = buckets.and_then(|buckets| buckets.last()) else { return 0.0 };
    // A chunk of a prompt delays the requests that decode when it comes, which are their mean number. So only that many
    // of the longest gaps are put down to prompts.
    let chunks = window.amount(Signal::FirstTokens).max(window.computed_tokens() / SMALLEST_CHUNK);
    let innocent = gaps - chunks * window.rate(Signal::InterTokenSeconds).unwrap_or_default();
    let (mut lower, mut below) = (0.0, 0.0);
    let (mut unstalled, mut seconds, mut lost) = (None, 0.0, 0.0);
    for &(upper, at_most) in &window.gap_buckets {
        let middle = if upper.is_finite() { (lower + upper) / 2.0 } else { lower };
        seconds += (at_most - below) * middle;
        match unstalled {
            // A gap in the next bucket may be only just longer, so a stall starts at twice the unstalled bound.
            Some(bound) if lower >= 2.0 * bound => lost += (at_most - innocent.max(below)).max(0.0) * (middle - bound),
            None if at_most >= UNSTALLED_QUANTILE * gaps => unstalled = Some(upper),
            _ => {}
        }
        (lower, below) = (upper, at_most);
    }
    if seconds > 0.0 { lost / seconds } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::super::window::Steps;
    use super::*;

    fn check(job: &Observations) -> Verdict {
        super::check(job, &Queues::of(job))
    }

    /// A fifth of the gaps take 300 ms instead of 37.5 ms, which loses 50 of every 90 ms.
    fn stall(window: &mut Window) {
        window.gap_buckets = vec![(0.025, 0.0), (0.05, 24_000.0), (0.1, 24_000.0), (0.5, 30_000.0)];
        window.add(Signal::InterTokenSeconds, 2700.0);
    }

    fn long_prompts(window: &mut Window) {
        window.add(Signal::PromptTokens, 602_000.0);
    }

    #[test]
    fn long_prompts_with_stalls() {
        let finding = found(check(&serve(1, |_, _, window| {
            long_prompts(window);
            stall(window);
        })));
        let facts = "20 prompt tokens per generated token, about 90 ms between tokens, about 56% of decoding time lost";
        assert!(finding.evidence.starts_with(facts), "{}", finding.evidence);
    }

    #[test]
    fn neither_long_prompts_nor_stalls_are_enough() {
        assert_eq!(check(&serve(1, |_, _, window| long_prompts(window))), Verdict::Clear);
        assert_eq!(check(&serve(1, |_, _, window| stall(window))), Verdict::Clear);
    }

    #[test]
    fn cached_prompts_are_no_work() {
        let job = serve(1, |_, _, window| {
            long_prompts(window);
            stall(window);
            window.add(Signal::LocalHits, 250_000.0);
            window.add(Signal::RemoteHits, 300_000.0);
        });
        assert_eq!(check(&job), Verdict::Clear);
    }

    #[test]
    fn logged_steps_overrule_the_histogram() {
        let with_prompt_steps_of = |seconds: f64| {
            check(&serve(1, |_, _, window| {
                long_prompts(window);
                stall(window);
                let steps = |count: f64, seconds: f64| {
                    let decode_requests = 20.0 * count;
                    Steps { count, decode_requests, decoding_seconds: decode_requests * seconds, ..Steps::default() }
                };
                (window.plain_steps, window.prompt_steps) = (steps(1200.0, 0.05), steps(300.0, seconds));
            }))
        };
        assert_eq!(with_prompt_steps_of(0.1), Verdict::Clear);
        // 300 steps lose 250 ms each, of 150 s in all.
        assert!(found(with_prompt_steps_of(0.3)).evidence.contains("about 50% of decoding time"));
    }

    #[test]
    fn prefix_caching_is_advised_only_if_it_is_off() {
        let advice = |setting| {
            let job = serve(1, |_, _, window| {
                long_prompts(window);
                stall(window);
            });
            found(check(&set(job, &[setting]))).advice
        };
        assert!(advice("enable_prefix_caching=false").contains("--enable-prefix-caching"));
        assert!(!advice("enable_prefix_caching=true").contains("--enable-prefix-caching"));
    }

    #[test]
    fn every_step_stalls_and_requests_wait_for_the_budget() {
        found(check(&serve(1, |_, minute, window| {
            long_prompts(window);
            window.gap_buckets = vec![(0.1, 0.0), (0.5, 30_000.0)];
            window.add(Signal::InterTokenSeconds, 6000.0);
            window.hold(Signal::Waiting, 50.0);
            window.hold(Signal::Running, 20.0 + (minute % 5) as f64);
        })));
    }
}
