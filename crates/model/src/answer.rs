//! What a query returns, before it becomes Grafana's frames or the command line's text.

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::notice::Notice;
use crate::time::Step;
use crate::unit::{Bounds, Unit};

#[derive(Debug, Clone)]
pub struct Answer {
    pub body: Body,
    pub notices: Vec<Notice>,
    /// SQL that gives this answer, or comments that say how it is made.
    pub sql: String,
    /// The step in use, which may be wider than the one asked for.
    pub step: Option<Step>,
    /// Names and values for the query inspector.
    pub stats: Vec<Stat>,
}

#[derive(Debug, Clone)]
pub enum Body {
    Lines(Shape, Vec<Line>),
    Table(RecordBatch),
    /// The lines of a log, newest first.
    Log(Vec<LogEntry>),
}

/// One line of a log, as it is shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogEntry {
    pub time: i64,
    /// Tells it from every other line, and places it among those of the same time.
    pub id: String,
    /// Greater for a line that was stored later.
    pub arrival: i64,
    pub body: String,
    pub severity: &'static str,
    /// A JSON object, which the lines of one task share.
    pub labels: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Points over time.
    TimeSeries,
    /// One point for each line, whose time has no meaning.
    Instant,
    /// Points over time, in a line for each bucket, ordered by group and then by `le`.
    Heatmap,
}

/// One set of labels in an answer, with its points. Grafana calls it a series.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    /// The metric, or the SQL column.
    pub name: String,
    pub labels: Vec<(String, String)>,
    pub legend: Option<String>,
    pub unit: Option<Unit>,
    /// Ascending, unique times and their values. An empty step has no point, and NaN is SQL's NULL.
    pub points: Vec<(i64, f64)>,
    /// For one number that is estimated from buckets, the bounds of the true one.
    pub bounds: Option<Bounds>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Stat {
    pub name: &'static str,
    pub value: f64,
    pub unit: &'static str,
}

impl Body {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Lines(_, lines) => lines.is_empty(),
            Self::Table(batch) => batch.num_rows() == 0,
            Self::Log(entries) => entries.is_empty(),
        }
    }
}

impl Answer {
    pub fn new(body: Body) -> Self {
        Self { body, notices: Vec::new(), sql: String::new(), step: None, stats: Vec::new() }
    }

    /// The lines of the answer. A table or a log has none.
    pub fn lines(&self) -> &[Line] {
        match &self.body {
            Body::Lines(_, lines) => lines,
            Body::Table(_) | Body::Log(_) => &[],
        }
    }
}

impl Line {
    /// A label's value, or the empty string.
    pub fn label(&self, key: &str) -> &str {
        self.labels.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value)
    }
}
