//! Names what held a serve back. Each rule is a pure function of one job's [`Observations`].
//!
//! `docs/diagnosis.md` lists the rules with their thresholds.

mod abandoned_requests;
mod all_clear;
#[cfg(test)]
mod fixture;
mod life;
mod observations;
mod prefill_heavy;
mod queue;
mod restarts;
mod signal;
mod slowdown;
mod spell;
mod stalled;
mod starved;
mod straggler;
mod telemetry_gaps;
mod totals_disagree;
mod window;
mod wording;

use finelog_model::budget::Budget;
use finelog_model::error::Result;
pub use life::SeenSetting;
pub use observations::{Break, Observations, Process, Replica};
pub use prefill_heavy::needs_gap_buckets;
use queue::Queues;
pub use restarts::find as find_restarts;
pub use signal::Signal;
pub use stalled::ongoing_ms as stalled_ms;
pub use telemetry_gaps::{find as find_gaps, shortest_gap_ms};
pub use window::{Increase, Level, Steps, Window};
pub use wording::duration;

const MINUTE_MS: i64 = 60_000;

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
    /// The replicas on which it held then. There are none if it is about the whole job.
    pub replicas: Vec<String>,
    pub evidence: String,
    pub advice: String,
}

#[derive(Debug, Clone, PartialEq)]
enum Verdict {
    Found(Finding),
    Clear,
    /// The rule could have applied, and could not be checked. The text names what it lacks.
    Needs(String),
}

impl From<Option<Finding>> for Verdict {
    fn from(finding: Option<Finding>) -> Self {
        finding.map_or(Self::Clear, Self::Found)
    }
}

/// What the rules judge: one job at three grains, and its queues.
struct Case<'a> {
    job: &'a Observations,
    half_minutes: Observations,
    minutes: Observations,
    queues: Queues<'a>,
}

type Rule = fn(&Case) -> Verdict;

/// The rules, in the order in which findings of one severity are listed. A cause comes before what it may lead to.
const RULES: [(&str, Rule); 14] = [
    ("stalled", |case| stalled::check(case.job).into()),
    ("straggler", |case| straggler::check(&case.minutes)),
    ("slowdown", |case| slowdown::check(&case.half_minutes).into()),
    ("kv_cache_bound", |case| queue::kv_cache_bound(&case.queues).into()),
    ("batch_limit_bound", |case| queue::batch_limit_bound(&case.queues).into()),
    ("token_budget_bound", |case| queue::token_budget_bound(&case.queues).into()),
    ("lora_bound", |case| queue::lora_bound(&case.queues).into()),
    ("prefill_heavy", |case| prefill_heavy::check(&case.minutes, &case.queues)),
    ("unexplained_queue", |case| queue::unexplained_queue(&case.queues).into()),
    // A serve that also has queues must not be told to take more requests at once.
    ("starved", |case| if case.queues.is_empty() { starved::check(case.job) } else { Verdict::Clear }),
    ("restarts", |case| restarts::check(case.job).into()),
    ("abandoned_requests", |case| abandoned_requests::check(&case.minutes)),
    ("totals_disagree", |case| totals_disagree::check(&case.minutes)),
    ("telemetry_gaps", |case| telemetry_gaps::check(case.job).into()),
];

/// Each finding is left out while one of the others holds, since that accounts for it.
const ACCOUNTED_FOR: [(&str, &[&str]); 2] = [
    ("unexplained_queue", &["stalled", "straggler", "slowdown", "prefill_heavy"]),
    ("starved", &["stalled", "slowdown", "prefill_heavy"]),
];

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// Each finding with its rule's name, most important first. There is at least one.
    pub findings: Vec<(&'static str, Finding)>,
    /// A sentence on the rules that could have applied, and could not be checked.
    pub unchecked: Option<String>,
}

/// Applies every rule to one job. It fails only if the budget runs out.
pub fn diagnose(job: &Observations, budget: &Budget) -> Result<Diagnosis> {
    let (half_minutes, minutes) = (job.in_slots(slowdown::SLOT_MS), job.in_slots(MINUTE_MS));
    let case = Case { job, half_minutes, minutes, queues: Queues::of(job) };
    let (mut findings, mut unchecked) = (Vec::new(), Vec::new());
    for (name, rule) in RULES {
        budget.check()?;
        match rule(&case) {
            Verdict::Found(finding) if is_accounted_for(name, &finding, &findings) => {}
            Verdict::Found(finding) => findings.push((name, finding)),
            Verdict::Clear => {}
            Verdict::Needs(needs) => unchecked.push(format!("{name} (needs {needs})")),
        }
    }
    findings.sort_by_key(|(_, finding)| finding.severity);
    if findings.is_empty() {
        findings.push(all_clear::finding(job));
    }
    let unchecked = (!unchecked.is_empty()).then(|| format!("Not checked: {}.", unchecked.join("; ")));
    Ok(Diagnosis { findings, unchecked })
}

fn is_accounted_for(name: &str, finding: &Finding, earlier: &[(&str, Finding)]) -> bool {
    let causes = ACCOUNTED_FOR.iter().find(|(effect, _)| *effect == name).map_or(&[][..], |(_, causes)| causes);
    let overlaps = |other: &Finding| other.during.0 <= finding.during.1 && finding.during.0 <= other.during.1;
    earlier.iter().any(|(cause, other)| causes.contains(cause) && overlaps(other))
}

#[cfg(test)]
mod tests {
    use super::fixture::*;
    use super::*;

    #[test]
    fn only_what_could_have_applied_is_said_to_be_unchecked() {
        let unchecked = |replicas| {
            let job = serve(replicas, |_, _, window| {
                window.forget(Signal::KvCache);
                window.forget(Signal::InterTokenSeconds);
            });
            assert_eq!(names(&job), ["healthy"]);
            diagnose(&job, &Budget::unlimited()).unwrap().unchecked
        };
        assert_eq!(unchecked(1), None);
        assert_eq!(unchecked(2).unwrap(), "Not checked: straggler (needs inter_token_latency_seconds).");
    }

    #[test]
    fn healthy_needs_evidence_of_progress_and_of_no_queue() {
        assert_eq!(names(&Observations::default()), ["too_little_data"]);
        assert_eq!(names(&serve(1, |_, _, window| window.forget(Signal::Waiting))), ["too_little_data"]);
        assert_eq!(names(&serve(1, |_, _, window| window.increases = Default::default())), ["too_little_data"]);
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

    #[test]
    fn the_queue_behind_a_stall_is_not_put_down_to_a_limit() {
        let job = serve(1, |_, minute, window| {
            if minute >= 10 {
                window.idle();
                window.hold(Signal::Running, 20.0);
                window.hold(Signal::Waiting, 100.0);
            }
        });
        assert_eq!(names(&job), ["stalled"]);
    }
}
