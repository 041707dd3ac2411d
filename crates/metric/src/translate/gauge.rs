//! The gauge functions as SQL: series are combined at each moment, and the moments over each step.

use super::endings;
use super::writer::{SERIES, Writer};
use crate::plan::OverTime;
use crate::query::Aggregation;

/// Moments meet the spans around them through a hash join on slices of this width.
const SLICE_MS: i64 = 60_000;

pub fn write(sql: &mut Writer<'_>, over: OverTime, across: Aggregation) {
    let aggregate = match across {
        Aggregation::Sum => "SUM",
        Aggregation::Avg => "AVG",
        Aggregation::Min => "MIN",
        Aggregation::Max => "MAX",
    };
    if sql.plan.is_plain_aggregate() {
        sql.samples(&sql.in_range(), &["value AS level"], None);
        let select = format!(
            "SELECT {}{aggregate}(level) AS value\n  FROM {}\n  {}",
            sql.by(),
            sql.last,
            sql.group_by_step(&[])
        );
        return sql.stage("levels", "", select);
    }
    spans(sql, over);
    match (over, across) {
        // The extreme of the extremes needs no common moments.
        (OverTime::Min, Aggregation::Min) | (OverTime::Max, Aggregation::Max) => {}
        (_, Aggregation::Sum | Aggregation::Avg) => running_total(sql, across),
        (_, Aggregation::Min | Aggregation::Max) => extreme(sql, aggregate),
    }
    let (overlap, _) = sql.cut_into_steps("level");
    let value = match over {
        OverTime::Avg => format!("SUM(level * {overlap})\n    / SUM{overlap}"),
        OverTime::Min => "MIN(level)".into(),
        OverTime::Max => "MAX(level)".into(),
        OverTime::Last => "last_value(level ORDER BY from_ms)".into(),
    };
    sql.stage(
        "levels",
        "",
        format!("SELECT {}{value} AS value\n  FROM {}\n  {}", sql.by_step(), sql.last, sql.group_by_step(&[])),
    );
}

/// The time that each sample stands for. `fold/gauge.rs` gives the reasons.
fn spans(sql: &mut Writer<'_>, over: OverTime) {
    endings::samples(sql, "value", None);
    let longest = sql.plan.longest_interval_ms();
    let select = format!(
        "SELECT *, CASE WHEN timestamp_ms - previous_timestamp_ms <= {longest} THEN previous_timestamp_ms END AS since_ms,
    COALESCE(LEAD(timestamp_ms) OVER (PARTITION BY {SERIES} ORDER BY timestamp_ms)
      - timestamp_ms > {longest}, TRUE) AS stops
  FROM {}",
        sql.last
    );
    sql.stage("stretches", "Samples that are further apart than the lookback have an outage between them.", select);
    let (by, second) = (sql.by(), "timestamp_ms - timestamp_ms % 1000");
    let (shift, keeps_first) = if over == OverTime::Avg { ("", "stops AND ") } else { (" + 1", "") };
    let select = format!(
        "SELECT *,
    CASE WHEN since_ms IS NOT NULL THEN since_ms{shift}
      WHEN stops THEN {second} ELSE timestamp_ms END AS start_ms,
    CASE WHEN since_ms IS NULL AND stops THEN {second} + 1000
      ELSE timestamp_ms{shift} END AS own_end_ms
  FROM {}
  WHERE since_ms IS NOT NULL OR ({keeps_first}timestamp_ms >= {})",
        sql.last, sql.from
    );
    sql.stage(
        "intervals",
        "A sample stands for the time since its predecessor, and a lone one for its second.",
        select,
    );
    let mut ending = format!("WHEN {} THEN {}", endings::lasts_until(sql, &sql.to, "since_ms"), sql.to);
    if over == OverTime::Last {
        let select =
            format!("SELECT *, MAX(own_end_ms) {} AS group_end_ms\n  FROM {}", sql.over(false, &[], ""), sql.last);
        sql.stage("horizons", "", select);
        ending += &format!("\n      WHEN {} THEN group_end_ms", endings::lasts_until(sql, "group_end_ms", "since_ms"));
    }
    let select = format!(
        "SELECT {by}value AS level, start_ms,\n    CASE {ending}\n      ELSE own_end_ms END AS end_ms\n  FROM {}",
        sql.last
    );
    sql.stage("spans", "A live series keeps its last level to the end.", select);
}

fn edges(sql: &Writer<'_>) -> String {
    format!("{} CROSS JOIN (VALUES (1), (-1)) AS edges(direction)", sql.last)
}

const EDGE_TIME: &str = "CASE WHEN direction = 1 THEN start_ms ELSE end_ms END";

fn running_total(sql: &mut Writer<'_>, across: Aggregation) {
    let (by, over) = (sql.by(), sql.over(false, &[], "at_ms"));
    let select = format!(
        "SELECT {by}{EDGE_TIME} AS at_ms,
    SUM(direction * level) AS added, SUM(direction) AS joined,
    SUM(CASE WHEN level <> 0 THEN direction ELSE 0 END) AS woke
  FROM {}
  {}",
        edges(sql),
        sql.clause("GROUP BY", false, &["at_ms"])
    );
    sql.stage("changes", "", select);
    let select = format!(
        "SELECT {by}at_ms AS start_ms, LEAD(at_ms) {over} AS end_ms, SUM(joined) {over} AS reporting,
    CASE WHEN SUM(woke) {over} > 0 THEN SUM(added) {over} ELSE 0 END AS total
  FROM {}",
        sql.last
    );
    sql.stage(
        "totals",
        "The total between each two changes. Counting the series that are not 0 keeps a 0 exact.",
        select,
    );
    let level = if across == Aggregation::Avg { "total / reporting" } else { "total" };
    sql.stage(
        "moments",
        "",
        format!("SELECT {by}start_ms, end_ms, {level} AS level\n  FROM {}\n  WHERE reporting > 0", sql.last),
    );
}

fn extreme(sql: &mut Writer<'_>, aggregate: &str) {
    let (by, spans) = (sql.by(), sql.last.clone());
    sql.stage("changes", "", format!("SELECT DISTINCT {by}{EDGE_TIME} AS at_ms\n  FROM {}", edges(sql)));
    let select = format!(
        "SELECT {by}at_ms, LEAD(at_ms) {} AS next_ms, at_ms - at_ms % {SLICE_MS} AS slice_ms\n  FROM {}",
        sql.over(false, &[], "at_ms"),
        sql.last
    );
    sql.stage("gaps", "The times between changes, in which no series moves.", select);
    let gaps = sql.last.clone();
    let select = format!(
        "SELECT *, unnest(range(start_ms - start_ms % {SLICE_MS}, end_ms, {SLICE_MS})) AS slice_ms\n  FROM {spans}"
    );
    sql.stage("sliced", "", select);
    let select = format!(
        "SELECT {by}at_ms, next_ms, {aggregate}(level) AS extreme
  FROM {gaps} JOIN {} USING ({by}slice_ms)
  WHERE start_ms <= at_ms AND at_ms < end_ms
  GROUP BY {by}at_ms, next_ms",
        sql.last
    );
    sql.stage("extremes", "", select);
    sql.stage(
        "moments",
        "",
        format!("SELECT {by}at_ms AS start_ms, next_ms AS end_ms, extreme AS level\n  FROM {}", sql.last),
    );
}
