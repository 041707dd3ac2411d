//! Two totals that vLLM counts independently don't match, so some of the telemetry is wrong or missing.

use super::observations::{Observations, Replica};
use super::signal::Signal;
use super::spell::{longest, stretches};
use super::window::Window;
use super::wording::{percent, replicas};
use super::{Finding, Urgency, Verdict};

const TOLERANCE: f64 = 0.05;

/// The tolerance is wider through Ray, which exports a process's metrics at different moments.
const RAY_TOLERANCE: f64 = 0.1;

const ADVICE: &str = "Don't trust this serve's totals until you know why. Look for dropped or cut scrapes \
                      (prometheus_dropped_samples), and for a metric that is forwarded twice or was renamed.";

/// A total that equals the sum of some others.
struct Identity {
    total: Signal,
    /// The signals that add up to the total. The first is always exported, and the others may be absent because they
    /// are zero.
    parts: &'static [Signal],
    names: (&'static str, &'static str),
    /// A smaller difference is no evidence, whatever its share.
    min_difference: f64,
}

const TOKENS: Identity = Identity {
    total: Signal::GeneratedTokens,
    parts: &[Signal::InterTokenGaps, Signal::FirstTokens, Signal::AcceptedTokens],
    names: ("generated tokens", "first, later and accepted draft tokens"),
    min_difference: 500.0,
};

const FINISHES: Identity = Identity {
    total: Signal::Finishes,
    parts: &[Signal::Latencies],
    names: ("finished requests", "request latencies"),
    min_difference: 20.0,
};

pub fn check(job: &Observations) -> Verdict {
    let mut maybe_speculative = false;
    for identity in [TOKENS, FINISHES] {
        let mut disagreeing = Vec::new();
        for replica in &job.replicas {
            let Some(windows) = identity.comparable(replica) else { continue };
            if !identity.fails_in(windows) {
                continue;
            }
            let (total, parts) = identity.sides(windows);
            if identity.total == Signal::GeneratedTokens && total > parts {
                match drafts_explain(total / parts, windows) {
                    Some(false) => {}
                    explained => {
                        maybe_speculative |= explained.is_none();
                        continue;
                    }
                }
            }
            disagreeing.push((replica, windows));
        }
        if !disagreeing.is_empty() {
            return identity.found(&disagreeing);
        }
    }
    if maybe_speculative {
        Verdict::Needs(format!("{}, since a step seems to make several tokens", Signal::AcceptedTokens.metric()))
    } else {
        Verdict::Clear
    }
}

impl Identity {
    /// The windows in which the two sides can be compared. It leaves out those at the start, where only one side had
    /// begun, and a last one in which the range's end split a scrape.
    fn comparable<'a>(&self, replica: &'a Replica) -> Option<&'a [Window]> {
        let alike = |window: &Window| self.parts.first().is_some_and(|part| window.covers_alike(self.total, *part));
        let windows = replica.windows.get(replica.windows.iter().position(alike)?..)?;
        match windows.split_last()? {
            (last, earlier) if !alike(last) => Some(earlier),
            _ => Some(windows),
        }
    }

    fn sides(&self, windows: &[Window]) -> (f64, f64) {
        (sum(self.total, windows), self.parts.iter().map(|part| sum(*part, windows)).sum())
    }

    fn fails_in(&self, windows: &[Window]) -> bool {
        let through_ray = windows.iter().any(|window| window.is_through_ray);
        let tolerance = if through_ray { RAY_TOLERANCE } else { TOLERANCE };
        let (total, parts) = self.sides(windows);
        (total - parts).abs() > self.min_difference.max(tolerance * total.max(parts))
    }

    fn found(&self, disagreeing: &[(&Replica, &[Window])]) -> Verdict {
        let sides = disagreeing.iter().map(|(_, windows)| self.sides(windows));
        let (total, parts) = sides.fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        let all = || disagreeing.iter().flat_map(|(_, windows)| *windows);
        let mut spans = stretches(all().filter(|window| self.fails_in(std::slice::from_ref(window))));
        if spans.is_empty() {
            spans = stretches(all());
        }
        let evidence = format!(
            "{total:.0} {} against {parts:.0} {}, {} apart, on {}.",
            self.names.0,
            self.names.1,
            percent((total - parts).abs() / f64::max(total, parts)),
            replicas(disagreeing.iter().map(|(replica, _)| replica.name.as_str())),
        );
        Verdict::Found(Finding {
            severity: Urgency::Warning,
            during: longest(spans),
            replicas: Vec::new(),
            evidence,
            advice: ADVICE.into(),
        })
    }
}

fn sum(signal: Signal, windows: &[Window]) -> f64 {
    windows.iter().filter(|window| !window.is_logged).map(|window| window.amount(signal)).sum()
}

/// Whether speculative decoding, whose counters are not forwarded by default, explains `excess` times too many tokens.
///
/// If a step makes several tokens, the time per token is shorter than the gap between steps. `None` if that is unknown.
fn drafts_explain(excess: f64, windows: &[Window]) -> Option<bool> {
    let counts_drafts = windows.iter().any(|window| window.increase(Signal::AcceptedTokens).is_some());
    // If the two sides agree in the windows where both were scraped, the excess comes from missing samples.
    let whole = windows.iter().filter(|window| window.covers_alike(Signal::GeneratedTokens, Signal::InterTokenGaps));
    let whole: Vec<Window> = whole.cloned().collect();
    let (total, parts) = TOKENS.sides(&whole);
    if counts_drafts || excess > total / parts * (1.0 + RAY_TOLERANCE) || !TOKENS.fails_in(&whole) {
        return Some(false);
    }
    let gap = sum(Signal::InterTokenSeconds, windows) / sum(Signal::InterTokenGaps, windows);
    let pace = sum(Signal::TokenPaceSeconds, windows) / sum(Signal::TokenPaces, windows);
    let exact = gap.is_normal() && pace.is_normal() && !windows.iter().any(|window| window.is_through_ray);
    // The two means weigh requests differently, so their ratio need only be nearer to `excess` than to 1.
    exact.then(|| gap / pace >= excess.sqrt())
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    fn doubled_tokens(and: impl Fn(&mut Window)) -> Verdict {
        check(&serve(1, |_, _, window| {
            window.add(Signal::GeneratedTokens, 60_100.0);
            and(window);
        }))
    }

    #[test]
    fn histograms_that_stop_arriving() {
        assert_eq!(check(&serve(1, |_, _, _| {})), Verdict::Clear);
        let finding = found(check(&serve_for(21, 1, |_, minute, window| {
            if minute >= 15 {
                window.forget(Signal::InterTokenGaps);
                window.forget(Signal::FirstTokens);
            }
        })));
        assert_eq!(finding.during, (15 * MINUTE, 20 * MINUTE));
        assert_eq!(
            finding.evidence,
            "602000 generated tokens against 451500 first, later and accepted draft tokens, 25% apart, on replica 0/e0."
        );
    }

    #[test]
    fn finishes_without_latencies() {
        let finding = found(check(&serve(1, |_, _, window| window.add(Signal::Latencies, 90.0))));
        assert!(finding.evidence.starts_with("2000 finished requests against 1800 request latencies"));
    }

    #[test]
    fn extra_tokens_disagree_unless_drafts_explain_them() {
        found(doubled_tokens(|_| {}));
        assert_eq!(doubled_tokens(|window| window.add(Signal::AcceptedTokens, 30_000.0)), Verdict::Clear);
        assert_eq!(doubled_tokens(|window| window.add(Signal::TokenPaceSeconds, 2.0)), Verdict::Clear);
        assert!(matches!(doubled_tokens(|window| window.forget(Signal::TokenPaces)), Verdict::Needs(_)));
    }
}
