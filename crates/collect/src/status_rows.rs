//! Turns each engine's status lines into rows.

use std::sync::Arc;

use finelog_vllm::catalogue::LOG_PREFIX;
use foldhash::HashMap;

use super::replica::Replica;
use super::row::{Kind, Row};
use super::status::Status;

/// The time between two lines, unless the log shows another.
const USUAL_INTERVAL_MS: i64 = 10_000;
const LONGEST_INTERVAL_MS: i64 = 120_000;

/// A longer pause gets no zeros, which bounds the rows that one line can make.
const LONGEST_FILLED_MS: i64 = 86_400_000;

pub struct StatusRows {
    replica: Replica,
    /// By the engine's labels.
    engines: HashMap<Arc<str>, Latest>,
}

#[derive(Clone, Copy)]
struct Latest {
    time_ms: i64,
    status: Status,
    interval_ms: i64,
}

impl StatusRows {
    pub fn new(replica: Replica) -> Self {
        Self { replica, engines: HashMap::default() }
    }

    /// Notes that vLLM started again, so that the time before its next line is neither an interval nor a pause.
    pub fn restart(&mut self) {
        self.engines.clear();
    }

    /// Adds the rows of a line of the engine with the labels `attributes`.
    pub fn add(&mut self, attributes: Arc<str>, time_ms: i64, status: Status, rows: &mut Vec<Row>) {
        let before = self.engines.get(&attributes).copied().filter(|before| before.time_ms <= time_ms);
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
                        self.rows(&attributes, idle_ms, &values(before.status, 0), rows);
                    }
                }
                // These say when the interval began, so that a rate spreads the line's tokens over it.
                None => self.rows(&attributes, start_ms + 1, &values(status, 0)[..TOKEN_COUNTS], rows),
            }
        }
        self.rows(&attributes, time_ms, &values(status, interval_ms), rows);
        self.engines.insert(attributes, Latest { time_ms, status, interval_ms });
    }

    fn rows(&self, attributes: &Arc<str>, time_ms: i64, values: &[Value], rows: &mut Vec<Row>) {
        let batch_id = self.replica.batch_id(&format!("status {time_ms} {attributes}"));
        for (record_index, (name, kind, value)) in (0..).zip(values).filter(|(_, (.., value))| value.is_some()) {
            let row = self.replica.row(time_ms, *kind, format!("{LOG_PREFIX}{name}").into(), Arc::clone(attributes));
            rows.push(Row { batch_id: Arc::clone(&batch_id), record_index, value: *value, ..row });
        }
    }
}

type Value = (&'static str, Kind, Option<f64>);

/// How many of the first [`values`] count tokens.
const TOKEN_COUNTS: usize = 2;

fn values(status: Status, interval_ms: i64) -> [Value; 8] {
    let seconds = interval_ms as f64 / 1000.0;
    [
        ("prompt_tokens_total", Kind::Counter, Some(status.prompt_rate * seconds)),
        ("generation_tokens_total", Kind::Counter, Some(status.generation_rate * seconds)),
        ("num_preemptions_total", Kind::Counter, status.preemptions.filter(|_| interval_ms > 0)),
        ("num_requests_running", Kind::Gauge, Some(status.running)),
        ("num_requests_waiting", Kind::Gauge, Some(status.waiting)),
        ("num_requests_swapped", Kind::Gauge, status.swapped),
        ("kv_cache_usage_perc", Kind::Gauge, Some(status.kv_cache)),
        ("num_requests_deferred", Kind::Gauge, status.deferred),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows of `name` as seconds and values, for lines with these seconds, tokens a second and running requests.
    fn rows_of(name: &str, lines: &[(i64, f64, f64)]) -> Vec<(i64, f64)> {
        let (mut statuses, mut rows) = (StatusRows::new(Replica::new("job", "0").unwrap()), Vec::new());
        for &(second, generation_rate, running) in lines {
            statuses.add(
                "{}".into(),
                second * 1000,
                Status { generation_rate, running, ..Status::default() },
                &mut rows,
            );
        }
        rows.sort_by_key(|row| row.timestamp_ms);
        rows.iter().filter(|row| *row.name == *name).map(|row| (row.timestamp_ms / 1000, row.value.unwrap())).collect()
    }

    #[test]
    fn tokens_are_the_throughput_times_the_logs_own_interval() {
        let tokens = rows_of(
            "log_generation_tokens_total",
            &[(100, 4.0, 1.0), (105, 4.0, 1.0), (105, 4.0, 1.0), (135, 2.0, 1.0)],
        );
        assert_eq!(tokens, [(90, 0.0), (100, 40.0), (105, 20.0), (135, 60.0)]);
    }

    #[test]
    fn a_pause_after_an_idle_line_is_idle() {
        let lines = [(100, 0.0, 0.0), (140, 5.0, 3.0)];
        assert_eq!(
            rows_of("log_num_requests_running", &lines),
            [(100, 0.0), (110, 0.0), (120, 0.0), (130, 0.0), (140, 3.0)]
        );
        assert_eq!(rows_of("log_generation_tokens_total", &lines).last(), Some(&(140, 50.0)));
    }

    #[test]
    fn nothing_is_made_up_for_a_pause_after_a_busy_line() {
        assert_eq!(rows_of("log_num_requests_running", &[(100, 0.0, 8.0), (400, 5.0, 3.0)]), [(100, 8.0), (400, 3.0)]);
    }
}
