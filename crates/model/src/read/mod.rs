//! The one interface through which series are read.
//!
//! It hides where samples are kept: in Parquet files, on a Finelog server, or in a test's memory. It gives samples as
//! they are stored, without repeats. What they mean, such as where a counter was reset, is for the caller to work out.

mod cursor;
mod in_memory;
mod stored_series;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
pub use cursor::Cursor;
pub use in_memory::InMemory;
pub use stored_series::StoredSeries;

use crate::budget::{Budget, Reservation};
use crate::chunk::Chunk;
use crate::error::Result;
use crate::labels::Filter;
use crate::names;
use crate::series::Series;
use crate::time::TimeRange;

/// A source of series. All calls to one reader see the same state of the store.
#[async_trait]
pub trait SeriesReader: Send + Sync {
    /// The selected series that have samples in the range, with those samples.
    async fn select(&self, selector: &Selector, budget: &Budget) -> Result<Selected>;

    /// When the selected series were seen, in no order. It holds no samples, so it suits a range of any size.
    async fn list(&self, selector: &Selector, budget: &Budget) -> Result<Vec<Sighting>>;
}

/// Which series to read.
#[derive(Debug, Clone)]
pub struct Selector {
    /// A telemetry table. `None` means the one that holds vLLM's rows.
    pub table: Option<String>,
    /// Canonical names, each of which selects its whole family. `None` means any name.
    pub names: Option<BTreeSet<String>>,
    /// Whether a histogram comes with its buckets. They are most of its rows, and tell of scrapes that were cut short.
    pub with_buckets: bool,
    /// A series must pass all of these.
    pub filters: Vec<Filter>,
    pub range: TimeRange,
}

/// The answer to [`SeriesReader::select`].
#[derive(Debug)]
pub struct Selected {
    /// In no order. One series may come in several entries, which [`StoredSeries::merge`] joins.
    pub series: Vec<StoredSeries>,
    /// Pays for the samples. Keep it for as long as they are used.
    pub memory: Reservation,
}

/// A time in which a series had samples, and which overlaps the range. One series may have several sightings.
#[derive(Debug, Clone)]
pub struct Sighting {
    pub series: Arc<Series>,
    pub first: i64,
    pub last: i64,
}

impl Sighting {
    /// In files, a longer pause between samples ends a sighting. From a server, its ends are within the range instead.
    pub const LONGEST_PAUSE_MS: i64 = 300_000;
}

impl Selector {
    /// Selects from the table that holds vLLM's rows.
    pub fn new(names: Option<BTreeSet<String>>, filters: Vec<Filter>, range: TimeRange) -> Self {
        Self { table: None, names, with_buckets: true, filters, range }
    }

    pub fn matches(&self, series: &Series) -> bool {
        let is_family = |name: &String| *name == series.name || names::family(name) == names::family(&series.name);
        self.names.as_ref().is_none_or(|names| names.iter().any(is_family))
            && (self.with_buckets || series.le.is_none())
            && series.matches(&self.filters)
    }
}

impl Selected {
    /// Groups `chunks` by series, and cuts them to `range`.
    pub fn from_chunks(chunks: Vec<Arc<Chunk>>, range: TimeRange, memory: Reservation) -> Self {
        let mut by_address: HashMap<*const Series, StoredSeries, foldhash::fast::RandomState> = HashMap::default();
        for chunk in chunks {
            let entry = by_address.entry(Arc::as_ptr(&chunk.series));
            entry.or_insert_with(|| StoredSeries::new(Arc::clone(&chunk.series))).add(chunk, range);
        }
        Self { series: by_address.into_values().filter(|stored| !stored.is_empty()).collect(), memory }
    }
}

impl From<&Chunk> for Sighting {
    fn from(chunk: &Chunk) -> Self {
        Self { series: Arc::clone(&chunk.series), first: chunk.first, last: chunk.last }
    }
}
