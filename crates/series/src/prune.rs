//! Uses a file's statistics to find the rows that may belong to a scope.
//!
//! Finelog cuts statistics at 64 bytes, which leaves them true as bounds.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use finelog_store::{Descriptor, Footer};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;

use crate::scope::Scope;

/// The rows of one row group that the statistics do not rule out.
pub struct Candidates {
    pub group: usize,
    pub rows: RowSelection,
}

/// The selected rows, in order.
pub fn ranges(selection: &RowSelection) -> Vec<Range<usize>> {
    let mut end = 0;
    let selected = selection.iter().filter_map(|selector| {
        end += selector.row_count;
        (!selector.skip).then_some(end - selector.row_count..end)
    });
    selected.collect()
}

/// The rows to read in each row group. A group with none is left out.
pub fn candidate_rows(footer: &Footer, groups: Range<usize>, table: &Descriptor, scope: &Scope) -> Vec<Candidates> {
    let test = |name: &&str| {
        Some(ColumnTest { footer, column: footer.column(name)?, values: scope.values_of(name)?, are_prefixes: false })
    };
    passing(footer, groups, &table.pruning_columns().iter().chain(&["kind"]).filter_map(test).collect::<Vec<_>>())
}

/// The rows whose text in `column` may begin with one of `prefixes`. `None` means any text.
pub fn rows_with_prefixes(footer: &Footer, column: &str, prefixes: Option<&BTreeSet<String>>) -> Vec<Candidates> {
    let test = footer.column(column).zip(prefixes);
    let test = test.map(|(column, values)| ColumnTest { footer, column, values, are_prefixes: true });
    passing(footer, 0..footer.metadata.num_row_groups(), test.as_slice())
}

fn passing(footer: &Footer, groups: Range<usize>, tests: &[ColumnTest<'_>]) -> Vec<Candidates> {
    let candidates = |group: usize| {
        let rows = usize::try_from(footer.metadata.row_groups().get(group)?.num_rows()).ok()?;
        if !tests.iter().all(|test| test.group_may_match(group)) {
            return None;
        }
        let all = RowSelection::from_consecutive_ranges(std::iter::once(0..rows), rows);
        let pages = tests.iter().filter_map(|test| test.matching_pages(group, rows));
        let selected = pages.fold(all, |selected, pages| selected.intersection(&pages));
        selected.selects_any().then_some(Candidates { group, rows: selected })
    };
    groups.filter_map(candidates).collect()
}

struct ColumnTest<'a> {
    footer: &'a Footer,
    column: usize,
    values: &'a BTreeSet<String>,
    are_prefixes: bool,
}

impl ColumnTest<'_> {
    /// A promoted column only repeats a label, so a row with NULL or `""` in it can have any value.
    fn may_match(&self, min: Option<&[u8]>, max: Option<&[u8]>, nulls: Option<u64>) -> bool {
        let (Some(Ok(min)), Some(max), Some(0)) = (min.map(str::from_utf8), max, nulls) else { return true };
        let mut from_min = self.values.range::<str, _>((Bound::Included(min), Bound::Unbounded));
        min.is_empty()
            || from_min.next().is_some_and(|value| value.as_bytes() <= max)
            || (self.are_prefixes && self.values.iter().any(|prefix| min.starts_with(prefix)))
    }

    fn group_may_match(&self, group: usize) -> bool {
        let chunk = self.footer.metadata.row_groups().get(group).and_then(|group| group.columns().get(self.column));
        match chunk.and_then(|chunk| chunk.statistics()) {
            Some(statistics @ Statistics::ByteArray(_)) if !statistics.is_min_max_deprecated() => {
                self.may_match(statistics.min_bytes_opt(), statistics.max_bytes_opt(), statistics.null_count_opt())
            }
            _ => true,
        }
    }

    fn matching_pages(&self, group: usize, rows: usize) -> Option<RowSelection> {
        let metadata = &self.footer.metadata;
        let ColumnIndexMetaData::BYTE_ARRAY(index) = metadata.column_index()?.get(group)?.get(self.column)? else {
            return None;
        };
        let locations = metadata.offset_index()?.get(group)?.get(self.column)?.page_locations();
        let mut starts: Vec<usize> =
            locations.iter().map(|page| usize::try_from(page.first_row_index).ok()).collect::<Option<_>>()?;
        starts.push(rows);
        if index.num_pages() != locations.len() as u64 || starts.first() != Some(&0) || !starts.is_sorted() {
            return None;
        }
        let pages = starts.iter().zip(starts.iter().skip(1)).enumerate().filter(|&(page, _)| {
            let nulls = index.null_count(page).and_then(|nulls| u64::try_from(nulls).ok());
            self.may_match(index.min_value(page), index.max_value(page), nulls)
        });
        Some(RowSelection::from_consecutive_ranges(pages.map(|(_, (&start, &end))| start..end), rows))
    }
}
