//! `telemetry_deltas` in plain SQL: the specification, and what servers and workers run.
//!
//! It uses only what DataFusion 53.1 and Finelog's functions offer. Filters cannot pass through its
//! windows, so the text is made for each query, with the names and labels in its first scan.
//! `scrape.rs` in the crate `series` gives the reasons for how a histogram's scrapes are found.

use std::collections::BTreeSet;

use finelog_model::label_sql::{self, Columns, is_sample};
use finelog_model::labels::Filter;
use finelog_model::names;
use finelog_model::quote::{INFINITY, integer, literal, one_of};
use finelog_model::series::{PRODUCER_PATTERN, varies_within_producer};
use finelog_model::time::{SCRAPE_SPREAD_MS, TimeRange};
use finelog_series::begins_burst_sql;
use finelog_vllm::spelling::{self, BARE_AGE, PREFIXES, RAY_PREFIX, RENAMED_AGE, RENAMES};
use itertools::Itertools;

/// The view's rows for a range. It may have rows outside `names` and `filters`, but lacks none inside.
pub struct PlainDeltas<'a> {
    /// The SQL of the relation that holds the stored rows.
    pub rows: &'a str,
    pub range: TimeRange,
    pub lookback_ms: i64,
    /// Canonical names. `None` means all.
    pub names: Option<&'a BTreeSet<String>>,
    pub filters: &'a [Filter],
}

const SERIES: &str = "origin_cluster, service, resource_attributes_json";
const ENDS_IN_SUM: &str = "ends_with(name, '_sum')";

impl PlainDeltas<'_> {
    pub fn sql(&self) -> String {
        let names = self.names.map(names::with_siblings);
        let has_histograms = names.as_ref().is_none_or(|names| names.iter().any(|name| names::family(name) != name));
        let scrapes = if has_histograms { scrapes() } else { single_samples() };
        let stages = [self.stored(names.as_ref()), canonical(names.as_ref()), deduplicated(), scrapes, differenced()];
        format!("WITH {}\n{}", stages.join(",\n"), self.output())
    }

    fn stored(&self, names: Option<&BTreeSet<String>>) -> String {
        let scan = self.range.scan(self.lookback_ms);
        let mut conditions = vec![
            format!("timestamp_ms >= {} AND timestamp_ms < {}", integer(scan.from()), integer(scan.to())),
            is_sample(),
        ];
        conditions
            .extend(names.map(|names| one_of("name", names.iter().flat_map(|name| spelling::stored_names(name)))));
        let early = self.filters.iter().filter(|filter| !varies_within_producer(&filter.key));
        conditions.extend(label_sql::conditions(early, Columns::Stored));
        let by_prefix = |then: fn(usize, &str) -> String| {
            let when =
                |(index, prefix)| format!("WHEN starts_with(name, {}) THEN {}", literal(prefix), then(index, prefix));
            PREFIXES.into_iter().enumerate().map(when).join("\n      ")
        };
        format!(
            "deltas_stored AS (
  SELECT timestamp_ms, seq, batch_id, record_index, kind, value, COALESCE(service, '') AS service,
    COALESCE(resource_attributes_json, '') AS resource_attributes_json, COALESCE(attributes_json, '') AS attributes_json,
    {} AS origin_cluster,
    CASE {} ELSE name END AS unprefixed,
    CASE {} ELSE 0 END AS prefix_age,
    starts_with(name, {}) AS through_ray,
    json_get(attributes_json, 'le') AS le_text
  FROM {}
  WHERE {})",
            label_sql::value("cluster", Columns::Stored),
            by_prefix(|_, prefix| format!("substr(name, {})", prefix.len() + 1)),
            by_prefix(|index, _| (index + 1).to_string()),
            literal(RAY_PREFIX),
            self.rows,
            conditions.join("\n    AND ")
        )
    }

    fn output(&self) -> String {
        format!(
            "SELECT timestamp_ms, previous_timestamp_ms, value, delta, increment, name, le, sample_type,
  origin_cluster, \"cluster\", service, {} AS job_id,
  {} AS replica,
  resource_attributes_json, attributes_json
FROM (
  SELECT scrape_ms AS timestamp_ms, CASE WHEN is_whole THEN previous_ms END AS previous_timestamp_ms, value,
    CASE WHEN sample_type = 'delta' THEN value
      WHEN is_total AND is_whole AND NOT is_fresh THEN value - previous_value END AS delta,
    CASE WHEN sample_type = 'delta' OR (is_total AND is_whole AND is_fresh) THEN value
      WHEN is_total AND is_whole THEN value - previous_value END AS increment,
    name, le, sample_type, origin_cluster AS \"cluster\", {SERIES}, attributes_json
  FROM deltas_judged
  WHERE scrape_ms >= {} AND scrape_ms < {}) AS deltas_in_range",
            label_sql::json("job_id"),
            label_sql::value("replica", Columns::Stored),
            integer(self.range.from()),
            integer(self.range.to())
        )
    }
}

/// Gives each row its canonical name, its type and its producer.
fn canonical(names: Option<&BTreeSet<String>>) -> String {
    let renames = RENAMES.iter().map(|(old, new)| {
        format!(
            "WHEN starts_with(unprefixed, {}) THEN {} || substr(unprefixed, {})",
            literal(old),
            literal(new),
            old.len() + 1
        )
    });
    let wanted = |bare: &&str| names.is_none_or(|names| names.contains(&format!("{bare}_total")));
    format!(
        "deltas_renamed AS (
  SELECT *, CASE {} ELSE unprefixed END AS renamed,
    CASE WHEN ends_with(unprefixed, '_bucket') AND NOT isnan(TRY_CAST(le_text AS DOUBLE))
      THEN TRY_CAST(le_text AS DOUBLE) END AS upper_bound
  FROM deltas_stored),
deltas_spelled AS (
  SELECT *, through_ray AND prefix_age > 0 AND {} AS is_bare_counter,
    COALESCE(json_get(attributes_json, 'source_temporality'), '') = 'cumulative_snapshot' AS is_tagged,
    (upper_bound IS NOT NULL OR ends_with(renamed, '_count') OR ends_with(renamed, '_sum'))
      AND COALESCE(json_get(attributes_json, 'source_kind'), 'histogram') IN ('histogram', 'summary') AS is_component
  FROM deltas_renamed),
deltas_typed AS (
  SELECT timestamp_ms, seq, batch_id, record_index, value, {SERIES}, attributes_json, le_text,
    CASE WHEN is_bare_counter THEN renamed || '_total' ELSE renamed END AS name,
    prefix_age + CASE WHEN is_bare_counter THEN {BARE_AGE} ELSE 0 END
      + CASE WHEN renamed <> unprefixed THEN {RENAMED_AGE} ELSE 0 END AS age,
    CASE WHEN is_tagged AND is_component THEN 'component' WHEN is_tagged OR is_bare_counter THEN 'counter'
      WHEN kind = 'counter' THEN 'delta' WHEN kind = 'histogram' THEN 'observation' ELSE 'gauge' END AS sample_type,
    CASE WHEN is_tagged AND is_component THEN upper_bound END AS le
  FROM deltas_spelled),
deltas_produced AS (
  SELECT *, concat_ws(chr(10),
      CASE WHEN sample_type = 'component' THEN regexp_replace(name, '_(bucket|count|sum)$', '') ELSE name END,
      sample_type, {SERIES},
      rtrim(regexp_replace(',' || substr(attributes_json, 2), {}, '', 'g'), ',}}'),
      CASE WHEN le IS NULL THEN COALESCE(le_text, '') ELSE '' END) AS producer
  FROM deltas_typed)",
        renames.format("\n      "),
        one_of("renamed", spelling::bare_counters().filter(wanted)),
        literal(PRODUCER_PATTERN)
    )
}

/// Keeps a producer's newest spelling, and one of each repeated delivery. An occurrence without ids repeats no other.
fn deduplicated() -> String {
    let if_occurrence = |column: &str| format!("CASE WHEN sample_type IN ('delta', 'observation') THEN {column} END");
    format!(
        "deltas_aged AS (
  SELECT *, age = MIN(age) OVER (PARTITION BY producer) AS is_newest,
    ROW_NUMBER() OVER (PARTITION BY producer) AS nth_row
  FROM deltas_produced),
deltas_spanned AS (
  SELECT *, MIN(CASE WHEN is_newest THEN timestamp_ms END) OVER (PARTITION BY producer) AS newest_from_ms,
    MAX(CASE WHEN is_newest THEN timestamp_ms END) OVER (PARTITION BY producer) AS newest_to_ms
  FROM deltas_aged),
deltas_samples AS (
  SELECT producer, name, le, timestamp_ms, sample_type, {SERIES},
    MIN(attributes_json) AS spelled_attributes, MAX(value) AS value, MIN(seq) AS seq
  FROM deltas_spanned
  WHERE is_newest OR timestamp_ms < newest_from_ms - {SCRAPE_SPREAD_MS} OR timestamp_ms > newest_to_ms + {SCRAPE_SPREAD_MS}
  GROUP BY producer, name, le, timestamp_ms, sample_type, {SERIES},
    {},
    {},
    {},
    {})",
        if_occurrence("batch_id"),
        if_occurrence("COALESCE(record_index, deltas_spanned.seq)"),
        if_occurrence("CASE WHEN COALESCE(record_index, deltas_spanned.seq) IS NULL THEN nth_row END"),
        if_occurrence("deltas_spanned.value")
    )
}

/// Without histograms, each sample is a scrape of its own.
fn single_samples() -> String {
    "deltas_scraped AS (
  SELECT *, timestamp_ms AS scrape_ms, 0 AS life, 1 AS components, TRUE AS is_whole FROM deltas_samples)"
        .into()
}

/// Gives a histogram's rows the time of their scrape, and tells whether that scrape is whole.
fn scrapes() -> String {
    let new_burst = begins_burst_sql("prior_ms");
    format!(
        "deltas_paced AS (
  SELECT *, LAG(timestamp_ms) OVER (PARTITION BY producer, name, le ORDER BY timestamp_ms) AS prior_ms,
    LAG(value) OVER (PARTITION BY producer, name, le ORDER BY timestamp_ms) AS prior_value
  FROM deltas_samples),
deltas_paused AS (
  SELECT *, timestamp_ms - LAG(timestamp_ms) OVER (
      PARTITION BY producer ORDER BY timestamp_ms, prior_ms DESC NULLS LAST) AS pause_ms
  FROM deltas_paced),
deltas_bursts AS (
  SELECT *, SUM(CASE WHEN {new_burst} THEN 1 ELSE 0 END)
      OVER (PARTITION BY producer ORDER BY timestamp_ms) AS burst
  FROM deltas_paused),
deltas_counted AS (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY producer, burst, name, le ORDER BY timestamp_ms) AS nth FROM deltas_bursts),
deltas_numbered AS (
  SELECT *, MAX(nth) OVER (PARTITION BY producer, burst ORDER BY timestamp_ms) AS scrape FROM deltas_counted),
deltas_timed AS (
  SELECT *,
    CASE WHEN sample_type = 'component' THEN MIN(timestamp_ms) OVER (PARTITION BY producer, burst, scrape)
      ELSE timestamp_ms END AS scrape_ms,
    COUNT(*) OVER (PARTITION BY producer, burst, scrape) AS scrape_rows,
    MAX(prior_ms) OVER (PARTITION BY producer, burst, scrape) AS latest_prior_ms,
    COUNT(le) OVER (PARTITION BY producer, burst, scrape) AS buckets,
    COUNT(CASE WHEN prior_ms IS NULL THEN le END) OVER (PARTITION BY producer, burst, scrape) AS new_buckets,
    COALESCE(MAX(le) OVER (PARTITION BY producer, burst, scrape) = {INFINITY}, FALSE) AS has_top
  FROM deltas_numbered),
deltas_rebounded AS (
  SELECT *, has_top AND new_buckets > 0
      AND (ROW_NUMBER() OVER (PARTITION BY producer, name, le, has_top ORDER BY timestamp_ms) > 2
        OR LAG(buckets) OVER (PARTITION BY producer, name, le, has_top ORDER BY timestamp_ms) + new_buckets > buckets)
      AS has_new_bounds
  FROM deltas_timed),
deltas_lived AS (
  SELECT *, SUM(CASE WHEN sample_type = 'component' AND ends_with(name, '_count')
        AND (value < prior_value OR has_new_bounds) THEN 1 ELSE 0 END)
      OVER (PARTITION BY producer ORDER BY scrape_ms) AS life
  FROM deltas_rebounded),
deltas_ranked AS (
  SELECT *, DENSE_RANK() OVER (PARTITION BY producer, life ORDER BY name, le) AS component FROM deltas_lived),
deltas_laid_out AS (
  SELECT *, CAST(MAX(component) OVER (PARTITION BY producer, life) AS BIGINT) AS components,
    MAX(le) OVER (PARTITION BY producer, life) AS top_bound
  FROM deltas_ranked),
deltas_scraped AS (
  SELECT producer, name, le, sample_type, {SERIES}, spelled_attributes, value, seq, scrape_ms, life, components,
    sample_type <> 'component' OR (scrape_rows = components AND COALESCE(latest_prior_ms < scrape_ms, TRUE)
      AND (top_bound IS NULL OR top_bound = {INFINITY})) AS is_whole
  FROM deltas_laid_out)"
    )
}

/// Compares each sample with the one in the last whole scrape. A fall anywhere resets the scrape.
fn differenced() -> String {
    let previous = "OVER (PARTITION BY producer, name, le, is_whole ORDER BY scrape_ms, seq, value)";
    format!(
        "deltas_compared AS (
  SELECT *, MIN(spelled_attributes) OVER (PARTITION BY producer, name, le) AS attributes_json,
    LAG(scrape_ms) {previous} AS previous_ms,
    LAG(value) {previous} AS previous_value,
    LAG(life) {previous} AS previous_life
  FROM deltas_scraped),
deltas_judged AS (
  SELECT *, sample_type IN ('counter', 'component') AS is_total,
    MAX(CASE WHEN previous_life IS NULL OR previous_life <> life
        OR (value < previous_value AND (components = 1 OR NOT {ENDS_IN_SUM})) THEN 1 ELSE 0 END)
      OVER (PARTITION BY producer, scrape_ms) = 1 AS is_fresh
  FROM deltas_compared)"
    )
}
