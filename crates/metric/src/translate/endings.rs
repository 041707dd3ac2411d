//! Whether a series is still live after its last sample, in SQL. `fold/ending.rs` is its twin.

use finelog_model::label_sql::{self, Columns};
use finelog_model::series::ENGINE_LABELS;
use finelog_model::time::SCRAPE_SPREAD_MS;
use itertools::Itertools;

use super::alignment;
use super::writer::{SERIES, Writer};

fn engine_column(label: &str) -> String {
    format!("of_{}", label.to_lowercase())
}

/// One part of what `Series::engine_key` gives.
fn engine_value(label: &str) -> String {
    let value = |key| label_sql::value(key, Columns::View);
    match label {
        "task_id" => {
            let (task, job, node) = (value(label), value("job_id"), value("node_name"));
            format!("COALESCE(NULLIF({task}, ''),\n      CASE WHEN {job} = '' THEN {node} END, '')")
        }
        _ => value(label),
    }
}

/// The columns that tell engines apart, in a stage after [`samples_of_engines`].
pub fn engine_columns() -> String {
    ENGINE_LABELS.map(engine_column).join(", ")
}

/// The first stage of a plan that compares the processes of each engine. It reads the lookback too.
pub fn samples_of_engines(sql: &mut Writer<'_>, columns: &str, condition: Option<&str>) {
    let engine = ENGINE_LABELS.iter().map(|key| format!("{} AS {}", engine_value(key), engine_column(key)));
    let attempt = format!("TRY_CAST({} AS BIGINT) AS attempt", label_sql::json("attempt"));
    let selected =
        sql.selects_processes().map_or_else(String::new, |test| format!("COALESCE({test}, FALSE) AS is_selected"));
    let columns = format!("timestamp_ms, previous_timestamp_ms, {columns}");
    let columns = [&columns, SERIES, "sample_type", &engine.format(",\n    ").to_string(), &attempt, &selected];
    sql.samples(&sql.with_lookback(), &columns, condition);
}

/// Leaves out the processes that were read only to be compared with.
pub fn keep_selected(sql: &mut Writer<'_>) {
    if sql.selects_processes().is_some() {
        let select = format!("SELECT *\n  FROM {}\n  WHERE is_selected", sql.last);
        sql.stage("selected", "The other processes have served their purpose.", select);
    }
}

/// The first stages of a plan that extends live series. They add `is_last`, and `is_replaced`: whether a successor has begun.
pub fn samples(sql: &mut Writer<'_>, columns: &str, condition: Option<&str>) {
    samples_of_engines(sql, columns, condition);
    if sql.plan.aligns_scrapes() {
        alignment::write(sql);
    }
    let by_engine = format!("OVER (PARTITION BY {})", engine_columns());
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
    keep_selected(sql);
}

/// The condition that a series' last level lasts until `end`. `previous` is the column with the time of the sample before.
pub fn lasts_until(sql: &Writer<'_>, end: &str, previous: &str) -> String {
    let most = 2 * sql.plan.longest_interval_ms();
    format!(
        "is_last AND NOT is_replaced AND {end} - timestamp_ms <= 2 * (timestamp_ms - {previous})\n        AND {end} - timestamp_ms <= {most}"
    )
}
