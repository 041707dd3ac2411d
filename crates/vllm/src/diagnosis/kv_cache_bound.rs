//! Requests wait while the KV cache is nearly full, or they are preempted.

use super::Verdict;
use super::observations::{Observations, Signal, Window};
use super::spell::Spell;
use super::wording::{amount, percent};

const NEARLY_FULL: f64 = 0.9;

/// Without a queue in sight, a window needs this many preemptions, and this share of its finished requests.
const PREEMPTIONS: f64 = 3.0;
const PREEMPTED_SHARE: f64 = 0.01;

const ADVICE: &str = "Give the cache more room: raise --gpu-memory-utilization, use --kv-cache-dtype fp8, or add \
                      tensor parallelism or replicas. A lower --max-num-seqs trades preemptions for waiting.";

pub fn check(job: &Observations) -> Verdict {
    let shows = |window: &Window| {
        let thrashes = window.amount(Signal::Preemptions) >= PREEMPTIONS.max(PREEMPTED_SHARE * window.finishes());
        thrashes || (window.is_queued() && cache_is_short(window))
    };
    let Some(spell) = Spell::sustained(job, |_, window| shows(window)) else {
        return job.clear_if_it_has(&[Signal::Waiting, Signal::KvCache]);
    };
    let usage = spell.mean(Signal::KvCache).zip(spell.peak(Signal::KvCache));
    let facts = [
        usage.map(|(mean, peak)| format!("KV cache {} full (peak {})", percent(mean), percent(peak))),
        spell.mean(Signal::Waiting).map(|waiting| format!("{} requests waiting per replica", amount(waiting))),
        job.has(Signal::Preemptions).then(|| format!("{:.0} preemptions", spell.total(Signal::Preemptions))),
    ];
    spell.found(&facts.into_iter().flatten().collect::<Vec<_>>().join(", "), ADVICE)
}

/// Whether the cache is what would keep a waiting request out.
pub fn cache_is_short(window: &Window) -> bool {
    let running = window.level(Signal::Running).map(|running| running.mean).filter(|running| *running >= 1.0);
    // With few and long requests, the next one doesn't fit long before the cache looks full.
    let full = window.level(Signal::KvCache).is_some_and(|usage| {
        usage.max >= NEARLY_FULL || running.is_some_and(|running| usage.mean + usage.mean / running >= 1.0)
    });
    full || window.amount(Signal::Preemptions) > 0.0
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    fn with(running: f64, waiting: f64, usage: f64, preemptions: f64) -> Verdict {
        check(&serve(1, |_, minute, window| {
            if (5..10).contains(&minute) {
                window.hold(Signal::Running, running);
                window.hold(Signal::Waiting, waiting);
                window.hold(Signal::KvCache, usage);
                window.add(Signal::Preemptions, preemptions);
            }
        }))
    }

    #[test]
    fn a_queue_at_a_full_cache() {
        let finding = found(with(20.0, 12.0, 0.97, 2.0));
        assert_eq!(finding.during, (5 * MINUTE, 10 * MINUTE));
        assert_eq!(
            finding.evidence,
            "KV cache 97% full (peak 97%), 12 requests waiting per replica, 10 preemptions, \
             for 25% of the busy time of replica 0/e0."
        );
    }

    #[test]
    fn neither_a_full_cache_nor_a_queue_is_enough() {
        assert_eq!(with(20.0, 0.0, 0.97, 0.0), Verdict::Clear);
        assert_eq!(with(20.0, 12.0, 0.85, 0.0), Verdict::Clear);
    }

    #[test]
    fn preemptions_between_scrapes_are_enough_unless_rare() {
        found(with(20.0, 0.0, 0.5, 3.0));
        assert_eq!(with(20.0, 0.0, 0.5, 2.0), Verdict::Clear);
    }

    #[test]
    fn three_long_requests_leave_no_room_for_a_fourth() {
        found(with(3.0, 12.0, 0.78, 0.0));
    }
}
