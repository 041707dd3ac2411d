//! A short cut through a row group that is encoded as Finelog writes it: zstd, dictionaries and a page index.
//!
//! It reads the names first, and then the other columns for the selected names only. Unlike Arrow's
//! reader it reuses one zstd context and decompresses a dictionary only as far as those rows reach
//! into it, which is most of the cost of a first load. Anything else, damage included, gives `None`,
//! and Arrow's reader then reads the group or explains why it cannot.

mod column;
mod hybrid;
pub mod lines;

use std::ops::Range;

use arrow::array::StringArray;
use arrow::datatypes::{DataType, Schema};
use column::{ColumnPages, PageLocations};
use finelog_store::{FileReader, Footer};
use itertools::Itertools;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;

use super::batch::{Batch, Constants, IDENTITY, SAMPLE, Text, varying};
use crate::prune::{Candidates, ranges};
use crate::scope::Scope;

/// A row group is one batch here, and Finelog's have 131,072 rows.
const MAX_ROWS: i64 = 1 << 18;

/// Whether the file's columns have the types that this reader takes their bytes for.
pub fn suits(schema: &Schema) -> bool {
    let is = |name, expected: &DataType| schema.field_with_name(name).is_ok_and(|field| field.data_type() == expected);
    is("timestamp_ms", &DataType::Int64)
        && is("value", &DataType::Float64)
        && IDENTITY.iter().all(|name| is(name, &DataType::Utf8) || schema.index_of(name).is_err())
}

/// The `candidates` whose names are selected.
pub async fn read<'a>(
    reader: FileReader,
    footer: &Footer,
    Candidates { group, rows: candidates }: &Candidates,
    constants: Constants<'a>,
    scope: &Scope,
) -> Result<Option<Batch<'a>>, ParquetError> {
    let candidates = ranges(candidates);
    let Some(locations) = locate(footer, *group, &candidates, constants) else { return Ok(None) };
    Ok(decode(fetch(reader, locations).await?.into_iter(), candidates, constants, scope))
}

async fn fetch(mut reader: FileReader, locations: Vec<PageLocations>) -> Result<Vec<ColumnPages>, ParquetError> {
    let bytes = reader.get_byte_ranges(locations.iter().flat_map(PageLocations::byte_ranges).collect()).await?;
    let columns = locations.into_iter().zip(bytes.into_iter().tuples());
    Ok(columns.map(|(locations, (dictionary, pages))| ColumnPages { locations, dictionary, pages }).collect())
}

/// Finds the pages of the identity columns that vary, and then those of the time and the value.
fn locate(
    footer: &Footer,
    group: usize,
    candidates: &[Range<usize>],
    constants: Constants<'_>,
) -> Option<Vec<PageLocations>> {
    footer.metadata.row_groups().get(group).filter(|group| group.num_rows() <= MAX_ROWS)?;
    let rows = candidates.first()?.start..candidates.last()?.end;
    let names = varying(constants).map(|(_, name)| name).chain(SAMPLE);
    names.map(|name| PageLocations::new(footer, group, footer.column(name)?, &rows)).collect()
}

fn decode<'a>(
    mut columns: impl Iterator<Item = ColumnPages>,
    mut rows: Vec<Range<usize>>,
    constants: Constants<'a>,
    scope: &Scope,
) -> Option<Batch<'a>> {
    let mut identity = constants.map(|constant| Text::Constant(constant.unwrap_or("")));
    for (place, name) in varying(constants) {
        let (entries, mut keys) = columns.next()?.texts(&rows)?;
        if name == "name" {
            (rows, keys) = with_wanted_entries(&rows, &entries, &keys, |name| scope.wants_stored_name(name));
        }
        identity[place] = Text::Keyed { entries, keys };
    }
    let times = columns.next()?.numbers(&rows, i64::from_le_bytes, None)?;
    let values = columns.next()?.numbers(&rows, f64::from_le_bytes, Some(f64::NAN))?;
    Some(Batch { identity, times, values, deliveries: Vec::new() })
}

/// Narrows `rows`, and their `keys` into `entries`. A NULL counts as the empty string.
fn with_wanted_entries(
    rows: &[Range<usize>],
    entries: &StringArray,
    mut keys: &[u32],
    is_wanted: impl Fn(&str) -> bool,
) -> (Vec<Range<usize>>, Vec<u32>) {
    let wanted = entries.iter().map(|entry| is_wanted(entry.unwrap_or(""))).collect_vec();
    let (mut kept_rows, mut kept_keys): (Vec<Range<usize>>, _) = (Vec::new(), Vec::with_capacity(keys.len()));
    for range in rows {
        let (mut row, (own, later)) = (range.start, keys.split_at(range.len()));
        for same in own.chunk_by(|a, b| a == b) {
            if wanted.get(same[0] as usize).copied().unwrap_or_else(|| is_wanted("")) {
                match kept_rows.last_mut() {
                    Some(last) if last.end == row => last.end += same.len(),
                    _ => kept_rows.push(row..row + same.len()),
                }
                kept_keys.extend_from_slice(same);
            }
            row += same.len();
        }
        keys = later;
    }
    (kept_rows, kept_keys)
}
