//! Keeps the few lines that a query asked for, of all that are read.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::{Error, Result};
use finelog_model::time::{MAX_TIME_MS, TimeRange};
use finelog_vllm::log::Level;
use finelog_vllm::log::text::without_colour;

use super::Stream;

/// A longer line is searched whole, and shown cut.
pub const MAX_SHOWN_CHARS: usize = 16_384;

/// A line's place in the order of the log: by time, and then by arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub time: i64,
    pub seq: i64,
}

/// Where reading begins, and which way it goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Newest,
    Before(Position),
    After(Position),
}

#[derive(Debug, Clone)]
pub struct ShownLine {
    pub position: Position,
    pub stream: Arc<Stream>,
    pub level: Level,
    /// Without colours, and cut to [`MAX_SHOWN_CHARS`].
    pub text: String,
    /// How many characters were cut off.
    pub cut_chars: usize,
}

pub struct Page {
    pub(super) reach: Reach,
    /// One more than the limit, to tell whether there are more.
    pub(super) capacity: usize,
    /// The one that `reach` comes to last is first.
    lines: BTreeMap<(i128, i128), ShownLine>,
    memory: Reservation,
}

/// A line as it is shown, and how many characters were cut off.
pub fn shown(line: &str) -> (String, usize) {
    let plain = without_colour(line);
    let end = if plain.len() > MAX_SHOWN_CHARS { plain.char_indices().nth(MAX_SHOWN_CHARS) } else { None };
    let (kept, cut) = plain.split_at(end.map_or(plain.len(), |(end, _)| end));
    (kept.to_owned(), cut.chars().count())
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.time, self.seq)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let parts = id.split_once('_').and_then(|(time, seq)| Some((time.parse().ok()?, seq.parse().ok()?)));
        let position = parts.filter(|(time, _)| (-MAX_TIME_MS..MAX_TIME_MS).contains(time));
        position
            .map(|(time, seq)| Self { time, seq })
            .ok_or_else(|| Error::invalid(format!("`{id}` is not the id of a line, such as 1798211512534_87")))
    }
}

impl Reach {
    pub(super) fn is_forward(self) -> bool {
        matches!(self, Self::After(_))
    }

    pub(super) fn start(self) -> Option<Position> {
        match self {
            Self::Newest => None,
            Self::Before(start) | Self::After(start) => Some(start),
        }
    }

    /// The part of `range` that it can come to.
    pub(super) fn within(self, range: TimeRange) -> Option<TimeRange> {
        let (from, to) = match self {
            Self::Newest => (range.from(), range.to()),
            Self::Before(start) => (range.from(), range.to().min(start.time + 1)),
            Self::After(start) => (range.from().max(start.time), range.to()),
        };
        (from < to).then(|| TimeRange::new(from, to).ok()).flatten()
    }

    /// Greater for a line that it comes to sooner.
    fn rank(self, Position { time, seq }: Position) -> (i128, i128) {
        let sign = if self.is_forward() { -1 } else { 1 };
        (sign * i128::from(time), sign * i128::from(seq))
    }
}

impl Page {
    pub(super) fn new(reach: Reach, limit: usize, budget: &Budget) -> Self {
        Self { reach, capacity: limit + 1, lines: BTreeMap::new(), memory: budget.reservation() }
    }

    /// The lines, newest first, and whether there are more beyond them.
    pub fn finish(mut self) -> (Vec<ShownLine>, bool) {
        let has_more = self.last().is_some() && self.lines.pop_first().is_some();
        let mut lines: Vec<ShownLine> = self.lines.into_values().collect();
        if !self.reach.is_forward() {
            lines.reverse();
        }
        (lines, has_more)
    }

    /// The line that a better one would push out, if the page is full.
    fn last(&self) -> Option<Position> {
        self.lines.values().next().filter(|_| self.lines.len() == self.capacity).map(|line| line.position)
    }

    /// The part of `range` in which a line can still get on the page.
    pub(super) fn open(&self, range: TimeRange) -> Option<TimeRange> {
        let Some(last) = self.last() else { return Some(range) };
        if self.reach.is_forward() { Reach::Before(last) } else { Reach::After(last) }.within(range)
    }

    pub(super) fn takes(&self, position: Position) -> bool {
        let rank = |position| self.reach.rank(position);
        self.reach.start().is_none_or(|start| rank(position) < rank(start))
            && self.last().is_none_or(|last| rank(position) > rank(last))
    }

    pub(super) fn add(&mut self, line: ShownLine) -> Result<()> {
        let bytes = |line: &ShownLine| 2 * size_of::<ShownLine>() + line.text.len();
        self.memory.grow(bytes(&line))?;
        self.lines.insert(self.reach.rank(line.position), line);
        if self.lines.len() > self.capacity
            && let Some((_, dropped)) = self.lines.pop_first()
        {
            self.memory.shrink(bytes(&dropped));
        }
        Ok(())
    }
}
