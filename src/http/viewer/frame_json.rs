//! Writes a frame as the JSON that Grafana's server sends to a browser.
//!
//! JSON has no NaN or infinity, and a time is in milliseconds. So a column's `entities` list the rows whose null stands
//! for such a number, and its `nanos` hold the rest of each time.

use arrow::array::{ArrayRef, AsArray, RecordBatch, downcast_integer_array};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema, TimestampNanosecondType};
use finelog_model::error::{Error, Result};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

const NANOS_PER_MS: i64 = 1_000_000;

#[derive(Serialize)]
struct Frame<'a> {
    schema: Value,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    values: Vec<Column<'a>>,
    #[serde(skip_serializing_if = "none_has_any")]
    entities: Vec<Option<Entities>>,
    #[serde(skip_serializing_if = "none_has_any")]
    nanos: Vec<Option<Vec<i64>>>,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entities {
    #[serde(rename = "NaN")]
    nan: Vec<usize>,
    inf: Vec<usize>,
    neg_inf: Vec<usize>,
}

struct Column<'a>(&'a ArrayRef);

/// The frame may have only the types of column that `grafana::frames` gives.
pub fn encode(frame: &RecordBatch) -> Result<Vec<u8>> {
    let columns = || frame.columns().iter();
    let data = Data {
        values: columns().map(Column).collect(),
        entities: columns().map(entities).collect(),
        nanos: columns().map(nanos).collect(),
    };
    serde_json::to_vec(&Frame { schema: describe_frame(frame.schema_ref())?, data }).map_err(Error::internal)
}

fn describe_frame(schema: &Schema) -> Result<Value> {
    let fields = schema.fields().iter().map(|field| describe_field(field)).collect::<Result<Value>>()?;
    let mut described = json!({ "fields": fields });
    for key in ["name", "refId"] {
        if let Some(text) = schema.metadata().get(key).filter(|text| !text.is_empty()) {
            described[key] = text.as_str().into();
        }
    }
    if let Some(text) = schema.metadata().get("meta") {
        described["meta"] = parse(text)?;
    }
    Ok(described)
}

fn describe_field(field: &Field) -> Result<Value> {
    let (in_browser, in_go) = match field.data_type() {
        DataType::Timestamp(..) => ("time", "time.Time".to_owned()),
        DataType::Boolean => ("boolean", "bool".to_owned()),
        DataType::Utf8 => ("string", "string".to_owned()),
        DataType::Binary => ("other", "json.RawMessage".to_owned()),
        number => ("number", number.to_string().to_lowercase()),
    };
    let type_info = json!({ "frame": in_go, "nullable": field.is_nullable() });
    let mut described = json!({ "name": field.name(), "type": in_browser, "typeInfo": type_info });
    for key in ["labels", "config"] {
        if let Some(text) = field.metadata().get(key) {
            described[key] = parse(text)?;
        }
    }
    Ok(described)
}

fn parse(metadata: &str) -> Result<Value> {
    serde_json::from_str(metadata).map_err(Error::internal)
}

impl Serialize for Column<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let column = self.0.as_ref();
        downcast_integer_array! {
            column => serializer.collect_seq(column.iter()),
            // serde_json writes null for a number that is not finite.
            DataType::Float64 => serializer.collect_seq(column.as_primitive::<Float64Type>()),
            DataType::Float32 => serializer.collect_seq(column.as_primitive::<Float32Type>()),
            DataType::Boolean => serializer.collect_seq(column.as_boolean()),
            DataType::Utf8 => serializer.collect_seq(column.as_string::<i32>()),
            DataType::Binary => serializer.collect_seq(column.as_binary::<i32>().iter().map(|json| json.map(Embedded))),
            other => match column.as_primitive_opt::<TimestampNanosecondType>() {
                Some(times) => serializer.collect_seq(times.iter().map(|time| Some(time?.div_euclid(NANOS_PER_MS)))),
                None => Err(S::Error::custom(format!("a frame cannot have a column of {other}"))),
            }
        }
    }
}

/// A cell of bytes, which holds JSON.
struct Embedded<'a>(&'a [u8]);

impl Serialize for Embedded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<Value>(self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

fn entities(column: &ArrayRef) -> Option<Entities> {
    let found = match column.as_primitive_opt::<Float32Type>() {
        Some(numbers) => Entities::among(numbers.iter().map(|number| number.map(f64::from))),
        None => Entities::among(column.as_primitive_opt::<Float64Type>()?.iter()),
    };
    (found != Entities::default()).then_some(found)
}

impl Entities {
    fn among(numbers: impl Iterator<Item = Option<f64>>) -> Self {
        let mut found = Self::default();
        for (row, number) in numbers.enumerate() {
            match number {
                Some(f64::INFINITY) => found.inf.push(row),
                Some(f64::NEG_INFINITY) => found.neg_inf.push(row),
                Some(number) if number.is_nan() => found.nan.push(row),
                _ => {}
            }
        }
        found
    }
}

fn nanos(column: &ArrayRef) -> Option<Vec<i64>> {
    let times = column.as_primitive_opt::<TimestampNanosecondType>()?;
    let rest = || times.iter().map(|time| time.unwrap_or_default().rem_euclid(NANOS_PER_MS));
    rest().any(|nanos| nanos != 0).then(|| rest().collect())
}

fn none_has_any<T>(columns: &[Option<T>]) -> bool {
    columns.iter().all(Option::is_none)
}
