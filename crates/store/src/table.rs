//! One table of a snapshot, and the reading of its files.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::time::TimeRange;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};

use crate::descriptor::{Descriptor, TableKind};
use crate::footer::Footer;
use crate::location::{File, Location};
use crate::reader::{FileReader, explain_parquet};
use crate::schema::{TELEMETRY_TIME, as_milliseconds};
use crate::segment::{Part, Segment, hull};
use crate::store::{Listing, Store};

/// Few enough to decode in a few tens of MiB, and enough that a series' chunk is long.
const ROWS_PER_PART: i64 = 1 << 20;

/// A table as one request sees it.
#[derive(Debug, Clone)]
pub struct Table {
    pub name: String,
    pub descriptor: Arc<Descriptor>,
    /// The files that were live when the request asked. A server shows none.
    pub segments: Arc<[Arc<Segment>]>,
    store: Arc<Store>,
}

impl Table {
    pub(crate) fn new(listing: Listing, store: Arc<Store>) -> Self {
        Self { name: listing.name, descriptor: listing.descriptor, segments: listing.live, store }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    /// The table, or an error if it is known to have no rows.
    pub fn with_rows(self) -> Result<Self> {
        if self.segments.is_empty() && self.location().server().is_none() { Err(self.no_rows()) } else { Ok(self) }
    }

    pub fn no_rows(&self) -> Error {
        Error::source(format!("the table {} in {} is empty: it has no rows yet", self.name, self.location()))
    }

    /// The segments of a telemetry table that may have rows in `range`.
    pub fn overlapping(&self, range: TimeRange) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments
            .iter()
            .filter(move |segment| segment.times.is_none_or(|(first, last)| range.overlaps(first, last)))
    }

    /// From the first row's time to just after the last's. `None` if no row has a time.
    pub async fn time_span(&self, budget: &Budget) -> Result<Option<TimeRange>> {
        let Some(column) = &self.descriptor.time_column else { return Ok(None) };
        let mut bounds = Vec::new();
        if let Some(server) = self.location().server() {
            bounds.extend(server.times(&self.name, column, budget).await?);
        }
        for segment in self.segments.iter() {
            if let Some(times) = segment.times {
                bounds.push(times);
            } else if self.descriptor.kind == TableKind::Telemetry {
                bounds.extend(self.parts(segment, budget).await?.iter().map(|part| part.times));
            } else {
                let footer = self.footer(&segment.file, budget).await?;
                for group in 0..footer.metadata.num_row_groups() {
                    bounds.extend(self.group_times(&segment.file, &footer, group, column, budget).await?);
                }
            }
        }
        let span = hull(bounds).map(|(first, last)| TimeRange::new(first, last.saturating_add(1)));
        span.transpose().map_err(|error| Error::source(format!("{}: {error}", self.name)))
    }

    pub fn reader(&self, file: &File, budget: &Budget) -> FileReader {
        FileReader::new(self.location().clone(), file.clone(), budget.clone())
    }

    /// The file's metadata, with its page indexes.
    pub async fn footer(&self, file: &File, budget: &Budget) -> Result<Arc<Footer>> {
        self.store.footer(self.reader(file, budget)).await
    }

    /// The segment in parts that are decoded and cached separately. An error if it is not telemetry.
    pub async fn parts<'a>(&self, segment: &'a Segment, budget: &Budget) -> Result<&'a [Part]> {
        let divide = || async {
            let footer = self.footer(&segment.file, budget).await?;
            footer.telemetry_schema()?;
            let (mut parts, mut start, mut rows, mut bounds) = (Vec::new(), 0, 0, Vec::new());
            for (index, group) in footer.metadata.row_groups().iter().enumerate() {
                bounds.extend(self.group_times(&segment.file, &footer, index, TELEMETRY_TIME, budget).await?);
                rows += group.num_rows();
                if rows >= ROWS_PER_PART || index + 1 == footer.metadata.num_row_groups() {
                    parts.extend(hull(bounds.drain(..)).map(|times| Part { groups: start..index + 1, times }));
                    (start, rows) = (index + 1, 0);
                }
            }
            Ok(parts)
        };
        segment.parts.get_or_try_init(divide).await.map(Vec::as_slice)
    }

    /// The first and last time in a row group. In a file without statistics, the column is read to find them.
    async fn group_times(
        &self,
        file: &File,
        footer: &Footer,
        group: usize,
        column: &str,
        budget: &Budget,
    ) -> Result<Option<(i64, i64)>> {
        if let Some(recorded) = footer.time_bounds(group, column) {
            return Ok(Some(recorded));
        }
        let failed = |error| explain_parquet(&footer.shown, &error);
        let (reader, options) = (self.reader(file, budget).with_footer(footer), ArrowReaderOptions::new());
        let builder = ParquetRecordBatchStreamBuilder::new_with_options(reader, options.with_skip_arrow_metadata(true));
        let builder = builder.await.map_err(failed)?;
        let mask = ProjectionMask::leaves(builder.parquet_schema(), footer.column(column));
        let mut batches = builder.with_projection(mask).with_row_groups(vec![group]).build().map_err(failed)?;
        let mut bounds = None;
        while let Some(batch) = batches.try_next().await.map_err(failed)? {
            budget.checkpoint().await?;
            for column in batch.columns() {
                let times = cast(column, &DataType::Int64)?;
                let times = times.as_primitive::<Int64Type>();
                let in_ms = |(first, last)| {
                    (as_milliseconds(first, column.data_type()), as_milliseconds(last, column.data_type()))
                };
                bounds = hull(bounds.into_iter().chain(min(times).zip(max(times)).map(in_ms)));
            }
        }
        Ok(bounds)
    }
}
