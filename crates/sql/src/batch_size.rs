//! Makes a batch's apparent size agree with its real one.
//!
//! A sort or an aggregate gives its result as many slices of one large batch. The next operator reserves memory for
//! the buffers that each slice points into, so a result of 100 slices would be charged 100 times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::compute::take;
use arrow::error::ArrowError;

/// A column that points into less than this is not worth copying.
const SMALL_BYTES: usize = 64 << 10;

/// The memory that the batch's own rows need.
pub fn own_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column).min(column.get_buffer_memory_size())).sum()
}

fn column_bytes(column: &ArrayRef) -> usize {
    match column.as_string_view_opt() {
        Some(texts) => size_of_val::<[u128]>(texts.views()) + texts.total_buffer_bytes_used(),
        None => column.to_data().get_slice_memory_size().unwrap_or(usize::MAX),
    }
}

/// The batch, with a copy of each column that uses less than half of the buffers that it points into.
pub fn compacted(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let is_wasteful = |column: &ArrayRef| {
        let buffers = column.get_buffer_memory_size();
        buffers > SMALL_BYTES && column_bytes(column) < buffers / 2
    };
    if !batch.columns().iter().any(is_wasteful) {
        return Ok(batch);
    }
    let rows = UInt64Array::from_iter_values(0..batch.num_rows() as u64);
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        _ if !is_wasteful(column) => Ok(Arc::clone(column)),
        // Short texts are inside their views, which `gc` would leave in the large buffer.
        Some(texts) => take(&texts.gc(), &rows, None),
        None => take(column, &rows, None),
    };
    let columns = batch.columns().iter().map(compact).collect::<Result<_, _>>()?;
    RecordBatch::try_new_with_options(
        batch.schema(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringArray, StringViewArray};

    use super::*;

    #[test]
    fn a_slice_of_a_large_batch_keeps_its_rows_and_sheds_the_rest() {
        let texts = |width: usize| (0..100_000).map(move |nth| format!("{nth:width$}"));
        let large = RecordBatch::try_from_iter([
            ("number", Arc::new(Int64Array::from_iter_values(0..100_000)) as ArrayRef),
            ("text", Arc::new(StringArray::from_iter_values(texts(30)))),
            ("long view", Arc::new(StringViewArray::from_iter_values(texts(30)))),
            ("short view", Arc::new(StringViewArray::from_iter_values(texts(6)))),
        ])
        .unwrap();
        let slice = large.slice(5000, 1000);
        let compact = compacted(slice.clone()).unwrap();
        assert_eq!(compact, slice);
        let bytes_per_row = 8 + (4 + 30) + (16 + 30) + 16;
        assert_eq!(own_bytes(&slice) / 1000, bytes_per_row);
        assert_eq!(compact.get_array_memory_size() / 1000, bytes_per_row);
    }
}
