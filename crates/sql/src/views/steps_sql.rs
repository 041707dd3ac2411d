//! `scheduler_steps` in plain SQL: the specification, and what servers and workers run.

use finelog_model::label_sql::{self, Columns};
use finelog_model::labels::Filter;
use finelog_model::quote::{integer, literal};
use finelog_model::time::TimeRange;
use finelog_series::steps::{COUNTS, STEP_ROW};

/// A repeat is told by its engine, time and numbers: a server gives a resent step a new `record_index`.
///
/// The long JSON columns are aggregates and not keys, so that they cost nothing unless they are read.
/// `rows` is the SQL of the relation that holds the stored rows.
pub fn sql(rows: &str, range: TimeRange, filters: &[Filter]) -> String {
    let [service, kind, name] = STEP_ROW.map(literal);
    let mut conditions = vec![
        format!("service = {service} AND kind = {kind} AND name = {name}"),
        format!("timestamp_ms >= {} AND timestamp_ms < {}", integer(range.from()), integer(range.to())),
    ];
    conditions.extend(label_sql::conditions(filters, Columns::Stored));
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
        label_sql::value("cluster", Columns::Stored),
        label_sql::json("job_id"),
        label_sql::value("replica", Columns::Stored),
        rows,
        conditions.join("\n    AND ")
    )
}
