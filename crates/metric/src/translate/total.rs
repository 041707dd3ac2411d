//! `total` as SQL. `fold/total.rs` gives the reasons.

use finelog_model::label_sql::{self, Columns, DELTAS_VIEW};
use finelog_model::names;
use finelog_model::quote::{literal, one_of};
use finelog_model::series::PRODUCER_PATTERN;
use finelog_model::time::SCRAPE_SPREAD_MS;

use super::writer::{SERIES, Writer};
use super::{counter, endings};

pub fn write(sql: &mut Writer<'_>) {
    let worker = format!("{} AS worker", label_sql::value("WorkerId", Columns::View));
    let labels = format!("{} AS label_set", label_set());
    endings::samples_of_engines(
        sql,
        &format!("value, increment,\n    {worker},\n    {labels}"),
        Some("increment IS NOT NULL"),
    );
    let samples = sql.last.clone();
    let engine = endings::engine_columns();
    let select = format!(
        "SELECT *,
    MIN(timestamp_ms) OVER (PARTITION BY {engine}, resource_attributes_json, worker) AS began_ms,
    MAX(timestamp_ms) OVER (PARTITION BY {engine}, resource_attributes_json, worker) AS ended_ms
  FROM {samples}"
    );
    sql.stage("processes", "When each process of an engine was seen.", select);
    let select = format!(
        "SELECT *, began_ms > MIN(ended_ms) OVER (PARTITION BY {engine}) + {SCRAPE_SPREAD_MS}
      OR began_ms > MIN(began_ms) OVER (PARTITION BY {engine}, resource_attributes_json) + {SCRAPE_SPREAD_MS}
      OR (began_ms > MIN(began_ms) OVER (PARTITION BY {engine}) + {SCRAPE_SPREAD_MS}
        AND attempt > MIN(attempt) OVER (PARTITION BY {engine})) AS is_successor
  FROM {}",
        sql.last
    );
    sql.stage(
        "successions",
        "A successor begins after another process has ended, or as a later worker or attempt.",
        select,
    );
    endings::keep_selected(sql);

    let (mut rows, mut is_new) = (sql.last.clone(), "previous_timestamp_ms IS NULL AND is_successor".to_owned());
    if let Some(created) = names::created(&sql.plan.metric) {
        let births = births(sql, &created, &samples);
        rows += &format!(" LEFT JOIN {births} ON born = label_set AND born_ms = timestamp_ms");
        is_new += " OR born IS NOT NULL";
    }
    let step = sql.step_of("timestamp_ms");
    let select = format!(
        "SELECT {}{}CASE WHEN {is_new} THEN value
      WHEN previous_timestamp_ms IS NOT NULL OR sample_type = 'delta' THEN increment END AS work
  FROM {rows}
  WHERE timestamp_ms >= {}",
        sql.by(),
        if step.is_empty() { step } else { step + ",\n    " },
        sql.from
    );
    sql.stage("amounts", "All of a new process's first value is work of the range.", select);
    sql.stage("work", "", format!("SELECT *\n  FROM {}\n  WHERE work IS NOT NULL", sql.last));
    counter::sum(sql, "work");
}

/// What a counter and its `_created` series have in common.
fn label_set() -> String {
    format!(
        "concat_ws(chr(10), origin_cluster, service, resource_attributes_json,
      rtrim(regexp_replace(',' || substr(attributes_json, 2), {}, '', 'g'), ',}}'))",
        literal(PRODUCER_PATTERN)
    )
}

/// Adds the stages that find each sample at which `_created` shows a new process, and returns the name of the last.
fn births(sql: &mut Writer<'_>, created: &str, samples: &str) -> String {
    let conditions =
        [one_of("name", [created])].into_iter().chain(label_sql::conditions(sql.filters_of_engines(), Columns::View));
    let select = format!(
        "SELECT {} AS born, value AS created_s,\n    MIN(timestamp_ms) AS seen_ms\n  FROM {DELTAS_VIEW}({})\n  WHERE {}\n  GROUP BY 1, 2, {SERIES}",
        label_set(),
        sql.with_lookback(),
        conditions.collect::<Vec<_>>().join("\n    AND ")
    );
    sql.verbatim_stage("creations", &select);
    let select = format!(
        "SELECT *, seen_ms > MIN(seen_ms) OVER (PARTITION BY born) OR created_s * 1000 >= {} AS is_new\n  FROM {}",
        sql.from, sql.last
    );
    sql.stage("starts", "A process is new if its creation time has changed, or lies in the range.", select);
    let select = format!(
        "SELECT born, timestamp_ms AS born_ms,
    ROW_NUMBER() OVER (PARTITION BY born, seen_ms ORDER BY abs(timestamp_ms - seen_ms), timestamp_ms) AS nearness
  FROM {} JOIN {samples} ON born = label_set
  WHERE is_new AND abs(timestamp_ms - seen_ms) <= {SCRAPE_SPREAD_MS}",
        sql.last
    );
    sql.stage("neighbours", "", select);
    sql.stage(
        "births",
        "The counter's sample of that scrape.",
        format!("SELECT DISTINCT born, born_ms\n  FROM {}\n  WHERE nearness = 1", sql.last),
    );
    sql.last.clone()
}
