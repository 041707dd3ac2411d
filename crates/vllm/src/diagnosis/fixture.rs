//! A steady, healthy serve for the rules' tests to disturb.

use finelog_model::budget::Budget;

use super::*;
use crate::settings::{Setting, Source};

pub const MINUTE: i64 = 60_000;

/// Builds a serve of twenty minutes. `disturb` can change each window, given its replica's and its minute's number.
pub fn serve(replicas: usize, disturb: impl Fn(usize, i64, &mut Window)) -> Observations {
    serve_for(20, replicas, disturb)
}

pub fn serve_for(minutes: i64, replicas: usize, disturb: impl Fn(usize, i64, &mut Window)) -> Observations {
    let replica = |number: usize| {
        let windows = (0..minutes).map(|minute| {
            let mut window = steady(minute);
            disturb(number, minute, &mut window);
            window
        });
        let process = Process {
            place: ("local".to_owned(), number.to_string()),
            last: minutes * MINUTE,
            intervals: minutes as f64 * 4.0,
            cadence_ms: Some(15_000.0),
            ..Process::default()
        };
        Replica {
            name: format!("{number}/e0"),
            windows: windows.collect(),
            processes: vec![process],
            ..Replica::default()
        }
    };
    Observations { replicas: (0..replicas).map(replica).collect(), window_ms: MINUTE }
}

/// Gives every replica these settings, each as `KEY=VALUE`.
pub fn set(mut job: Observations, settings: &[&str]) -> Observations {
    let seen =
        |text: &&str| SeenSetting { setting: Setting::parse(text).unwrap(), source: Source::Flag, first: 0, last: 0 };
    job.replicas.iter_mut().for_each(|replica| replica.settings = settings.iter().map(seen).collect());
    job
}

/// The names of the job's findings.
pub fn names(job: &Observations) -> Vec<&'static str> {
    diagnose(job, &Budget::unlimited()).unwrap().findings.iter().map(|(name, _)| *name).collect()
}

/// Builds a healthy minute, in which twenty requests run at 40 ms a token and a hundred finish.
fn steady(minute: i64) -> Window {
    let gap_buckets = [(0.025, 0.0), (0.05, 30_000.0), (0.1, 30_000.0), (0.5, 30_000.0), (f64::INFINITY, 30_000.0)];
    let mut window = Window {
        from: minute * MINUTE,
        to: (minute + 1) * MINUTE,
        gap_buckets: gap_buckets.into(),
        ..Window::default()
    };
    for (signal, level) in [(Signal::Running, 20.0), (Signal::Waiting, 0.0), (Signal::KvCache, 0.3)] {
        window.hold(signal, level);
    }
    for (signal, amount) in [
        (Signal::Preemptions, 0.0),
        (Signal::PromptTokens, 60_000.0),
        (Signal::GeneratedTokens, 30_100.0),
        (Signal::Finishes, 100.0),
        (Signal::Latencies, 100.0),
        (Signal::FirstTokens, 100.0),
        (Signal::InterTokenGaps, 30_000.0),
        (Signal::InterTokenSeconds, 1200.0),
        (Signal::TokenPaces, 100.0),
        (Signal::TokenPaceSeconds, 4.0),
    ] {
        window.add(signal, amount);
    }
    window
}

impl Window {
    /// Holds a gauge at one value through four scrapes.
    pub fn hold(&mut self, signal: Signal, value: f64) {
        self.forget(signal);
        let above_zero = if value > 0.0 { 4.0 } else { 0.0 };
        self.add_level(signal, Level { samples: 4.0, above_zero, mean: value, max: value });
    }

    /// Sets what a counter adds in the window.
    pub fn add(&mut self, signal: Signal, amount: f64) {
        self.forget(signal);
        self.add_increase(signal, Increase { amount, from: self.from, to: self.to });
    }

    pub fn forget(&mut self, signal: Signal) {
        match (signal as usize).checked_sub(Signal::GAUGES) {
            Some(position) => self.increases[position] = None,
            None => self.levels[signal as usize] = None,
        }
    }

    pub fn idle(&mut self) {
        for (signal, _) in Signal::ALL {
            if signal.is_gauge() { self.hold(signal, 0.0) } else { self.add(signal, 0.0) }
        }
    }
}

#[track_caller]
pub fn found(verdict: impl Into<Verdict>) -> Finding {
    match verdict.into() {
        Verdict::Found(finding) => finding,
        other => panic!("expected a finding, got {other:?}"),
    }
}
