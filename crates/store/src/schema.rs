//! The columns of a telemetry table.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType::{Float64, Int32, Int64, Utf8};
use arrow::datatypes::{Field, Schema, SchemaRef};

/// The table that Finelog routes vLLM's rows to.
pub const VLLM_TABLE: &str = "telemetry_v1.vllm";

/// The only telemetry table of an older store, and the name in SQL of whichever table is in use.
pub const TELEMETRY_TABLE: &str = "telemetry_v1";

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
