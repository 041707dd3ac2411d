//! Which files make up a table now, and the client of a Finelog server.

mod access;
mod allowed;
mod blame;
mod bucket;
mod catalog;
mod cloud;
mod directory;
mod disk;
mod footer;
mod http;
mod layout;
mod location;
mod reader;
pub mod schema;
mod segment;
mod server;
mod usage;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

pub use access::{Access, Redactor};
pub use allowed::Allowed;
pub use directory::parse_segment_name;
pub use footer::Footer;
pub use http::build_trusting;
use layout::Layout;
pub use location::{File, Location};
pub use reader::{FileReader, explain_parquet};
pub use segment::{Part, Segment};
pub use server::Server;
pub use usage::{Counted, Usage};

use crate::error::{Error, Result};
use crate::time::TimeRange;
use schema::{TELEMETRY_TABLE, VLLM_TABLE};

/// A Finelog store or server, one table's folder, or a folder of exports.
#[derive(Debug)]
pub struct Store {
    location: Location,
    /// The `table` setting.
    telemetry_table: Option<String>,
    footers: footer::Cache,
    catalogs: catalog::Cache,
    listings: Mutex<HashMap<Option<String>, Arc<LastListing>>>,
}

type LastListing = tokio::sync::Mutex<Option<Listing>>;

#[derive(Debug, Clone)]
struct Listing {
    started: Instant,
    name: String,
    /// Replaced files too, so that the next listing need not read their footers again.
    known: Arc<[Arc<Segment>]>,
    live: Arc<[Arc<Segment>]>,
}

/// One query's view of a table: the segments that were live when it asked. A server shows none.
#[derive(Debug, Clone)]
pub struct Table {
    pub name: String,
    pub segments: Arc<[Arc<Segment>]>,
    pub usage: Arc<Usage>,
    store: Arc<Store>,
}

impl Store {
    /// `cache_bytes` bounds the footers and catalogs that are kept.
    pub fn new(location: Location, telemetry_table: Option<String>, cache_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            location,
            telemetry_table,
            footers: footer::Cache::new(cache_bytes / 4 * 3),
            catalogs: catalog::Cache::new(cache_bytes / 4),
            listings: Mutex::default(),
        })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The metadata of `reader`'s file, with its page indexes.
    pub async fn footer(&self, reader: FileReader) -> Result<Arc<Footer>> {
        self.footers.get(reader).await
    }

    pub async fn table_names(&self) -> Result<Vec<String>> {
        if let Some(server) = self.location.server() {
            return Ok(server.tables().await?.into_iter().map(|table| table.name).collect());
        }
        Layout::discover(&self.location).await?.table_names(&self.location).await
    }

    /// The table that `telemetry_v1` stands for.
    pub async fn telemetry(self: &Arc<Self>, usage: &Arc<Usage>) -> Result<Table> {
        self.current(None, usage).await
    }

    pub async fn table(self: &Arc<Self>, name: &str, usage: &Arc<Usage>) -> Result<Table> {
        self.current(Some(name), usage).await
    }

    /// Concurrent callers share a listing, but only one that began after they asked: it cannot be stale.
    async fn current(self: &Arc<Self>, name: Option<&str>, usage: &Arc<Usage>) -> Result<Table> {
        let asked = Instant::now();
        let key = name.map(String::from);
        let slot = Arc::clone(self.listings().entry(key.clone()).or_default());
        let mut last = slot.lock().await;
        let listing = match last.as_ref() {
            Some(listing) if listing.started > asked => listing.clone(),
            earlier => {
                let known = earlier.map_or(&[][..], |listing| &listing.known);
                let never_listed = earlier.is_none();
                let listing = self.list(name, known, usage).await.inspect_err(|_| {
                    if never_listed {
                        self.listings().remove(&key);
                    }
                })?;
                last.insert(listing).clone()
            }
        };
        Ok(Table { name: listing.name, segments: listing.live, usage: Arc::clone(usage), store: Arc::clone(self) })
    }

    fn listings(&self) -> std::sync::MutexGuard<'_, HashMap<Option<String>, Arc<LastListing>>> {
        self.listings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn list(&self, name: Option<&str>, known: &[Arc<Segment>], usage: &Arc<Usage>) -> Result<Listing> {
        let started = Instant::now();
        if let Some(server) = self.location.server() {
            let name = match name.or(self.telemetry_table.as_deref()) {
                Some(name) => name,
                None => server.default_table().await?,
            };
            return Ok(Listing { started, name: name.to_owned(), known: Arc::default(), live: Arc::default() });
        }
        let layout = Layout::discover(&self.location).await?;
        let candidates = match (name.or(self.telemetry_table.as_deref()), layout.only_table()) {
            (Some(name), _) => vec![name],
            (None, Some(only)) => vec![only],
            (None, None) => vec![VLLM_TABLE, TELEMETRY_TABLE],
        };
        let mut empty = None;
        for &candidate in &candidates {
            let Some(known) = layout.segments(self, candidate, known, usage).await? else { continue };
            let live = directory::without_replaced(&known);
            let listing = Listing { started, name: candidate.to_owned(), known: known.into(), live };
            // A server creates `telemetry_v1.vllm` when it starts, even beside an older table that has the rows.
            if !listing.live.is_empty() {
                return Ok(listing);
            }
            empty.get_or_insert(listing);
        }
        if let Some(listing) = empty {
            return Ok(listing);
        }
        let names = layout.table_names(&self.location).await?;
        let wanted = candidates.join(" or ");
        Err(match (names.is_empty(), name) {
            (true, _) => Error::source(format!("{} holds no Finelog tables and no Parquet files", self.location)),
            (false, Some(_)) => {
                Error::invalid(format!("there is no table {wanted}: the store has {}", names.join(", ")))
            }
            (false, None) => Error::source(format!(
                "{} has no table {wanted}: set `table` to one of {}",
                self.location,
                names.join(", ")
            )),
        })
    }
}

impl Table {
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn location(&self) -> &Location {
        &self.store.location
    }

    pub fn overlapping(&self, range: TimeRange) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.iter().filter(move |segment| segment.overlaps(range))
    }

    /// From the first row's time to just after the last's. An error if there are no rows.
    pub async fn time_span(&self) -> Result<TimeRange> {
        let mut bounds = Vec::new();
        if let Some(server) = self.location().server() {
            bounds.extend(server.times(&self.name, &self.usage).await?);
        }
        for segment in self.segments.iter() {
            match segment.times {
                Some(times) => bounds.push(times),
                None => bounds.extend(self.parts(segment).await?.iter().map(|part| part.times)),
            }
        }
        let (first, last) = segment::hull(bounds).ok_or_else(|| self.no_rows())?;
        TimeRange::new(first, last.saturating_add(1)).map_err(|error| Error::source(format!("{}: {error}", self.name)))
    }

    pub fn no_rows(&self) -> Error {
        Error::source(format!("the table {} in {} is empty: it has no rows yet", self.name, self.location()))
    }

    pub fn reader(&self, file: &File) -> FileReader {
        FileReader::new(self.location().clone(), file.clone(), Arc::clone(&self.usage))
    }

    /// The file's metadata, with its page indexes.
    pub async fn footer(&self, file: &File) -> Result<Arc<Footer>> {
        self.store.footers.get(self.reader(file)).await
    }

    /// The segment in pieces that are read and cached separately. An error if it is not telemetry.
    pub async fn parts<'a>(&self, segment: &'a Segment) -> Result<&'a [Part]> {
        segment.parts(self).await
    }
}
