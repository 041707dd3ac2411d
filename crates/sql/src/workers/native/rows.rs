//! The rows that native stages send: a number, and some bytes.
//!
//! From a scan, they are a slot and chunks of its series. From a fold, they are the task's number and its partial result.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use finelog_model::error::{Error, Result};

pub const NUMBER: &str = "number";

pub fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let number = Field::new(NUMBER, DataType::UInt64, false);
        Arc::new(Schema::new(vec![number, Field::new("bytes", DataType::LargeBinary, false)]))
    });
    Arc::clone(&SCHEMA)
}

pub fn one(number: u64, bytes: &[u8]) -> Result<RecordBatch> {
    let (numbers, bytes) = (UInt64Array::from(vec![number]), LargeBinaryArray::from_vec(vec![bytes]));
    Ok(RecordBatch::try_new(schema(), vec![Arc::new(numbers), Arc::new(bytes)])?)
}

pub fn read(batch: &RecordBatch) -> Result<impl Iterator<Item = (u64, &[u8])>> {
    let columns = match batch.columns() {
        [numbers, bytes] => numbers.as_primitive_opt::<UInt64Type>().zip(bytes.as_binary_opt::<i64>()),
        _ => None,
    };
    let (numbers, bytes) = columns.ok_or_else(|| Error::internal("a worker's rows have the wrong columns"))?;
    Ok(numbers.values().iter().copied().zip(bytes.iter().flatten()))
}
