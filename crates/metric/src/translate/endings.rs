//! Whether a series is still live after its last sample, in SQL. `fold/ending.rs` is its twin.

use finelog_model::label_sql::{self, Columns};
use finelog_model::time::SCRAPE_SPREAD_MS;

use super::alignment;
use super::writer::{SERIES, Writer};

/// The first stages of a plan that reads the lookback too. They add `is_last`, and `is_replaced`: whether a successor has begun.
pub fn samples(sql: &mut Writer<'_>, columns: &str, condition: Option<&str>) {
    let view = |key| label_sql::value(key, Columns::View);
    let engine = [("task_id", "task"), ("engine", "engine"), ("ReplicaId", "ray_replica"), ("model_name", "model")];
    let engine = engine.map(|(key, column)| format!("{} AS {column}", view(key))).join(",\n    ");
    let attempt = format!("TRY_CAST({} AS BIGINT) AS attempt", label_sql::json("attempt"));
    let columns = format!("timestamp_ms, previous_timestamp_ms, {columns}");
    sql.samples(
        &sql.with_lookback(),
        &[&columns, SERIES, "sample_type, COALESCE(job_id, '') AS job", &engine, &attempt],
        condition,
    );
    if sql.plan.aligns_scrapes() {
        alignment::write(sql);
    }
    let by_engine = "OVER (PARTITION BY origin_cluster, service, job, task, engine, ray_replica, model)";
    let select = format!(
        "SELECT *,
    timestamp_ms = MAX(timestamp_ms) OVER (PARTITION BY {SERIES}, sample_type) AS is_last,
    COALESCE(MAX(attempt) {by_engine} > attempt, FALSE)
      OR MAX(CASE WHEN previous_timestamp_ms IS NULL THEN timestamp_ms END) {by_engine}
        > timestamp_ms + {SCRAPE_SPREAD_MS} AS is_replaced
  FROM {}",
        sql.last
    );
    sql.stage("endings", "A series is replaced when a later attempt or process of its engine has begun.", select);
}

/// The condition that a series' last level lasts until `end`.
pub fn lasts_until(end: &str) -> String {
    format!("is_last AND NOT is_replaced AND {end} - timestamp_ms <= 2 * (timestamp_ms - previous_timestamp_ms)")
}
