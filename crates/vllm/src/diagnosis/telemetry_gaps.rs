//! A replica that didn't restart went unseen for a while, or fell silent in the middle of its work.

use super::observations::{Observations, Process, Replica};
use super::restarts::Successors;
use super::signal::Signal;
use super::spell::{longest, within};
use super::wording::{count, duration, replicas};
use super::{Event, Finding, Urgency};

/// A gap lasts this many scrape intervals. One missed scrape is common, so it takes two in a row.
const GAP_IN_CADENCES: f64 = 2.5;
const MIN_GAP_MS: f64 = 30_000.0;

/// A replica counts as silent only after this long, because forwarding is often a few minutes late, and replicas finish
/// their work at different times.
const SILENCE_MS: i64 = 300_000;

const ADVICE: &str = "Check the collector (prometheus_source_available, prometheus_stage_failures) and the forwarding. \
                      Totals bridge a gap, but its gauges and peaks are unknown. Recent rows may only be late.";

/// The shortest time between two samples of `process` that is a gap, if its cadence is known.
pub fn shortest_gap_ms(process: &Process) -> Option<i64> {
    let cadence = process.usual_interval_ms()?;
    Some((GAP_IN_CADENCES * cadence).max(MIN_GAP_MS) as i64)
}

/// Each gap, from the scrape before it to the scrape after, or to the job's last.
pub fn find(job: &Observations) -> Vec<Event<'_>> {
    let end = job.processes().map(|(_, process)| process.last).max().unwrap_or_default();
    let successors = Successors::of(job);
    let mut gaps: Vec<Event<'_>> = Vec::new();
    for (replica, process) in job.processes() {
        let Some(shortest) = shortest_gap_ms(process) else { continue };
        let later = &replica.breaks[replica.breaks.partition_point(|gap| gap.to < process.first)..];
        let own = later.iter().take_while(|gap| gap.to <= process.last);
        let long = own.filter(|gap| !gap.counter_fell && gap.to - gap.from >= shortest);
        gaps.extend(long.map(|gap| (replica.name.as_str(), (gap.from, gap.to))));
        if end - process.last >= SILENCE_MS.max(shortest)
            && was_running_at(replica, process.last)
            && successors.start(replica, process).is_none()
        {
            gaps.push((&replica.name, (process.last, end)));
        }
    }
    // An engine with work logs a status line every 10 s.
    let (_, end) = job.span();
    for replica in &job.replicas {
        let last =
            replica.windows.last().filter(|last| last.is_logged && last.made_progress() && last.shows_requests());
        gaps.extend(
            last.filter(|last| end - last.to >= SILENCE_MS).map(|last| (replica.name.as_str(), (last.to, end))),
        );
    }
    gaps.sort_unstable();
    gaps.dedup();
    gaps
}

pub fn check(job: &Observations) -> Option<Finding> {
    let gaps = find(job);
    if gaps.is_empty() {
        return None;
    }
    let during = longest(gaps.iter().map(|(_, span)| *span));
    let evidence = format!(
        "{} in the samples of {}, {} {}.",
        count(gaps.len(), "gap"),
        replicas(gaps.iter().map(|(name, _)| *name)),
        if gaps.len() > 1 { "the longest lasting" } else { "lasting" },
        duration(during.1 - during.0),
    );
    Some(Finding { severity: Urgency::Info, during, replicas: within(during, gaps), evidence, advice: ADVICE.into() })
}

fn was_running_at(replica: &Replica, time: i64) -> bool {
    let window =
        replica.windows.get(replica.windows.partition_point(|window| window.to < time)).or(replica.windows.last());
    window.and_then(|window| window.level(Signal::Running)).is_some_and(|running| running.is_never_zero())
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::super::observations::Break;
    use super::*;

    fn with_break(seconds: i64, counter_fell: bool) -> Option<Finding> {
        let mut job = serve(1, |_, _, _| {});
        job.replicas[0].breaks.push(Break { from: MINUTE, to: MINUTE + seconds * 1000, counter_fell });
        check(&job)
    }

    #[test]
    fn two_missed_scrapes_are_a_gap_and_one_is_not() {
        assert_eq!(found(with_break(45, false)).evidence, "1 gap in the samples of replica 0/e0, lasting 45s.");
        assert_eq!(with_break(31, false), None);
    }

    #[test]
    fn the_time_that_a_restart_takes_is_no_gap() {
        assert_eq!(with_break(300, true), None);
    }

    #[test]
    fn a_replica_that_falls_silent_is_a_gap_only_if_it_had_work() {
        let mut job = serve(2, |_, _, _| {});
        job.replicas[1].processes[0].last = 10 * MINUTE;
        job.replicas[1].windows.truncate(10);
        assert_eq!(found(check(&job)).during, (10 * MINUTE, 20 * MINUTE));
        job.replicas[1].windows[9].idle();
        assert_eq!(check(&job), None);
    }
}
