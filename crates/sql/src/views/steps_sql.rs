//! `scheduler_steps` in plain SQL: the specification, and what servers and workers run.

use super::label::{self, Columns};
use super::quote::{identifier, integer, literal};
use crate::labels::Filter;
use crate::series::{COUNTS, STEP_ROW};
use crate::time::TimeRange;

/// A repeat is told by its engine, time and numbers: a server gives a resent step a new `record_index`.
///
/// The long JSON columns are aggregates and not keys, so that they cost nothing unless they are read.
pub fn sql(table: &str, range: TimeRange, filters: &[Filter]) -> String {
    let [service, kind, name] = STEP_ROW.map(literal);
    let mut conditions = vec![
        format!("service = {service} AND kind = {kind} AND name = {name}"),
        format!("timestamp_ms >= {} AND timestamp_ms < {}", integer(range.from()), integer(range.to())),
    ];
    conditions.extend(label::conditions(filters, Columns::Stored));
    let count = |key: &str| format!("TRY_CAST(json_get_float(body_json, '{key}') AS BIGINT)");
    let keys = format!("timestamp_ms, step_index, {}, elapsed_ms", COUNTS.join(", "));
    format!(
        "SELECT {keys},
  origin_cluster, origin_cluster AS \"cluster\", {service} AS service, job_id, replica,
  MIN(resource_attributes_json) AS resource_attributes_json, MIN(attributes_json) AS attributes_json
FROM (
  SELECT timestamp_ms, {} AS step_index,
    {},
    json_get_float(body_json, 'elapsed_ms') AS elapsed_ms,
    {} AS origin_cluster, {} AS job_id,
    {} AS replica,
    resource_attributes_json, attributes_json
  FROM {}
  WHERE {}) AS steps_delivered
GROUP BY {keys}, origin_cluster, job_id, replica",
        count("index"),
        COUNTS.map(|key| format!("{} AS {key}", count(key))).join(",\n    "),
        label::value("cluster", Columns::Stored),
        label::json("job_id"),
        label::value("replica", Columns::Stored),
        identifier(table),
        conditions.join("\n    AND ")
    )
}
