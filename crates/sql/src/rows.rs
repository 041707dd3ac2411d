//! A SQL result, collected within the limits on an answer.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use finelog_model::budget::{Budget, Reservation};
use finelog_model::error::{Error, Result};
use futures::TryStreamExt;

#[derive(Debug)]
pub struct Rows {
    pub batch: RecordBatch,
    /// Whether there were more rows than the limit.
    pub truncated: bool,
    /// Pays for the batch.
    pub memory: Reservation,
}

impl Rows {
    pub async fn collect(
        schema: SchemaRef,
        batches: impl futures::Stream<Item = Result<RecordBatch>>,
        budget: &Budget,
    ) -> Result<Self> {
        let (limits, mut memory) = (budget.limits(), budget.reservation());
        let mut batches = std::pin::pin!(batches);
        let fields = schema
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_data_type(plain_type(field.data_type())).with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (mut kept, mut rows, mut bytes, mut truncated) = (Vec::new(), 0, 0, false);
        while !truncated && let Some(batch) = batches.try_next().await? {
            truncated = rows + batch.num_rows() > limits.rows;
            let batch = batch.slice(0, batch.num_rows().min(limits.rows - rows));
            let columns = batch.columns().iter().zip(schema.fields());
            let columns =
                columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<Vec<_>, _>>()?;
            rows += batch.num_rows();
            bytes += columns.iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
            if bytes > limits.answer_bytes {
                return Err(Error::limit(format!(
                    "the answer is larger than the limit of {} MiB: select fewer rows or columns, or raise maxAnswerMiB",
                    limits.answer_bytes >> 20
                )));
            }
            memory.resize(bytes)?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            kept.push(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?);
        }
        let _copy = budget.reserve(bytes)?;
        Ok(Self { batch: concat_batches(&schema, &kept)?, truncated, memory })
    }
}

/// Views and dictionaries share buffers, which hides their size and keeps the scan's memory alive.
fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        other => other.clone(),
    }
}
