//! What a source points at, and where its tables are.

use std::collections::BTreeSet;
use std::sync::Arc;

use finelog_model::error::{Error, Result};

use super::catalog::{self, HEAD, TABLES};
use super::directory::{Describer, is_segment};
use super::file_names::{is_parquet, is_visible, may_hold_rows};
use super::location::{Entries, File, Location, join};
use super::schema::TELEMETRY_TABLE;
use super::{Segment, exports, unread};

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
#[derive(Debug, Default)]
pub struct Found {
    pub segments: Vec<Arc<Segment>>,
    /// The paths of the Parquet files among them that are not read.
    pub unread: Vec<String>,
    /// Whether the table is all the exports in the source, which then has no other table.
    pub is_exports: bool,
}

impl Layout {
    pub async fn discover(location: &Location) -> Result<Self> {
        let Some(entries) = location.entries("").await? else {
            let missing = || Error::source(format!("{location} does not exist: check the source"));
            return location.as_file().await?.map(Self::File).ok_or_else(missing);
        };
        let own_name =
            async || Ok::<_, Error>(location.ancestry().await?.pop().unwrap_or_else(|| TELEMETRY_TABLE.into()));
        Ok(if entries.files.iter().any(|name| name == HEAD) {
            Self::ObjectFolder(own_name().await?)
        } else if entries.files.iter().any(|name| is_segment(name)) {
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

    pub async fn table_names(&self, location: &Location) -> Result<Vec<String>> {
        let Self::Root { entries, object_tables } = self else {
            return Ok(self.only_table().map(String::from).into_iter().collect());
        };
        let names = finelog_tables(location, entries, object_tables).await?;
        if names.is_empty() && !exports::find(location).await?.files.is_empty() {
            return Ok(vec![TELEMETRY_TABLE.into()]);
        }
        Ok(names.into_iter().collect())
    }

    /// The table's files, or `None` if there is no such table.
    pub async fn find(
        &self,
        table: &str,
        describer: &Describer<'_>,
        catalogs: &catalog::Cache,
    ) -> Result<Option<Found>> {
        let location = describer.location;
        let only = |segments| Found { segments, ..Found::default() };
        match self {
            _ if self.only_table().is_some_and(|name| name != table) => Ok(None),
            Self::File(file) => Ok(Some(only(describer.describe(vec![file.clone()]).await?))),
            Self::ObjectFolder(_) => Ok(catalog::live_segments("", table, describer, catalogs).await?.map(only)),
            Self::SegmentFolder(_) => {
                if location.has_beside(vec![join(TABLES, table), SERVER_DATABASE.into()]).await? {
                    return Err(frozen(location, table));
                }
                segments_in("", describer).await.map(Some)
            }
            Self::Root { entries, object_tables } => {
                if object_tables.iter().any(|name| name == table) {
                    let folder = join(TABLES, table);
                    if let Some(live) = catalog::live_segments(&folder, table, describer, catalogs).await? {
                        return Ok(Some(only(live)));
                    }
                    let is_of_server = entries.files.iter().any(|name| name == SERVER_DATABASE);
                    if is_of_server && !catalog::exists(location, &folder).await? {
                        return Err(frozen(location, table));
                    }
                }
                let has_folder = entries.folders.iter().any(|name| name == table && is_visible(name));
                let found = if has_folder { Some(segments_in(table, describer).await?) } else { None };
                if table == TELEMETRY_TABLE
                    && found.as_ref().is_none_or(|found| found.segments.is_empty())
                    && finelog_tables(location, entries, object_tables).await?.is_empty()
                {
                    let exports::Exports { files, unread } = exports::find(location).await?;
                    if !files.is_empty() {
                        return Ok(Some(Found {
                            segments: describer.describe(files).await?,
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
    let location = describer.location;
    let contents = location.contents(folder, is_parquet).await?;
    let (segments, others): (Vec<File>, Vec<File>) =
        contents.files.into_iter().partition(|file| is_segment(file.name()));
    let mut unread: Vec<String> = others.iter().map(|file| file.path.to_string()).collect();
    for inner in contents.folders.iter().filter(|name| may_hold_rows(name)) {
        unread.extend(unread::below(location, join(folder, inner)).await);
    }
    Ok(Found { segments: describer.describe(segments).await?, unread, is_exports: false })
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
        if location.entries(folder).await?.is_some_and(|entries| entries.files.iter().any(|name| is_segment(name))) {
            names.insert(folder.clone());
        }
    }
    Ok(names)
}
