//! Rows on their way from a file to the splitter, with their text columns as dictionary keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use arrow::error::ArrowError;
use finelog_model::chunk::Delivery;
use finelog_store::schema::{TELEMETRY_TIME, column_as_milliseconds};

pub const IDENTITY: [&str; 6] = ["name", "cluster", "service", "kind", "resource_attributes_json", "attributes_json"];
pub const SAMPLE: [&str; 2] = ["timestamp_ms", "value"];
/// The costliest columns to decode, and only occurrences need them.
pub const DELIVERY: [&str; 3] = ["batch_id", "record_index", "seq"];

/// For each identity column, its one value in a row group, if it need not be read.
pub type Constants<'a> = [Option<&'a str>; 6];

/// The identity columns that must be read, each with its place in [`IDENTITY`].
pub fn varying(constants: Constants<'_>) -> impl Iterator<Item = (usize, &'static str)> {
    IDENTITY.into_iter().enumerate().filter(move |(place, _)| constants[*place].is_none())
}

pub enum Text<'a> {
    Constant(&'a str),
    /// A key that is not an entry's stands for NULL, which reads as `""`.
    Keyed {
        entries: StringArray,
        keys: Vec<u32>,
    },
}

impl Text<'_> {
    /// Rows with one key have one text.
    pub fn key(&self, row: usize) -> u32 {
        match self {
            Self::Constant(_) => 0,
            Self::Keyed { keys, .. } => keys[row],
        }
    }

    pub fn at(&self, row: usize) -> &str {
        match (self, self.key(row) as usize) {
            (Self::Constant(text), _) => text,
            (Self::Keyed { entries, .. }, key) if key < entries.len() => entries.value(key),
            _ => "",
        }
    }
}

/// Every list has an item for each row, but `deliveries` is empty unless they were asked for.
pub struct Batch<'a> {
    pub identity: [Text<'a>; 6],
    pub times: Vec<i64>,
    /// NaN where a row is not a sample.
    pub values: Vec<f64>,
    pub deliveries: Vec<Delivery>,
}

pub fn dictionary() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
}

impl<'a> Batch<'a> {
    pub fn from_arrow(
        batch: &RecordBatch,
        constants: Constants<'a>,
        with_deliveries: bool,
    ) -> Result<Self, ArrowError> {
        let identity = identity(batch, constants)?;
        let (times, values) =
            (column(batch, "timestamp_ms", &DataType::Int64)?, column(batch, "value", &DataType::Float64)?);
        let times = times.as_primitive::<Int64Type>();
        let values = times
            .iter()
            .zip(values.as_primitive::<Float64Type>())
            .map(|(time, value)| time.and(value).unwrap_or(f64::NAN));
        let deliveries = if with_deliveries { deliveries(batch)? } else { Vec::new() };
        Ok(Self { identity, times: times.values().to_vec(), values: values.collect(), deliveries })
    }
}

pub fn identity<'a>(batch: &RecordBatch, constants: Constants<'a>) -> Result<[Text<'a>; 6], ArrowError> {
    let mut identity = constants.map(|constant| Text::Constant(constant.unwrap_or("")));
    for (place, name) in varying(constants) {
        let column = column(batch, name, &dictionary())?;
        let column = column.as_dictionary::<Int32Type>();
        let keys = column.keys().iter().map(|key| key.map_or(u32::MAX, i32::cast_unsigned)).collect();
        identity[place] = Text::Keyed { entries: column.values().as_string().clone(), keys };
    }
    Ok(identity)
}

/// The named column as `data_type`: all NULL if the file lacks it.
pub fn column(batch: &RecordBatch, name: &str, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    match batch.column_by_name(name) {
        Some(column) if column.data_type() == data_type => Ok(Arc::clone(column)),
        Some(column) if column.logical_null_count() < column.len() => {
            let converted = match data_type {
                DataType::Int64 if name == TELEMETRY_TIME => {
                    column_as_milliseconds(column).map(|times| Arc::new(times) as ArrayRef)
                }
                // Bytes that are not text must be an error: as NULLs they would merge series, or their rows.
                DataType::Utf8 | DataType::Dictionary(..) => {
                    let strict = CastOptions { safe: false, ..CastOptions::default() };
                    cast_with_options(column, &DataType::Utf8, &strict).and_then(|text| cast(&text, data_type))
                }
                _ => cast(column, data_type),
            };
            let stored = column.data_type();
            converted.map_err(|error| ArrowError::CastError(format!("its column {name} is {stored}: {error}")))
        }
        _ => Ok(new_null_array(data_type, batch.num_rows())),
    }
}

fn deliveries(batch: &RecordBatch) -> Result<Vec<Delivery>, ArrowError> {
    let batch_ids = column(batch, "batch_id", &DataType::Utf8)?;
    let (indexes, seqs) = (column(batch, "record_index", &DataType::Int64)?, column(batch, "seq", &DataType::Int64)?);
    let (indexes, seqs) = (indexes.as_primitive::<Int64Type>(), seqs.as_primitive::<Int64Type>());
    let rows = itertools::izip!(batch_ids.as_string::<i32>(), indexes, seqs);
    Ok(rows.map(|(batch_id, index, seq)| Delivery::new(batch_id, index, seq)).collect())
}
