//! Turns each engine's status lines into samples of the metrics whose names begin with `log_`.

use std::collections::HashMap;
use std::sync::Arc;

use super::status::Status;

/// The time between two lines, unless the log shows another.
const USUAL_INTERVAL_MS: i64 = 10_000;
pub const LONGEST_INTERVAL_MS: i64 = 120_000;

/// A longer pause gets no zeros, which bounds the samples that one line can make.
const LONGEST_FILLED_MS: i64 = 86_400_000;

#[derive(Default)]
pub struct StatusSamples {
    /// By the engine's labels.
    engines: HashMap<Arc<str>, Latest>,
}

#[derive(Clone, Copy)]
struct Latest {
    time_ms: i64,
    status: Status,
    interval_ms: i64,
}

/// The metric that a number stands in for, whether it is an amount and not a level, and the number if the line has it.
pub type Value = (&'static str, bool, Option<f64>);

/// How many of the first [`values`] count tokens.
const TOKEN_COUNTS: usize = 2;

impl StatusSamples {
    /// Notes that vLLM started again, so that the time before its next line is neither an interval nor a pause.
    pub fn restart(&mut self) {
        self.engines.clear();
    }

    /// Calls `emit` with each time that a line of `engine` tells of, and the values then.
    pub fn add(&mut self, engine: &Arc<str>, time_ms: i64, status: Status, mut emit: impl FnMut(i64, &[Value])) {
        let before = self.engines.get(engine).copied().filter(|before| before.time_ms <= time_ms);
        if before.is_some_and(|before| before.time_ms == time_ms) {
            return;
        }
        let usual_ms = before.map_or(USUAL_INTERVAL_MS, |before| before.interval_ms);
        // An engine logs a line after each interval with tokens. After one without, it can be silent for any time.
        let follows = |before: &Latest| {
            let has_tokens = before.status.prompt_rate + before.status.generation_rate > 0.0;
            time_ms - before.time_ms <= if has_tokens { LONGEST_INTERVAL_MS } else { usual_ms * 3 / 2 }
        };
        let interval_ms = before.filter(follows).map_or(usual_ms, |before| time_ms - before.time_ms);
        if !before.as_ref().is_some_and(follows) {
            let start_ms = time_ms - interval_ms;
            let was_idle = |before: &Latest| before.status.running + before.status.waiting == 0.0;
            match before.filter(was_idle).filter(|before| time_ms - before.time_ms <= LONGEST_FILLED_MS) {
                Some(before) => {
                    let step = interval_ms.max(USUAL_INTERVAL_MS) as usize;
                    for idle_ms in (before.time_ms + 1..=start_ms).rev().step_by(step) {
                        emit(idle_ms, &values(before.status, 0));
                    }
                }
                // These say when the interval began, so that a rate spreads the line's tokens over it.
                None => emit(start_ms + 1, &values(status, 0)[..TOKEN_COUNTS]),
            }
        }
        emit(time_ms, &values(status, interval_ms));
        self.engines.insert(Arc::clone(engine), Latest { time_ms, status, interval_ms });
    }
}

fn values(status: Status, interval_ms: i64) -> [Value; 8] {
    let seconds = interval_ms as f64 / 1000.0;
    [
        ("prompt_tokens_total", true, Some(status.prompt_rate * seconds)),
        ("generation_tokens_total", true, Some(status.generation_rate * seconds)),
        ("num_preemptions_total", true, status.preemptions.filter(|_| interval_ms > 0)),
        ("num_requests_running", false, Some(status.running)),
        ("num_requests_waiting", false, Some(status.waiting)),
        ("num_requests_swapped", false, status.swapped),
        ("kv_cache_usage_perc", false, Some(status.kv_cache)),
        ("num_requests_deferred", false, status.deferred),
    ]
}
