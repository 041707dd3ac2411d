//! Requests wait while the number running sits at a ceiling, though the KV cache has room.

use std::collections::BTreeMap;

use super::Verdict;
use super::kv_cache_bound::cache_is_short;
use super::observations::{Observations, Replica, Signal, Window};
use super::spell::Spell;
use super::wording::{amount, percent};

/// How near to the ceiling a window's peak and mean must come.
const PEAK_OF_CEILING: f64 = 0.98;
const MEAN_OF_CEILING: f64 = 0.85;

/// At most this share of a batch is assumed to finish in one step.
const MAX_TURNOVER: f64 = 0.05;

/// The share of a replica's queued windows that must be at the ceiling, or else it is a chance peak.
const PINNED_SHARE: f64 = 0.5;

/// One scrape cannot show a ceiling. Its queue must then be at least this share of the batch, which is too long for a
/// passing burst.
const LONE_QUEUE: f64 = 0.5;

const ADVICE: &str =
    "Raise --max-num-seqs: the cache has room for a larger batch. Each token will take a little longer.";

pub fn check(job: &Observations) -> Verdict {
    let ceilings = Ceilings::of(job);
    let Some(spell) = Spell::sustained(job, |replica, window| ceilings.holds_back(replica, window)) else {
        return job.clear_if_it_has(&[Signal::Running, Signal::Waiting, Signal::KvCache]);
    };
    let facts = format!(
        "Running held at {:.0} with {} requests waiting per replica and the KV cache {} full",
        spell.peak(Signal::Running).unwrap_or_default(),
        amount(spell.mean(Signal::Waiting).unwrap_or_default()),
        percent(spell.mean(Signal::KvCache).unwrap_or_default()),
    );
    spell.found(&facts, ADVICE)
}

/// For each replica that has a ceiling, the number of running requests that it doesn't exceed even with a queue.
pub struct Ceilings<'a>(BTreeMap<&'a str, f64>);

impl<'a> Ceilings<'a> {
    pub fn of(job: &'a Observations) -> Self {
        Self(job.replicas.iter().filter_map(|replica| Some((replica.name.as_str(), ceiling(replica)?))).collect())
    }

    pub fn holds_back(&self, replica: &Replica, window: &Window) -> bool {
        let ceiling = self.0.get(replica.name.as_str());
        is_queued_with_room(window) && ceiling.is_some_and(|ceiling| is_at(*ceiling, window))
    }
}

/// Whether requests wait in `window` though the cache is known to have room.
pub fn is_queued_with_room(window: &Window) -> bool {
    window.is_queued() && window.level(Signal::KvCache).is_some() && !cache_is_short(window)
}

fn ceiling(replica: &Replica) -> Option<f64> {
    let queued: Vec<&Window> = replica.windows.iter().filter(|window| is_queued_with_room(window)).collect();
    let levels = |signal| queued.iter().filter_map(move |window| window.level(signal));
    let ceiling = levels(Signal::Running).map(|running| running.max).reduce(f64::max).filter(|peak| *peak > 0.0)?;
    let pinned = queued.iter().filter(|window| is_at(ceiling, window)).count();
    let telling = levels(Signal::Running).map(|running| running.samples).sum::<f64>() > 1.0
        || levels(Signal::Waiting).any(|waiting| waiting.max >= LONE_QUEUE * ceiling);
    (telling && pinned as f64 > PINNED_SHARE * queued.len() as f64).then_some(ceiling)
}

fn is_at(ceiling: f64, window: &Window) -> bool {
    let Some((running, waiting)) = window.level(Signal::Running).zip(window.level(Signal::Waiting)) else {
        return false;
    };
    // The gauge is read after a step's finished requests have left, and with short outputs they are many.
    let turnover = (window.finishes() / window.amount(Signal::InterTokenGaps).max(1.0)).min(MAX_TURNOVER);
    // The batch need only be full in the scrapes that found a queue, so the mean is scaled by their share.
    let queued_share = waiting.above_zero / waiting.samples;
    running.max >= (PEAK_OF_CEILING - 2.0 * turnover) * ceiling
        && running.mean >= MEAN_OF_CEILING * queued_share * ceiling
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::super::observations::Level;
    use super::*;

    fn with(running: impl Fn(i64) -> f64, waiting: f64, usage: f64) -> Verdict {
        check(&serve(1, |_, minute, window| {
            window.hold(Signal::Running, running(minute));
            window.hold(Signal::Waiting, waiting);
            window.hold(Signal::KvCache, usage);
        }))
    }

    #[test]
    fn a_queue_behind_a_flat_batch() {
        let finding = found(with(|minute| 256.0 - (minute % 3) as f64, 40.0, 0.35));
        let facts = "Running held at 256 with 40 requests waiting per replica and the KV cache 35% full";
        assert!(finding.evidence.starts_with(facts), "{}", finding.evidence);
    }

    #[test]
    fn a_flat_batch_without_a_queue_is_the_clients_concurrency() {
        assert_eq!(with(|_| 32.0, 0.0, 0.35), Verdict::Clear);
    }

    #[test]
    fn a_full_cache_or_a_varying_batch_is_another_limit() {
        assert_eq!(with(|_| 32.0, 40.0, 0.95), Verdict::Clear);
        assert_eq!(with(|minute| 30.0 + (minute % 4) as f64, 40.0, 0.35), Verdict::Clear);
    }

    #[test]
    fn short_outputs_keep_the_gauge_a_little_under_the_ceiling() {
        found(check(&serve(1, |_, minute, window| {
            window.hold(Signal::Running, 29.0 + (minute % 4) as f64);
            window.hold(Signal::Waiting, 40.0);
            window.add(Signal::Finishes, 1500.0);
        })));
    }

    #[test]
    fn bursts_that_drain_within_a_window() {
        found(check(&serve(1, |_, _, window| {
            window.levels.retain(|(signal, _)| *signal == Signal::KvCache);
            window.levels.extend([
                (Signal::Running, Level { samples: 4.0, above_zero: 3.0, mean: 140.0, max: 256.0 }),
                (Signal::Waiting, Level { samples: 4.0, above_zero: 2.0, mean: 200.0, max: 600.0 }),
            ]);
        })));
    }

    #[test]
    fn a_single_scrape_needs_a_long_queue() {
        let scrape = |waiting| {
            check(&serve_for(1, 1, |_, _, window| {
                window.hold(Signal::Waiting, waiting);
                window.levels.iter_mut().for_each(|(_, level)| (level.samples, level.above_zero) = (1.0, 1.0));
            }))
        };
        assert_eq!(scrape(2.0), Verdict::Clear);
        found(scrape(10.0));
    }

    #[test]
    fn room_in_the_cache_is_never_assumed() {
        let job = serve(1, |_, _, window| {
            window.hold(Signal::Waiting, 40.0);
            window.forget(Signal::KvCache);
        });
        assert_eq!(check(&job), Verdict::Needs("kv_cache_usage_perc".to_owned()));
    }
}
