//! The engine is mostly idle, so the client is the limit.
//!
//! The time before the first request and after the last is left out: every serve has some. So is a long pause.

use super::all_clear::FEWEST_SCRAPES;
use super::observations::{Observations, Replica};
use super::signal::Signal;
use super::window::Window;
use super::wording::{amount, count, percent, replicas};
use super::{Finding, Urgency, Verdict};
use crate::roles::Role;

const IDLE_SHARE: f64 = 0.5;

/// Below this many requests on average, with no queue and a cache this empty, batching does nothing.
const FEW_RUNNING: f64 = 2.0;
const QUEUED_SHARE: f64 = 0.1;
const EMPTY_CACHE: f64 = 0.25;

/// The share of idle scrapes is trusted only from this many samples. Fewer could all fall between bursts of work, as
/// the scrapes before and after a benchmark do.
const TELLING_SAMPLES: f64 = 10.0;

/// A longer pause lies between two loads, and is no part of either.
const PAUSE_MS: i64 = 300_000;

/// From this many prompt tokens for each generated one, requests end with their prompts, as embeddings do.
const ONLY_PROMPTS: f64 = 100.0;

const ADVICE: &str = "Send more requests at once: raise the client's concurrency, or find what it waits for. \
                      No vLLM setting will help, but fewer replicas would do the same work.";

struct Load {
    samples: f64,
    running: f64,
    idle_share: f64,
}

pub fn check(job: &Observations) -> Verdict {
    let busy = job.windows().filter(|window| window.is_busy());
    let active = busy.map(|window| (window.from, window.to)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let during = active.unwrap_or(job.span());
    let judged = job.replicas.iter().filter(|replica| decodes(replica));
    let starved: Vec<(&Replica, Load)> =
        judged.clone().filter_map(|replica| Some((replica, starved_load(replica, during)?))).collect();
    let present = judged.filter(|replica| within(replica, during).next().is_some()).count();
    if starved.len() * 2 <= present {
        return job.clear_if_it_has(&[Signal::Running]);
    }

    let samples: f64 = starved.iter().map(|(_, load)| load.samples).sum();
    let mean = |of: fn(&Load) -> f64| starved.iter().map(|(_, load)| of(load) * load.samples).sum::<f64>() / samples;
    let names = replicas(starved.iter().map(|(replica, _)| replica.name.as_str()));
    let scrapes =
        count(samples as usize, if job.windows().all(|window| window.is_logged) { "status line" } else { "scrape" });
    let evidence = match active {
        Some(_) => format!(
            "{} requests running per replica on average, and none in {} of {scrapes} of {names}.",
            amount(mean(|load| load.running)),
            percent(mean(|load| load.idle_share)),
        ),
        None => format!("No request was running in {scrapes} of {names}."),
    };
    Verdict::Found(Finding {
        severity: Urgency::Warning,
        during,
        replicas: Vec::new(),
        evidence,
        advice: ADVICE.into(),
    })
}

/// A replica that is done with a request once its prompt is read runs few at any load.
fn decodes(replica: &Replica) -> bool {
    let total = |signal| replica.windows.iter().map(|window| window.amount(signal)).sum::<f64>();
    replica.role() != Some(Role::Prefill)
        && total(Signal::PromptTokens) <= ONLY_PROMPTS * total(Signal::GeneratedTokens)
}

/// The replica's windows in the job's active time, without its long pauses unless it was never busy.
fn within(replica: &Replica, (from, to): (i64, i64)) -> impl Iterator<Item = &Window> {
    let runs = replica.windows.chunk_by(|a, b| a.is_busy() == b.is_busy());
    let is_kept = |run: &&[Window]| {
        run[0].is_busy() || run[run.len() - 1].to - run[0].from < PAUSE_MS || run.len() == replica.windows.len()
    };
    runs.filter(is_kept).flatten().filter(move |window| from <= window.from && window.to <= to)
}

fn starved_load(replica: &Replica, during: (i64, i64)) -> Option<Load> {
    let all = Window::of_all(within(replica, during));
    let running = all.level(Signal::Running)?;
    let samples = running.samples;
    let mut load = Load { samples, running: running.mean, idle_share: 1.0 - running.above_zero / samples };
    let decoding = all.rate(Signal::InterTokenSeconds).filter(|_| !all.is_through_ray || samples < TELLING_SAMPLES);
    load.running = load.running.max(decoding.unwrap_or_default());
    if samples >= TELLING_SAMPLES && load.idle_share >= IDLE_SHARE {
        return Some(load);
    }
    let is_telling = if all.made_progress() { decoding.is_some() } else { samples >= FEWEST_SCRAPES };
    if samples < TELLING_SAMPLES && !is_telling {
        return None;
    }
    let queued_share = all.level(Signal::Waiting).map_or(0.0, |waiting| waiting.above_zero / waiting.samples);
    let unhindered =
        queued_share < QUEUED_SHARE && all.level(Signal::KvCache).is_none_or(|usage| usage.mean < EMPTY_CACHE);
    (load.running < FEW_RUNNING && unhindered).then_some(load)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    fn busy_only(busy: impl Fn(i64) -> bool) -> Verdict {
        check(&serve(2, |_, minute, window| {
            if !busy(minute) {
                window.idle();
            }
        }))
    }

    fn one_at_a_time(waiting: f64) -> Verdict {
        check(&serve(1, |_, _, window| {
            window.hold(Signal::Running, 1.0);
            window.add(Signal::InterTokenSeconds, 60.0);
            window.hold(Signal::Waiting, waiting);
            window.hold(Signal::KvCache, 0.01);
        }))
    }

    #[test]
    fn long_pauses_between_bursts() {
        let finding = found(busy_only(|minute| [2, 6, 11].contains(&minute)));
        assert_eq!(finding.during, (2 * MINUTE, 12 * MINUTE));
        assert_eq!(
            finding.evidence,
            "6 requests running per replica on average, and none in 70% of 80 scrapes of replicas 0/e0, 1/e0."
        );
    }

    #[test]
    fn idle_ends_and_long_pauses_are_left_out_unless_there_is_nothing_else() {
        assert_eq!(busy_only(|minute| (8..12).contains(&minute)), Verdict::Clear);
        assert_eq!(busy_only(|minute| [1, 2, 17, 18].contains(&minute)), Verdict::Clear);
        assert!(found(busy_only(|_| false)).evidence.starts_with("No request was running in 160 scrapes"));
    }

    #[test]
    fn one_request_at_a_time_is_the_clients_doing_only_without_a_queue() {
        found(one_at_a_time(0.0));
        assert_eq!(one_at_a_time(5.0), Verdict::Clear);
    }

    #[test]
    fn work_between_a_few_idle_scrapes_is_seen_in_the_counters() {
        let job = serve_for(1, 1, |_, _, window| {
            window.hold(Signal::Running, 0.0);
            window.hold(Signal::KvCache, 0.0);
        });
        assert_eq!(check(&job), Verdict::Clear);
    }
}
