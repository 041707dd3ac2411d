//! Lists a store's tables, and keeps what it has learnt about their files for the next listing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use itertools::Itertools;

use crate::catalog;
use crate::descriptor::Descriptor;
use crate::directory::{self, Describer, Schemas};
use crate::footer::{self, Footer};
use crate::layout::Layout;
use crate::location::Location;
use crate::reader::FileReader;
use crate::schema::{LOG_TABLE, TELEMETRY_TABLE, VLLM_TABLE};
use crate::segment::Segment;
use crate::server::ServerClient;

/// A Finelog store or server, one table's folder, or a folder of exports.
#[derive(Debug)]
pub struct Store {
    location: Location,
    /// The `table` setting.
    telemetry_table: Option<String>,
    footers: footer::Cache,
    catalogs: catalog::Cache,
    schemas: Schemas,
    /// By table. `None` is the table that holds vLLM's rows, whatever its name turns out to be.
    listings: Mutex<HashMap<Option<String>, Arc<LastListing>>>,
}

type LastListing = tokio::sync::Mutex<Option<Listing>>;

/// The files of one table at one time. A server shows none.
#[derive(Debug, Clone)]
pub(crate) struct Listing {
    pub name: String,
    pub descriptor: Arc<Descriptor>,
    pub live: Arc<[Arc<Segment>]>,
    /// Replaced files too, so that the next listing need not read their footers again.
    known: Arc<[Arc<Segment>]>,
    started: Instant,
}

impl Store {
    /// `cache_bytes` bounds the footers and catalogs that are kept.
    pub fn new(location: Location, telemetry_table: Option<String>, cache_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            location,
            telemetry_table,
            footers: footer::Cache::new(cache_bytes / 4 * 3),
            catalogs: catalog::Cache::new(cache_bytes / 4),
            schemas: Schemas::default(),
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

    /// Lists the table `name`, or else the one that holds vLLM's rows.
    ///
    /// Callers that wait at the same time share one listing. A caller takes only a listing that began after it asked,
    /// so it sees every file that was there by then.
    pub(crate) async fn list(&self, name: Option<&str>, budget: &Budget) -> Result<Listing> {
        let asked = Instant::now();
        let key = name.map(String::from);
        let last = Arc::clone(self.listings().entry(key.clone()).or_default());
        let mut last = last.lock().await;
        if let Some(listing) = last.as_ref().filter(|listing| listing.started > asked) {
            return Ok(listing.clone());
        }
        let listed = match self.location.server() {
            Some(server) => self.list_on_server(server, name).await,
            None => self.list_files(name, last.as_ref().map_or(&[], |listing| &listing.known), budget).await,
        };
        // Mistyped names must not pile up.
        if listed.is_err() && last.is_none() {
            self.listings().remove(&key);
        }
        Ok(last.insert(listed?).clone())
    }

    fn listings(&self) -> MutexGuard<'_, HashMap<Option<String>, Arc<LastListing>>> {
        self.listings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the table that was asked for by `name` holds telemetry, whatever its files look like.
    fn is_telemetry(&self, name: Option<&str>) -> bool {
        name.is_none_or(|name| {
            name.starts_with(TELEMETRY_TABLE) || (name != LOG_TABLE && Some(name) == self.telemetry_table.as_deref())
        })
    }

    async fn list_on_server(&self, server: &ServerClient, name: Option<&str>) -> Result<Listing> {
        let (started, is_telemetry) = (Instant::now(), self.is_telemetry(name));
        let name = match name.or(self.telemetry_table.as_deref()) {
            Some(name) => name,
            None => server.default_table().await?,
        };
        // The standard columns are all that is needed of telemetry, so it is not worth a call for each request.
        let mut schema = None;
        if !is_telemetry {
            let tables = server.tables().await?;
            let table = tables.iter().find(|table| table.name == name);
            schema = Some(table.ok_or_else(|| no_such_table(name, tables.iter().map(|table| &table.name)))?.schema());
        }
        let descriptor = Arc::new(Descriptor::new(name, is_telemetry, schema.iter()));
        Ok(Listing { name: name.to_owned(), descriptor, live: Arc::default(), known: Arc::default(), started })
    }

    async fn list_files(&self, name: Option<&str>, known: &[Arc<Segment>], budget: &Budget) -> Result<Listing> {
        let (started, is_telemetry) = (Instant::now(), self.is_telemetry(name));
        let layout = Layout::discover(&self.location).await?;
        let candidates = match (name.or(self.telemetry_table.as_deref()), layout.only_table()) {
            (Some(name), _) => vec![name],
            (None, Some(only)) => vec![only],
            (None, None) => vec![VLLM_TABLE, TELEMETRY_TABLE],
        };
        let describer = Describer { location: &self.location, schemas: &self.schemas, known, is_telemetry, budget };
        let mut empty = None;
        for &candidate in &candidates {
            let Some(known) = layout.segments(candidate, &describer, &self.catalogs).await? else { continue };
            let live = directory::without_replaced(&known);
            let schemas = live.iter().filter_map(|segment| segment.schema.as_ref());
            let descriptor = Arc::new(Descriptor::new(candidate, is_telemetry, schemas));
            let listing = Listing { name: candidate.to_owned(), descriptor, live, known: known.into(), started };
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
        Err(match name {
            _ if names.is_empty() => {
                Error::source(format!("{} holds no Finelog tables and no Parquet files", self.location))
            }
            Some(name) => no_such_table(name, names.iter()),
            None => Error::source(format!(
                "{} has no table {}: set `table` to one of {}",
                self.location,
                candidates.join(" or "),
                names.join(", ")
            )),
        })
    }
}

fn no_such_table<'a>(name: &str, mut tables: impl Iterator<Item = &'a String>) -> Error {
    Error::invalid(format!("there is no table {name}: the store has {}", tables.join(", ")))
}
