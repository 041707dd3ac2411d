//! Reads Finelog's table `log`, from files or from a server: its lines, their number over time, and the numbers in them.
//!
//! A line's key is `<task_id>:<attempt>`. Compacted files are sorted by it, so a job's lines fill few pages of each.

pub(crate) mod derived;
mod files;
mod page;
pub(crate) mod parsed;
mod scan;
mod server;
mod stream;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::time::{Step, TimeRange};
use finelog_store::Table;
use finelog_store::schema::LOG_TIME;
use finelog_vllm::log::Level;
use finelog_vllm::log::text::without_colour;
pub use page::{MAX_SHOWN_CHARS, Page, Position, Reach, ShownLine, shown};
use regex::Regex;
pub use stream::{COLLECTED, Stream, prefixes_of_jobs};

use crate::Decoding;

const REQUIRED_COLUMNS: [&str; 4] = ["seq", "key", "data", LOG_TIME];

/// Which lines to read. A line must pass every part.
#[derive(Clone)]
pub struct LineFilter {
    /// The key begins with one of these. `None` means any key.
    pub prefixes: Option<Arc<BTreeSet<String>>>,
    /// `None` means any stream.
    pub streams: Option<StreamTest>,
    pub range: TimeRange,
    /// `None` means any level.
    pub levels: Option<BTreeSet<Level>>,
    /// Each matches somewhere in the line, once its colours are removed.
    pub patterns: Vec<Regex>,
}

pub type StreamTest = Arc<dyn Fn(&Stream) -> bool + Send + Sync>;

/// The number of lines of each level in each step that has any, by the step's start.
pub type Volume = BTreeMap<(Level, i64), u64>;

/// The streams that have lines, each with its first and its last time.
pub type Streams = BTreeMap<Arc<Stream>, (i64, i64)>;

#[derive(Debug, Clone)]
pub struct Log {
    table: Table,
    decoding: Decoding,
}

impl LineFilter {
    /// Every line in `range` whose key has one of `prefixes`.
    pub fn new(prefixes: Option<BTreeSet<String>>, range: TimeRange) -> Self {
        Self { prefixes: prefixes.map(Arc::new), streams: None, range, levels: None, patterns: Vec::new() }
    }

    fn has_prefix_of(&self, key: &str) -> bool {
        self.prefixes.as_ref().is_none_or(|prefixes| prefixes.iter().any(|prefix| key.starts_with(prefix)))
    }

    fn wants(&self, stream: &Stream) -> bool {
        self.has_prefix_of(&stream.key) && self.streams.as_ref().is_none_or(|test| test(stream))
    }

    pub fn reads_text(&self) -> bool {
        self.levels.is_some() || !self.patterns.is_empty()
    }

    /// The level of a line of a wanted stream, if the line passes.
    fn level_of(&self, text: &str, stored_level: i64) -> Option<Level> {
        let plain = if self.patterns.is_empty() { Cow::Borrowed(text) } else { without_colour(text) };
        let level = self.patterns.iter().all(|pattern| pattern.is_match(&plain)).then(|| Level::of(text, stored_level));
        level.filter(|level| self.levels.as_ref().is_none_or(|levels| levels.contains(level)))
    }
}

impl Log {
    /// An error if the table is not Finelog's log.
    pub fn new(table: Table, decoding: Decoding) -> Result<Self> {
        let is_missing = |name: &&str| table.descriptor.schema.index_of(name).is_err();
        match REQUIRED_COLUMNS.into_iter().filter(is_missing).collect::<Vec<_>>().as_slice() {
            [] => Ok(Self { table, decoding }),
            missing => Err(Error::source(format!(
                "the table {} is not Finelog's log: it lacks the columns {}",
                table.name,
                missing.join(", ")
            ))),
        }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The streams with lines in the filter's range. Their levels and texts are not looked at.
    pub async fn streams(&self, filter: &LineFilter, budget: &Budget) -> Result<Streams> {
        match self.server() {
            Some(server) => server.streams(filter, budget).await,
            None => files::streams(self, filter, budget).await,
        }
    }

    /// The first `limit` lines that `reach` comes to.
    pub async fn page(&self, filter: &LineFilter, reach: Reach, limit: usize, budget: &Budget) -> Result<Page> {
        let mut page = Page::new(reach, limit, budget);
        let Some(range) = reach.within(filter.range) else { return Ok(page) };
        let filter = LineFilter { range, ..filter.clone() };
        match self.server() {
            Some(server) => server.fill(&mut page, &filter, budget).await?,
            None => files::fill(&mut page, self, &filter, budget).await?,
        }
        Ok(page)
    }

    pub async fn volume(&self, filter: &LineFilter, step: Step, budget: &Budget) -> Result<Volume> {
        match self.server() {
            Some(server) => server.volume(filter, step, budget).await,
            None => files::volume(self, filter, step, budget).await,
        }
    }

    /// SQL for the lines that pass `filter`, but for its test of streams.
    pub fn sql(&self, filter: &LineFilter) -> String {
        server::Sql::of(&self.table).lines(filter, Vec::new())
    }

    fn server(&self) -> Option<server::Server<'_>> {
        self.table.location().server().map(|client| server::Server { client, sql: server::Sql::of(&self.table) })
    }
}
