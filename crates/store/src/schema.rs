//! The names and columns of Finelog's tables.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType::{Float64, Int32, Int64, Utf8};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use serde::Deserialize;

/// The table that Finelog routes vLLM's rows to.
pub const VLLM_TABLE: &str = "telemetry_v1.vllm";

/// The only telemetry table of an older store, and the name in SQL of whichever table is in use.
pub const TELEMETRY_TABLE: &str = "telemetry_v1";

pub const LOG_TABLE: &str = "log";

/// The time column of the log.
pub const LOG_TIME: &str = "epoch_ms";

/// The metrics of the machines. It is by far the largest table, and has none of vLLM's rows.
pub const NODE_TABLE: &str = "telemetry_v1.node_agent";

/// What Marin's scheduler did to each task, and why.
pub const TASK_EVENT_TABLE: &str = "iris.task_event";

/// The time column of every telemetry table.
pub const TELEMETRY_TIME: &str = "timestamp_ms";

/// Without these a row has no meaning. An export may leave the other columns out.
pub const REQUIRED_COLUMNS: [&str; 7] =
    ["timestamp_ms", "service", "kind", "name", "value", "resource_attributes_json", "attributes_json"];

/// Finelog's second schema, as it is written. The first lacks `run_id` to `process_index`.
pub fn telemetry_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        Arc::new(Schema::new(vec![
            Field::new("seq", Int64, false),
            Field::new("schema_version", Int32, false),
            Field::new("timestamp_ms", Int64, false),
            Field::new("batch_id", Utf8, false),
            Field::new("record_index", Int64, false),
            Field::new("service", Utf8, false),
            Field::new("run_id", Utf8, true),
            Field::new("job_id", Utf8, true),
            Field::new("execution_uid", Utf8, true),
            Field::new("region", Utf8, true),
            Field::new("node_name", Utf8, true),
            Field::new("process_index", Utf8, true),
            Field::new("kind", Utf8, false),
            Field::new("name", Utf8, false),
            Field::new("value", Float64, true),
            Field::new("body_json", Utf8, true),
            Field::new("unit", Utf8, true),
            Field::new("resource_attributes_json", Utf8, false),
            Field::new("attributes_json", Utf8, false),
            Field::new("cluster", Utf8, true),
        ]))
    });
    Arc::clone(&SCHEMA)
}

/// The log's schema, as it is written. Older files lack `cluster`.
pub fn log_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("seq", Int64, false),
        Field::new("key", Utf8, false),
        Field::new("source", Utf8, false),
        Field::new("data", Utf8, false),
        Field::new(LOG_TIME, Int64, false),
        Field::new("level", Int32, false),
        Field::new("cluster", Utf8, true),
    ]))
}

/// A value of a time column in whole epoch milliseconds. A plain integer is taken to be in milliseconds already.
pub fn as_milliseconds(time: i64, column: &DataType) -> i64 {
    match column {
        DataType::Timestamp(TimeUnit::Second, _) => time.saturating_mul(1000),
        DataType::Timestamp(TimeUnit::Microsecond, _) => time.div_euclid(1000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => time.div_euclid(1_000_000),
        _ => time,
    }
}

/// A time column of any type, in whole epoch milliseconds.
pub fn column_as_milliseconds(column: &dyn Array) -> Result<Int64Array, ArrowError> {
    let numbers = cast(column, &Int64)?.as_primitive::<Int64Type>().clone();
    Ok(match column.data_type() {
        stored @ DataType::Timestamp(..) => numbers.unary(|time| as_milliseconds(time, stored)),
        _ => numbers,
    })
}

/// A table's columns as Finelog declares them, in a catalog and in a server's list of tables.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeclaredSchema {
    columns: Vec<DeclaredColumn>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DeclaredColumn {
    name: String,
    r#type: String,
}

impl DeclaredSchema {
    /// With `seq`, which every table has and none declares.
    pub fn to_arrow(&self) -> SchemaRef {
        let field = |column: &DeclaredColumn| Field::new(&column.name, column.data_type().unwrap_or(Utf8), true);
        let declared = self.columns.iter().filter(|column| column.name != "seq").map(field);
        Arc::new(Schema::new([Field::new("seq", Int64, true)].into_iter().chain(declared).collect::<Vec<_>>()))
    }

    /// Whether [`Self::to_arrow`] is exact. It shows a map or a list as text.
    pub fn is_exact(&self) -> bool {
        !self.columns.is_empty() && self.columns.iter().all(|column| column.data_type().is_some())
    }
}

impl DeclaredColumn {
    fn data_type(&self) -> Option<DataType> {
        Some(match self.r#type.trim_start_matches("COLUMN_TYPE_") {
            "STRING" => Utf8,
            "INT32" => Int32,
            "INT64" => Int64,
            "FLOAT64" => Float64,
            "BOOL" => DataType::Boolean,
            "BYTES" => DataType::Binary,
            "TIMESTAMP_MS" => DataType::Timestamp(TimeUnit::Millisecond, None),
            _ => return None,
        })
    }
}
