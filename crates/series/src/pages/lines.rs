//! The same short cut through a row group of the log, for a few of its many rows.
//!
//! Such a group has up to a million rows, and a dictionary of a megabyte in each of three columns. Only its first rows
//! use those dictionaries, but Arrow's reader decompresses them for any row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use finelog_store::{FileReader, Footer};
use itertools::Itertools;
use parquet::errors::ParquetError;

use super::column::{ColumnPages, PageLocations};
use super::{fetch, with_wanted_entries};

/// The rows become one batch, whose work cannot be interrupted.
const MAX_ROWS: usize = 1 << 15;
const MAX_PAGES: usize = 64;

/// The ascending `rows` of one group.
pub struct Rows<'a> {
    pub reader: &'a FileReader,
    pub footer: &'a Footer,
    pub group: usize,
    pub rows: &'a [Range<usize>],
}

impl Rows<'_> {
    /// Those whose text in the column `name` is wanted.
    pub async fn with_text(
        &self,
        name: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<Range<usize>>>, ParquetError> {
        let column = self.columns(&[name]).await?.and_then(|mut own| own.pop());
        let texts = column.filter(|(kind, _)| *kind == DataType::Utf8).and_then(|(_, pages)| pages.texts(self.rows));
        Ok(texts.map(|(entries, keys)| with_wanted_entries(self.rows, &entries, &keys, is_wanted).0))
    }

    /// Those of the columns `names` that the file has.
    pub async fn read(&self, names: &[&str]) -> Result<Option<RecordBatch>, ParquetError> {
        if self.rows.iter().map(Range::len).sum::<usize>() > MAX_ROWS {
            return Ok(None);
        }
        let names = names.iter().copied().filter(|name| self.footer.column(name).is_some()).collect_vec();
        let Some(columns) = self.columns(&names).await? else { return Ok(None) };
        let arrays: Option<Vec<_>> = columns.iter().map(|(kind, pages)| self.array(kind, pages)).collect();
        Ok(arrays.and_then(|arrays| RecordBatch::try_from_iter(names.into_iter().zip(arrays)).ok()))
    }

    async fn columns(&self, names: &[&str]) -> Result<Option<Vec<(DataType, ColumnPages)>>, ParquetError> {
        let locate = |name: &&str| {
            let kind = self.footer.schema().ok()?.field_with_name(name).ok()?.data_type().clone();
            let span = self.rows.first()?.start..self.rows.last()?.end;
            let pages = PageLocations::new(self.footer, self.group, self.footer.column(name)?, &span)?;
            (pages.count() <= MAX_PAGES).then_some((kind, pages))
        };
        let located: Option<(Vec<_>, Vec<_>)> = names.iter().map(locate).collect();
        let Some((kinds, locations)) = located else { return Ok(None) };
        Ok(Some(kinds.into_iter().zip(fetch(self.reader.clone(), locations).await?).collect()))
    }

    fn array(&self, kind: &DataType, pages: &ColumnPages) -> Option<ArrayRef> {
        Some(match kind {
            DataType::Int32 => Arc::new(Int32Array::from(pages.numbers(self.rows, i32::from_le_bytes, None)?)),
            DataType::Int64 => Arc::new(Int64Array::from(pages.numbers(self.rows, i64::from_le_bytes, None)?)),
            DataType::Utf8 => Arc::new(pages.long_texts(self.rows)?),
            _ => return None,
        })
    }
}
