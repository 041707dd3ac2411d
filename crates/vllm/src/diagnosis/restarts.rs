//! A process ended and another took its place: its counters fell, new series followed its own, or its log began anew.

use std::collections::{BTreeSet, HashMap};

use finelog_model::time::SCRAPE_SPREAD_MS;

use super::observations::{Observations, Process, Replica};
use super::spell::{longest, within};
use super::wording::{count, duration, replicas};
use super::{Event, Finding, Urgency};

/// Ray gives a replacement a new replica name. So a new replica of the same task counts as a restart if it starts
/// within this time, and as autoscaling if it starts later.
const RENAMED_WITHIN_MS: i64 = 600_000;

const ADVICE: &str = "Read the replica's log from just before. After running out of GPU memory, lower \
                      --gpu-memory-utilization or --max-num-batched-tokens. The requests in flight were lost.";

/// Each restart, from the scrape before it to the scrape after.
pub fn find(job: &Observations) -> Vec<Event<'_>> {
    let mut restarts: Vec<Event<'_>> = Vec::new();
    for replica in &job.replicas {
        let resets = replica.breaks.iter().filter(|gap| gap.counter_fell);
        restarts.extend(resets.map(|reset| (replica.name.as_str(), (reset.from, reset.to))));
    }
    let successors = Successors::of(job);
    for (replica, process) in job.processes() {
        if let Some(next) = successors.start(replica, process) {
            restarts.push((&replica.name, (process.last, next)));
        }
    }
    for replica in &job.replicas {
        let around = |start: i64| {
            let next = replica.windows.partition_point(|window| window.to < start);
            let (before, after) = (replica.windows.get(next.checked_sub(1)?)?, replica.windows.get(next)?);
            (before.is_logged || after.is_logged).then_some((before.to, after.to))
        };
        let mut spans: BTreeSet<(i64, i64)> = replica.logged_starts().filter_map(around).collect();
        // The scrapes may show the same restart.
        spans.retain(|(from, to)| {
            !restarts.iter().any(|(name, seen)| *name == replica.name && seen.0 < *to && *from < seen.1)
        });
        restarts.extend(spans.into_iter().map(|span| (replica.name.as_str(), span)));
    }
    restarts
}

pub fn check(job: &Observations) -> Option<Finding> {
    let restarts = find(job);
    if restarts.is_empty() {
        return None;
    }
    let during = longest(restarts.iter().map(|(_, span)| *span));
    let evidence = format!(
        "{} of {}, with {}{} between the scrapes before and after.",
        count(restarts.len(), "restart"),
        replicas(restarts.iter().map(|(name, _)| *name)),
        if restarts.len() > 1 { "up to " } else { "" },
        duration(during.1 - during.0),
    );
    Some(Finding {
        severity: Urgency::Warning,
        during,
        replicas: within(during, restarts),
        evidence,
        advice: ADVICE.into(),
    })
}

/// When processes began in each place, in order.
pub struct Successors<'a>(HashMap<&'a (String, String), Vec<i64>>);

impl<'a> Successors<'a> {
    pub fn of(job: &'a Observations) -> Self {
        let mut starts = HashMap::<_, Vec<i64>>::new();
        for (_, process) in job.processes() {
            starts.entry(&process.place).or_default().push(process.first);
        }
        starts.values_mut().for_each(|times| times.sort_unstable());
        Self(starts)
    }

    /// When the first process started in the place of `ended`, after its last sample.
    pub fn start(&self, replica: &Replica, ended: &Process) -> Option<i64> {
        // The processes of one scrape are stamped a little apart, and are not each other's successors.
        let is_earlier = |first: i64| first - ended.last <= SCRAPE_SPREAD_MS;
        let same_name = replica.processes.get(replica.processes.partition_point(|next| is_earlier(next.first)));
        let renamed = self.0.get(&ended.place).filter(|_| ended.through_ray).and_then(|starts| {
            let next = *starts.get(starts.partition_point(|first| is_earlier(*first)))?;
            (next - ended.last <= RENAMED_WITHIN_MS).then_some(next)
        });
        same_name.map(|next| next.first).into_iter().chain(renamed).min()
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::super::observations::Break;
    use super::*;

    #[test]
    fn a_counter_that_fell() {
        let mut job = serve(2, |_, _, _| {});
        job.replicas[0].breaks.push(Break { from: MINUTE, to: 9 * MINUTE, counter_fell: false });
        assert_eq!(check(&job), None);
        job.replicas[1].breaks.push(Break { from: MINUTE, to: 3 * MINUTE, counter_fell: true });
        let finding = found(check(&job));
        assert_eq!(finding.during, (MINUTE, 3 * MINUTE));
        assert_eq!(finding.evidence, "1 restart of replica 1/e0, with 2m between the scrapes before and after.");
    }

    #[test]
    fn a_new_attempt() {
        let mut job = serve(1, |_, _, _| {});
        let processes = &mut job.replicas[0].processes;
        processes.push(Process { first: 8 * MINUTE, ..processes[0].clone() });
        processes[0].last = 5 * MINUTE;
        assert_eq!(found(check(&job)).during, (5 * MINUTE, 8 * MINUTE));
    }

    #[test]
    fn a_later_replica_replaces_only_a_ray_replica_of_its_own_task() {
        let mut job = serve(2, |_, _, _| {});
        job.replicas[0].processes[0].last = 5 * MINUTE;
        job.replicas[0].processes[0].through_ray = true;
        job.replicas[1].processes[0].first = 6 * MINUTE;
        assert_eq!(check(&job), None);
        job.replicas[1].processes[0].place = job.replicas[0].processes[0].place.clone();
        found(check(&job));
    }
}
