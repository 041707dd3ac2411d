//! Reads the wanted rows of one part of a Parquet file into a block.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use finelog_model::budget::{Budget, Counted, Reservation};
use finelog_model::error::{Error, Result};
use finelog_store::{FileReader, Footer, explain_parquet};
use futures::{Stream, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelectionPolicy};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;

use crate::batch::{Batch, Constants, DELIVERY, IDENTITY, SAMPLE, dictionary, varying};
use crate::block::Block;
use crate::interner::Interner;
use crate::pages;
use crate::prune::Candidates;
use crate::scope::{Content, Scope};
use crate::split::{Outcome, Splitter};
use crate::split_steps::StepSplitter;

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
        if self.scope.content == Content::Steps {
            return self.steps(groups).await;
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
                    Batch::from_arrow(&batch, constants, with_deliveries).map_err(|error| self.explain(&error))?;
                if splitter.add(&batch) == Outcome::NeedsDeliveries {
                    return Ok(None);
                }
                self.pay(&mut memory, splitter.bytes()).await?;
            }
        }
        Ok(Some(splitter.finish()))
    }

    async fn steps(&self, groups: &[Candidates]) -> Result<Block> {
        let (mut splitter, mut memory) = (StepSplitter::new(&self.scope), self.budget.reservation());
        for candidates in groups {
            let constants = self.constants(candidates);
            let mut batches = self.batches(candidates, constants, StepSplitter::COLUMNS.into())?;
            while let Some(batch) = batches.try_next().await? {
                splitter.add(&batch, constants).map_err(|error| self.explain(&error))?;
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
        let options = ArrowReaderOptions::new().with_schema(Arc::new(with_dictionaries(footer.telemetry_schema()?)));
        let metadata = ArrowReaderMetadata::try_new(Arc::clone(&footer.metadata), options).map_err(failed)?;
        let names = varying(constants).map(|(_, name)| name).chain(others);
        let columns = ProjectionMask::leaves(metadata.parquet_schema(), names.filter_map(|name| footer.column(name)));
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(self.reader.clone(), metadata)
            .with_projection(columns)
            .with_row_groups(vec![candidates.group])
            .with_row_selection(candidates.rows.clone())
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(BATCH_ROWS)
            .build();
        Ok(batches.map_err(failed)?.map_err(failed))
    }

    fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        explain_parquet(&self.footer.shown, error)
    }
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
