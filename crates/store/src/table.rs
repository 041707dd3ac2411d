//! One table of a snapshot, and the reading of its files.

use std::sync::Arc;

use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::time::TimeRange;
use futures::{FutureExt, TryStreamExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};

use crate::descriptor::{Descriptor, TableKind};
use crate::footer::Footer;
use crate::live::Live;
use crate::location::{File, Location};
use crate::reader::{FileReader, explain_parquet};
use crate::schema::{TELEMETRY_TIME, column_as_milliseconds};
use crate::segment::{Part, Segment, divide, hull};
use crate::server::Namespace;
use crate::span::Span;
use crate::store::{Listing, Store};

/// The kind of the disk cache's entry for the parts of a segment whose description lacks them.
const SAVED_PARTS: &str = "parts";

/// A table as one request sees it.
#[derive(Debug, Clone)]
pub struct Table {
    pub name: String,
    pub descriptor: Arc<Descriptor>,
    /// The files that were live when the request asked. A server shows none. They are the same `Arc` for as long
    /// as the table does not change.
    pub segments: Arc<[Arc<Segment>]>,
    live: Arc<Live>,
    /// See the fields of [`Listing`].
    is_empty: bool,
    pub(crate) siblings: Arc<[String]>,
    pub(crate) neighbours: Arc<[String]>,
    pub(crate) unread: Arc<[String]>,
    store: Arc<Store>,
}

impl Table {
    pub(crate) fn new(listing: Listing, store: Arc<Store>) -> Self {
        let Listing { name, descriptor, live, is_empty, siblings, neighbours, unread, .. } = listing;
        Self {
            name,
            descriptor,
            segments: Arc::clone(&live.segments),
            live,
            is_empty,
            siblings,
            neighbours,
            unread,
            store,
        }
    }

    /// A table of files that another process has listed.
    pub(crate) fn of_segments(
        name: &str,
        descriptor: Descriptor,
        segments: Arc<[Arc<Segment>]>,
        store: &Arc<Store>,
    ) -> Self {
        let (name, descriptor, store) = (name.to_owned(), Arc::new(descriptor), Arc::clone(store));
        let (live, is_empty) = (Arc::new(Live::new(Arc::clone(&segments))), segments.is_empty());
        let (siblings, neighbours, unread) = Default::default();
        Self { name, descriptor, segments, live, is_empty, siblings, neighbours, unread, store }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    /// The table, or an error if it is known to have no rows.
    pub fn with_rows(self) -> Result<Self> {
        if self.is_empty { Err(self.no_rows()) } else { Ok(self) }
    }

    /// About how many rows the table has.
    pub async fn rows(&self) -> Result<u64> {
        Ok(match self.location().server() {
            Some(server) => {
                server.recent_tables().await?.iter().find(|table| table.name == self.name).map_or(0, Namespace::rows)
            }
            None => self.live.rows,
        })
    }

    pub fn no_rows(&self) -> Error {
        let others = match &*self.siblings {
            [] => String::new(),
            names => format!(" (the other telemetry tables are {})", names.join(", ")),
        };
        Error::source(format!("the table {} in {} is empty: it has no rows yet{others}", self.name, self.location()))
    }

    /// The segments that may have rows in `range`.
    pub fn overlapping(&self, range: TimeRange) -> impl Iterator<Item = &Arc<Segment>> {
        self.live.overlapping(range)
    }

    /// The range of the table's [`Span`]. `None` if no row has a time.
    pub async fn time_span(&self, budget: &Budget) -> Result<Option<TimeRange>> {
        Ok(self.span(budget).await?.range())
    }

    /// The times of all its rows. Rows are read only where an absurd time hides the bounds of the plausible ones.
    pub async fn span(&self, budget: &Budget) -> Result<Span> {
        let mut span = Span::default();
        let Some(column) = &self.descriptor.time_column else { return Ok(span) };
        if let Some(server) = self.location().server()
            && let Some(times) = server.times(&self.name, column, budget).await?
            && !span.add(times)
            && let Some(plausible) = server.times_within(&self.name, &self.descriptor, span.limits, budget).await?
        {
            span.add(plausible);
        }
        let is_settled = self.live.times.is_none_or(|times| span.add(times));
        let unsettled: Vec<_> = if is_settled { self.live.untimed().collect() } else { self.segments.iter().collect() };
        for segment in unsettled {
            if segment.times.is_some_and(|times| span.add(times)) {
                continue;
            }
            if self.descriptor.kind == TableKind::Telemetry
                && self.parts(segment, budget).await?.iter().all(|part| span.add(part.times))
            {
                continue;
            }
            let footer = self.footer(&segment.file, budget).await?;
            for group in 0..footer.metadata.num_row_groups() {
                if !footer.time_bounds(group, column).is_some_and(|times| span.add(times)) {
                    let add = |time| _ = span.add((time, time));
                    self.read_times(&segment.file, &footer, (group, column), budget, add).await?;
                }
            }
        }
        Ok(span)
    }

    pub fn reader(&self, file: &File, budget: &Budget) -> FileReader {
        FileReader::new(self.location().clone(), file.clone(), budget.clone())
    }

    /// The file's metadata, with its page indexes.
    pub async fn footer(&self, file: &File, budget: &Budget) -> Result<Arc<Footer>> {
        self.store.footer(self.reader(file, budget)).await
    }

    /// Like [`Self::footer`], for a file that is decoded whole and only once. The footer is not cached afterwards.
    pub async fn take_footer(&self, file: &File, budget: &Budget) -> Result<Arc<Footer>> {
        self.store.footers.take(self.reader(file, budget)).await
    }

    /// The segment in parts that are decoded and cached separately. An error if it is not telemetry.
    pub async fn parts<'a>(&self, segment: &'a Segment, budget: &Budget) -> Result<&'a [Part]> {
        segment.parts.get_or_try_init(|| self.find_parts(&segment.file, budget).boxed()).await.map(Vec::as_slice)
    }

    async fn find_parts(&self, file: &File, budget: &Budget) -> Result<Vec<Part>> {
        let disk = self.store.disk_cache();
        if let Some(disk) = disk
            && let Some(saved) = disk.get(SAVED_PARTS, &file.version()).await
            && let Ok(parts) = bincode::deserialize(&saved)
        {
            return Ok(parts);
        }
        let (footer, mut times) = (self.footer(file, budget).await?, Vec::new());
        footer.telemetry_schema()?;
        for group in 0..footer.metadata.num_row_groups() {
            times.push(self.group_times(file, &footer, group, TELEMETRY_TIME, budget).await?);
        }
        let parts = divide(&footer, &times);
        if let Some(disk) = disk
            && let Ok(saved) = bincode::serialize(&parts)
        {
            disk.put(SAVED_PARTS, &file.version(), saved).await;
        }
        Ok(parts)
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
        let mut bounds = None;
        let add = |time| bounds = hull(bounds.into_iter().chain([(time, time)]));
        self.read_times(file, footer, (group, column), budget, add).await?;
        Ok(bounds)
    }

    /// Shows `visit` each time in a column of a row group, in epoch milliseconds.
    async fn read_times(
        &self,
        file: &File,
        footer: &Footer,
        (group, column): (usize, &str),
        budget: &Budget,
        mut visit: impl FnMut(i64),
    ) -> Result<()> {
        let failed = |error| explain_parquet(&footer.shown, &error);
        let options = ArrowReaderOptions::new().with_schema(Arc::new(footer.schema()?.clone()));
        let builder =
            ParquetRecordBatchStreamBuilder::new_with_options(self.reader(file, budget).with_footer(footer), options);
        let builder = builder.await.map_err(failed)?;
        let mask = ProjectionMask::leaves(builder.parquet_schema(), footer.column(column));
        let mut batches = builder.with_projection(mask).with_row_groups(vec![group]).build().map_err(failed)?;
        while let Some(batch) = batches.try_next().await.map_err(failed)? {
            budget.checkpoint().await?;
            for column in batch.columns() {
                column_as_milliseconds(column)?.iter().flatten().for_each(&mut visit);
            }
        }
        Ok(())
    }
}
