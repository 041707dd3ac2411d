//! Turns the lines of one log into step rows.
//!
//! A row depends only on the replica and the lines of its own second, never on the file. So a step is
//! the same row when its log is read again, renamed, gzipped or longer. The one exception is the label `ReplicaId`,
//! which earlier lines give. It is therefore no part of a row's identity.

use std::sync::Arc;

use chrono::Local;
use finelog_model::error::{Error, Result};
use finelog_model::time::{AbsurdTime, format_time, now_ms};
use foldhash::HashMap;

use super::iteration::{self, Engine, Iteration, LoggedStep};
use super::lines::Line;
use super::log_clock::Clock;
use super::ray_replicas::RayReplicas;
use super::replica::Replica;
use super::report::{Flaw, Reporter};
use super::row::{Kind, Row, labels_json};

/// After this many malformed steps, a warning is given only each time their number reaches a power of two.
const MALFORMED_LINES_SHOWN: u64 = 10;

/// No engine restarts this often in one second, so this many restarts mean that several serves share the log.
const RESTARTS_OF_MIXED_ENGINES: i64 = 3;

/// When a log ends. That settles the year of its times, and stands in where a line has none.
#[derive(Debug, Clone, Copy)]
pub enum LogEnd {
    /// The log is being written.
    Now,
    /// The user gave this time.
    Given(i64),
    /// The file's modification time. It changes as the file grows, so it cannot be a step's time.
    Modified(i64),
}

pub struct StepRows {
    replica: Replica,
    reporter: Reporter,
    end: LogEnd,
    name: Arc<str>,
    engines: HashMap<Engine, EngineLog>,
    replicas: RayReplicas,
    /// The last line's prefix, with its engine and time. The lines of one second share a prefix, so it is parsed once.
    known_prefix: Option<(String, Engine, Option<i64>)>,
    previous_ms: Option<i64>,
    malformed: u64,
    warned_of_ray: bool,
    warned_of_mixing: bool,
    warned_of_time: bool,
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
    pub fn new(replica: Replica, end: LogEnd, reporter: Reporter) -> Self {
        Self {
            replica,
            reporter,
            end,
            name: "iteration".into(),
            engines: HashMap::default(),
            replicas: RayReplicas::default(),
            known_prefix: None,
            previous_ms: None,
            malformed: 0,
            warned_of_ray: false,
            warned_of_mixing: false,
            warned_of_time: false,
        }
    }

    /// Starts with what the lines before the first step said of Ray's replicas.
    pub fn knowing(self, replicas: RayReplicas) -> Self {
        Self { replicas, ..self }
    }

    /// Adds the line's steps to `rows`. A malformed step is reported and skipped: logs do get torn lines.
    pub fn read(&mut self, line: Line<'_>, rows: &mut Vec<Row>) -> Result<()> {
        let text = String::from_utf8_lossy(line.bytes);
        let found = iteration::parse_line(&text);
        if found.is_empty() {
            if let Some(actor) = self.replicas.read(&text) {
                self.engines.retain(|engine, _| engine.ray_actor.as_ref() != Some(&actor));
            }
        } else if line.overlong {
            self.reporter.warn_of(
                Flaw::OverlongLine,
                format!("line {}: it is longer than 1 MiB, so only its end was read", line.number),
            );
        }
        for iteration in found {
            match iteration {
                Ok(iteration) => {
                    rows.push(self.row(iteration).map_err(|error| error.within(format!("line {}", line.number)))?)
                }
                Err(cause) => {
                    self.malformed += 1;
                    if self.malformed <= MALFORMED_LINES_SHOWN || self.malformed.is_power_of_two() {
                        self.reporter.warn_of(
                            Flaw::MalformedStep,
                            format!("line {}: {cause}; skipped ({} so far)", line.number, self.malformed),
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// How many steps could not be read.
    pub fn malformed(&self) -> u64 {
        self.malformed
    }

    fn row(&mut self, Iteration { prefix, step, deduplicated }: Iteration) -> Result<Row> {
        if deduplicated && !std::mem::replace(&mut self.warned_of_ray, true) {
            self.reporter.warn_of(
                Flaw::DeduplicatedLines,
                "Ray left out similar lines, so steps are missing: start it with RAY_DEDUP_LOGS=0",
            );
        }
        let (engine, logged_ms) = self.interpret(prefix);
        let second_ms = match (logged_ms, self.end) {
            (Some(ms), _) | (None, LogEnd::Given(ms)) => ms,
            (None, LogEnd::Now) => now_ms() / 1000 * 1000,
            (None, LogEnd::Modified(_)) => self.previous_ms.ok_or_else(|| {
                Error::invalid("the step has no time such as `03-14 09:26:53`: give the log one, as FILE@TIME")
            })?,
        };
        if self.previous_ms.replace(second_ms) != Some(second_ms) {
            self.check_time(second_ms);
        }

        let log = self.engines.entry(engine).or_insert_with_key(|Engine { index, ray_actor, rust_frontend }| {
            let labels = |replica: Option<&str>| {
                let index = index.to_string();
                let labels = [("engine", index.as_str()), ("metric_source", "vllm")];
                labels_json(labels.into_iter().chain(replica.map(|replica| ("ReplicaId", replica))))
            };
            let actor = ray_actor.as_deref();
            EngineLog {
                attributes_json: labels(actor.map(|actor| self.replicas.id_of(actor).unwrap_or(actor))),
                identity: labels(actor.or(rust_frontend.as_deref())),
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

    fn check_time(&mut self, ms: i64) {
        if let Some(absurd) = AbsurdTime::of(ms, now_ms())
            && !std::mem::replace(&mut self.warned_of_time, true)
        {
            let message = format!(
                "a step's time, {}, is {absurd}: a line without a year takes it from the time at which the log ends, \
                 which import takes as FILE@TIME",
                format_time(ms)
            );
            self.reporter.warn_of(Flaw::AbsurdTime, message);
        }
    }

    fn interpret(&mut self, prefix: String) -> (Engine, Option<i64>) {
        let (prefix, engine, time) =
            self.known_prefix.take().filter(|(known, ..)| *known == prefix).unwrap_or_else(|| {
                let end_ms = match self.end {
                    LogEnd::Now => now_ms(),
                    LogEnd::Given(ms) | LogEnd::Modified(ms) => ms,
                };
                let time = Clock { zone: Local, end_ms, previous_ms: self.previous_ms }.read(&prefix);
                let engine = Engine::named_in(&prefix);
                (prefix, engine, time)
            });
        self.known_prefix = Some((prefix, engine.clone(), time));
        (engine, time)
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

    /// A step's line at `second` past 2026-03-14T09:26:00Z.
    fn logged(second: u32, index: i64) -> String {
        format!(
            "2026-03-14T09:26:{second:02}Z Iteration({index}): 1 context requests, 2 context tokens, \
         3 generation requests, 4 generation tokens, iteration elapsed time: 5.00 ms\n"
        )
    }

    fn read(log: &str, end: LogEnd) -> Result<(Vec<Row>, Vec<String>)> {
        let (reporter, messages) = Reporter::recording();
        let mut steps = StepRows::new(Replica::new("job", "0").unwrap(), end, reporter);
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
