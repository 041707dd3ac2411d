//! One immutable file of a table, and the times it covers.

use std::ops::Range;

use arrow::datatypes::SchemaRef;
use tokio::sync::OnceCell;

use crate::folder_columns::FolderColumn;
use crate::location::File;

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
    /// Worked out when series are first read from it.
    pub(crate) parts: OnceCell<Vec<Part>>,
}

/// A segment's place among compactions. An output has a higher level than its inputs, and covers their `seq` numbers.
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
    pub(crate) fn new(file: File, rows: i64, times: Option<(i64, i64)>, schema: Option<SchemaRef>) -> Self {
        Self { file, rows, times, folder_columns: Vec::new(), schema, lineage: None, parts: OnceCell::new() }
    }
}
