//! One replica is much slower than its peers: those that serve the same model at the same time.

use std::collections::BTreeMap;

use super::Verdict;
use super::observations::{Observations, Replica};
use super::prefill_heavy::stalled_share;
use super::signal::Signal;
use super::spell::{Persistence, Spell};
use super::window::Window;
use super::wording::{amount, milliseconds};

const SLOWER: f64 = 1.5;

/// A straggler must last longer than the other rules' symptoms, because replicas often differ by chance.
const PERSISTENCE: Persistence = Persistence { share: 0.25, unbroken_ms: 600_000 };

/// A slow replica that handles this many times its peers' tokens is overloaded, not faulty.
const BUSIER: f64 = 1.5;

const FAULTY: &str = "Check that replica's GPUs (throttling, errors, interconnect), its neighbours on the host and its \
                      flags, then restart or replace it. Routing by load sends it fewer requests meanwhile.";
const OVERLOADED: &str =
    "That replica gets more than its share of the work: route by load, and check for sticky sessions.";

/// How fast a replica went in one window.
#[derive(Clone, Copy)]
struct Pace {
    gap: f64,
    /// The mean gap between tokens without the stalls for prompts, which come in bursts and at different times on each
    /// replica.
    unstalled_gap: f64,
    /// The time per token, as running requests over their tokens per second. It is noisy, but doesn't rest on a
    /// histogram's sum, which Ray only estimates.
    token_seconds: f64,
    tokens_per_second: f64,
}

/// The paces of the replicas of one model in one slot, with each measure sorted by itself.
struct Field([Vec<f64>; 4]);

/// `job` is in slots of a minute.
pub fn check(job: &Observations) -> Verdict {
    let (origin, _) = job.span();
    let slot = |replica, window: &Window| ((window.to - origin) / job.window_ms, model(replica, window));
    let (mut paces, mut has_peers) = (BTreeMap::<_, Vec<Option<Pace>>>::new(), false);
    for replica in &job.replicas {
        for window in replica.windows.iter().filter(|window| window.is_busy()) {
            let all = paces.entry(slot(replica, window)).or_default();
            all.push(pace(window));
            has_peers |= all.len() > 1;
        }
    }
    let fields: BTreeMap<_, _> =
        paces.into_iter().map(|(slot, all)| (slot, Field::of(all.into_iter().flatten()))).collect();
    let peers = |replica, window: &Window| fields.get(&slot(replica, window))?.median(Some(pace(window)?));
    let spell = Spell::lasting(PERSISTENCE, job, |replica, window| {
        pace(window).zip(peers(replica, window)).is_some_and(|(own, peers)| {
            // Ray's estimated mean doubles when a gap merely crosses into the next bucket.
            let confirmed = !window.is_through_ray || own.token_seconds >= SLOWER * peers.token_seconds;
            own.gap >= SLOWER * peers.gap && own.unstalled_gap >= SLOWER * peers.unstalled_gap && confirmed
        })
    });
    let Some(spell) = spell else {
        return if has_peers { job.clear_if_it_has(&[Signal::InterTokenSeconds]) } else { Verdict::Clear };
    };

    let own = Field::of(spell.windows().filter_map(|(_, window)| pace(window))).median(None);
    let others = Field::of(spell.windows().filter_map(|(replica, window)| peers(replica, window))).median(None);
    let Some((own, others)) = own.zip(others) else { return Verdict::Clear };
    let work = own.tokens_per_second / others.tokens_per_second;
    let mut facts = format!("{} between tokens against its peers' {}", milliseconds(own.gap), milliseconds(others.gap));
    if spell.all().is_through_ray {
        facts += " (Ray's estimates)";
    }
    if work.is_finite() {
        facts += &format!(", at {} times their throughput", amount(work));
    }
    Verdict::Found(spell.found(&facts, if work >= BUSIER { OVERLOADED } else { FAULTY }))
}

fn model<'a>(replica: &'a Replica, window: &Window) -> &'a str {
    replica.process_in(window).map_or("", |process| &process.model)
}

fn pace(window: &Window) -> Option<Pace> {
    let gap = window.mean_gap()?;
    let rate = |signal| window.rate(signal).unwrap_or_default();
    Some(Pace {
        gap,
        unstalled_gap: gap * (1.0 - stalled_share(window)),
        token_seconds: window
            .level(Signal::Running)
            .map_or(f64::NAN, |running| running.mean / rate(Signal::InterTokenGaps)),
        tokens_per_second: rate(Signal::PromptTokens) + rate(Signal::GeneratedTokens),
    })
}

impl Pace {
    fn measures(self) -> [f64; 4] {
        [self.gap, self.unstalled_gap, self.token_seconds, self.tokens_per_second]
    }
}

impl Field {
    fn of(paces: impl Iterator<Item = Pace>) -> Self {
        let mut sorted: [Vec<f64>; 4] = Default::default();
        for pace in paces {
            sorted.iter_mut().zip(pace.measures()).for_each(|(all, value)| all.push(value));
        }
        sorted.iter_mut().for_each(|all| all.sort_by(f64::total_cmp));
        Self(sorted)
    }

    /// The typical pace, without that of one replica.
    fn median(&self, without: Option<Pace>) -> Option<Pace> {
        let of = |measure: usize| {
            let all = &self.0[measure];
            let left_out =
                without.map(|own| all.partition_point(|other| other.total_cmp(&own.measures()[measure]).is_lt()));
            let count = all.len().checked_sub(left_out.iter().len())?;
            let nth = |position: usize| all.get(position + usize::from(left_out.is_some_and(|own| own <= position)));
            Some((nth(count.checked_sub(1)? / 2)? + nth(count / 2)?) / 2.0)
        };
        Some(Pace { gap: of(0)?, unstalled_gap: of(1)?, token_seconds: of(2)?, tokens_per_second: of(3)? })
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    fn last_of_three(disturb: impl Fn(&mut Window)) -> Observations {
        serve(3, |replica, _, window| {
            if replica == 2 {
                disturb(window);
            }
        })
    }

    fn slowed(factor: f64) -> Observations {
        last_of_three(|window| window.add(Signal::InterTokenSeconds, 1200.0 * factor))
    }

    #[test]
    fn names_the_slow_replica() {
        let finding = found(check(&slowed(2.0)));
        assert_eq!(
            finding.evidence,
            "80 ms between tokens against its peers' 40 ms, at 1 times their throughput, \
             for 100% of the busy time of replica 2/e0."
        );
        assert_eq!(finding.advice, FAULTY);
        assert_eq!(check(&slowed(1.4)), Verdict::Clear);
    }

    #[test]
    fn a_replica_with_more_work_is_overloaded() {
        let job = last_of_three(|window| {
            window.add(Signal::InterTokenSeconds, 2400.0);
            window.add(Signal::GeneratedTokens, 90_000.0);
        });
        assert_eq!(found(check(&job)).advice, OVERLOADED);
    }

    #[test]
    fn another_model_is_no_peer() {
        let mut job = slowed(2.0);
        job.replicas[2].processes[0].model = "larger".to_owned();
        assert_eq!(check(&job), Verdict::Clear);
    }

    #[test]
    fn rays_estimate_needs_the_gauges_to_agree() {
        let mut job = slowed(2.0);
        job.replicas[2].windows.iter_mut().for_each(|window| window.is_through_ray = true);
        assert_eq!(check(&job), Verdict::Clear);
        job.replicas[2].windows.iter_mut().for_each(|window| window.hold(Signal::Running, 40.0));
        assert!(found(check(&job)).evidence.contains("Ray's estimates"));
    }
}
