//! Turns the scheduler steps of one log into rows.
//!
//! A row depends only on the replica and the lines of its own second, never on the file. So a step is
//! the same row when its log is read again, renamed, gzipped or longer. The one exception is the label `ReplicaId`,
//! which earlier lines give. It is therefore no part of a row's identity.

use std::sync::Arc;

use finelog_model::error::{Error, Result};
use foldhash::HashMap;

use super::log_origin::{LogEnd, Origins, labels};
use super::replica::Replica;
use super::report::{Flaw, Reporter};
use super::row::{Kind, Row};
use finelog_vllm::log::iteration::{Engine, Iteration, LoggedStep};

/// No engine restarts this often in one second, so this many restarts mean that several serves share the log.
const RESTARTS_OF_MIXED_ENGINES: i64 = 3;

pub struct StepRows {
    replica: Replica,
    reporter: Reporter,
    name: Arc<str>,
    engines: HashMap<Engine, EngineLog>,
    warned_of_ray: bool,
    warned_of_mixing: bool,
}

/// The latest steps of one engine.
struct EngineLog {
    /// The labels are settled at the engine's first step, so that it keeps one name.
    attributes_json: Arc<str>,
    /// The labels as a step's own line gives them. Stores hold batch ids that were made from this text.
    identity: Arc<str>,
    second_ms: i64,
    /// How often the step index has started again within the second at `second_ms`.
    restarts: i64,
    step: Option<LoggedStep>,
    batch_id: Arc<str>,
}

impl StepRows {
    pub fn new(replica: Replica, reporter: Reporter) -> Self {
        let (name, engines) = ("iteration".into(), HashMap::default());
        Self { replica, reporter, name, engines, warned_of_ray: false, warned_of_mixing: false }
    }

    /// Lets the engines of a Ray actor that has become another replica take its name.
    pub fn forget(&mut self, actor: &str) {
        self.engines.retain(|engine, _| engine.ray_actor.as_deref() != Some(actor));
    }

    /// The row of a step that `engine` logged at `logged_ms`.
    pub fn row(
        &mut self,
        &Iteration { step, deduplicated, .. }: &Iteration,
        engine: &Engine,
        logged_ms: Option<i64>,
        origins: &mut Origins,
    ) -> Result<Row> {
        if deduplicated && !std::mem::replace(&mut self.warned_of_ray, true) {
            self.reporter.warn_of(
                Flaw::DeduplicatedLines,
                "Ray left out similar lines, so steps are missing: start it with RAY_DEDUP_LOGS=0",
            );
        }
        let second_ms = match (logged_ms, origins.end) {
            (Some(ms), _) | (None, LogEnd::Given(ms)) => ms,
            (None, _) => origins.previous_ms.ok_or_else(|| {
                Error::invalid("the step has no time such as `03-14 09:26:53`: give the log one, as FILE@TIME")
            })?,
        };
        origins.note(second_ms);

        let log = self.engines.entry(engine.clone()).or_insert_with(|| {
            let index = engine.index.to_string();
            EngineLog {
                attributes_json: labels(&index, origins.ray_replica(engine)),
                identity: labels(&index, engine.ray_actor.as_deref().or(engine.rust_frontend.as_deref())),
                second_ms: i64::MIN,
                restarts: 0,
                step: None,
                batch_id: "".into(),
            }
        });
        let restarted = log.step.replace(step).is_some_and(|last| step.index <= last.index && step != last);
        if restarted || second_ms != log.second_ms {
            // Each restart within a second adds a millisecond, so that time and index still name one step.
            log.restarts = if second_ms == log.second_ms { log.restarts + 1 } else { 0 };
            log.second_ms = second_ms;
            log.batch_id = self.replica.batch_id(&format!("{second_ms} {} {}", log.restarts, log.identity));
        }
        if log.restarts >= RESTARTS_OF_MIXED_ENGINES && !std::mem::replace(&mut self.warned_of_mixing, true) {
            self.reporter.warn_of(
                Flaw::MixedServes,
                "step indexes keep falling, as if several serves share this log: give each its own log and --replica",
            );
        }
        let (name, attributes_json) = (Arc::clone(&self.name), Arc::clone(&log.attributes_json));
        Ok(Row {
            batch_id: Arc::clone(&log.batch_id),
            record_index: step.index,
            body_json: Some(body_json(step)),
            ..self.replica.row(second_ms + log.restarts, Kind::Event, name, attributes_json)
        })
    }
}

/// Writes a step as JSON that is compact and sorted by key, as a Finelog server stores a body.
fn body_json(step: LoggedStep) -> String {
    let LoggedStep { index, prefill_requests, prefill_tokens, decode_requests, decode_tokens, elapsed_ms } = step;
    let elapsed = elapsed_ms.map(|ms| format!(r#""elapsed_ms":{},"#, serde_json::Value::from(ms))).unwrap_or_default();
    format!(
        r#"{{"decode_requests":{decode_requests},"decode_tokens":{decode_tokens},{elapsed}"index":{index},"prefill_requests":{prefill_requests},"prefill_tokens":{prefill_tokens}}}"#
    )
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::lines::for_each_line;
    use crate::log_rows::LogRows;

    /// A step's line at `second` past 2026-03-14T09:26:00Z.
    fn logged(second: u32, index: i64) -> String {
        format!(
            "2026-03-14T09:26:{second:02}Z Iteration({index}): 1 context requests, 2 context tokens, \
         3 generation requests, 4 generation tokens, iteration elapsed time: 5.00 ms\n"
        )
    }

    fn read(log: &str, end: LogEnd) -> Result<(Vec<Row>, Vec<String>)> {
        let (reporter, messages) = Reporter::recording();
        let mut steps = LogRows::new(Replica::new("job", "0").unwrap(), end, Default::default(), Vec::new(), reporter);
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        for_each_line(log, |line| outcome = outcome.clone().and_then(|()| steps.read(line, &mut rows)));
        outcome.map(|()| (rows, messages.try_iter().collect()))
    }

    #[test]
    fn a_step_is_an_event_with_a_sorted_body() {
        let (rows, _) = read(&logged(53, 7), LogEnd::Now).unwrap();
        assert_eq!((rows[0].timestamp_ms, rows[0].kind, &*rows[0].name), (1_773_480_413_000, Kind::Event, "iteration"));
        assert_eq!(
            rows[0].body_json.as_deref().unwrap(),
            r#"{"decode_requests":3,"decode_tokens":4,"elapsed_ms":5.0,"index":7,"prefill_requests":1,"prefill_tokens":2}"#
        );
    }

    #[test]
    fn a_step_is_the_same_row_in_any_part_of_its_log() {
        let lines = [logged(1, 0), logged(1, 1), logged(2, 2), logged(2, 3), logged(3, 4)];
        let (whole, _) = read(&lines.concat(), LogEnd::Modified(0)).unwrap();
        let (part, _) = read(&format!("other\n{}", lines[1..3].concat()), LogEnd::Now).unwrap();
        assert_eq!(part, whole[1..3]);
    }

    #[test]
    fn a_restarted_index_names_other_steps_but_a_doubled_line_does_not() {
        let log =
            [(1, 0), (1, 1), (1, 1), (1, 0), (1, 1), (9, 0)].map(|(second, index)| logged(second, index)).concat();
        let (rows, messages) = read(&log, LogEnd::Now).unwrap();
        assert_eq!(
            rows.iter().map(|row| row.timestamp_ms % 60_000).collect_vec(),
            [1000, 1000, 1000, 1001, 1001, 9000]
        );
        assert_eq!(rows.iter().unique_by(|row| (&row.batch_id, row.record_index)).count(), 5);
        assert!(messages.is_empty());
    }

    #[test]
    fn mixed_serves_and_torn_lines_are_reported() {
        let log = [90, 1, 91, 2, 92, 3].map(|index| logged(1, index)).concat() + "Iteration(4): 1 cont\n";
        let (rows, messages) = read(&log, LogEnd::Now).unwrap();
        assert_eq!(rows.len(), 6);
        assert!(messages[0].contains("several serves share this log"));
        assert_eq!(messages[1], "warning: line 7: cannot read the step at `1 cont`; skipped (1 so far)");
    }

    #[test]
    fn a_ray_engine_gets_its_replicas_id_and_its_steps_keep_their_identity() {
        let naming = |id| format!("(ServeReplica:a:B pid=7) INFO 2026-03-14 09:26:00,001 a_B {id} -- Started\n");
        let step = |second| format!("(ServeReplica:a:B pid=7) {}", logged(second, second.into()));
        let rows = |lines: &[String]| read(&lines.concat(), LogEnd::Now).unwrap().0;
        let is_of = |row: &Row, id: &str| row.attributes_json.contains(&format!(r#""ReplicaId":"{id}""#));
        let named = rows(&[naming("aaaa1111"), step(1), naming("bbbb2222"), step(2)]);
        assert!(is_of(&named[0], "aaaa1111") && is_of(&named[1], "bbbb2222"));
        let late = rows(&[step(1), naming("aaaa1111"), step(2)]);
        assert!(late.iter().all(|row| is_of(row, "pid7")));
        assert_eq!(named[0].batch_id, late[0].batch_id);
    }

    #[test]
    fn a_saved_log_without_times_needs_one() {
        let log = logged(1, 0).replace("2026-03-14T09:26:01Z", "");
        assert!(read(&log, LogEnd::Modified(5)).unwrap_err().to_string().contains("FILE@TIME"));
        assert_eq!(read(&log, LogEnd::Given(5)).unwrap().0[0].timestamp_ms, 5);
    }
}
