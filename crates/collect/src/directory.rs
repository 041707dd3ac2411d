//! The one writer of a table in Finelog's directory layout.
//!
//! Every change is one rename or one removal, and each leaves a store that reads correctly. A merge
//! publishes its output first, and readers ignore the inputs from then on. So a writer that is killed
//! leaves only drafts and replaced segments, which the next one removes.

use std::borrow::Cow;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_store::schema::VLLM_TABLE;
use finelog_store::{Access, Allowed, Location, Snapshot, Store};
use foldhash::HashSet;
use itertools::Itertools;

use super::row::Row;
use super::segment::{DRAFT_ENDING, RowOrder, write_segment};
use super::stored_segment::StoredSegment;

/// This many neighbouring segments of one level are merged into one segment of the next.
const MERGE_WIDTH: usize = 8;
/// Merged segments are limited to this many rows, because a merge holds its rows in memory.
const MAX_MERGED_ROWS: i64 = 1 << 19;

const LOCK_FILE: &str = ".gpx_finelog.lock";
const SERVER_CATALOG: &str = "_finelog_catalog.sqlite";

pub struct Directory {
    table: PathBuf,
    /// The lock that keeps other writers out. The system releases it however the process ends.
    _lock: File,
    /// The table's live segments, in the order of `seq`.
    segments: Vec<StoredSegment>,
    /// The inputs of merges. They stay until the next write, so that a reader in mid-listing misses nothing.
    replaced: Vec<PathBuf>,
    next_seq: i64,
}

impl Directory {
    /// Opens the vLLM table of the store at `root`, or `root` itself if it is a table's folder.
    pub fn open(root: &Path) -> Result<Self> {
        refuse_other_stores(root)?;
        let is_table = root.ends_with(VLLM_TABLE) || has_segments(root);
        Self::of_table(if is_table { root.to_owned() } else { root.join(VLLM_TABLE) })
    }

    /// The store's root, which holds its other tables.
    pub fn root(&self) -> Result<PathBuf> {
        let root = self.table.parent().filter(|_| self.table.ends_with(VLLM_TABLE));
        let advice = "is one table's folder, and the log is a table beside it: give --to the folder above";
        let root = root.ok_or_else(|| Error::invalid(format!("{} {advice}", self.table.display())))?;
        Ok(Path::new(".").join(root))
    }

    pub fn of_table(table: PathBuf) -> Result<Self> {
        refuse_other_stores(&table)?;
        let cannot_write = |cause| Error::source(format!("cannot write to {}: {cause}", table.display()));
        fs::create_dir_all(&table).map_err(cannot_write)?;
        let lock = lock(&table)?;

        let (mut all, mut leftovers) = (Vec::new(), Vec::new());
        for path in list(&table).map_err(cannot_write)? {
            if let Some(level) = StoredSegment::level_in(&path) {
                all.extend(StoredSegment::open(path, level)?);
            } else if path.to_string_lossy().ends_with(&format!(".parquet{DRAFT_ENDING}")) {
                leftovers.push(path);
            }
        }
        let (replaced, mut segments): (Vec<_>, Vec<_>) =
            all.iter().cloned().partition(|segment| all.iter().any(|other| other.replaces(segment)));
        leftovers.extend(replaced.into_iter().filter(|segment| segment.ours).map(|segment| segment.path));
        segments.sort_by_key(|segment| *segment.seqs.start());
        let next_seq = segments.iter().map(|segment| segment.seqs.end().saturating_add(1)).fold(1, i64::max);
        let mut directory = Self { table, _lock: lock, segments, replaced: leftovers, next_seq };
        directory.remove_replaced();
        Ok(directory)
    }

    /// Publishes those of `rows` that are not stored yet, all or none, and returns their number. It takes all lines
    /// of a log for new.
    pub fn append(&mut self, rows: &[Row]) -> Result<usize> {
        self.remove_replaced();
        // Users trim a store by deleting old segments, so some may be gone.
        self.segments.retain(|segment| segment.path.try_exists().unwrap_or(true));
        let rows = if rows.iter().any(Row::is_line) { Cow::Borrowed(rows) } else { self.unstored(rows)?.into() };
        if !rows.is_empty() {
            let segment = self.publish(0, self.next_seq, &rows)?;
            self.next_seq += segment.rows;
            self.segments.push(segment);
        }
        Ok(rows.len())
    }

    /// Merges small segments. If it fails, they stay as they are.
    pub fn merge(&mut self) -> Result<()> {
        while let Some(first) = self.segments.windows(MERGE_WIDTH).position(can_merge) {
            let inputs = &self.segments[first..first + MERGE_WIDTH];
            let rows: Vec<Row> = inputs.iter().map(StoredSegment::read_rows).flatten_ok().try_collect()?;
            let output = self.publish(inputs[0].level + 1, *inputs[0].seqs.start(), &rows)?;
            self.replaced.extend(self.segments.splice(first..first + MERGE_WIDTH, [output]).map(|input| input.path));
        }
        Ok(())
    }

    fn publish(&self, level: u32, first_seq: i64, rows: &[Row]) -> Result<StoredSegment> {
        let path = write_segment(&self.table, level, first_seq, rows, RowOrder::Finelog)?;
        let (earliest, latest) = rows.iter().map(|row| row.timestamp_ms).minmax().into_option().unwrap_or_default();
        let rows = rows.len() as i64;
        Ok(StoredSegment {
            path,
            level,
            seqs: first_seq..=first_seq + rows - 1,
            times: earliest..=latest,
            rows,
            ours: true,
        })
    }

    /// Returns those of `rows` that the table does not hold yet. Readers ignore repeats anyway, but this keeps plain
    /// counts right too, and keeps a log that is read again from growing the store.
    fn unstored(&self, rows: &[Row]) -> Result<Vec<Row>> {
        let mut missing: HashSet<(&str, i64)> = rows.iter().map(|row| (&*row.batch_id, row.record_index)).collect();
        let batch_ids: HashSet<&str> = rows.iter().map(|row| &*row.batch_id).collect();
        let times: Vec<i64> = rows.iter().map(|row| row.timestamp_ms).dedup().collect();
        for segment in &self.segments {
            if segment.ours && times.iter().any(|time| segment.times.contains(time)) {
                segment.for_each_identity(|batch_id, record_index| {
                    if let Some(batch_id) = batch_ids.get(batch_id) {
                        missing.remove(&(*batch_id, record_index));
                    }
                })?;
            }
        }
        Ok(rows.iter().filter(|row| missing.remove(&(&*row.batch_id, row.record_index))).cloned().collect())
    }

    fn remove_replaced(&mut self) {
        for path in self.replaced.drain(..) {
            // A file that stays only takes space, and the next writer tries again.
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.remove_replaced();
    }
}

/// Whether `inputs` can be merged. A merge numbers its rows again, so the inputs' numbers must have no gap.
fn can_merge(inputs: &[StoredSegment]) -> bool {
    inputs.iter().all(|input| input.ours)
        && inputs.iter().map(|input| input.level).all_equal()
        && inputs.iter().map(|input| input.rows).sum::<i64>() <= MAX_MERGED_ROWS
        && inputs.iter().tuple_windows().all(|(a, b)| a.seqs.start() + a.rows == *b.seqs.start())
}

fn list(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect()
}

fn has_segments(folder: &Path) -> bool {
    list(folder).unwrap_or_default().iter().any(|path| StoredSegment::level_in(path).is_some())
}

/// Refuses a folder in which readers now find telemetry, such as exports, that they would not find beside a new table.
pub async fn refuse_to_hide(to: &Path) -> Result<()> {
    let root = to.parent().filter(|_| to.ends_with(VLLM_TABLE)).unwrap_or(to);
    refuse_other_stores(to)?;
    if has_segments(to) || has_segments(&root.join(VLLM_TABLE)) {
        return Ok(());
    }
    let found = async {
        let location =
            Location::open(&Path::new(".").join(root).to_string_lossy(), &Access::default(), &Allowed::default())?;
        let budget = Budget::unlimited();
        Snapshot::of(&Store::new(location, None, 0)).telemetry(&budget).await?.time_span(&budget).await
    };
    if !matches!(found.await, Ok(Some(_))) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} holds Parquet exports or an older Finelog store, whose rows a new table would hide: give --to another directory",
        root.display()
    )))
}

fn refuse_other_stores(directory: &Path) -> Result<()> {
    // Links are followed, from the nearest folder that exists.
    let absolute = std::path::absolute(directory).map_err(|cause| Error::invalid(format!("--to: {cause}")))?;
    let existing = absolute.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    if let Some(root) = existing.ancestors().find(|folder| folder.join(SERVER_CATALOG).exists()) {
        return Err(Error::invalid(format!(
            "{} belongs to a Finelog server (it holds {SERVER_CATALOG}): give --to the server's address, or another directory",
            root.display()
        )));
    }
    if directory.join("_finelog").is_dir() {
        return Err(Error::invalid(format!(
            "{} is a store in Finelog's object layout, whose readers would not see new files: give --to another directory",
            directory.display()
        )));
    }
    Ok(())
}

fn lock(table: &Path) -> Result<File> {
    let path = table.join(LOCK_FILE);
    let cannot_lock = |cause| Error::source(format!("cannot lock {}: {cause}", path.display()));
    let mut file = File::options().create(true).append(true).open(&path).map_err(cannot_lock)?;
    match file.try_lock() {
        Ok(()) => {
            // The process id only improves a message, so a full disk is not yet a reason to stop.
            let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
            Ok(file)
        }
        Err(TryLockError::WouldBlock) => {
            let holder = fs::read_to_string(&path).ok().and_then(|text| text.parse::<u32>().ok());
            Err(Error::invalid(format!(
                "{} is locked by another collect or import{}: stop it, or give --to another directory",
                table.display(),
                holder.map(|id| format!(" (process {id})")).unwrap_or_default()
            )))
        }
        Err(TryLockError::Error(cause)) => Err(cannot_lock(cause)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use crate::replica::Replica;

    /// Rows whose names and times fall as they arrive, so that a segment's order is not theirs.
    fn rows(indexes: std::ops::Range<i64>) -> Vec<Row> {
        let replica = Replica::new("job", "0").unwrap();
        let row = |index: i64| Row {
            record_index: index,
            value: (index % 2 == 0).then_some(index as f64),
            body_json: (index % 2 == 1).then(|| format!("{{\"index\":{index}}}")),
            unit: (index % 3 == 0).then(|| "s".into()),
            cluster: (index % 5 == 0).then(|| "east".into()),
            ..replica.row(
                1000 - index,
                Kind::ALL[index as usize % 4],
                format!("n{}", 9 - index % 3).into(),
                "{}".into(),
            )
        };
        indexes.map(row).collect()
    }

    fn stored(root: &Path) -> Vec<Row> {
        Directory::open(root).unwrap().segments.iter().flat_map(|segment| segment.read_rows().unwrap()).collect()
    }

    fn files(root: &Path) -> Vec<String> {
        let names = list(&root.join(VLLM_TABLE)).unwrap().into_iter().map(|path| path.file_name().unwrap().to_owned());
        names.map(|name| name.into_string().unwrap()).filter(|name| name != LOCK_FILE).sorted().collect()
    }

    #[test]
    fn merges_keep_every_row_and_its_place() {
        let root = tempfile::tempdir().unwrap();
        let mut directory = Directory::open(root.path()).unwrap();
        for write in 0..65 {
            directory.append(&rows(3 * write..3 * write + 3)).unwrap();
            directory.merge().unwrap();
        }
        drop(directory);
        assert_eq!(files(root.path()), ["seg_L0_0000000000000000193.parquet", "seg_L2_0000000000000000001.parquet"]);
        assert_eq!(stored(root.path()), rows(0..195));
    }

    #[test]
    fn the_next_writer_clears_up_after_a_killed_merge() {
        let root = tempfile::tempdir().unwrap();
        let table = root.path().join(VLLM_TABLE);
        write_segment(&table, 1, 1, &rows(0..4), RowOrder::Finelog).unwrap();
        write_segment(&table, 0, 3, &rows(2..4), RowOrder::Arrival).unwrap();
        fs::write(table.join(".seg_L0_0000000000000000009.parquet.draft"), "half").unwrap();
        Directory::open(&table).unwrap().append(&rows(4..5)).unwrap();
        assert_eq!(files(root.path()), ["seg_L0_0000000000000000005.parquet", "seg_L1_0000000000000000001.parquet"]);
        assert_eq!(stored(root.path()), rows(0..5));
    }

    #[test]
    fn a_row_is_stored_once() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(Directory::open(root.path()).unwrap().append(&[rows(0..3), rows(0..3)].concat()).unwrap(), 3);
        assert_eq!(Directory::open(root.path()).unwrap().append(&rows(1..5)).unwrap(), 2);
        assert_eq!(stored(root.path()), rows(0..5));
    }

    #[test]
    fn a_segment_can_be_removed_under_the_writer() {
        let root = tempfile::tempdir().unwrap();
        let mut directory = Directory::open(root.path()).unwrap();
        for write in 0..8 {
            directory.append(&rows(write..write + 1)).unwrap();
        }
        fs::remove_file(&directory.segments[3].path).unwrap();
        directory.append(&rows(8..9)).and_then(|_| directory.merge()).unwrap();
        drop(directory);
        assert_eq!(stored(root.path()), [rows(0..3), rows(4..9)].concat());
    }

    #[test]
    fn refuses_a_second_writer_and_the_stores_of_others() {
        let root = tempfile::tempdir().unwrap();
        let refusal = |folder: &str| Directory::open(&root.path().join(folder)).err().unwrap().to_string();
        let _first = Directory::open(&root.path().join("ours")).unwrap();
        assert!(
            refusal("ours").contains(&format!("locked by another collect or import (process {})", std::process::id()))
        );
        for folder in ["live", "objects/_finelog"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        fs::write(root.path().join("live").join(SERVER_CATALOG), "").unwrap();
        for folder in ["live", "live/telemetry_v1.vllm", "live/new/folder"] {
            assert!(refusal(folder).contains("belongs to a Finelog server"));
        }
        assert_eq!(list(&root.path().join("live")).unwrap().len(), 1);
        assert!(refusal("objects").contains("object layout"));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn refuses_to_hide_exports_or_an_older_table() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let segment = write_segment(&at("old/telemetry_v1"), 0, 1, &rows(0..4), RowOrder::Arrival).unwrap();
        for folder in ["old/telemetry_v1.vllm", "exports/july", "project"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        fs::copy(segment, at("exports/july/a.parquet")).unwrap();
        fs::write(at("project/results.parquet"), "no telemetry").unwrap();
        for to in ["old", "exports", "exports/july", "exports/telemetry_v1.vllm"] {
            assert!(refuse_to_hide(&at(to)).await.unwrap_err().to_string().contains("would hide"), "{to}");
        }
        for to in ["old/telemetry_v1", "project", "new"] {
            refuse_to_hide(&at(to)).await.unwrap();
        }
    }
}
