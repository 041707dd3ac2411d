//! Finds the lines that a store's log has already. A line has no id, so a store would take it twice.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use finelog_model::budget::Budget;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::time::TimeRange;
use finelog_series::Decoding;
use finelog_series::log::{COLLECTED, LineFilter, Log, Reach, shown};
use finelog_store::schema::LOG_TABLE;
use finelog_store::{Access, Allowed, Location, Snapshot, Store};
use foldhash::quality::FixedState;
use itertools::Itertools;

use super::row::Row;

/// For the footers of the log's files.
const CACHE_BYTES: usize = 16 << 20;

pub struct StoredLines(Arc<Store>);

/// Equal for lines that are shown alike.
pub fn fingerprint(line: &str) -> u64 {
    let (text, cut_chars) = shown(line);
    hash(&text, cut_chars)
}

fn hash(shown: &str, cut_chars: usize) -> u64 {
    FixedState::default().hash_one((shown, cut_chars))
}

impl StoredLines {
    pub fn open(source: &str, access: &Access) -> Result<Self> {
        Ok(Self(Store::new(Location::open(source, access, &Allowed::default())?, None, CACHE_BYTES)))
    }

    /// Removes from `lines` those that are stored. A line is, if more equal ones are stored than came before it.
    pub async fn remove_from(&self, lines: &mut Vec<Row>) -> Result<()> {
        let Some((first, last)) = lines.iter().map(|line| line.timestamp_ms).minmax().into_option() else {
            return Ok(());
        };
        let budget = Budget::unlimited();
        let log = match Snapshot::of(&self.0).stored_table(LOG_TABLE, &budget).await {
            Ok(table) if table.location().server().is_some() || !table.segments.is_empty() => {
                Log::new(table, Decoding::default())?
            }
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            _ => return Ok(()),
        };
        let keys: BTreeSet<String> = lines.iter().map(|line| &line.name).dedup().map(ToString::to_string).collect();
        let filter = LineFilter::new(Some(keys), TimeRange::new(first, last + 1)?);
        let (stored, _) = log.page(&filter, Reach::Newest, i32::MAX as usize, &budget).await?.finish();
        let own = stored.iter().filter(|line| line.stream.source == COLLECTED);
        let counts =
            own.counts_by(|line| (line.stream.key.clone(), line.position.time, hash(&line.text, line.cut_chars)));
        lines.retain(|line| {
            let stored = counts.get(&(line.name.to_string(), line.timestamp_ms, fingerprint(line.text())));
            stored.is_none_or(|count| line.record_index >= *count as i64)
        });
        Ok(())
    }
}
