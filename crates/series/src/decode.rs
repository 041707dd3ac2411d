//! Reads the selected rows of a Parquet file into runs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection, RowSelectionPolicy};
use parquet::arrow::async_reader::ParquetRecordBatchStream;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;

use super::batch::{Batch, Constants, DELIVERY, IDENTITY, SAMPLE, dictionary, varying};
use super::interner::Interner;
use super::selection::Content;
use super::split::{Outcome, Splitter};
use super::steps::{Collector, StepRun};
use super::{Run, Selection, pages};
use crate::error::Result;
use crate::store::{FileReader, Footer, explain_parquet};

const BATCH_ROWS: usize = 65_536;

/// The runs of one part of a segment.
#[derive(Debug, Default)]
pub struct Block {
    pub runs: Vec<Arc<Run>>,
    pub steps: Vec<Arc<StepRun>>,
    /// The size of the series that this block was the first to hold.
    pub series_bytes: usize,
}

pub async fn decode(
    reader: FileReader,
    footer: &Footer,
    rows: Vec<(usize, RowSelection)>,
    selection: &Selection,
    interner: &Interner,
) -> Result<Block> {
    if rows.is_empty() {
        return Ok(Block::default());
    }
    let failed = |error| explain_parquet(&footer.shown, &error);
    let schema = footer.telemetry_schema()?;
    if selection.content == Content::Steps {
        let steps = read_steps(reader, footer, &schema, &rows, selection).await.map_err(failed)?;
        return Ok(Block { steps, ..Block::default() });
    }
    let (mut splitter, mut with_deliveries) = (Splitter::new(selection, interner), false);
    'attempt: loop {
        for rows in &rows {
            let constants = IDENTITY.map(|name| constant(footer, rows.0, name));
            let mut batch = None;
            if !with_deliveries && pages::suits(&schema) {
                batch = pages::read(reader.clone(), footer, rows, constants, selection).await.map_err(failed)?;
            }
            let outcome = match batch {
                Some(batch) => splitter.add(&batch),
                None => {
                    let others = SAMPLE.into_iter().chain(DELIVERY.into_iter().filter(|_| with_deliveries));
                    let batches = batches(reader.clone(), footer, &schema, rows, constants, others).map_err(failed)?;
                    split(batches, constants, with_deliveries, &mut splitter).await.map_err(failed)?
                }
            };
            if outcome == Outcome::NeedsDeliveries {
                (splitter, with_deliveries) = (Splitter::new(selection, interner), true);
                continue 'attempt;
            }
        }
        return Ok(splitter.finish());
    }
}

async fn split(
    mut batches: ParquetRecordBatchStream<FileReader>,
    constants: Constants<'_>,
    with_deliveries: bool,
    splitter: &mut Splitter<'_>,
) -> Result<Outcome, ParquetError> {
    while let Some(batch) = batches.try_next().await? {
        if splitter.add(&Batch::from_arrow(&batch, constants, with_deliveries)?) == Outcome::NeedsDeliveries {
            return Ok(Outcome::NeedsDeliveries);
        }
    }
    Ok(Outcome::Added)
}

async fn read_steps(
    reader: FileReader,
    footer: &Footer,
    schema: &Schema,
    rows: &[(usize, RowSelection)],
    selection: &Selection,
) -> Result<Vec<Arc<StepRun>>, ParquetError> {
    let mut collector = Collector::new(selection);
    for rows in rows {
        let constants = IDENTITY.map(|name| constant(footer, rows.0, name));
        let mut batches = batches(reader.clone(), footer, schema, rows, constants, Collector::COLUMNS)?;
        while let Some(batch) = batches.try_next().await? {
            collector.add(&batch, constants)?;
        }
    }
    Ok(collector.finish())
}

/// Reads the identity columns that vary, and the `others`, in any encoding.
///
/// It takes one row group, because a batch that spanned two would lose its dictionaries.
fn batches(
    reader: FileReader,
    footer: &Footer,
    schema: &Schema,
    (group, rows): &(usize, RowSelection),
    constants: Constants<'_>,
    others: impl IntoIterator<Item = &'static str>,
) -> Result<ParquetRecordBatchStream<FileReader>, ParquetError> {
    let options = ArrowReaderOptions::new().with_schema(Arc::new(with_dictionaries(schema)));
    let metadata = ArrowReaderMetadata::try_new(Arc::clone(&footer.metadata), options)?;
    let names = varying(constants).map(|(_, name)| name).chain(others);
    let columns = ProjectionMask::leaves(metadata.parquet_schema(), names.filter_map(|name| footer.column(name)));
    ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata)
        .with_projection(columns)
        .with_row_groups(vec![*group])
        .with_row_selection(rows.clone())
        .with_row_selection_policy(RowSelectionPolicy::Selectors)
        .with_batch_size(BATCH_ROWS)
        .build()
}

/// The one value of a text column in a row group, where the file's statistics prove it. NULL is `""`.
fn constant<'a>(footer: &'a Footer, group: usize, name: &str) -> Option<&'a str> {
    let Some(column) = footer.column(name) else { return Some("") };
    let group = footer.metadata.row_groups().get(group)?;
    let statistics = group.columns().get(column)?.statistics()?;
    match (statistics, statistics.null_count_opt()?) {
        (_, nulls) if i64::try_from(nulls) == Ok(group.num_rows()) => Some(""),
        // Bounds that were cut short would differ.
        (Statistics::ByteArray(_), 0) if statistics.min_bytes_opt() == statistics.max_bytes_opt() => {
            str::from_utf8(statistics.min_bytes_opt()?).ok().filter(|text| text.len() < 16 || statistics.max_is_exact())
        }
        _ => None,
    }
}

fn with_dictionaries(schema: &Schema) -> Schema {
    let hint = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 if IDENTITY.contains(&field.name().as_str()) => {
            field.as_ref().clone().with_data_type(dictionary())
        }
        _ => field.as_ref().clone(),
    };
    Schema::new(schema.fields().iter().map(hint).collect::<Vec<_>>())
}
