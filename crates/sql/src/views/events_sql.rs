//! `scheduler_steps` and `requests` in plain SQL: the specification, and what servers and workers run.
//!
//! `rows` is the SQL of the relation that holds the stored rows.

use finelog_model::label_sql::{self, Columns};
use finelog_model::labels::Filter;
use finelog_model::quote::{integer, literal};
use finelog_model::time::TimeRange;
use finelog_series::steps::{COUNTS, STEP_ROW};
use finelog_vllm::requests::{ERROR_KEY, ID_KEY, Number, OBSERVER, REQUEST_ROW};
use itertools::Itertools;

pub fn steps(rows: &str, range: TimeRange, filters: &[Filter]) -> String {
    let mut columns = vec![("step_index", whole("index"))];
    columns.extend(COUNTS.map(|key| (key, whole(key))));
    columns.push(("elapsed_ms", number("elapsed_ms")));
    events(STEP_ROW, &columns, &[], rows, range, filters)
}

pub fn requests(rows: &str, range: TimeRange, filters: &[Filter]) -> String {
    let texts = [ID_KEY, ERROR_KEY].map(|key| (key, format!("NULLIF(json_get(body_json, '{key}'), '')")));
    let numbers = Number::ALL.map(|key| (key.key(), if key.is_whole() { whole(key.key()) } else { number(key.key()) }));
    events(REQUEST_ROW, &[&texts[..], &numbers].concat(), &[OBSERVER], rows, range, filters)
}

fn number(key: &str) -> String {
    format!("json_get_float(body_json, '{key}')")
}

fn whole(key: &str) -> String {
    format!("TRY_CAST({} AS BIGINT)", number(key))
}

/// A repeat is told by its engine, its `labels`, its time and its `columns`: a server gives a resent event a new
/// `record_index`.
///
/// The long JSON columns are aggregates and not keys, so that they cost nothing unless they are read.
fn events(
    identity: [&str; 3],
    columns: &[(&str, String)],
    labels: &[&str],
    rows: &str,
    range: TimeRange,
    filters: &[Filter],
) -> String {
    let [service, kind, name] = identity.map(literal);
    let mut conditions = vec![
        format!("service = {service} AND kind = {kind} AND name = {name}"),
        format!("timestamp_ms >= {} AND timestamp_ms < {}", integer(range.from()), integer(range.to())),
    ];
    conditions.extend(label_sql::conditions(filters, Columns::Stored));
    let labels = labels.iter().map(|key| (*key, label_sql::json(key)));
    let columns = columns.iter().cloned().chain(labels).collect_vec();
    let keys = format!("timestamp_ms, {}", columns.iter().map(|(name, _)| name).join(", "));
    format!(
        "SELECT {keys},
  origin_cluster, origin_cluster AS \"cluster\", {service} AS service, job_id, replica,
  MIN(resource_attributes_json) AS resource_attributes_json, MIN(attributes_json) AS attributes_json
FROM (
  SELECT timestamp_ms,
    {},
    {} AS origin_cluster, {} AS job_id,
    {} AS replica,
    resource_attributes_json, attributes_json
  FROM {rows}
  WHERE {}) AS delivered
GROUP BY {keys}, origin_cluster, job_id, replica",
        columns.iter().map(|(name, value)| format!("{value} AS {name}")).join(",\n    "),
        label_sql::value("cluster", Columns::Stored),
        label_sql::json("job_id"),
        label_sql::value("replica", Columns::Stored),
        conditions.join("\n    AND ")
    )
}
