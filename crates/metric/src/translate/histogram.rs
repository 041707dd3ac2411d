//! The statistics of a histogram's snapshots as SQL.

use finelog_model::quote::{INFINITY, double, literal};
use itertools::Itertools;

use super::writer::{SERIES, Writer};
use crate::plan::Statistic;

pub fn write(sql: &mut Writer<'_>, statistic: &Statistic) {
    match statistic {
        Statistic::Mean => mean(sql),
        Statistic::Quantiles { quantiles, bounds } => {
            buckets(sql);
            interpolate(sql, quantiles, *bounds);
        }
        Statistic::ShareBelow(threshold) => {
            buckets(sql);
            share_below(sql, &double(*threshold));
        }
        Statistic::Heatmap => {
            buckets(sql);
            let select = format!(
                "SELECT *, {} AS le_label,\n    at_or_below - below AS value\n  FROM {}",
                le_label("upper_bound"),
                sql.last
            );
            sql.stage("cells", "", select);
        }
    }
}

pub fn le_label(bound: &str) -> String {
    format!(
        "CASE WHEN {bound} = {INFINITY} THEN '+Inf'\n      ELSE regexp_replace(CAST({bound} AS VARCHAR), '[.]0$', '') END"
    )
}

/// A table of the quantiles as a label and as the number `q`.
pub fn wanted(quantiles: &[f64]) -> String {
    let rows = quantiles.iter().map(|quantile| format!("({}, {})", literal(&quantile.to_string()), double(*quantile)));
    format!("(VALUES {}) AS wanted(quantile, q)", rows.format(", "))
}

/// A table that triples each row, for an estimate and its two bounds.
pub const BOUNDS: &str = "(VALUES (''), ('lower'), ('upper')) AS sides(bound)";

fn mean(sql: &mut Writer<'_>) {
    let step = sql.step_of("timestamp_ms");
    sql.samples(
        &sql.in_range(),
        &[&step, "timestamp_ms, ends_with(name, '_sum') AS is_sum, delta", SERIES],
        Some("delta IS NOT NULL"),
    );
    let select = format!(
        "SELECT {}SUM(CASE WHEN is_sum THEN delta END) AS scrape_sum,
    SUM(CASE WHEN NOT is_sum THEN delta END) AS scrape_count
  FROM {}
  {}
  HAVING COUNT(*) = 2",
        sql.by_step(),
        sql.last,
        sql.group_by_step(&["timestamp_ms", SERIES])
    );
    sql.stage("scrapes", "A sum counts only together with its count.", select);
    let select = format!(
        "SELECT {}SUM(scrape_sum) AS amount, SUM(scrape_count) AS observed\n  FROM {}\n  {}",
        sql.by_step(),
        sql.last,
        sql.group_by_step(&[])
    );
    sql.stage("totals", "", select);
    sql.accumulate(&[], &["amount", "observed"]);
    sql.stage(
        "means",
        "",
        format!("SELECT {}amount / observed AS value\n  FROM {}\n  WHERE observed > 0", sql.by_step(), sql.last),
    );
}

/// For each step with observations, each bucket's edges and the counts up to them.
fn buckets(sql: &mut Writer<'_>) {
    let by = sql.by_step();
    sql.samples(&sql.in_range(), &[&sql.step_of("timestamp_ms"), "le, delta"], Some("delta IS NOT NULL"));
    let select = format!(
        "SELECT {by}le, SUM(delta) AS observed, COUNT(*) AS scrapes\n  FROM {}\n  {}",
        sql.last,
        sql.group_by_step(&["le"])
    );
    sql.stage("totals", "", select);
    let select = format!("SELECT *, SUM(scrapes) {} AS coverage\n  FROM {}", sql.over(false, &["le"], ""), sql.last);
    sql.stage("covered", "", select);
    let group = sql.over(false, &[], "");
    let select = format!(
        "SELECT *, coverage = MAX(coverage) {group} AS is_shared,\n    MIN(coverage) {group} < MAX(coverage) {group} AS is_mixed\n  FROM {}",
        sql.last
    );
    sql.stage("compared", "", select);
    let select = format!("SELECT {by}le, is_mixed, observed\n  FROM {}\n  WHERE is_shared", sql.last);
    sql.stage("shared", "Only the bounds that every scrape has can be added up.", select);
    sql.accumulate(&["le", "is_mixed"], &["observed"]);
    let upward = sql.over(true, &[], "le");
    let select = format!(
        "SELECT {by}le, is_mixed, MAX(observed) {upward} AS at_or_below,\n    MAX(observed) {} AS total\n  FROM {}",
        sql.over(true, &[], ""),
        sql.last
    );
    sql.stage("rising", "", select);
    let select = format!(
        "SELECT {by}is_mixed, LAG(le) {upward} AS lower_bound, le AS upper_bound,
    COALESCE(LAG(at_or_below) {upward}, 0) AS below, at_or_below, total
  FROM {}
  WHERE total > 0",
        sql.last
    );
    sql.stage("buckets", "", select);
}

fn interpolate(sql: &mut Writer<'_>, quantiles: &[f64], bounds: bool) {
    let select = format!(
        "SELECT {}quantile, is_mixed, lower_bound, upper_bound,
    CASE WHEN upper_bound = {INFINITY} THEN lower_bound
      WHEN lower_bound IS NULL AND upper_bound <= 0 THEN upper_bound
      ELSE COALESCE(lower_bound, 0)
        + (upper_bound - COALESCE(lower_bound, 0)) * ((q * total - below) / (at_or_below - below))
    END AS {}
  FROM {} CROSS JOIN {}
  WHERE at_or_below > below AND at_or_below >= q * total AND (below < q * total OR below = 0)",
        sql.by_step(),
        if bounds { "estimate" } else { "value" },
        sql.last,
        wanted(quantiles)
    );
    sql.stage("quantiles", "Interpolated within the bucket, as Prometheus's histogram_quantile does.", select);
    if bounds {
        let select = format!(
            "SELECT *, CASE WHEN bound = '' THEN estimate
      WHEN bound = 'upper' THEN NULLIF(upper_bound, {INFINITY})
      WHEN upper_bound > 0 THEN COALESCE(lower_bound, 0) ELSE lower_bound END AS value
  FROM {} CROSS JOIN {BOUNDS}",
            sql.last
        );
        sql.stage("bounded", "", select);
    }
}

fn share_below(sql: &mut Writer<'_>, threshold: &str) {
    let select = format!(
        "SELECT *, CASE WHEN upper_bound = {threshold} THEN at_or_below
      WHEN upper_bound = {INFINITY} OR {threshold} <= COALESCE(lower_bound, 0) THEN below
      ELSE below + (at_or_below - below)
        * (({threshold} - COALESCE(lower_bound, 0)) / (upper_bound - COALESCE(lower_bound, 0)))
    END / total AS value
  FROM {}
  WHERE {threshold} <= upper_bound AND COALESCE(lower_bound < {threshold}, upper_bound < {INFINITY})",
        sql.last
    );
    sql.stage("shares", "Exact at a bucket's bound, and interpolated between two.", select);
}
