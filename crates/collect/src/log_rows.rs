//! Turns the lines of one log into rows: its scheduler steps, its status lines and its settings.

use std::sync::LazyLock;

use finelog_model::error::Result;
use finelog_vllm::settings::Setting;
use regex::Regex;

use super::lines::Line;
use super::log_origin::{LogEnd, Origins, labels};
use super::replica::Replica;
use super::report::{Flaw, Reporter};
use super::row::Row;
use super::setting_rows::LogSettings;
use super::status_rows::StatusRows;
use super::steps::StepRows;
use finelog_vllm::log::iteration::{self, Engine};
use finelog_vllm::log::ray_replicas::RayReplicas;
use finelog_vllm::log::settings_line;
use finelog_vllm::log::status::{self, Status};
use finelog_vllm::log::text::pattern;
use finelog_vllm::log::wrapping::plain;

/// After this many malformed lines of one kind, a warning is given only each time their number reaches a power of two.
const MALFORMED_LINES_SHOWN: u64 = 10;

/// How many lines of each kind a log has had.
#[derive(Debug, Clone, Copy, Default)]
pub struct LineCounts {
    pub steps: u64,
    pub statuses: u64,
    pub settings: u64,
    pub malformed_steps: u64,
    pub skipped_statuses: u64,
}

pub struct LogRows {
    pub counts: LineCounts,
    reporter: Reporter,
    origins: Origins,
    steps: StepRows,
    statuses: StatusRows,
    settings: LogSettings,
}

impl LogRows {
    /// `replicas` are those of Ray's that other lines have named, and `given` the settings that the user gave.
    pub fn new(replica: Replica, end: LogEnd, replicas: RayReplicas, given: Vec<Setting>, reporter: Reporter) -> Self {
        Self {
            counts: LineCounts::default(),
            origins: Origins::new(end, replicas, reporter.clone()),
            steps: StepRows::new(replica.clone(), reporter.clone()),
            statuses: StatusRows::new(replica.clone()),
            settings: LogSettings::new(replica, given),
            reporter,
        }
    }

    /// Adds the line's rows to `rows`. A malformed line is reported and skipped: logs do get torn lines.
    pub fn read(&mut self, line: Line<'_>, rows: &mut Vec<Row>) -> Result<()> {
        let text = String::from_utf8_lossy(line.bytes);
        let steps = iteration::parse_line(&text);
        if steps.is_empty() {
            self.read_other(&text, line.number, rows);
        } else if line.overlong {
            let message = format!("line {}: it is longer than 1 MiB, so only its end was read", line.number);
            self.reporter.warn_of(Flaw::OverlongLine, message);
        }
        for iteration in steps {
            match iteration {
                Ok(iteration) => {
                    let (engine, logged_ms) = self.origins.of(&iteration.prefix);
                    let row = self.steps.row(&iteration, &engine, logged_ms, &mut self.origins);
                    rows.push(row.map_err(|error| error.within(format!("line {}", line.number)))?);
                    self.counts.steps += 1;
                    self.store_settings(&engine, logged_ms, rows);
                }
                Err(cause) => {
                    self.counts.malformed_steps += 1;
                    self.skip(Flaw::MalformedStep, line.number, &cause, self.counts.malformed_steps);
                }
            }
        }
        Ok(())
    }

    fn read_other(&mut self, text: &str, number: u64, rows: &mut Vec<Row>) {
        if let Some(actor) = self.origins.replicas.read(text) {
            self.steps.forget(&actor);
        }
        let (engine, time_ms) = if let Some((prefix, status)) = status::parse_line(text) {
            let (engine, time_ms) = self.origins.of(&prefix);
            let cause =
                if status.is_none() { "is cut short or damaged" } else { "has no time such as `03-14 09:26:53`" };
            self.read_status(&prefix, &engine, status.zip(time_ms).ok_or(cause), number, rows);
            (engine, time_ms)
        } else if let Some(line) = settings_line::parse_line(text) {
            let (engine, time_ms) = self.origins.of(&line.prefix);
            if line.begins_run {
                self.statuses.samples.restart();
            }
            self.settings.learn(engine.ray_actor.clone(), &line, time_ms);
            self.counts.settings += 1;
            (engine, time_ms)
        } else if let Some(prefix) = prefix_of_any(text).filter(|_| !self.settings.is_empty()) {
            self.origins.of(&prefix)
        } else {
            return;
        };
        self.store_settings(&engine, time_ms, rows);
    }

    fn read_status(
        &mut self,
        prefix: &str,
        engine: &Engine,
        read: Result<(Status, i64), &str>,
        number: u64,
        rows: &mut Vec<Row>,
    ) {
        match read {
            Ok((status, time_ms)) => {
                let labels = labels(&status::engine_label(prefix, engine), self.origins.ray_replica(engine));
                self.statuses.add(&labels, time_ms, status, rows);
                self.counts.statuses += 1;
            }
            Err(cause) => {
                self.counts.skipped_statuses += 1;
                self.skip(
                    Flaw::MalformedStatus,
                    number,
                    &format!("the status line {cause}"),
                    self.counts.skipped_statuses,
                );
            }
        }
    }

    fn store_settings(&mut self, engine: &Engine, time_ms: Option<i64>, rows: &mut Vec<Row>) {
        if let Some(time_ms) = time_ms.filter(|_| !self.settings.is_empty()) {
            self.settings.store(&engine.ray_actor, self.origins.ray_replica(engine), time_ms, rows);
        }
    }

    fn skip(&self, flaw: Flaw, number: u64, cause: &str, so_far: u64) {
        if so_far <= MALFORMED_LINES_SHOWN || so_far.is_power_of_two() {
            self.reporter.warn_of(flaw, format!("line {number}: {cause}; skipped ({so_far} so far)"));
        }
    }
}

/// The start of any other line of vLLM's or Ray Serve's, up to its time.
fn prefix_of_any(line: &str) -> Option<String> {
    static PREFIX: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^[^'"]*?\bINFO (?:[0-9]{4}-)?[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}"#));
    Some(PREFIX.find(&plain(line, "INFO"))?.as_str().to_owned())
}
