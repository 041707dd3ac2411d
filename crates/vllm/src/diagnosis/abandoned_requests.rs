//! More requests got a first token than finished or still run. vLLM counts a client's hang-up nowhere else.

use finelog_model::time::SCRAPE_SPREAD_MS;

use super::observations::Observations;
use super::signal::Signal;
use super::spell::longest;
use super::window::Window;
use super::wording::{percent, replicas};
use super::{Finding, Urgency, Verdict};

const MIN_REQUESTS: f64 = 5.0;
const MIN_SHARE: f64 = 0.02;

const ADVICE: &str = "Clients hang up before their answer ends, and the tokens made for them are wasted. Raise the \
                      timeout of the client or its proxy, or lower max_tokens. Latency charts leave these requests out.";

pub fn check(job: &Observations) -> Verdict {
    let (mut started, mut finished, mut open) = (0.0, 0.0, 0.0);
    let mut short = Vec::new();
    for replica in &job.replicas {
        let restarts = replica.restarts();
        for stretch in replica.windows.split(|window| !is_comparable(&restarts, window)) {
            let (Some(first), Some(last)) = (stretch.first(), stretch.last()) else { continue };
            let total = |of: fn(&Window) -> f64| stretch.iter().map(of).sum::<f64>();
            let (starts, finishes) = (total(first_tokens), total(Window::finishes));
            // A preempted request has had its first token, and waits.
            let preempted = last.peak(Signal::Waiting).min(total(|window| window.amount(Signal::Preemptions)));
            let still_open = (last.peak(Signal::Running) + preempted).min((starts - finishes).max(0.0));
            if starts > finishes + still_open {
                short.push((replica.name.as_str(), (first.from, last.to)));
            }
            (started, finished, open) = (started + starts, finished + finishes, open + still_open);
        }
    }
    let missing = started - finished - open;
    if missing < MIN_REQUESTS.max(MIN_SHARE * started) {
        let finishes = if job.has(Signal::Latencies) { Signal::Latencies } else { Signal::Finishes };
        return job.clear_if_it_has(&[Signal::FirstTokens, finishes, Signal::Running]);
    }
    Verdict::Found(Finding {
        severity: Urgency::Warning,
        during: longest(short.iter().map(|(_, span)| *span)),
        replicas: Vec::new(),
        evidence: format!(
            "{started:.0} requests got a first token, {finished:.0} finished and at most {open:.0} still ran: \
             at least {missing:.0} ({}) were abandoned, on {}.",
            percent(missing / started),
            replicas(short.iter().map(|(name, _)| *name)),
        ),
        advice: ADVICE.into(),
    })
}

/// Old engines observe a request's first token more than once. But it is also the one token that no gap comes before.
fn first_tokens(window: &Window) -> f64 {
    let observed = window.amount(Signal::FirstTokens);
    // Ray exports the two counts at different moments.
    if window.is_through_ray || !window.covers_alike(Signal::GeneratedTokens, Signal::InterTokenGaps) {
        return observed;
    }
    observed.min(window.amount(Signal::GeneratedTokens) - window.amount(Signal::InterTokenGaps))
}

/// Whether one process counted both starts and finishes throughout `window`. A window at one of the `restarts` is left
/// out, because a crash loses requests too.
fn is_comparable(restarts: &[i64], window: &Window) -> bool {
    let next = restarts.get(restarts.partition_point(|time| *time < window.from));
    let counted = [Signal::Finishes, Signal::Latencies].map(|ends| window.covers_alike(Signal::FirstTokens, ends));
    counted.contains(&true)
        && window.has(Signal::Running)
        && next.is_none_or(|time| *time > window.to + SCRAPE_SPREAD_MS)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::super::observations::Break;
    use super::*;

    fn start(window: &mut Window, requests: f64) {
        window.add(Signal::FirstTokens, requests);
        window.add(Signal::GeneratedTokens, 30_000.0 + requests);
    }

    #[test]
    fn a_first_token_that_is_observed_twice_is_one_request() {
        assert_eq!(check(&serve(1, |_, _, window| window.add(Signal::FirstTokens, 200.0))), Verdict::Clear);
    }

    #[test]
    fn first_tokens_that_never_finish() {
        let finding = found(check(&serve(1, |_, _, window| start(window, 110.0))));
        assert_eq!(
            finding.evidence,
            "2200 requests got a first token, 2000 finished and at most 20 still ran: \
             at least 180 (8.2%) were abandoned, on replica 0/e0."
        );
        assert_eq!(check(&serve(1, |_, _, window| start(window, 102.0))), Verdict::Clear);
    }

    /// Three hundred more requests start in minute `at`, and `then` accounts for them.
    fn burst(at: i64, then: impl Fn(&mut Window)) -> Observations {
        serve(1, |_, minute, window| {
            if minute == at {
                start(window, 400.0);
                then(window);
            }
        })
    }

    #[test]
    fn running_and_preempted_requests_are_not_abandoned() {
        found(check(&burst(19, |_| {})));
        assert_eq!(check(&burst(19, |window| window.hold(Signal::Running, 300.0))), Verdict::Clear);
        let preempted = burst(19, |window| {
            window.hold(Signal::Waiting, 300.0);
            window.add(Signal::Preemptions, 300.0);
        });
        assert_eq!(check(&preempted), Verdict::Clear);
    }

    #[test]
    fn requests_lost_in_a_crash_are_not_abandoned() {
        let mut job = burst(9, |window| window.hold(Signal::Running, 300.0));
        found(check(&job));
        job.replicas[0].breaks.push(Break { from: 10 * MINUTE - 5000, to: 10 * MINUTE + 10_000, counter_fell: true });
        assert_eq!(check(&job), Verdict::Clear);
    }
}
