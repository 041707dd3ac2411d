//! Finds the Parquet files in a folder of exports.

use std::sync::Arc;

use finelog_model::error::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};

use crate::directory::is_segment;
use crate::file_names::{has_no_ending, is_export, is_parquet, is_visible, may_hold_rows};
use crate::location::{File, Location, join};
use crate::unread;

/// Exports may be partitioned into folders, such as `year=2026/month=7/day=28/`.
const MAX_DEPTH: usize = 6;

const PARQUET_MAGIC: &[u8] = b"PAR1";

const MOST_BEGINNINGS: u64 = 100_000;

#[derive(Debug, Default)]
pub struct Exports {
    pub files: Vec<File>,
    /// The paths of the Parquet files that are not read.
    pub unread: Vec<String>,
}

/// Remembers which files without an ending begin as Parquet does.
#[derive(Debug)]
pub struct Beginnings(moka::future::Cache<File, bool>);

impl Default for Beginnings {
    fn default() -> Self {
        Self(moka::future::Cache::new(MOST_BEGINNINGS))
    }
}

impl Beginnings {
    async fn is_parquet(&self, location: &Location, file: &File) -> Result<bool> {
        let start = 0..PARQUET_MAGIC.len() as u64;
        let read =
            async { Ok(file.size > start.end && location.read_ranges(file, vec![start]).await? == [PARQUET_MAGIC]) };
        self.0.try_get_with_by_ref(file, read).await.map_err(Arc::unwrap_or_clone)
    }
}

/// Finelog's own files are never read as exports: they repeat rows.
pub async fn find(location: &Location, beginnings: &Beginnings) -> Result<Exports> {
    if location.ancestry().await?.iter().any(|name| name == "_finelog") {
        return Err(Error::source(format!("{location} is inside a Finelog store: use the folder that holds _finelog")));
    }
    let (mut found, mut unnamed, mut pending) = (Exports::default(), Vec::new(), vec![(String::new(), 0)]);
    while let Some((folder, depth)) = pending.pop() {
        let contents = location.contents(&folder, |name| is_parquet(name) || has_no_ending(name)).await?;
        let is_finelog = contents.files.iter().any(|file| is_segment(file.name()))
            || contents.folders.iter().any(|name| name == "_finelog");
        if is_finelog && depth > 0 {
            return Err(Error::source(format!(
                "{location} is not a store's root, but there is Finelog data in {}: use that as the source",
                location.show(&folder)
            )));
        }
        for name in contents.folders.iter().filter(|name| may_hold_rows(name)) {
            if !is_visible(name) {
                found.unread.extend(unread::below(location, join(&folder, name)).await);
            } else if depth < MAX_DEPTH {
                pending.push((join(&folder, name), depth + 1));
            } else {
                return Err(Error::source(format!(
                    "{location} is not a Finelog store, and has folders more than {MAX_DEPTH} deep: use the folder that holds the Parquet files"
                )));
            }
        }
        for file in contents.files {
            if is_export(file.name()) {
                found.files.push(file);
            } else if has_no_ending(file.name()) {
                unnamed.push(file);
            } else if is_parquet(file.name()) {
                found.unread.push(file.path.to_string());
            }
        }
    }
    let check =
        |file: File| async move { Ok::<_, Error>(beginnings.is_parquet(location, &file).await?.then_some(file)) };
    let checked: Vec<_> =
        stream::iter(unnamed).map(check).buffer_unordered(location.concurrency()).try_collect().await?;
    found.files.extend(checked.into_iter().flatten());
    found.files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}
