//! Writes the demo's store, in place of an earlier demo but never of real data.

use std::path::{Path, PathBuf};
use std::{fs, io};

use arrow::array::AsArray;
use finelog_model::error::{Error, Result};
use finelog_store::schema::{LOG_TABLE, NODE_TABLE, TASK_EVENT_TABLE, VLLM_TABLE};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};

use super::surroundings::{SIMULATED, Surroundings};
use super::{Serve, Simulation};
use crate::segment::publish_segment;
use crate::{RowOrder, write_segment};

/// The file that marks a directory as the demo's to replace.
const MARKER: &str = "SIMULATED.txt";
const MARKER_TEXT: &str = "`gpx_finelog demo` simulated this data, and replaces it when run here again.\n";

/// The segments, as in a live store: each one's level, its order, and how many minutes ago it ends.
const SEGMENTS: [(u32, RowOrder, i64); 4] =
    [(1, RowOrder::Finelog, 45), (1, RowOrder::Finelog, 25), (1, RowOrder::Finelog, 5), (0, RowOrder::Arrival, 0)];

/// Runs `serves` up to `now_ms`, and returns the number of their own rows.
pub fn write_demo_store(dir: &Path, serves: &[Serve], now_ms: i64) -> Result<i64> {
    claim(dir)?;
    let mut simulation = Simulation::new(serves);
    let (mut written, mut around) = (0, Surroundings::of(serves));
    for (level, order, minutes_ago) in SEGMENTS {
        let rows = simulation.advance(now_ms - minutes_ago * 60_000).rows;
        write_segment(&dir.join(VLLM_TABLE), level, written + 1, &rows, order)?;
        written += rows.len() as i64;
        around.follow(&rows);
    }
    around.lines.sort_by_key(|line| line.timestamp_ms);
    for (table, rows) in [(LOG_TABLE, &around.lines), (NODE_TABLE, &around.node_rows)] {
        write_segment(&dir.join(table), 1, 1, rows, RowOrder::Finelog)?;
    }
    let events = around.task_events()?;
    publish_segment(&dir.join(TASK_EVENT_TABLE), 0, 1, |file| {
        let mut writer = ArrowWriter::try_new(file, events.schema(), None)?;
        writer.write(&events)?;
        writer.close().map(drop)
    })?;
    Ok(written)
}

/// Marks `dir` as the demo's and removes an earlier demo's data. Fails if it holds anything that a demo did not write.
fn claim(dir: &Path) -> Result<()> {
    let failed = |error: io::Error| Error::source(format!("cannot write the demo to {}: {error}", dir.display()));
    let (marker, tables) =
        (dir.join(MARKER), [VLLM_TABLE, LOG_TABLE, NODE_TABLE, TASK_EVENT_TABLE].map(|name| dir.join(name)));
    fs::create_dir_all(dir).map_err(failed)?;
    let marked = fs::read_to_string(&marker).is_ok_and(|text| text == MARKER_TEXT);
    let mut contents = entries(dir).map_err(failed)?;
    let mut segments = Vec::new();
    if marked {
        contents.retain(|path| *path != marker && !tables.contains(path));
        for table in tables.iter().filter(|table| table.exists()) {
            let (ours, others): (Vec<_>, Vec<_>) =
                entries(table).map_err(failed)?.into_iter().partition(|path| is_simulated(path));
            segments.extend(ours);
            contents.extend(others);
        }
    }
    if let Some(other) = contents.iter().min() {
        return Err(Error::invalid(format!(
            "{} holds {}, which is not from a demo: name a new or empty directory",
            dir.display(),
            other.strip_prefix(dir).unwrap_or(other).display()
        )));
    }
    fs::write(&marker, MARKER_TEXT).map_err(failed)?;
    segments.iter().try_for_each(fs::remove_file).map_err(failed)
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

/// Whether a file is an unpublished draft or a segment of only simulated rows.
///
/// The name can't tell, since `collect` and `import` may have added real rows to a demo store.
fn is_simulated(path: &Path) -> bool {
    let only_simulated_rows = || {
        let file = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(path).ok()?).ok()?;
        let resources = ProjectionMask::columns(file.parquet_schema(), ["resource_attributes_json", "source"]);
        for batch in file.with_projection(resources).build().ok()? {
            let batch = batch.ok()?;
            let mut resources = batch.columns().first()?.as_string_opt::<i32>()?.iter();
            let is_marked = |text: &&str| *text == SIMULATED || text.contains(r#""simulated":"true""#);
            resources.try_for_each(|text| text.filter(is_marked).map(drop))?;
        }
        Some(())
    };
    path.extension().is_some_and(|extension| extension == "draft") || only_simulated_rows().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small_demo() -> (tempfile::TempDir, Vec<crate::Row>) {
        let dir = tempfile::tempdir().unwrap();
        claim(dir.path()).unwrap();
        let rows = Simulation::new(&[Serve::healthy("/demo", 0, 0)]).advance(60_000).rows;
        write_segment(&dir.path().join(VLLM_TABLE), 0, 1, &rows, RowOrder::Arrival).unwrap();
        (dir, rows)
    }

    #[test]
    fn clears_an_earlier_demo() {
        let (dir, _) = small_demo();
        claim(dir.path()).unwrap();
        assert!(entries(&dir.path().join(VLLM_TABLE)).unwrap().is_empty());
    }

    #[test]
    fn refuses_a_directory_with_other_files() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("notes.txt"), "mine").unwrap();
        assert!(claim(dir.path()).unwrap_err().to_string().contains("holds notes.txt"));
        assert_eq!(entries(dir.path()).unwrap().len(), 1);
    }

    #[test]
    fn keeps_real_rows_that_were_added_to_a_demo() {
        let (dir, mut rows) = small_demo();
        rows[7].resource_json = r#"{"job_id":"/real"}"#.into();
        write_segment(&dir.path().join(VLLM_TABLE), 0, 1000, &rows, RowOrder::Arrival).unwrap();
        assert!(claim(dir.path()).unwrap_err().to_string().contains("1000.parquet"));
        assert_eq!(entries(&dir.path().join(VLLM_TABLE)).unwrap().len(), 2);
    }
}
