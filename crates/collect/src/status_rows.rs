//! Turns each engine's status lines into rows.

use std::sync::Arc;

use finelog_vllm::catalogue::LOG_PREFIX;
use finelog_vllm::log::status::Status;
use finelog_vllm::log::status_samples::StatusSamples;

use super::replica::Replica;
use super::row::{Kind, Row};

pub struct StatusRows {
    replica: Replica,
    pub samples: StatusSamples,
}

impl StatusRows {
    pub fn new(replica: Replica) -> Self {
        Self { replica, samples: StatusSamples::default() }
    }

    /// Adds the rows of a line of the engine with the labels `attributes`.
    pub fn add(&mut self, attributes: &Arc<str>, time_ms: i64, status: Status, rows: &mut Vec<Row>) {
        self.samples.add(attributes, time_ms, status, |time_ms, values| {
            let batch_id = self.replica.batch_id(&format!("status {time_ms} {attributes}"));
            for (record_index, &(name, is_amount, value)) in (0..).zip(values).filter(|(_, own)| own.2.is_some()) {
                let kind = if is_amount { Kind::Counter } else { Kind::Gauge };
                let row = self.replica.row(time_ms, kind, format!("{LOG_PREFIX}{name}").into(), Arc::clone(attributes));
                rows.push(Row { batch_id: Arc::clone(&batch_id), record_index, value, ..row });
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows of `name` as seconds and values, for lines with these seconds, tokens a second and running requests.
    fn rows_of(name: &str, lines: &[(i64, f64, f64)]) -> Vec<(i64, f64)> {
        let (mut statuses, mut rows) = (StatusRows::new(Replica::new("job", "0").unwrap()), Vec::new());
        for &(second, generation_rate, running) in lines {
            statuses.add(
                &"{}".into(),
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
