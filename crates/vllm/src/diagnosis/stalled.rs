//! Requests are present, and no token comes.

use super::observations::{Observations, Replica};
use super::signal::Signal;
use super::spell::longest;
use super::window::Window;
use super::wording::{duration, replicas, whole};
use super::{Finding, Urgency};

const STALL_MS: i64 = 60_000;

/// A long prompt is counted only once all of it is read, but it fills the cache meanwhile. So while the cache's use
/// changes, a stall must last this long.
const READING_MS: i64 = 300_000;

const ADVICE: &str = "Read the replica's log from just before, and restart it. The usual causes are a stuck collective \
                      between GPUs (NCCL), a worker that died, a KV transfer that never ends, and an engine left asleep.";

/// The start and end of each of the replica's stalls, in order.
pub fn stalls(replica: &Replica) -> Vec<(i64, i64)> {
    let (mut stalls, mut before) = (Vec::new(), None);
    for run in replica.windows.chunk_by(|a, b| is_frozen(a) == is_frozen(b) && a.to == b.from) {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        // Requests that the scrape before did not find may have only just arrived.
        let were_there = before.replace(last).is_some_and(|before: &Window| before.shows_requests());
        let from = if were_there { first.from } else { first.to };
        let is_reading = run.iter().any(|window| window.peak(Signal::KvCache) != first.peak(Signal::KvCache));
        // Without a counter, only a cache that stands still through several scrapes shows that nothing moves.
        let is_shown = run.iter().all(|window| window.has(Signal::GeneratedTokens)) || (!is_reading && run.len() >= 3);
        if is_frozen(first) && is_shown && last.to - from >= if is_reading { READING_MS } else { STALL_MS } {
            stalls.push((from, last.to));
        }
    }
    stalls
}

/// For how long the replica had been stalled at its last scrape, if it is known to count tokens.
pub fn ongoing_ms(replica: &Replica) -> Option<i64> {
    let last = replica.windows.last().filter(|window| counts_tokens(window))?;
    Some(stalls(replica).last().filter(|(_, to)| *to == last.to).map_or(0, |(from, to)| to - from))
}

/// For how long the replica had made no token at its last scrape, though it had requests.
pub fn frozen_ms(replica: &Replica) -> i64 {
    let frozen =
        replica.windows.iter().rev().take_while(|window| is_frozen(window) && window.has(Signal::GeneratedTokens));
    frozen.map(|window| window.to - window.from).sum()
}

/// Ray has no counter before the first token.
fn counts_tokens(window: &Window) -> bool {
    window.rate(Signal::GeneratedTokens).is_some() || (window.is_through_ray && window.has(Signal::KvCache))
}

fn is_frozen(window: &Window) -> bool {
    let is_present = |signal| window.level(signal).is_some_and(|level| level.is_never_zero());
    (is_present(Signal::Running) || is_present(Signal::Waiting)) && counts_tokens(window) && !window.made_progress()
}

pub fn check(job: &Observations) -> Option<Finding> {
    let all: Vec<_> =
        job.replicas.iter().flat_map(|replica| stalls(replica).into_iter().map(move |span| (replica, span))).collect();
    let during = longest(all.iter().map(|(_, span)| *span));
    let Some((replica, _)) = all.iter().find(|(_, span)| *span == during) else { return in_a_silent_log(job) };
    let last = replica.windows.iter().find(|window| window.to == during.1)?;
    let evidence = format!(
        "No token for {}, with {}{}, on {}.",
        duration(during.1 - during.0),
        present(last),
        if all.len() > 1 { format!(", in the longest of {} stalls", all.len()) } else { String::new() },
        replicas(all.iter().map(|(replica, _)| replica.name.as_str())),
    );
    Some(Finding {
        severity: Urgency::Critical,
        during,
        replicas: vec![replica.name.clone()],
        evidence,
        advice: ADVICE.into(),
    })
}

/// An engine that makes no tokens logs one more status line, and then none. One request could be reading a long prompt.
fn in_a_silent_log(job: &Observations) -> Option<Finding> {
    let silences = job.replicas.iter().flat_map(|replica| {
        replica.windows.iter().enumerate().filter_map(move |(position, window)| {
            let is_stuck = window.is_logged
                && is_frozen(window)
                && window.peak(Signal::Running) + window.peak(Signal::Waiting) >= 2.0;
            let silence_ms = replica.windows.get(position + 1).map(|next| next.to - window.to);
            (is_stuck && silence_ms.is_none_or(|ms| ms >= STALL_MS)).then_some((replica, window, silence_ms))
        })
    });
    let (replica, window, silence_ms) = silences.max_by_key(|(.., silence_ms)| *silence_ms)?;
    let then = silence_ms.map_or("it is the last, so this is a stall unless the log was cut here".to_owned(), |ms| {
        format!("the next came {} later", duration(ms))
    });
    let evidence = format!(
        "A status line of replica {} has no tokens, with {}. vLLM logs another only when tokens come again, and {then}.",
        replica.name,
        present(window),
    );
    let severity = if silence_ms >= Some(READING_MS) { Urgency::Critical } else { Urgency::Warning };
    Some(Finding {
        severity,
        during: (window.from, window.to + silence_ms.unwrap_or(0)),
        replicas: vec![replica.name.clone()],
        evidence,
        advice: ADVICE.into(),
    })
}

fn present(window: &Window) -> String {
    format!(
        "{} requests running and {} waiting",
        whole(window.peak(Signal::Running)),
        whole(window.peak(Signal::Waiting))
    )
}

#[cfg(test)]
mod tests {
    use super::super::fixture::*;
    use super::*;

    fn frozen(minutes: std::ops::Range<i64>, and: impl Fn(i64, &mut Window)) -> Observations {
        serve(1, |_, minute, window| {
            if minutes.contains(&minute) {
                window.idle();
                window.hold(Signal::Running, 8.0);
                and(minute, window);
            }
        })
    }

    #[test]
    fn requests_without_tokens() {
        let job = frozen(13..20, |minute, window| window.hold(Signal::Waiting, minute as f64));
        let finding = check(&job).unwrap();
        assert_eq!(finding.evidence, "No token for 7m, with 8 requests running and 19 waiting, on replica 0/e0.");
        assert_eq!(finding.during, (13 * MINUTE, 20 * MINUTE));
        assert_eq!(ongoing_ms(&job.replicas[0]), Some(7 * MINUTE));
        assert_eq!(ongoing_ms(&frozen(5..10, |_, _| {}).replicas[0]), Some(0));
    }

    #[test]
    fn an_engine_under_ray_that_hangs_before_its_first_token() {
        let job = |through_ray| {
            serve(1, |_, _, window| (window.increases, window.is_through_ray) = (Default::default(), through_ray))
        };
        assert_eq!(check(&job(true)).unwrap().during, (MINUTE, 20 * MINUTE));
        assert_eq!(check(&job(false)), None);
    }

    #[test]
    fn a_log_that_falls_silent_after_a_line_without_tokens() {
        let mut job = frozen(5..6, |_, window| (window.from, window.is_logged) = (window.to - 10_000, true));
        job.replicas[0].windows.drain(6..15);
        assert!(check(&job).unwrap().evidence.ends_with("the next came 10m later."));
        job.replicas[0].windows.truncate(6);
        assert_eq!(check(&job).unwrap().severity, Urgency::Warning);
    }

    #[test]
    fn a_serve_whose_tokens_have_just_stopped_is_not_called_healthy() {
        assert_eq!(
            names(&frozen(17..20, |minute, window| window.hold(Signal::KvCache, minute as f64 / 50.0))),
            ["too_little_data"]
        );
    }

    #[test]
    fn idleness_embeddings_and_a_long_prompt_are_no_stall() {
        assert_eq!(check(&frozen(5..15, |_, window| window.idle())), None);
        assert_eq!(check(&frozen(5..15, |_, window| window.add(Signal::PromptTokens, 900.0))), None);
        assert_eq!(check(&frozen(5..8, |minute, window| window.hold(Signal::KvCache, minute as f64 / 10.0))), None);
    }
}
