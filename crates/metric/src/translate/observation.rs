//! The exact statistics of single observations as SQL.

use finelog_model::quote::double;

use super::histogram::{BOUNDS, le_label, wanted};
use super::writer::Writer;
use crate::plan::Statistic;

pub fn write(sql: &mut Writer<'_>, statistic: &Statistic) {
    match &sql.plan.requests {
        Some(rows) => sql.requests(rows),
        None => sql.samples(&sql.in_range(), &[&sql.step_of("timestamp_ms"), "value AS observed"], None),
    }
    match statistic {
        Statistic::Mean => average(sql, "observed"),
        Statistic::ShareBelow(threshold) => {
            average(sql, &format!("CASE WHEN observed <= {} THEN 1.0 ELSE 0.0 END", double(*threshold)))
        }
        Statistic::Quantiles { quantiles, bounds } => interpolate(sql, quantiles, *bounds),
        Statistic::Heatmap => heatmap(sql),
    }
}

fn average(sql: &mut Writer<'_>, of: &str) {
    let select = format!(
        "SELECT {}SUM({of}) AS amount, COUNT(*) AS number\n  FROM {}\n  {}",
        sql.by_step(),
        sql.last,
        sql.group_by_step(&[])
    );
    sql.stage("totals", "", select);
    sql.accumulate(&[], &["amount", "number"]);
    sql.stage("means", "", format!("SELECT {}amount / number AS value\n  FROM {}", sql.by_step(), sql.last));
}

fn interpolate(sql: &mut Writer<'_>, quantiles: &[f64], bounds: bool) {
    let by = sql.by_step();
    if let Some(step) = sql.step.as_ref().filter(|_| sql.plan.cumulative) {
        let select = format!(
            "SELECT {}unnest(range(step_ms, {}, {step})) AS later_ms, observed\n  FROM {}",
            sql.by(),
            sql.to,
            sql.last
        );
        sql.stage("repeated", "An observation counts in every later step too.", select);
        sql.stage("accumulated", "", format!("SELECT {}later_ms AS step_ms, observed\n  FROM {}", sql.by(), sql.last));
    }
    let select = format!(
        "SELECT *, CAST(ROW_NUMBER() {} AS DOUBLE) - 1 AS place,\n    COUNT(*) {} - 1 AS last_place\n  FROM {}",
        sql.over(true, &[], "observed"),
        sql.over(true, &[], ""),
        sql.last
    );
    sql.stage("ranked", "", select);
    let select = format!(
        "SELECT {by}quantile, SUM(observed * (1 - abs(place - q * last_place))) AS value
  FROM {} CROSS JOIN {}
  WHERE abs(place - q * last_place) < 1
  {}",
        sql.last,
        wanted(quantiles),
        sql.group_by_step(&["quantile"])
    );
    sql.stage("quantiles", "Between the two observations around the quantile's place.", select);
    if bounds {
        sql.stage(
            "bounded",
            "An exact value is its own bounds.",
            format!("SELECT *\n  FROM {} CROSS JOIN {BOUNDS}", sql.last),
        );
    }
}

fn heatmap(sql: &mut Writer<'_>) {
    let select = format!(
        "SELECT {}CASE WHEN observed > 0 THEN power(2.0, ceil(log2(observed))) ELSE 0.0 END AS upper_bound\n  FROM {}",
        sql.by_step(),
        sql.last
    );
    sql.stage("bucketed", "Observations have no buckets of their own, so they go into powers of two.", select);
    let select = format!(
        "SELECT {}upper_bound, COUNT(*) AS value\n  FROM {}\n  {}",
        sql.by_step(),
        sql.last,
        sql.group_by_step(&["upper_bound"])
    );
    sql.stage("totals", "", select);
    sql.accumulate(&["upper_bound"], &["value"]);
    sql.stage("cells", "", format!("SELECT *, {} AS le_label\n  FROM {}", le_label("upper_bound"), sql.last));
}
