//! One immutable file of a table, and the times it covers.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use futures::TryStreamExt;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use tokio::sync::OnceCell;

use super::{File, Footer, Table, explain_parquet};
use crate::error::Result;
use crate::time::TimeRange;

/// Few enough to decode in a few tens of MiB, and enough that a series' run is long.
const ROWS_PER_PART: i64 = 1 << 20;

#[derive(Debug)]
pub struct Segment {
    pub file: File,
    pub rows: i64,
    /// The first and last `timestamp_ms`, where the footer or the catalog gives them.
    pub times: Option<(i64, i64)>,
    pub(super) lineage: Option<Lineage>,
    parts: OnceCell<Vec<Part>>,
}

/// What tells a compaction's inputs from its output.
#[derive(Debug, Clone, Copy)]
pub struct Lineage {
    pub level: u32,
    pub seqs: (i64, i64),
}

/// Consecutive row groups, and their first and last `timestamp_ms`.
#[derive(Debug, Clone)]
pub struct Part {
    pub groups: Range<usize>,
    pub times: (i64, i64),
}

/// The least pair of bounds that holds all of `bounds`.
pub fn hull(bounds: impl IntoIterator<Item = (i64, i64)>) -> Option<(i64, i64)> {
    bounds.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

impl Segment {
    pub(super) fn new(file: File, rows: i64, times: Option<(i64, i64)>, lineage: Option<Lineage>) -> Self {
        Self { file, rows, times, lineage, parts: OnceCell::new() }
    }

    pub fn overlaps(&self, range: TimeRange) -> bool {
        self.times.is_none_or(|(first, last)| range.overlaps(first, last))
    }

    pub(super) async fn parts(&self, table: &Table) -> Result<&[Part]> {
        let divide = || async {
            let footer = table.footer(&self.file).await?;
            footer.telemetry_schema()?;
            let (mut parts, mut start, mut rows, mut bounds) = (Vec::new(), 0, 0, Vec::new());
            for (index, group) in footer.metadata.row_groups().iter().enumerate() {
                bounds.extend(match footer.integer_bounds(index, "timestamp_ms") {
                    None => self.measure_times(table, &footer, index).await?,
                    recorded => recorded,
                });
                rows += group.num_rows();
                if rows >= ROWS_PER_PART || index + 1 == footer.metadata.num_row_groups() {
                    parts.extend(hull(bounds.drain(..)).map(|times| Part { groups: start..index + 1, times }));
                    (start, rows) = (index + 1, 0);
                }
            }
            Ok(parts)
        };
        self.parts.get_or_try_init(divide).await.map(Vec::as_slice)
    }

    /// For a file that was written without statistics.
    async fn measure_times(&self, table: &Table, footer: &Footer, group: usize) -> Result<Option<(i64, i64)>> {
        let failed = |error| explain_parquet(&footer.shown, &error);
        let reader = table.reader(&self.file).with_footer(footer);
        let builder = ParquetRecordBatchStreamBuilder::new(reader).await.map_err(failed)?;
        let mask = ProjectionMask::leaves(builder.parquet_schema(), footer.column("timestamp_ms"));
        let mut batches = builder.with_projection(mask).with_row_groups(vec![group]).build().map_err(failed)?;
        let mut bounds = None;
        while let Some(batch) = batches.try_next().await.map_err(failed)? {
            for column in batch.columns() {
                let times = cast(column, &DataType::Int64)?;
                let times = times.as_primitive::<Int64Type>();
                bounds = hull(bounds.into_iter().chain(min(times).zip(max(times))));
            }
        }
        Ok(bounds)
    }
}
