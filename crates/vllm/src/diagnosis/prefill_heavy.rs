//! Prompt work stalls decoding.
//!
//! A step that carries a chunk of a prompt delays the next token of every decoding request, which shows
//! as a second, slower group in the inter-token histogram. When every step carries one there is only the
//! slow group, and then requests also wait for the token budget.

use super::Verdict;
use super::batch_limit_bound::{Ceilings, is_queued_with_room};
use super::observations::{Observations, Signal, Window};
use super::spell::Spell;
use super::wording::{amount, milliseconds, percent};

/// A window counts as stalled by prompts only from this many uncached prompt tokens for each generated token.
const PROMPT_RATIO: f64 = 4.0;
const SATURATED_PROMPT_RATIO: f64 = 8.0;

const STALLED_SHARE: f64 = 0.4;
const SATURATED_GAP_SECONDS: f64 = 0.05;

/// The quantile of the gaps between tokens that stands for a step without prompt work.
const UNSTALLED_QUANTILE: f64 = 0.05;

/// Fewer gaps than this say little of their distribution.
pub const MIN_GAPS: f64 = 100.0;

const ADVICE: &str = "Lower --max-num-batched-tokens for smoother decoding, or raise it for faster first tokens. \
                      To do less prompt work, share prefixes (--enable-prefix-caching), or move prefill to its own replicas.";

pub fn check(job: &Observations) -> Verdict {
    let ceilings = Ceilings::of(job);
    let spell = Spell::sustained(job, |replica, window| {
        let saturated = prompt_ratio(window) >= SATURATED_PROMPT_RATIO
            && mean_gap(window).is_some_and(|gap| gap >= SATURATED_GAP_SECONDS)
            && is_queued_with_room(window)
            && !ceilings.holds_back(replica, window);
        saturated || stalled_share(window) >= STALLED_SHARE
    });
    let Some(spell) = spell else {
        return job.clear_if_it_has(&[Signal::PromptTokens, Signal::GeneratedTokens, Signal::InterTokenGaps]);
    };
    let computed = spell.total(Signal::PromptTokens) - spell.total(Signal::CachedTokens);
    let seconds = spell.total(Signal::InterTokenSeconds);
    let stalled: f64 =
        spell.windows().map(|(_, window)| stalled_share(window) * window.amount(Signal::InterTokenSeconds)).sum();
    let effect = if stalled >= STALLED_SHARE * seconds {
        format!("about {} of decoding time lost in stalls", percent(stalled / seconds))
    } else {
        format!("{} requests waiting per replica", amount(spell.mean(Signal::Waiting).unwrap_or_default()))
    };
    let facts = format!(
        "{} {}prompt tokens per generated token, about {} between tokens, {effect}",
        amount(computed / spell.total(Signal::GeneratedTokens)),
        if job.has(Signal::CachedTokens) { "uncached " } else { "" },
        milliseconds(seconds / spell.total(Signal::InterTokenGaps)),
    );
    spell.found(&facts, ADVICE)
}

/// The mean time between two tokens of a request, if the window has enough of them.
pub fn mean_gap(window: &Window) -> Option<f64> {
    let (gaps, seconds) = (window.amount(Signal::InterTokenGaps), window.amount(Signal::InterTokenSeconds));
    (gaps >= MIN_GAPS && seconds > 0.0).then(|| seconds / gaps)
}

fn prompt_ratio(window: &Window) -> f64 {
    let generated = window.amount(Signal::GeneratedTokens);
    let computed = window.amount(Signal::PromptTokens) - window.amount(Signal::CachedTokens);
    if generated > 0.0 { computed / generated } else { 0.0 }
}

/// The share of decoding time that was lost to prompts. It is the time that long gaps took beyond an unstalled step,
/// estimated from the buckets' midpoints.
pub fn stalled_share(window: &Window) -> f64 {
    let Some(&(_, gaps)) = window.gap_buckets.last() else { return 0.0 };
    if prompt_ratio(window) < PROMPT_RATIO || mean_gap(window).is_none() {
        return 0.0;
    }
    let (mut lower, mut below) = (0.0, 0.0);
    let (mut unstalled, mut seconds, mut lost) = (None, 0.0, 0.0);
    for &(upper, at_most) in &window.gap_buckets {
        let middle = if upper.is_finite() { (lower + upper) / 2.0 } else { lower };
        seconds += (at_most - below) * middle;
        match unstalled {
            // A gap in the next bucket may be only just longer, so a stall starts at twice the unstalled bound.
            Some(bound) if lower >= 2.0 * bound => lost += (at_most - below) * (middle - bound),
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
    use super::*;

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
            window.add(Signal::CachedTokens, 550_000.0);
        });
        assert_eq!(check(&job), Verdict::Clear);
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
