//! Keeps every line of a log, each with a time.
//!
//! A line that has no time of its own takes that of the line before it, so it is the same whenever the log is read.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use chrono::Local;
use finelog_model::error::Result;
use finelog_series::log::COLLECTED;
use finelog_vllm::log::text::pattern;
use finelog_vllm::log::wrapping::plain;
use foldhash::HashMap;
use regex::Regex;

use super::lines::Line;
use super::log_clock::Clock;
use super::log_origin::LogEnd;
use super::replica::Replica;
use super::row::Row;
use super::stored_lines::fingerprint;

/// This many lines can wait for the log's first time. Then they take the time at which the log ends.
const MOST_UNTIMED: usize = 10_000;

/// Several processes write to one log, so its times go back and forth. Equal lines are counted in this many seconds.
const REMEMBERED_TIMES: usize = 600;

const CUT: &str = "[the start of this line was too long to keep] ";

pub struct KeptLines {
    key: Arc<str>,
    source: Arc<str>,
    end: LogEnd,
    /// The last line's header and time. The lines of one second share a header, so it is parsed once.
    latest: Option<(String, i64)>,
    untimed: Vec<String>,
    /// How often each text has come at each of the latest times.
    seen: BTreeMap<i64, HashMap<u64, i64>>,
    pub count: u64,
}

impl KeptLines {
    pub fn new(replica: &Replica, end: LogEnd) -> Result<Self> {
        let (key, source) = (replica.log_key()?.into(), COLLECTED.into());
        Ok(Self { key, source, end, latest: None, untimed: Vec::new(), seen: BTreeMap::new(), count: 0 })
    }

    pub fn read(&mut self, line: Line<'_>, rows: &mut Vec<Row>) {
        let text = String::from_utf8_lossy(line.bytes);
        if text.trim().is_empty() {
            return;
        }
        let (header, previous_ms) = (header(&text), self.latest.as_ref().map(|(_, ms)| *ms));
        if self.latest.as_ref().is_none_or(|(known, _)| *known != header)
            && let Some(ms) = (Clock { zone: Local, end_ms: self.end.ms(), previous_ms }).read(&header)
        {
            self.latest = Some((header, ms));
        }
        self.untimed.push(if line.overlong { format!("{CUT}{text}") } else { text.into_owned() });
        if self.latest.is_some() || self.untimed.len() >= MOST_UNTIMED {
            self.flush(rows);
        }
    }

    /// Adds the lines that still wait for a time. A row's `record_index` counts the equal lines before it.
    pub fn flush(&mut self, rows: &mut Vec<Row>) {
        let time_ms = self.latest.as_ref().map_or_else(|| self.end.ms(), |(_, ms)| *ms);
        if self.seen.len() >= REMEMBERED_TIMES && !self.seen.contains_key(&time_ms) {
            self.seen.pop_first();
        }
        let seen = self.seen.entry(time_ms).or_default();
        for text in self.untimed.drain(..) {
            let before = seen.entry(fingerprint(&text)).or_default();
            rows.push(Row { record_index: *before, ..Row::of_line(&self.key, &self.source, time_ms, text) });
            *before += 1;
            self.count += 1;
        }
    }
}

/// The processes, the level and the time that begin a line. A time in its message is not the line's.
fn header(line: &str) -> String {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(?:\([^()]*\)|\[rank[0-9]+\]:|stdout|stderr|[A-Z]+:?|[0-9][0-9TZ:.,+-]*|[ \t\[\]]){0,40}")
    });
    HEADER.find(&plain(line, " ")).map_or_else(String::new, |found| found.as_str().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lines::for_each_line;

    #[test]
    fn a_line_without_a_time_takes_its_neighbours_and_never_one_from_its_message() {
        let log = "banner\n\n\
            (APIServer pid=1) INFO 2026-03-14T09:26:53Z [a.py:1] first\n\
            Received a prompt from 2020-01-01 00:00:00\n\
            same\nsame\n\
            {\"log\":\"ERROR it failed\\n\",\"stream\":\"stderr\",\"time\":\"2026-03-14T09:26:55.5Z\"}\n\
            same";
        let mut kept = KeptLines::new(&Replica::new("/u/a", "0").unwrap(), LogEnd::Given(1_800_000_000_000)).unwrap();
        let mut rows = Vec::new();
        for_each_line(log, |line| kept.read(line, &mut rows));
        let found: Vec<_> = rows.iter().map(|row| (row.timestamp_ms - 1_773_480_413_000, row.record_index)).collect();
        assert_eq!(found, [(0, 0), (0, 0), (0, 0), (0, 0), (0, 1), (2000, 0), (2000, 0)]);
        assert_eq!((&*rows[0].name, rows[0].text()), ("/u/a/0:0", "banner"));
    }
}
