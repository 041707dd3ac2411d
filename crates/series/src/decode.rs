//! Reads the wanted rows of one part of a Parquet file into a block.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use finelog_model::budget::{Budget, Counted, Reservation};
use finelog_model::error::{Error, Result};
use finelog_store::{FileReader, FolderColumn, Footer, explain_parquet};
use futures::{Stream, StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelectionPolicy};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;

use crate::batch::{Batch, Constants, DELIVERY, IDENTITY, SAMPLE, dictionary, varying};
use crate::block::Block;
use crate::interner::Interner;
use crate::pages;
use crate::prune::Candidates;
use crate::scope::Scope;
use crate::split::{Outcome, Splitter};
use crate::split_events::EventSplitter;

const BATCH_ROWS: usize = 65_536;

/// Which readers may decode a row group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Decoding {
    /// Our own page decoder where the encoding is Finelog's, and Arrow's reader elsewhere.
    #[default]
    Fastest,
    ArrowOnly,
}

pub struct Decoder<'a> {
    pub reader: FileReader,
    pub footer: &'a Footer,
    pub scope: Scope,
    pub interner: &'a Interner,
    pub decoding: Decoding,
    pub budget: &'a Budget,
}

impl<'a> Decoder<'a> {
    pub async fn decode(&self, groups: &[Candidates]) -> Result<Block> {
        if groups.is_empty() {
            return Ok(Block::default());
        }
        if self.scope.content.event_row().is_some() {
            return self.events(groups).await;
        }
        match self.samples(groups, false).await? {
            Some(block) => Ok(block),
            None => self.samples(groups, true).await?.ok_or_else(|| Error::internal("rows came without their ids")),
        }
    }

    /// `None` if there are occurrences, and they were read without the columns that tell their repeats.
    async fn samples(&self, groups: &[Candidates], with_deliveries: bool) -> Result<Option<Block>> {
        let (mut splitter, mut memory) = (Splitter::new(&self.scope, self.interner), self.budget.reservation());
        let reads_pages =
            self.decoding == Decoding::Fastest && !with_deliveries && pages::suits(self.footer.telemetry_schema()?);
        for candidates in groups {
            let constants = self.constants(candidates);
            if reads_pages {
                let read = pages::read(self.reader.clone(), self.footer, candidates, constants, &self.scope).await;
                if let Some(batch) = read.map_err(|error| self.explain(&error))? {
                    self.budget.usage().add(Counted::GroupsReadByPage, 1);
                    if splitter.add(&batch) == Outcome::NeedsDeliveries {
                        return Ok(None);
                    }
                    self.pay(&mut memory, splitter.bytes()).await?;
                    continue;
                }
            }
            let others = SAMPLE.into_iter().chain(DELIVERY.into_iter().filter(|_| with_deliveries));
            let mut batches = self.batches(candidates, constants, others.collect())?;
            while let Some(batch) = batches.try_next().await? {
                let batch =
                    Batch::from_arrow(&batch, constants, with_deliveries).map_err(|error| self.unreadable(&error))?;
                if splitter.add(&batch) == Outcome::NeedsDeliveries {
                    return Ok(None);
                }
                self.pay(&mut memory, splitter.bytes()).await?;
            }
        }
        Ok(Some(splitter.finish()))
    }

    async fn events(&self, groups: &[Candidates]) -> Result<Block> {
        let (mut splitter, mut memory) = (EventSplitter::new(&self.scope), self.budget.reservation());
        for candidates in groups {
            let constants = self.constants(candidates);
            let mut batches = self.batches(candidates, constants, EventSplitter::COLUMNS.into())?;
            while let Some(batch) = batches.try_next().await? {
                splitter.add(&batch, constants).map_err(|error| self.unreadable(&error))?;
                self.pay(&mut memory, splitter.bytes()).await?;
            }
        }
        Ok(splitter.finish())
    }

    /// Pays for what has been split so far, and for half as much again: the chunks that will be made of it.
    async fn pay(&self, memory: &mut Reservation, split_bytes: usize) -> Result<()> {
        memory.resize(split_bytes / 2 * 3)?;
        self.budget.checkpoint().await
    }

    fn constants(&self, candidates: &Candidates) -> Constants<'a> {
        IDENTITY.map(|name| constant(self.footer, candidates.group, name))
    }

    /// Reads the identity columns that vary, and the `others`, with Arrow's reader, which takes any encoding.
    ///
    /// It reads one row group, because a batch that spanned two would lose its dictionaries.
    fn batches(
        &self,
        candidates: &Candidates,
        constants: Constants<'_>,
        others: Vec<&'static str>,
    ) -> Result<impl Stream<Item = Result<RecordBatch>> + Unpin + Send> {
        let (footer, failed) = (self.footer, |error: ParquetError| self.explain(&error));
        let options = ArrowReaderOptions::new().with_schema(Arc::new(with_dictionaries(footer)?));
        let metadata = ArrowReaderMetadata::try_new(Arc::clone(&footer.metadata), options).map_err(failed)?;
        let in_path: Vec<&FolderColumn> = others.iter().filter_map(|name| footer.folder_column(name)).collect();
        let names = varying(constants).map(|(_, name)| name).chain(others);
        let columns = ProjectionMask::leaves(metadata.parquet_schema(), names.filter_map(|name| footer.column(name)));
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(self.reader.clone(), metadata)
            .with_projection(columns)
            .with_row_groups(vec![candidates.group])
            .with_row_selection(candidates.rows.clone())
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(BATCH_ROWS)
            .build();
        let complete =
            move |batch: RecordBatch| with_folder_columns(batch, &in_path).map_err(|error| self.unreadable(&error));
        Ok(batches.map_err(failed)?.map(move |batch| complete(batch.map_err(failed)?)))
    }

    /// For a sound file with a column that cannot be converted.
    fn unreadable(&self, error: &ArrowError) -> Error {
        Error::source(format!("{} cannot be read as telemetry: {error}", self.footer.shown))
    }

    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        explain_parquet(&self.footer.shown, error)
    }
}

/// The one value of a text column in a row group, where the file's path or statistics prove it. NULL is `""`.
fn constant<'a>(footer: &'a Footer, group: usize, name: &str) -> Option<&'a str> {
    let Some(column) = footer.column(name) else {
        return Some(footer.folder_column(name).and_then(|column| column.value.as_deref()).unwrap_or(""));
    };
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

fn with_folder_columns(batch: RecordBatch, in_path: &[&FolderColumn]) -> Result<RecordBatch, ArrowError> {
    if in_path.is_empty() {
        return Ok(batch);
    }
    let own = batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns().iter().cloned());
    let repeated = in_path.iter().map(|column| {
        let values: StringArray = std::iter::repeat_n(column.value.as_deref(), batch.num_rows()).collect();
        (&column.name, Arc::new(values) as ArrayRef)
    });
    RecordBatch::try_from_iter(own.chain(repeated))
}

fn with_dictionaries(footer: &Footer) -> Result<Schema> {
    // Arrow's reader panics on a dictionary of text that Parquet marks in another way, as it does JSON.
    let is_string = |name: &str| {
        let columns = footer.metadata.file_metadata().schema_descr().columns();
        let column = footer.column(name).and_then(|position| columns.get(position));
        column.is_some_and(|column| column.converted_type() == ConvertedType::UTF8)
    };
    let hint = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 if IDENTITY.contains(&field.name().as_str()) && is_string(field.name()) => {
            field.as_ref().clone().with_data_type(dictionary())
        }
        _ => field.as_ref().clone(),
    };
    Ok(Schema::new(footer.telemetry_schema()?.fields().iter().map(hint).collect::<Vec<_>>()))
}
