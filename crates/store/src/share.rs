//! Some of a snapshot's files, for another process to read without listing the store. So all read one snapshot.

use std::sync::Arc;

use finelog_model::error::{Error, Result};
use finelog_model::time::TimeRange;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::descriptor::{Descriptor, TableKind};
use crate::location::File;
use crate::segment::Segment;
use crate::snapshot::Snapshot;
use crate::store::Store;
use crate::table::Table;
use crate::vllm_tables::VllmTables;

/// Some files of each of the [`VllmTables`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Share {
    main: Option<TableShare>,
    additional: Vec<TableShare>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct TableShare {
    name: String,
    is_telemetry: bool,
    segments: Vec<SharedSegment>,
}

/// See [`Segment`].
#[derive(Debug, Clone, Serialize, Deserialize)]
struct SharedSegment {
    file: File,
    rows: i64,
    times: Option<(i64, i64)>,
}

impl Share {
    /// Divides the files that overlap `range` into `count` shares. `owner` gives the position of a file's share.
    pub fn divide(tables: &VllmTables, range: TimeRange, count: usize, owner: impl Fn(&File) -> usize) -> Vec<Self> {
        let mut shares = vec![Self::default(); count];
        let main = tables.main.iter().map(|table| (table, true));
        for (table, is_main) in main.chain(tables.additional.iter().map(|table| (table, false))) {
            let mut owned = table.overlapping(range).into_group_map_by(|segment| owner(&segment.file) % count);
            for (position, share) in shares.iter_mut().enumerate() {
                let own = TableShare::new(table, &owned.remove(&position).unwrap_or_default());
                if is_main { share.main = Some(own) } else { share.additional.push(own) }
            }
        }
        shares
    }

    /// A snapshot of `store` in which vLLM's rows are those of these files.
    pub fn snapshot(&self, store: &Arc<Store>) -> Result<Snapshot> {
        let main = self.main.as_ref().map(|share| share.table(store)).transpose()?;
        let additional = self.additional.iter().map(|share| share.table(store)).try_collect()?;
        Ok(Snapshot::of_tables(store, VllmTables { main, additional }))
    }
}

impl TableShare {
    fn new(table: &Table, segments: &[&Arc<Segment>]) -> Self {
        let shared = |own: &&Arc<Segment>| SharedSegment { file: own.file.clone(), rows: own.rows, times: own.times };
        let is_telemetry = table.descriptor.kind == TableKind::Telemetry;
        Self { name: table.name.clone(), is_telemetry, segments: segments.iter().map(shared).collect() }
    }

    fn table(&self, store: &Arc<Store>) -> Result<Table> {
        let segment = |SharedSegment { file, rows, times }: &SharedSegment| {
            if !is_within_source(&file.path) {
                return Err(Error::invalid(format!("{} is not a path within the source", file.path)));
            }
            Ok(Arc::new(Segment::new(file.clone(), *rows, *times, None)))
        };
        let descriptor = Descriptor::new(&self.name, self.is_telemetry, std::iter::empty());
        Ok(Table::of_segments(&self.name, descriptor, self.segments.iter().map(segment).try_collect()?, store))
    }
}

fn is_within_source(path: &str) -> bool {
    !path.starts_with('/') && path.split('/').all(|part| part != "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_source() {
        assert!(["", "a/..b.parquet"].into_iter().all(is_within_source));
        assert!(!["../a", "a/../../b", "/a"].into_iter().any(is_within_source));
    }
}
