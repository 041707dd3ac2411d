//! The engine is mostly idle, so the client is the limit.
//!
//! The time before the first request and after the last is left out: every serve has some.

use super::observations::{Level, Observations, Replica, Signal, Window};
use super::wording::{amount, count, percent, replicas};
use super::{Finding, Urgency, Verdict};

const IDLE_SHARE: f64 = 0.5;

/// Below this many requests on average, with no queue and a cache this empty, batching does nothing.
const FEW_RUNNING: f64 = 2.0;
const QUEUED_SHARE: f64 = 0.1;
const EMPTY_CACHE: f64 = 0.25;

/// The share of idle scrapes is trusted only from this many samples. Fewer could all fall between bursts of work, as
/// the scrapes before and after a benchmark do.
const TELLING_SAMPLES: f64 = 10.0;

const ADVICE: &str = "Send more requests at once: raise the client's concurrency, or find what it waits for. \
                      No vLLM setting will help, but fewer replicas would do the same work.";

struct Load {
    samples: f64,
    running: f64,
    idle_share: f64,
}

pub fn check(job: &Observations) -> Verdict {
    let busy = job.replicas.iter().flat_map(|replica| &replica.windows).filter(|window| window.is_busy());
    let active = busy.map(|window| (window.from, window.to)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let during = active.unwrap_or(job.span());
    let starved: Vec<(&Replica, Load)> =
        job.replicas.iter().filter_map(|replica| Some((replica, starved_load(replica, during)?))).collect();
    let present = job.replicas.iter().filter(|replica| within(replica, during).next().is_some()).count();
    if starved.len() * 2 <= present {
        return job.clear_if_it_has(&[Signal::Running]);
    }

    let samples: f64 = starved.iter().map(|(_, load)| load.samples).sum();
    let mean = |of: fn(&Load) -> f64| starved.iter().map(|(_, load)| of(load) * load.samples).sum::<f64>() / samples;
    let names = replicas(starved.iter().map(|(replica, _)| replica.name.as_str()));
    let scrapes = count(samples as usize, "scrape");
    let evidence = match active {
        Some(_) => format!(
            "{} requests running per replica on average, and none in {} of {scrapes} of {names}.",
            amount(mean(|load| load.running)),
            percent(mean(|load| load.idle_share)),
        ),
        None => format!("No request was running in {scrapes} of {names}."),
    };
    Verdict::Found(Finding { severity: Urgency::Warning, during, evidence, advice: ADVICE })
}

fn within(replica: &Replica, (from, to): (i64, i64)) -> impl Iterator<Item = &Window> {
    replica.windows.iter().filter(move |window| from <= window.from && window.to <= to)
}

fn starved_load(replica: &Replica, during: (i64, i64)) -> Option<Load> {
    let windows = || within(replica, during);
    let levels = |signal| windows().filter_map(move |window| window.level(signal));
    let samples = |signal| levels(signal).map(|level| level.samples).sum::<f64>();
    let per_sample = |signal, of: fn(Level) -> f64| levels(signal).map(of).sum::<f64>() / samples(signal).max(1.0);
    let mean = |signal| per_sample(signal, |level| level.mean * level.samples);
    let share_above_zero = |signal| per_sample(signal, |level| level.above_zero);

    let samples = samples(Signal::Running);
    let mut load =
        Load { samples, running: mean(Signal::Running), idle_share: 1.0 - share_above_zero(Signal::Running) };
    if samples == 0.0 {
        return None;
    } else if samples >= TELLING_SAMPLES {
        if load.idle_share >= IDLE_SHARE {
            return Some(load);
        }
    } else if windows().any(|window| window.amount(Signal::GeneratedTokens) > 0.0) {
        // By Little's law, decoding time over elapsed time is the mean number of requests decoding.
        let decoding = windows().filter_map(|window| window.increase(Signal::InterTokenSeconds));
        let (spent, elapsed) =
            decoding.map(|time| (time.amount, time.seconds)).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        load.running = load.running.max(spent / elapsed);
    }
    let unhindered = share_above_zero(Signal::Waiting) < QUEUED_SHARE && mean(Signal::KvCache) < EMPTY_CACHE;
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
    fn idle_ends_are_left_out_unless_there_is_nothing_else() {
        assert_eq!(busy_only(|minute| (8..12).contains(&minute)), Verdict::Clear);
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
