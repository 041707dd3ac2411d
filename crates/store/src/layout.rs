//! What a source points at, and where its tables are.

use std::collections::BTreeSet;
use std::sync::Arc;

use finelog_model::error::{Error, Result};

use super::Segment;
use super::catalog::{self, HEAD, TABLES};
use super::directory::{Describer, is_segment};
use super::location::{Entries, Location, join};
use super::schema::TELEMETRY_TABLE;

/// Exports may be partitioned into folders, such as `year=2026/month=7/day=28/`.
const MAX_EXPORT_DEPTH: usize = 6;

#[derive(Debug)]
pub enum Layout {
    /// A store's root, or a folder of exports if it turns out to hold no table.
    Root(Entries),
    /// One table's folder of segments.
    SegmentFolder(String),
    /// One table's folder in the object layout.
    ObjectFolder(String),
}

impl Layout {
    pub async fn discover(location: &Location) -> Result<Self> {
        let entries = location.entries("").await?;
        let entries = entries.ok_or_else(|| Error::source(format!("{location} does not exist: check the source")))?;
        let own_name =
            async || Ok::<_, Error>(location.ancestry().await?.pop().unwrap_or_else(|| TELEMETRY_TABLE.into()));
        Ok(if entries.files.iter().any(|name| name == HEAD) {
            Self::ObjectFolder(own_name().await?)
        } else if entries.files.iter().any(|name| is_segment(name)) {
            Self::SegmentFolder(own_name().await?)
        } else {
            Self::Root(entries)
        })
    }

    pub fn only_table(&self) -> Option<&str> {
        match self {
            Self::Root(_) => None,
            Self::SegmentFolder(name) | Self::ObjectFolder(name) => Some(name),
        }
    }

    pub async fn table_names(&self, location: &Location) -> Result<Vec<String>> {
        let Self::Root(entries) = self else { return Ok(self.only_table().map(String::from).into_iter().collect()) };
        let names = finelog_tables(location, entries).await?;
        if names.is_empty() && !export_folders(location).await?.is_empty() {
            return Ok(vec![TELEMETRY_TABLE.into()]);
        }
        Ok(names.into_iter().collect())
    }

    /// The table's segments, or `None` if there is no such table.
    pub async fn segments(
        &self,
        table: &str,
        describer: &Describer<'_>,
        catalogs: &catalog::Cache,
    ) -> Result<Option<Vec<Arc<Segment>>>> {
        let location = describer.location;
        let files = match self {
            Self::SegmentFolder(name) | Self::ObjectFolder(name) if name != table => return Ok(None),
            Self::ObjectFolder(_) => return catalog::live_segments("", table, describer, catalogs).await,
            Self::SegmentFolder(_) => location.files("", is_segment).await?,
            Self::Root(entries) => {
                if object_tables(location, entries).await?.iter().any(|name| name == table) {
                    let live = catalog::live_segments(&join(TABLES, table), table, describer, catalogs).await?;
                    if live.is_some() {
                        return Ok(live);
                    }
                }
                let has_folder = entries.folders.iter().any(|name| name == table && is_visible(name));
                let mut files = if has_folder { location.files(table, is_segment).await? } else { Vec::new() };
                if files.is_empty() && table == TELEMETRY_TABLE && finelog_tables(location, entries).await?.is_empty() {
                    for folder in export_folders(location).await? {
                        files.extend(location.files(&folder, is_export).await?);
                    }
                }
                if files.is_empty() && !has_folder {
                    return Ok(None);
                }
                files
            }
        };
        describer.describe(files).await.map(Some)
    }
}

/// Hidden folders hold a migration's copies, and `_finelog` is read through its catalogs.
fn is_visible(name: &str) -> bool {
    !name.starts_with(['.', '_'])
}

fn is_export(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    is_visible(&name)
        && [".parquet", ".parq", ".pq"].iter().any(|ending| name.ends_with(ending))
        && !name.contains(".fidx")
}

async fn object_tables(location: &Location, root: &Entries) -> Result<Vec<String>> {
    if !root.folders.iter().any(|name| TABLES.split('/').next() == Some(name)) {
        return Ok(Vec::new());
    }
    Ok(location.entries(TABLES).await?.unwrap_or_default().folders)
}

async fn finelog_tables(location: &Location, root: &Entries) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for name in object_tables(location, root).await? {
        if catalog::exists(location, &join(TABLES, &name)).await? {
            names.insert(name);
        }
    }
    for folder in root.folders.iter().filter(|name| is_visible(name) && *name != "lost+found") {
        if location.entries(folder).await?.is_some_and(|entries| entries.files.iter().any(|name| is_segment(name))) {
            names.insert(folder.clone());
        }
    }
    Ok(names)
}

/// The folders that hold exports. Finelog's own files are never read as exports: they repeat rows.
async fn export_folders(location: &Location) -> Result<Vec<String>> {
    if location.ancestry().await?.iter().any(|name| name == "_finelog") {
        return Err(Error::source(format!("{location} is inside a Finelog store: use the folder that holds _finelog")));
    }
    let (mut found, mut pending) = (Vec::new(), vec![(String::new(), 0)]);
    while let Some((folder, depth)) = pending.pop() {
        let entries = location.entries(&folder).await?.unwrap_or_default();
        let is_finelog =
            entries.files.iter().any(|name| is_segment(name)) || entries.folders.iter().any(|name| name == "_finelog");
        if is_finelog && depth > 0 {
            return Err(Error::source(format!(
                "{location} is not a store's root, but there is Finelog data in {}: use that as the source",
                location.show(&folder)
            )));
        }
        for name in entries.folders.iter().filter(|name| is_visible(name) && *name != "lost+found") {
            if depth == MAX_EXPORT_DEPTH {
                return Err(Error::source(format!(
                    "{location} is not a Finelog store, and has folders more than {MAX_EXPORT_DEPTH} deep: use the folder that holds the Parquet files"
                )));
            }
            pending.push((join(&folder, name), depth + 1));
        }
        if entries.files.iter().any(|name| is_export(name)) {
            found.push(folder);
        }
    }
    Ok(found)
}
