//! Finds the Parquet files in a source that belong to no table, so that an answer can say that it lacks them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard};

use finelog_model::notice::{Code, Notice};
use finelog_model::sync::lock;

use crate::directory::is_segment;
use crate::file_names::{is_parquet, is_visible, may_hold_rows};
use crate::location::{Entries, Location, join};
use crate::schema::{LOG_TABLE, TELEMETRY_TABLE};

/// The search is made for each query, so a large tree of unrelated folders must not hold it up.
const MAX_FOLDERS: usize = 256;

/// The first parts of the names of Marin's tables. Taking their folders for tables spares an ordinary store any call.
const TABLE_FAMILIES: [&str; 6] = [LOG_TABLE, TELEMETRY_TABLE, "finelog", "iris", "levanter", "zephyr"];

/// Searches a store's root, and remembers which of its folders turned out to be tables.
#[derive(Debug, Default)]
pub struct RootSearch(Mutex<HashSet<String>>);

impl RootSearch {
    /// The paths of the Parquet files in the root itself, and in its folders that are not tables.
    pub async fn run(&self, location: &Location, root: &Entries) -> Vec<String> {
        let mut found: Vec<String> = root.files.iter().filter(|name| is_parquet(name)).cloned().collect();
        for folder in root.folders.iter().filter(|name| may_hold_rows(name)) {
            let is_familiar = folder.split('.').next().is_some_and(|family| TABLE_FAMILIES.contains(&family));
            if (is_familiar && !is_parquet(folder)) || self.tables().contains(folder) {
                continue;
            }
            let inside = below(location, folder.clone()).await;
            let is_own_segment = |path: &String| path.split_once('/').is_some_and(|(_, name)| is_segment(name));
            if is_visible(folder) && inside.iter().any(is_own_segment) {
                self.tables().insert(folder.clone());
            } else {
                found.extend(inside);
            }
        }
        found
    }

    fn tables(&self) -> MutexGuard<'_, HashSet<String>> {
        lock(&self.0)
    }
}

/// The paths of the Parquet files in `top` and its folders.
pub async fn below(location: &Location, top: String) -> Vec<String> {
    let (mut found, mut pending) = (Vec::new(), VecDeque::from([top]));
    for _ in 0..MAX_FOLDERS {
        let Some(folder) = pending.pop_front() else { break };
        // No query reads this folder, so one that cannot be listed is no reason to fail.
        let Ok(Some(entries)) = location.entries(&folder).await else { continue };
        found.extend(entries.files.iter().filter(|name| is_parquet(name)).map(|name| join(&folder, name)));
        pending.extend(entries.folders.iter().filter(|name| may_hold_rows(name)).map(|name| join(&folder, name)));
    }
    found
}

/// Names one of `paths`, and counts the rest.
pub fn notice(location: &Location, paths: &BTreeSet<&str>) -> Option<Notice> {
    let first = location.show(paths.first()?);
    let subject = match paths.len() - 1 {
        0 => format!("The Parquet file {first} is"),
        1 => format!("{first} and 1 more Parquet file are"),
        more => format!("{first} and {more} more Parquet files are"),
    };
    let text = format!(
        "{subject} not read. A store's tables hold only files named seg_L<level>_<seq>.parquet: \
         keep exports in a folder of their own, with names such as part.parquet, and make that a source."
    );
    Some(Notice::new(Code::UnreadFiles, text))
}
