//! One replica is much slower than its peers: those that serve the same model at the same time.

use std::collections::BTreeMap;

use super::Verdict;
use super::observations::{Observations, Replica, Signal, Window};
use super::prefill_heavy::{mean_gap, stalled_share};
use super::spell::{Persistence, Spell};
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

/// The paces of each model's replicas, by the start of their window.
type Field<'a> = BTreeMap<(i64, &'a str), Vec<(&'a str, Pace)>>;

pub fn check(job: &Observations) -> Verdict {
    let mut field = Field::new();
    for replica in &job.replicas {
        for window in &replica.windows {
            if let Some(pace) = pace(window) {
                field.entry((window.from, model(replica, window))).or_default().push((&replica.name, pace));
            }
        }
    }
    let spell = Spell::lasting(PERSISTENCE, job, |replica, window| {
        pace(window).zip(peers(&field, replica, window)).is_some_and(|(own, peers)| {
            // Ray's estimated mean doubles when a gap merely crosses into the next bucket.
            let confirmed = !replica.estimates_sums(window) || own.token_seconds >= SLOWER * peers.token_seconds;
            own.gap >= SLOWER * peers.gap && own.unstalled_gap >= SLOWER * peers.unstalled_gap && confirmed
        })
    });
    let Some(spell) = spell else {
        return match job.clear_if_it_has(&[Signal::InterTokenSeconds]) {
            Verdict::Clear if field.values().all(|paces| paces.len() < 2) => {
                Verdict::Needs("two busy replicas of one model".to_owned())
            }
            verdict => verdict,
        };
    };

    let own = median(&spell.windows().filter_map(|(_, window)| pace(window)).collect::<Vec<_>>());
    let others =
        median(&spell.windows().filter_map(|(replica, window)| peers(&field, replica, window)).collect::<Vec<_>>());
    let Some((own, others)) = own.zip(others) else { return Verdict::Clear };
    let estimated = spell.windows().any(|(replica, window)| replica.estimates_sums(window));
    let work = own.tokens_per_second / others.tokens_per_second;
    let mut facts = format!("{} between tokens against its peers' {}", milliseconds(own.gap), milliseconds(others.gap));
    if estimated {
        facts += " (Ray's estimates)";
    }
    if work.is_finite() {
        facts += &format!(", at {} times their throughput", amount(work));
    }
    spell.found(&facts, if work >= BUSIER { OVERLOADED } else { FAULTY })
}

fn model<'a>(replica: &'a Replica, window: &Window) -> &'a str {
    replica.process_in(window).map_or("", |process| &process.model)
}

fn pace(window: &Window) -> Option<Pace> {
    let gap = mean_gap(window)?;
    let rate = |signal| window.increase(signal).map_or(0.0, |increase| increase.amount / increase.seconds);
    Some(Pace {
        gap,
        unstalled_gap: gap * (1.0 - stalled_share(window)),
        token_seconds: window
            .level(Signal::Running)
            .map_or(f64::NAN, |running| running.mean / rate(Signal::InterTokenGaps)),
        tokens_per_second: rate(Signal::PromptTokens) + rate(Signal::GeneratedTokens),
    })
}

/// The typical pace of the other replicas.
fn peers(field: &Field, replica: &Replica, window: &Window) -> Option<Pace> {
    let all = field.get(&(window.from, model(replica, window)))?;
    median(&all.iter().filter(|(name, _)| *name != replica.name).map(|(_, pace)| *pace).collect::<Vec<_>>())
}

fn median(paces: &[Pace]) -> Option<Pace> {
    let of = |measure: fn(&Pace) -> f64| {
        let mut values: Vec<f64> = paces.iter().map(measure).collect();
        values.sort_by(f64::total_cmp);
        Some((values.get(values.len() / 2)? + values.get(values.len().checked_sub(1)? / 2)?) / 2.0)
    };
    Some(Pace {
        gap: of(|pace| pace.gap)?,
        unstalled_gap: of(|pace| pace.unstalled_gap)?,
        token_seconds: of(|pace| pace.token_seconds)?,
        tokens_per_second: of(|pace| pace.tokens_per_second)?,
    })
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
        assert!(matches!(check(&serve(1, |_, _, _| {})), Verdict::Needs(_)));
    }

    #[test]
    fn rays_estimate_needs_the_gauges_to_agree() {
        let mut job = slowed(2.0);
        job.replicas[2].processes[0].through_ray = true;
        assert_eq!(check(&job), Verdict::Clear);
        job.replicas[2].windows.iter_mut().for_each(|window| window.hold(Signal::Running, 40.0));
        assert!(found(check(&job)).evidence.contains("Ray's estimates"));
    }
}
