//! `increase`, `lifetime` and `rate` as SQL.

use super::endings;
use super::writer::Writer;

pub fn increase(sql: &mut Writer<'_>) {
    sql.samples(&sql.in_range(), &[&sql.step_of("timestamp_ms"), "delta"], Some("delta IS NOT NULL"));
    sum(sql, "delta");
}

pub fn lifetime(sql: &mut Writer<'_>) {
    let step = sql.step_of(&format!("GREATEST(timestamp_ms, {})", sql.from));
    let bounds = format!("{}, {}, 0", sql.plan.range.from().min(0), sql.to);
    sql.samples(&bounds, &[&step, "increment"], Some("increment IS NOT NULL"));
    sum(sql, "increment");
}

/// Adds up `column` in each step.
pub fn sum(sql: &mut Writer<'_>, column: &str) {
    let select =
        format!("SELECT {}SUM({column}) AS value\n  FROM {}\n  {}", sql.by_step(), sql.last, sql.group_by_step(&[]));
    sql.stage("totals", "", select);
    sql.accumulate(&[], &["value"]);
}

pub fn rate(sql: &mut Writer<'_>) {
    endings::samples(sql, "delta", Some("increment IS NOT NULL"));
    let select = format!(
        "SELECT {}delta / GREATEST(timestamp_ms - COALESCE(previous_timestamp_ms, timestamp_ms), 1) AS per_ms,
    COALESCE(previous_timestamp_ms, timestamp_ms) AS start_ms,
    CASE WHEN {} THEN {}
      WHEN previous_timestamp_ms < timestamp_ms THEN timestamp_ms
      ELSE timestamp_ms + 1 END AS end_ms
  FROM {}
  WHERE delta IS NOT NULL",
        sql.by(),
        endings::lasts_until(sql, &sql.to, "previous_timestamp_ms"),
        sql.to,
        sql.last
    );
    sql.stage(
        "spans",
        "A delta is spread between its two samples. A live series keeps its last rate to the end.",
        select,
    );
    let (overlap, width) = sql.cut_into_steps("per_ms");
    let select = format!(
        "SELECT {}SUM(per_ms * {overlap}) * 1000\n    / {width} AS value\n  FROM {}\n  {}",
        sql.by_step(),
        sql.last,
        sql.group_by_step(&[])
    );
    sql.stage("rates", "", select);
}
