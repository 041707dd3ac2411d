//! Writes CSV whose text stays text when a spreadsheet opens it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;

pub fn write(batch: &RecordBatch, output: &mut Vec<u8>) -> Result<(), ArrowError> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        columns.push((defused(field.name().clone()), cells(column)?, true));
    }
    arrow::csv::Writer::new(output).write(&RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Every column but one of numbers or times becomes text. That includes lists and structures, which CSV lacks.
fn cells(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if column.data_type().is_numeric() || matches!(column.data_type(), DataType::Timestamp(..)) {
        return Ok(Arc::clone(column));
    }
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
    let texts: Vec<String> =
        (0..column.len()).map(|row| formatter.value(row).try_to_string().map(defused)).try_collect()?;
    Ok(Arc::new(StringArray::from(texts)))
}

/// Puts an apostrophe before text that a spreadsheet would take for a formula. A number such as `-1` needs none.
fn defused(text: String) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !text.parse().is_ok_and(f64::is_finite) { format!("'{text}") } else { text }
}
