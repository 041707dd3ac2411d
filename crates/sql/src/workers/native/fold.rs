//! The second stage: gathers the chunks that the shuffle brings, and folds them into one partial result.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use finelog_model::budget::Budget;
use finelog_model::error::Error;
use finelog_model::read::Selected;
use finelog_series::packed;
use futures::TryStreamExt;

use super::job::{Host, Job};
use super::node::failure;
use super::rows;

/// The one row of the fold that is task number `task`.
pub async fn run(
    job: &Job,
    mut input: SendableRecordBatchStream,
    task: usize,
    host: &Host,
    budget: &Budget,
) -> Result<RecordBatch> {
    let (mut chunks, mut memory) = (Vec::new(), budget.reservation());
    while let Some(batch) = input.try_next().await? {
        for (_slot, bytes) in rows::read(&batch).map_err(failure)? {
            budget.checkpoint().await.map_err(failure)?;
            let mut more = packed::unpack(bytes, &host.cache).map_err(failure)?;
            memory.grow(more.iter().map(|chunk| chunk.heap_bytes()).sum()).map_err(failure)?;
            chunks.append(&mut more);
        }
    }
    let selected = Selected::from_chunks(chunks, job.fold.selector().range, memory);
    fold(job, selected, task, budget).await.map_err(failure)
}

async fn fold(job: &Job, mut selected: Selected, task: usize, budget: &Budget) -> Result<RecordBatch, Error> {
    selected.memory.grow(selected.series.iter().map(|stored| stored.series.heap_bytes()).sum())?;
    let (partial, memory) = job.fold.fold(selected, budget).await?;
    // As text it is about twice as large, and it is copied once more into the row.
    let _text = budget.reserve(4 * memory.bytes())?;
    rows::one(task as u64, &serde_json::to_vec(&partial).map_err(Error::internal)?)
}
