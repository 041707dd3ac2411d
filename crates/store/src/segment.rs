//! One immutable file of a table, and the times it covers.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use finelog_model::time::TimeRange;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::describer::Schemas;
use crate::descriptor::time_column;
use crate::directory::parse_segment_name;
use crate::folder_columns::FolderColumn;
use crate::footer::Footer;
use crate::location::File;
use crate::schema::TELEMETRY_TIME;

/// Few enough to decode in a few tens of MiB, and enough that a series' chunk is long.
const ROWS_PER_PART: i64 = 1 << 20;

#[derive(Debug)]
pub struct Segment {
    pub file: File,
    pub rows: i64,
    /// The first and last time of its rows in whole epoch milliseconds, where the footer or the catalog gives them.
    pub times: Option<(i64, i64)>,
    /// The columns that the file's path holds in its place. `schema` has them too.
    pub folder_columns: Vec<FolderColumn>,
    /// `None` if Arrow has no types for its columns. Reading the file then says so.
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) lineage: Option<Lineage>,
    /// Where the footer's statistics do not give them, they are worked out when series are first read.
    pub(crate) parts: OnceCell<Vec<Part>>,
}

/// A segment's place among compactions. An output has a higher level than its inputs, and covers their `seq` numbers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Lineage {
    pub level: u32,
    pub seqs: (i64, i64),
}

/// Consecutive row groups, and their first and last `timestamp_ms`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    pub groups: Range<usize>,
    pub times: (i64, i64),
}

/// The least pair of bounds that holds all of `bounds`.
pub fn hull(bounds: impl IntoIterator<Item = (i64, i64)>) -> Option<(i64, i64)> {
    bounds.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// Divides a file into parts. `times` has the bounds of each row group, or `None` for one in which no row has a time.
pub fn divide(footer: &Footer, times: &[Option<(i64, i64)>]) -> Vec<Part> {
    let (mut parts, mut start, mut rows) = (Vec::with_capacity(1), 0, 0);
    for (index, group) in footer.metadata.row_groups().iter().enumerate() {
        rows += group.num_rows();
        if rows >= ROWS_PER_PART || index + 1 == footer.metadata.num_row_groups() {
            let bounds = hull(times.iter().take(index + 1).skip(start).flatten().copied());
            parts.extend(bounds.map(|times| Part { groups: start..index + 1, times }));
            (start, rows) = (index + 1, 0);
        }
    }
    parts
}

impl Segment {
    /// Whether it may have rows in `range`.
    pub fn overlaps(&self, range: TimeRange) -> bool {
        self.times.is_none_or(|(first, last)| range.overlaps(first, last))
    }

    pub(crate) fn new(file: File, rows: i64, times: Option<(i64, i64)>, schema: Option<SchemaRef>) -> Self {
        Self { file, rows, times, folder_columns: Vec::new(), schema, lineage: None, parts: OnceCell::new() }
    }

    pub(crate) fn of_footer(file: File, footer: &Footer, schemas: &Schemas, is_telemetry: bool) -> Self {
        let (rows, schema) = (footer.metadata.file_metadata().num_rows(), footer.schema().ok());
        // `None` unless every row group that has rows records its bounds.
        let of_groups = |of_group: &dyn Fn(usize) -> Option<(i64, i64)>| {
            let groups = footer.metadata.row_groups().iter().enumerate();
            let bounds =
                groups.map(|(index, group)| if group.num_rows() > 0 { of_group(index).map(Some) } else { Some(None) });
            bounds.collect::<Option<Vec<_>>>()
        };
        let of_file = |groups: &[Option<(i64, i64)>]| hull(groups.iter().flatten().copied());
        let time_column = if is_telemetry { Some(TELEMETRY_TIME) } else { schema.and_then(time_column) };
        let group_times = time_column.and_then(|column| of_groups(&|group| footer.time_bounds(group, column)));
        let has_series = time_column == Some(TELEMETRY_TIME) && footer.telemetry_schema().is_ok();
        let parts = group_times.as_deref().filter(|_| has_series).map(|times| divide(footer, times));
        // A catalog has settled which of its objects are live, whatever they are called. They have no modification time.
        let name = Some(file.name()).filter(|_| file.modified.is_some());
        let lineage = name.and_then(parse_segment_name).map(|(level, first)| {
            let seqs = of_groups(&|group| footer.integer_bounds(group, "seq")).as_deref().and_then(of_file);
            Lineage { level, seqs: seqs.unwrap_or((first, first.saturating_add(rows - 1))) }
        });
        let folder_columns = footer.folder_columns.clone();
        let schema = schema.map(|own| {
            let in_path = folder_columns.iter().map(|column| Arc::new(Field::new(&column.name, DataType::Utf8, true)));
            schemas.share(&Schema::new(own.fields().iter().cloned().chain(in_path).collect::<Vec<_>>()))
        });
        let times = group_times.as_deref().and_then(of_file);
        Self { file, rows, times, folder_columns, schema, lineage, parts: OnceCell::new_with(parts) }
    }
}
