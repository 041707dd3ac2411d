//! What a source points at, and where its tables are.

use std::collections::BTreeSet;

use finelog_model::error::{Error, Result};

use super::catalog::{self, HEAD, TABLES};
use super::describer::{Described, Describer};
use super::directory::is_segment;
use super::file_names::{is_visible, may_hold_rows};
use super::location::{Entries, File, Location, join};
use super::schema::TELEMETRY_TABLE;
use super::{Store, exports, unread};

/// Only a server's own directory has this file. Its archive does not.
const SERVER_DATABASE: &str = "_finelog_catalog.sqlite";

#[derive(Debug)]
pub enum Layout {
    /// A store's root, or a folder of exports if it turns out to hold no table.
    Root {
        entries: Entries,
        /// The folders in `_finelog/tables`.
        object_tables: Vec<String>,
    },
    /// One table's folder of segments.
    SegmentFolder(String),
    /// One table's folder in the object layout.
    ObjectFolder(String),
    /// One Parquet file.
    File(File),
}

/// The files that were found for a table.
#[derive(Debug)]
pub struct Found {
    pub described: Described,
    /// The paths of the Parquet files among them that are not read.
    pub unread: Vec<String>,
    /// Whether the table is all the exports in the source, which then has no other table.
    pub is_exports: bool,
}

impl From<Described> for Found {
    fn from(described: Described) -> Self {
        Self { described, unread: Vec::new(), is_exports: false }
    }
}

impl Layout {
    pub async fn discover(location: &Location) -> Result<Self> {
        let Some(entries) = location.entries_until_segment("").await? else {
            let missing = || Error::source(format!("{location} does not exist: check the source"));
            return location.as_file().await?.map(Self::File).ok_or_else(missing);
        };
        let own_name =
            async || Ok::<_, Error>(location.ancestry().await?.pop().unwrap_or_else(|| TELEMETRY_TABLE.into()));
        let has_segment = entries.files.iter().any(|name| is_segment(name));
        // On disk, the names after a segment's have not been read.
        let has_head = entries.files.iter().any(|name| name == HEAD)
            || (has_segment && location.is_local() && location.read(HEAD).await?.is_some());
        Ok(if has_head {
            Self::ObjectFolder(own_name().await?)
        } else if has_segment {
            Self::SegmentFolder(own_name().await?)
        } else {
            Self::Root { object_tables: object_tables(location, &entries).await?, entries }
        })
    }

    pub fn only_table(&self) -> Option<&str> {
        match self {
            Self::Root { .. } => None,
            Self::SegmentFolder(name) | Self::ObjectFolder(name) => Some(name),
            Self::File(_) => Some(TELEMETRY_TABLE),
        }
    }

    /// The names that may be tables of a store's root. It makes no call, so some may be empty or stray folders.
    pub fn possible_tables(&self) -> BTreeSet<&str> {
        let Self::Root { entries, object_tables } = self else { return BTreeSet::new() };
        entries.folders.iter().chain(object_tables).map(String::as_str).collect()
    }

    pub async fn table_names(&self, store: &Store) -> Result<Vec<String>> {
        let Self::Root { entries, object_tables } = self else {
            return Ok(self.only_table().map(String::from).into_iter().collect());
        };
        let names = finelog_tables(store.location(), entries, object_tables).await?;
        if names.is_empty() && !exports::find(store.location(), &store.beginnings).await?.files.is_empty() {
            return Ok(vec![TELEMETRY_TABLE.into()]);
        }
        Ok(names.into_iter().collect())
    }

    /// The table's files, or `None` if there is no such table.
    pub async fn find(&self, describer: &Describer<'_>) -> Result<Option<Found>> {
        let (table, location) = (describer.table, describer.store.location());
        match self {
            _ if self.only_table().is_some_and(|name| name != table) => Ok(None),
            Self::File(file) => Ok(Some(describer.of_files([file.clone()].into()).await?.into())),
            Self::ObjectFolder(_) => Ok(catalog::live_segments("", describer).await?.map(Found::from)),
            Self::SegmentFolder(_) => {
                if location.has_beside(vec![join(TABLES, table), SERVER_DATABASE.into()]).await? {
                    return Err(frozen(location, table));
                }
                segments_in("", describer).await.map(Some)
            }
            Self::Root { entries, object_tables } => {
                if object_tables.iter().any(|name| name == table) {
                    let folder = join(TABLES, table);
                    if let Some(live) = catalog::live_segments(&folder, describer).await? {
                        return Ok(Some(live.into()));
                    }
                    let is_of_server = entries.files.iter().any(|name| name == SERVER_DATABASE);
                    if is_of_server && !catalog::exists(location, &folder).await? {
                        return Err(frozen(location, table));
                    }
                }
                let has_folder = entries.folders.iter().any(|name| name == table && is_visible(name));
                let found = if has_folder { Some(segments_in(table, describer).await?) } else { None };
                if table == TELEMETRY_TABLE
                    && found.as_ref().is_none_or(|found| !found.described.has_files)
                    && finelog_tables(location, entries, object_tables).await?.is_empty()
                {
                    let exports::Exports { files, unread } =
                        exports::find(location, &describer.store.beginnings).await?;
                    if !files.is_empty() {
                        return Ok(Some(Found {
                            described: describer.of_files(files.into()).await?,
                            unread,
                            is_exports: true,
                        }));
                    }
                }
                Ok(found)
            }
        }
    }
}

/// A server writes an object-backed table's new rows, and its head, only to the archive. The old segments stay behind.
fn frozen(location: &Location, table: &str) -> Error {
    Error::source(format!(
        "{location} is in a Finelog server's own directory, where the table {table} stopped growing when it became \
         object-backed: use the server's archive (its remote log directory) or the server's address as the source"
    ))
}

async fn segments_in(folder: &str, describer: &Describer<'_>) -> Result<Found> {
    let location = describer.store.location();
    let contents = location.table_folder(folder).await?;
    let mut unread = contents.others.clone();
    for inner in contents.folders.iter().filter(|name| may_hold_rows(name)) {
        unread.extend(unread::below(location, join(folder, inner)).await);
    }
    Ok(Found { described: describer.of_files(contents.segments.clone()).await?, unread, is_exports: false })
}

async fn object_tables(location: &Location, root: &Entries) -> Result<Vec<String>> {
    if !root.folders.iter().any(|name| TABLES.split('/').next() == Some(name)) {
        return Ok(Vec::new());
    }
    Ok(location.entries(TABLES).await?.unwrap_or_default().folders)
}

async fn finelog_tables(location: &Location, root: &Entries, object_tables: &[String]) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for name in object_tables {
        if catalog::exists(location, &join(TABLES, name)).await? {
            names.insert(name.clone());
        }
    }
    for folder in root.folders.iter().filter(|name| is_visible(name) && may_hold_rows(name)) {
        let entries = location.entries_until_segment(folder).await?;
        if entries.is_some_and(|entries| entries.files.iter().any(|name| is_segment(name))) {
            names.insert(folder.clone());
        }
    }
    Ok(names)
}
