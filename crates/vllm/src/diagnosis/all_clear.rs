//! The finding for a serve that no rule applies to: `healthy` if its data shows that, and otherwise `too_little_data`.

use super::observations::Observations;
use super::signal::Signal;
use super::stalled::frozen_ms;
use super::window::Window;
use super::wording::{count, duration, list, percent, seconds, whole};
use super::{Finding, Urgency};

/// It takes this many scrapes that found requests, or the queue times of this many requests, to show that none waited.
pub const FEWEST_SCRAPES: f64 = 3.0;
const FEWEST_REQUESTS: f64 = 20.0;

/// Ray passes its counters on every 10 s, so a shorter time without tokens says nothing.
const FROZEN_MS: i64 = 30_000;

pub fn finding(job: &Observations) -> (&'static str, Finding) {
    if let Some((replica, ms)) = job.replicas.iter().map(|own| (own, frozen_ms(own))).find(|(_, ms)| *ms >= FROZEN_MS) {
        let evidence = format!(
            "Replica {} has had requests and no token for its last {}, which may be a stall or a long prompt.",
            replica.name,
            duration(ms)
        );
        let advice = "Look again in a few minutes.".to_owned();
        return (
            "too_little_data",
            Finding { severity: Urgency::Info, during: job.span(), replicas: Vec::new(), evidence, advice },
        );
    }
    let all = Window::of_all(job.windows());
    let busy_scrapes = all.level(Signal::Running).map_or(0.0, |running| running.above_zero);
    let is_seen = busy_scrapes >= FEWEST_SCRAPES && all.has(Signal::Waiting);
    let (name, evidence, advice) = if all.made_progress()
        && (is_seen || all.amount(Signal::QueueTimes) >= FEWEST_REQUESTS)
    {
        let advice = "If it still feels slow, look at the client, the network and the length of the outputs, which the \
                      engine's metrics don't judge.";
        ("healthy", healthy(job, &all), advice.to_owned())
    } else {
        let lacking = [Signal::Waiting, Signal::GeneratedTokens].into_iter().filter(|signal| !all.has(*signal));
        let advice = match list(lacking.map(Signal::metric), "and") {
            names if busy_scrapes >= FEWEST_SCRAPES && !names.is_empty() => format!("Forward {names} too."),
            _ => "Watch the serve for a minute while it is slow, with diagnose --scrape URL, or widen the time range."
                .into(),
        };
        ("too_little_data", too_little(job, &all, busy_scrapes), advice)
    };
    (name, Finding { severity: Urgency::Info, during: job.span(), replicas: Vec::new(), evidence, advice })
}

fn healthy(job: &Observations, all: &Window) -> String {
    let mut sentences =
        vec![format!("Tokens kept coming and no queue lasted, on {}.", count(job.replicas.len(), "replica"))];
    if all.amount(Signal::QueueTimes) > 0.0 {
        let requests = all.amount(Signal::QueueTimes);
        sentences.push(format!(
            "{} requests waited {} on average.",
            whole(requests),
            seconds(all.queue_seconds() / requests)
        ));
    }
    let peak = |signal| all.level(signal).filter(|_| all.shows_requests()).map(|level| level.max);
    let peaks = [
        peak(Signal::Running).map(|running| format!("{} running", whole(running))),
        peak(Signal::Waiting).map(|waiting| format!("{} waiting", whole(waiting))),
        peak(Signal::KvCache).map(|usage| format!("{} of the KV cache", percent(usage))),
    ];
    let peaks: Vec<String> = peaks.into_iter().flatten().collect();
    if !peaks.is_empty() {
        sentences.push(format!("Peaks on one replica: {}.", peaks.join(", ")));
    }
    if all.is_logged {
        sentences.push("From the log's status lines.".into());
    }
    sentences.join(" ")
}

fn too_little(job: &Observations, all: &Window, busy_scrapes: f64) -> String {
    let (first, last) = job.span();
    let scrapes = all.level(Signal::Running).map_or(job.windows().count(), |running| running.samples as usize);
    let over = if last - first >= 1000 { format!(" over {}", duration(last - first)) } else { String::new() };
    let kind = if all.is_logged { "status line" } else { "scrape" };
    let mut evidence =
        format!("{}{over}, of which {} found a request running.", count(scrapes, kind), whole(busy_scrapes));
    let lifetime = Window::of_all(job.replicas.iter().map(|replica| &replica.lifetime));
    if lifetime.had_waited() {
        let share = percent(lifetime.queue_seconds() / lifetime.request_seconds());
        evidence += &format!(" Since the serve's start, requests have spent {share} of their time in the queue.");
    }
    evidence
}
