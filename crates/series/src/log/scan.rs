//! Reads the wanted lines of one row group: first whose they are and when, and then the text of only those.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use finelog_model::budget::{Budget, Counted, Reservation};
use finelog_model::error::{Error, Result};
use finelog_model::time::TimeRange;
use finelog_store::schema::{LOG_TIME, column_as_milliseconds};
use finelog_store::{FileReader, Footer, Segment, explain_parquet};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection, RowSelectionPolicy};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};

use super::{LineFilter, Log, Position, REQUIRED_COLUMNS, Stream};
use crate::Decoding;
use crate::batch::column;
use crate::pages::lines::Rows;
use crate::prune::{Candidates, ranges, rows_with_prefixes};

const STREAM: [&str; 3] = ["cluster", "key", "source"];
const BATCH_ROWS: usize = 4096;

/// A line as it is stored.
pub struct Line<'a> {
    pub position: Position,
    pub stream: &'a Arc<Stream>,
    pub level: i64,
    pub text: &'a str,
}

pub struct LogFile {
    reader: FileReader,
    footer: Arc<Footer>,
    metadata: ArrowReaderMetadata,
    decoding: Decoding,
    budget: Budget,
}

/// Some rows of one group.
pub struct Found {
    group: usize,
    pub streams: Vec<Arc<Stream>>,
    /// In the file's order.
    pub rows: Vec<Row>,
    _memory: Reservation,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub time: i64,
    /// Its place among the streams.
    pub stream: usize,
    number: usize,
}

impl LogFile {
    pub async fn open(Log { table, decoding }: &Log, segment: &Segment, budget: &Budget) -> Result<Self> {
        let footer = table.footer(&segment.file, budget).await?;
        if let Some(name) = REQUIRED_COLUMNS.iter().find(|name| footer.column(name).is_none()) {
            return Err(Error::source(format!("{} is not part of a log: it lacks the column {name}", footer.shown)));
        }
        // A view points into its page, so no text is copied.
        let as_view = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8 => field.as_ref().clone().with_data_type(DataType::Utf8View),
            _ => field.as_ref().clone(),
        };
        let schema = Schema::new(footer.schema()?.fields().iter().map(as_view).collect::<Vec<_>>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(Arc::clone(&footer.metadata), options);
        let metadata = metadata.map_err(|error| explain_parquet(&footer.shown, &error))?;
        let reader = table.reader(&segment.file, budget);
        Ok(Self { reader, footer, metadata, decoding: *decoding, budget: budget.clone() })
    }

    /// The rows that the statistics of the key do not rule out, each group with its first and last time.
    pub fn groups(&self, filter: &LineFilter) -> Vec<(Candidates, (i64, i64))> {
        let timed = |rows: Candidates| {
            let times = self.footer.time_bounds(rows.group, LOG_TIME).unwrap_or((i64::MIN, i64::MAX));
            filter.range.overlaps(times.0, times.1).then_some((rows, times))
        };
        rows_with_prefixes(&self.footer, "key", filter.prefixes.as_deref()).into_iter().filter_map(timed).collect()
    }

    /// Those of `candidates` that lie in `range`, and whose stream `filter` wants.
    pub async fn find(&self, candidates: &Candidates, filter: &LineFilter, range: TimeRange) -> Result<Found> {
        let (mut streams, mut rows, mut memory) = (Vec::new(), Vec::new(), self.budget.reservation());
        let mut places = foldhash::HashMap::<Stream, Option<usize>>::default();
        let spans = self.with_prefixes(candidates, filter).await?;
        let mut batches = self.batches(candidates.group, &spans, &[&STREAM[..], &[LOG_TIME]].concat()).await?;
        let mut numbers = spans.into_iter().flatten();
        while let Some(batch) = batches.try_next().await? {
            let times = column_as_milliseconds(&batch[LOG_TIME]).map_err(|error| self.unreadable(&error))?;
            let texts =
                [self.texts(&batch, STREAM[0])?, self.texts(&batch, STREAM[1])?, self.texts(&batch, STREAM[2])?];
            // Rows that lie side by side mostly share their stream.
            let mut known: foldhash::HashMap<[&str; 3], Option<usize>> = foldhash::HashMap::default();
            let mut last = None;
            for (at, (time, number)) in times.iter().zip(numbers.by_ref()).enumerate() {
                let Some(time) = time.filter(|time| range.contains(*time)) else { continue };
                let own = texts.each_ref().map(|column| if column.is_null(at) { "" } else { column.value(at) });
                let place = match last {
                    Some((before, place)) if before == own => place,
                    _ => *known.entry(own).or_insert_with(|| {
                        *places.entry(Stream::new(own)).or_insert_with_key(|stream| {
                            filter.wants(stream).then(|| {
                                streams.push(Arc::new(stream.clone()));
                                streams.len() - 1
                            })
                        })
                    }),
                };
                last = Some((own, place));
                rows.extend(place.map(|stream| Row { time, stream, number }));
            }
            memory.resize(rows.capacity() * size_of::<Row>() + places.len() * 512)?;
            self.budget.checkpoint().await?;
        }
        Ok(Found { group: candidates.group, streams, rows, _memory: memory })
    }

    /// Statistics rule out only whole pages. This also leaves out a page's other keys, where that is quick.
    async fn with_prefixes(&self, candidates: &Candidates, filter: &LineFilter) -> Result<Vec<Range<usize>>> {
        let all = ranges(&candidates.rows);
        let Some(rows) = self.by_page(candidates.group, &all).filter(|_| filter.prefixes.is_some()) else {
            return Ok(all);
        };
        let narrowed = rows.with_text("key", |key| filter.has_prefix_of(key)).await;
        Ok(narrowed.map_err(|error| explain_parquet(&self.footer.shown, &error))?.unwrap_or(all))
    }

    fn by_page<'a>(&'a self, group: usize, rows: &'a [Range<usize>]) -> Option<Rows<'a>> {
        (self.decoding == Decoding::Fastest).then(|| Rows { reader: &self.reader, footer: &self.footer, group, rows })
    }

    /// Shows `visit` the line of each of the rows.
    pub async fn read(&self, found: &Found, visit: impl FnMut(Line<'_>) -> Result<()>) -> Result<()> {
        self.visit(found, &["seq", "data", "level"], visit).await
    }

    /// The same, but sooner, since each line's `seq` is left at 0.
    pub async fn read_unordered(&self, found: &Found, visit: impl FnMut(Line<'_>) -> Result<()>) -> Result<()> {
        self.visit(found, &["data", "level"], visit).await
    }

    async fn visit(
        &self,
        found: &Found,
        columns: &[&str],
        mut visit: impl FnMut(Line<'_>) -> Result<()>,
    ) -> Result<()> {
        let runs =
            found.rows.chunk_by(|a, b| a.number + 1 == b.number).map(|run| run[0].number..run[0].number + run.len());
        let (mut batches, mut rows) =
            (self.batches(found.group, &runs.collect_vec(), columns).await?, found.rows.iter());
        while let Some(batch) = batches.try_next().await? {
            let _memory = self.budget.reserve(batch.get_array_memory_size())?;
            let integers = |name| column(&batch, name, &DataType::Int64).map_err(|error| self.unreadable(&error));
            let (seqs, levels, texts) = (integers("seq")?, integers("level")?, self.texts(&batch, "data")?);
            let numbers = seqs.as_primitive::<Int64Type>().iter().zip(levels.as_primitive::<Int64Type>());
            for (((seq, level), text), row) in numbers.zip(&texts).zip(rows.by_ref()) {
                visit(Line {
                    position: Position { time: row.time, seq: seq.unwrap_or(0) },
                    stream: &found.streams[row.stream],
                    level: level.unwrap_or(0),
                    text: text.unwrap_or(""),
                })?;
            }
            self.budget.checkpoint().await?;
        }
        Ok(())
    }

    async fn batches(
        &self,
        group: usize,
        rows: &[Range<usize>],
        columns: &[&str],
    ) -> Result<BoxStream<'_, Result<RecordBatch>>> {
        let failed = |error| explain_parquet(&self.footer.shown, &error);
        let Some(last) = rows.last() else { return Ok(stream::empty().boxed()) };
        if let Some(by_page) = self.by_page(group, rows)
            && let Some(batch) = by_page.read(columns).await.map_err(failed)?
        {
            self.budget.usage().add(Counted::GroupsReadByPage, 1);
            return Ok(stream::iter([Ok(batch)]).boxed());
        }
        let leaves = columns.iter().filter_map(|name| self.footer.column(name));
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(self.reader.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves))
            .with_row_groups(vec![group])
            .with_row_selection(RowSelection::from_consecutive_ranges(rows.iter().cloned(), last.end))
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(BATCH_ROWS)
            .build();
        Ok(batches.map_err(failed)?.map_err(failed).boxed())
    }

    fn texts(&self, batch: &RecordBatch, name: &str) -> Result<StringViewArray> {
        let texts = column(batch, name, &DataType::Utf8View).map_err(|error| self.unreadable(&error))?;
        Ok(texts.as_string_view().clone())
    }

    fn unreadable(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::source(format!("{} cannot be read as a log: {cause}", self.footer.shown))
    }
}
