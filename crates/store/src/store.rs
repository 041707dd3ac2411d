//! Lists a store's tables, and keeps what it has learnt about their files for the next listing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::label_sql::VIEWS;
use finelog_model::sync::lock;
use itertools::Itertools;

use crate::catalog;
use crate::describer::{Described, Describer, Descriptions};
use crate::descriptor::Descriptor;
use crate::disk_cache::{DiskCache, DiskCacheSettings};
use crate::exports::Beginnings;
use crate::footer::{self, Footer};
use crate::layout::{Found, Layout};
use crate::live::Live;
use crate::location::Location;
use crate::reader::FileReader;
use crate::schema::{LOG_TABLE, TELEMETRY_TABLE, VLLM_TABLE};
use crate::server::{Namespace, ServerClient};
use crate::unread::RootSearch;
use crate::vllm_tables::may_hold_vllm_rows;

/// A Finelog store or server, one table's folder, a folder of exports, or one file.
#[derive(Debug)]
pub struct Store {
    location: Location,
    /// The `table` setting.
    telemetry_table: Option<String>,
    pub(crate) footers: footer::Cache,
    pub(crate) catalogs: catalog::Cache,
    pub(crate) descriptions: Descriptions,
    pub(crate) beginnings: Beginnings,
    disk_cache: Option<DiskCache>,
    root_search: RootSearch,
    /// By table. `None` is the table that holds vLLM's rows, whatever its name turns out to be.
    listings: Mutex<HashMap<Option<String>, Arc<LastListing>>>,
}

type LastListing = tokio::sync::Mutex<Option<Listing>>;

/// The files of one table at one time. A server shows none.
#[derive(Debug, Clone)]
pub(crate) struct Listing {
    pub name: String,
    pub descriptor: Arc<Descriptor>,
    pub live: Arc<Live>,
    /// Whether the table is known to have no rows.
    pub is_empty: bool,
    /// The other tables that may hold vLLM's rows. There are none if a name or a setting chose this table.
    pub siblings: Arc<[String]>,
    /// The names that may be tables beside this one. A server gives none.
    pub neighbours: Arc<[String]>,
    /// The paths of the Parquet files that the listing came across, and that belong to no table.
    pub unread: Arc<[String]>,
    started: Instant,
}

impl Store {
    /// `cache_bytes` bounds the footers and catalogs that are kept.
    pub fn new(location: Location, telemetry_table: Option<String>, cache_bytes: usize) -> Arc<Self> {
        Self::with_disk_cache(location, telemetry_table, cache_bytes, None)
    }

    /// With settings for a disk cache it blocks on the file system, to resolve links. A server's rows are never cached.
    pub fn with_disk_cache(
        location: Location,
        telemetry_table: Option<String>,
        cache_bytes: usize,
        disk_cache: Option<&DiskCacheSettings>,
    ) -> Arc<Self> {
        Arc::new(Self {
            disk_cache: disk_cache.and_then(|settings| Some(DiskCache::new(settings, &location.identity()?))),
            location,
            telemetry_table,
            footers: footer::Cache::new(cache_bytes / 4 * 3),
            catalogs: catalog::Cache::new(cache_bytes / 4),
            descriptions: Descriptions::default(),
            beginnings: Beginnings::default(),
            root_search: RootSearch::default(),
            listings: Mutex::default(),
        })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn disk_cache(&self) -> Option<&DiskCache> {
        self.disk_cache.as_ref()
    }

    /// The metadata of `reader`'s file, with its page indexes.
    pub async fn footer(&self, reader: FileReader) -> Result<Arc<Footer>> {
        self.footers.get(reader).await
    }

    pub async fn table_names(&self) -> Result<Vec<String>> {
        if let Some(server) = self.location.server() {
            return Ok(server.tables().await?.into_iter().map(|table| table.name).collect());
        }
        Layout::discover(&self.location).await?.table_names(self).await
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
            None => self.list_files(name, budget).await,
        };
        // Mistyped names must not pile up.
        if listed.is_err() && last.is_none() {
            self.listings().remove(&key);
        }
        Ok(last.insert(listed?).clone())
    }

    fn listings(&self) -> MutexGuard<'_, HashMap<Option<String>, Arc<LastListing>>> {
        lock(&self.listings)
    }

    /// Whether the table that was asked for by `name` holds telemetry, whatever its files look like.
    fn is_telemetry(&self, name: Option<&str>) -> bool {
        name.is_none_or(|name| {
            name.starts_with(TELEMETRY_TABLE) || (name != LOG_TABLE && Some(name) == self.telemetry_table.as_deref())
        })
    }

    async fn list_on_server(&self, server: &ServerClient, name: Option<&str>) -> Result<Listing> {
        let (started, is_telemetry) = (Instant::now(), self.is_telemetry(name));
        let (name, is_empty, siblings) = match name.or(self.telemetry_table.as_deref()) {
            Some(name) => (name, false, Arc::default()),
            None => default_on_server(server).await?,
        };
        // The standard columns are all that is needed of telemetry, so it is not worth a call for each request.
        let mut schema = None;
        if !is_telemetry {
            let mut tables = server.recent_tables().await?;
            if tables.iter().all(|table| table.name != name) {
                tables = server.tables().await?.into();
            }
            let table = tables.iter().find(|table| table.name == name);
            schema = Some(table.ok_or_else(|| no_such_table(name, tables.iter().map(|table| &table.name)))?.schema());
        }
        let descriptor = Arc::new(Descriptor::new(name, is_telemetry, schema.iter()));
        let (live, unread, neighbours) = Default::default();
        Ok(Listing { name: name.to_owned(), descriptor, live, is_empty, siblings, neighbours, unread, started })
    }

    async fn list_files(&self, name: Option<&str>, budget: &Budget) -> Result<Listing> {
        let (started, is_telemetry) = (Instant::now(), self.is_telemetry(name));
        let layout = Layout::discover(&self.location).await?;
        let candidates = match (name.or(self.telemetry_table.as_deref()), layout.only_table()) {
            (Some(name), _) => vec![name],
            (None, Some(only)) => vec![only],
            (None, None) => vec![VLLM_TABLE, TELEMETRY_TABLE],
        };
        let describer = |table| Describer { store: self, table, is_telemetry, budget };
        let is_chosen = name.is_some() || self.telemetry_table.is_some();
        let mut siblings = layout.possible_tables();
        siblings.retain(|table| !is_chosen && may_hold_vllm_rows(table));
        let mut best = None;
        for &candidate in &candidates {
            let Some(found) = layout.find(&describer(candidate)).await? else { continue };
            // A server creates `telemetry_v1.vllm` when it starts, even beside an older table that has the rows.
            if found.described.live.rows > 0 {
                best = Some((candidate, found));
                break;
            }
            best.get_or_insert((candidate, found));
        }
        // A store without a main table can still have serves in the others, or in its log.
        let has_log = !is_chosen && layout.possible_tables().contains(LOG_TABLE);
        let stand_in =
            || (has_log || !siblings.is_empty()).then(|| (VLLM_TABLE, describer(VLLM_TABLE).without_files().into()));
        if let Some((name, Found { described, mut unread, is_exports })) = best.or_else(stand_in) {
            if let (Layout::Root { entries, .. }, false) = (&layout, is_exports) {
                unread.extend(self.root_search.run(&self.location, entries).await);
            }
            let Described { live, descriptor, .. } = described;
            return Ok(Listing {
                name: name.to_owned(),
                descriptor,
                is_empty: live.segments.is_empty(),
                live,
                siblings: siblings
                    .into_iter()
                    .filter(|table| *table != name && !is_exports)
                    .map(String::from)
                    .collect(),
                neighbours: layout.possible_tables().into_iter().map(String::from).collect(),
                unread: unread.into(),
                started,
            });
        }
        let names = layout.table_names(self).await?;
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

/// The main table when no setting names one, whether it is missing, and the others that have rows.
async fn default_on_server(server: &ServerClient) -> Result<(&'static str, bool, Arc<[String]>)> {
    let tables = server.recent_tables().await?;
    let rows = |name| tables.iter().find(|table| table.name == name).map(Namespace::rows);
    let main = match (rows(VLLM_TABLE), rows(TELEMETRY_TABLE)) {
        (None | Some(0), Some(1..)) | (None, Some(0)) => TELEMETRY_TABLE,
        _ => VLLM_TABLE,
    };
    let others = tables.iter().filter(|table| table.name != main && table.rows() > 0 && table.is_telemetry());
    let siblings: Arc<[String]> =
        others.filter(|table| may_hold_vllm_rows(&table.name)).map(|table| table.name.clone()).collect();
    if rows(main).is_none() && siblings.is_empty() {
        return Err(server.no_table(&format!("{VLLM_TABLE} or {TELEMETRY_TABLE}"), &tables));
    }
    // A table that was empty a moment ago may have rows now, so it is read if it exists.
    Ok((main, rows(main).is_none(), siblings))
}

fn no_such_table<'a>(name: &str, mut tables: impl Iterator<Item = &'a String>) -> Error {
    Error::invalid(format!(
        "there is no table {name}: the store has {}, and the views are {}",
        tables.join(", "),
        VIEWS.join(", ")
    ))
}
