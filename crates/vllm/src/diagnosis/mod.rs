//! Names what held a serve back. Each rule is a pure function of one job's [`Observations`].
//!
//! `docs/diagnosis.md` lists the rules with their thresholds.

mod abandoned_requests;
mod batch_limit_bound;
#[cfg(test)]
mod fixture;
mod kv_cache_bound;
mod observations;
mod prefill_heavy;
mod restarts;
mod spell;
mod starved;
mod straggler;
mod telemetry_gaps;
mod totals_disagree;
mod wording;

use finelog_model::budget::Budget;
use finelog_model::error::Result;
pub use observations::{Break, Increase, Level, Observations, Process, Replica, Signal, Window};
pub use restarts::find as find_restarts;
use spell::Spell;
pub use telemetry_gaps::{find as find_gaps, shortest_gap_ms};
pub use wording::duration;

/// The name of a replica, and the start and end of something that happened to it.
pub type Event<'a> = (&'a str, (i64, i64));

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Critical,
    Warning,
    Info,
}

impl Urgency {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub severity: Urgency,
    /// The start and end of the longest unbroken stretch of time in which the finding held.
    pub during: (i64, i64),
    pub evidence: String,
    pub advice: &'static str,
}

#[derive(Debug, Clone, PartialEq)]
enum Verdict {
    Found(Finding),
    Clear,
    /// The rule could not be checked. The text names what it lacks.
    Needs(String),
}

type Rule = fn(&Observations) -> Verdict;

/// The rules, in the order in which findings of one severity are listed. A cause comes before what it may lead to.
const RULES: [(&str, Rule); 9] = [
    ("straggler", straggler::check),
    ("kv_cache_bound", kv_cache_bound::check),
    ("batch_limit_bound", batch_limit_bound::check),
    ("prefill_heavy", prefill_heavy::check),
    ("starved", starved::check),
    ("restarts", restarts::check),
    ("abandoned_requests", abandoned_requests::check),
    ("totals_disagree", totals_disagree::check),
    ("telemetry_gaps", telemetry_gaps::check),
];

/// The findings that account for a queue.
const CAUSES_OF_QUEUES: [&str; 4] = ["straggler", "kv_cache_bound", "batch_limit_bound", "prefill_heavy"];

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// Each finding with its rule's name, most important first. The list is empty only if no rule could be checked.
    pub findings: Vec<(&'static str, Finding)>,
    /// Sentences on what could not be checked or explained.
    pub caveats: Vec<String>,
}

/// Applies every rule to one job. It fails only if the budget runs out.
pub fn diagnose(job: &Observations, budget: &Budget) -> Result<Diagnosis> {
    let (mut findings, mut unchecked) = (Vec::new(), Vec::new());
    for (name, rule) in RULES {
        budget.check()?;
        match rule(job) {
            Verdict::Found(finding) => findings.push((name, finding)),
            Verdict::Clear => {}
            Verdict::Needs(needs) => unchecked.push(format!("{name} (needs {needs})")),
        }
    }
    findings.sort_by_key(|(_, finding)| finding.severity);

    let mut caveats = Vec::new();
    if !findings.iter().any(|(name, _)| CAUSES_OF_QUEUES.contains(name))
        && let Some(spell) = Spell::sustained(job, |_, window| window.is_queued())
    {
        let waiting = wording::amount(spell.mean(Signal::Waiting).unwrap_or_default());
        caveats.push(format!("No rule explains why {waiting} requests waited on average, {}.", spell.extent()));
    }
    if !unchecked.is_empty() {
        caveats.push(format!("Not checked: {}.", unchecked.join("; ")));
    }
    if findings.is_empty() && unchecked.len() < RULES.len() {
        findings.push(("healthy", healthy(job, &caveats)));
    }
    Ok(Diagnosis { findings, caveats })
}

fn healthy(job: &Observations, caveats: &[String]) -> Finding {
    let all = || job.replicas.iter().flat_map(|replica| &replica.windows);
    let peak = |signal| all().filter_map(|window| window.level(signal)).map(|level| level.max).reduce(f64::max);
    let peaks = [
        peak(Signal::Running).map(|running| format!("{running:.0} running")),
        peak(Signal::Waiting).map(|waiting| format!("{waiting:.0} waiting")),
        peak(Signal::KvCache).map(|usage| format!("{} of the KV cache", wording::percent(usage))),
    ];
    let peaks: Vec<String> = peaks.into_iter().flatten().collect();
    let mut sentences = vec![format!("No rule applies to {}.", wording::count(job.replicas.len(), "replica"))];
    if !peaks.is_empty() {
        sentences.push(format!("Peaks on one replica: {}.", peaks.join(", ")));
    }
    sentences.extend_from_slice(caveats);
    Finding {
        severity: Urgency::Info,
        during: job.span(),
        evidence: sentences.join(" "),
        advice: "If it still feels slow, look at the client, the network and the length of the outputs, \
                 which the engine's metrics don't judge.",
    }
}

#[cfg(test)]
mod tests {
    use super::fixture::*;
    use super::*;

    fn names(job: &Observations) -> Vec<&'static str> {
        diagnose(job, &Budget::unlimited()).unwrap().findings.iter().map(|(name, _)| *name).collect()
    }

    #[test]
    fn healthy_names_what_it_could_not_check() {
        let diagnosis =
            diagnose(&serve(1, |_, _, window| window.forget(Signal::KvCache)), &Budget::unlimited()).unwrap();
        let [("healthy", finding)] = diagnosis.findings.as_slice() else { panic!("{diagnosis:?}") };
        assert!(finding.evidence.contains("kv_cache_bound (needs kv_cache_usage_perc)"), "{}", finding.evidence);
    }

    #[test]
    fn no_data_is_not_healthy() {
        assert!(names(&Observations::default()).is_empty());
    }

    #[test]
    fn a_queue_without_a_known_cause_is_mentioned() {
        let job = serve(1, |_, minute, window| {
            window.hold(Signal::Waiting, 9.0);
            window.hold(Signal::Running, 10.0 + minute as f64);
        });
        assert!(
            diagnose(&job, &Budget::unlimited()).unwrap().findings[0]
                .1
                .evidence
                .contains("No rule explains why 9 requests waited")
        );
    }

    #[test]
    fn a_slow_replica_comes_before_the_queue_that_it_causes() {
        let job = serve(2, |replica, _, window| {
            if replica == 1 {
                window.add(Signal::InterTokenSeconds, 3600.0);
                window.hold(Signal::Waiting, 30.0);
                window.hold(Signal::KvCache, 0.99);
            }
        });
        assert_eq!(names(&job), ["straggler", "kv_cache_bound"]);
    }
}
