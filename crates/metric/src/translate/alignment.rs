//! Gives the gauges of one scrape the same time, in SQL. `fold/alignment.rs` gives the reasons.

use finelog_model::time::SCRAPE_SPREAD_MS;
use finelog_series::begins_burst_sql;

use super::writer::{SERIES, Writer};

/// Replaces the samples' times, and leaves out the scrapes that begin after the range.
pub fn write(sql: &mut Writer<'_>) {
    let mut process = vec!["origin_cluster", "service", "resource_attributes_json"];
    process.extend(sql.selects_processes().map(|_| "is_selected"));
    let select = format!(
        "SELECT *, timestamp_ms - LAG(timestamp_ms)\n    {} AS pause_ms\n  FROM {}",
        sql.over(false, &process, "timestamp_ms, previous_timestamp_ms DESC NULLS LAST"),
        sql.last
    );
    sql.stage("pauses", "", select);
    let select = format!(
        "SELECT *, MAX(CASE WHEN pause_ms IS NULL
      OR {} THEN timestamp_ms END)
    {} AS began_ms
  FROM {}",
        begins_burst_sql("previous_timestamp_ms"),
        sql.over(false, &process, "timestamp_ms"),
        sql.last
    );
    sql.stage("scrapes", "A process's scrape begins after a pause.", select);
    // With an ELSE in place of LEAST, DataFusion 53.1 disagrees with itself on whether the time can be NULL.
    let select = format!(
        "SELECT *, LEAST(timestamp_ms, CASE WHEN timestamp_ms - began_ms <= {SCRAPE_SPREAD_MS}
      AND COALESCE(previous_timestamp_ms < began_ms, TRUE) THEN began_ms END) AS scrape_ms
  FROM {}",
        sql.last
    );
    sql.stage("aligned", "Its rows all take that time, so that no moment mixes two scrapes.", select);
    let select = format!(
        "SELECT * EXCLUDE (timestamp_ms, previous_timestamp_ms), scrape_ms AS timestamp_ms,
    LAG(scrape_ms) OVER (PARTITION BY {SERIES} ORDER BY scrape_ms) AS previous_timestamp_ms
  FROM {}
  WHERE scrape_ms < {}",
        sql.last, sql.to
    );
    sql.stage("retimed", "", select);
}
