//! Works out which engine logged a line, and when, from the text before its message.

use std::sync::Arc;

use chrono::Local;
use finelog_model::time::{AbsurdTime, format_time, now_ms};

use super::log_clock::Clock;
use super::report::{Flaw, Reporter};
use super::row::labels_json;
use finelog_vllm::log::iteration::Engine;
use finelog_vllm::log::ray_replicas::RayReplicas;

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

impl LogEnd {
    pub fn ms(self) -> i64 {
        match self {
            Self::Now => now_ms(),
            Self::Given(ms) | Self::Modified(ms) => ms,
        }
    }
}

pub struct Origins {
    pub end: LogEnd,
    pub replicas: RayReplicas,
    /// The time of the last line that had one.
    pub previous_ms: Option<i64>,
    reporter: Reporter,
    /// The last line's prefix, with its engine and time. The lines of one second share a prefix, so it is parsed once.
    latest: Option<(String, Engine, Option<i64>)>,
    warned_of_time: bool,
}

impl Origins {
    pub fn new(end: LogEnd, replicas: RayReplicas, reporter: Reporter) -> Self {
        Self { end, replicas, previous_ms: None, reporter, latest: None, warned_of_time: false }
    }

    /// The engine and the time of a line. In a log that is being written, a line without a time is of now.
    pub fn of(&mut self, prefix: &str) -> (Engine, Option<i64>) {
        let (prefix, engine, logged_ms) =
            self.latest.take().filter(|(known, ..)| known == prefix).unwrap_or_else(|| {
                let time = Clock { zone: Local, end_ms: self.end.ms(), previous_ms: self.previous_ms }.read(prefix);
                (prefix.to_owned(), Engine::named_in(prefix), time)
            });
        self.latest = Some((prefix, engine.clone(), logged_ms));
        let time = logged_ms.or_else(|| matches!(self.end, LogEnd::Now).then(|| now_ms() / 1000 * 1000));
        time.into_iter().for_each(|ms| self.note(ms));
        (engine, time)
    }

    /// Takes `ms` as the time of the latest line, and warns once of one that no serve can have run at.
    pub fn note(&mut self, ms: i64) {
        if self.previous_ms.replace(ms) != Some(ms)
            && let Some(absurd) = AbsurdTime::of(ms, now_ms())
            && !std::mem::replace(&mut self.warned_of_time, true)
        {
            let message = format!(
                "a line's time, {}, is {absurd}: a line without a year takes it from the time at which the log ends, \
                 which import takes as FILE@TIME",
                format_time(ms)
            );
            self.reporter.warn_of(Flaw::AbsurdTime, message);
        }
    }

    /// The `ReplicaId` of an engine under Ray: the one that its metrics have if the log has named it, else its actor.
    pub fn ray_replica<'a>(&'a self, engine: &'a Engine) -> Option<&'a str> {
        engine.ray_actor.as_deref().map(|actor| self.replicas.id_of(actor).unwrap_or(actor))
    }
}

/// The labels of a log's rows.
pub fn labels(engine: &str, ray_replica: Option<&str>) -> Arc<str> {
    labels_json(finelog_vllm::log::labels(engine, ray_replica))
}
