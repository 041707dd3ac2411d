//! A query as Grafana saves it: one flat JSON object, of which each type of query reads its own fields.

use std::collections::BTreeMap;

use finelog_metric::{Aggregation, Basis, Function, MetricQuery};
use finelog_model::error::{Error, Result};
use finelog_model::labels::{Filter, compile_regex};
use finelog_model::notice::Notice;
use finelog_model::time::{Step, parse_duration};
use finelog_series::log::Reach;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use ts_rs::TS;

use super::filter::{NumberOrText, SavedFilter, read_filters};
use super::unused::unused_fields;
use crate::chart::Targets;
use crate::request::{
    Chart, ChartQuery, Format, LabelValuesQuery, LogsQuery, PromqlFormat, PromqlQuery, Query, SqlQuery, SummaryQuery,
};
use crate::summary::Measure;

/// How many lines of a log are given, unless the query says.
pub(super) const DEFAULT_LINES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub(super) enum QueryType {
    Metric,
    Sql,
    Chart,
    Summary,
    Logs,
    Promql,
    Diagnose,
    LabelValues,
    MetricNames,
}

/// The fields that all types of query share.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedEnvelope {
    #[ts(as = "Option<QueryType>")]
    query_type: Option<String>,
    filters: Option<Vec<SavedFilter>>,
    ad_hoc_filters: Option<Vec<SavedFilter>>,
    table: Option<String>,
    // The name of the variable whose query this is, if its choice is to stay among its options.
    #[expect(dead_code, reason = "only the frontend knows a variable's choice")]
    keep: Option<String>,
}

/// A whole metric query, or one of the tables in a SQL query's `with`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedMetric {
    metric: Option<String>,
    function: Option<Function>,
    aggregation: Option<Aggregation>,
    quantiles: Option<Vec<f64>>,
    #[ts(as = "Option<NumberOrText>")]
    threshold: Option<Value>,
    bounds: Option<bool>,
    basis: Option<Basis>,
    cumulative: Option<bool>,
    filters: Option<Vec<SavedFilter>>,
    group_by: Option<Vec<String>>,
    instant: Option<bool>,
    legend: Option<String>,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedSql {
    raw_sql: Option<String>,
    format: Option<Format>,
    legend: Option<String>,
    with: Option<BTreeMap<String, SavedMetric>>,
    origin: Option<SavedMetric>,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedChart {
    chart: Option<Chart>,
    baseline: Option<NumberOrText>,
    basis: Option<Basis>,
    instant: Option<bool>,
    #[ts(as = "Option<NumberOrText>")]
    first_token_limit: Option<Value>,
    #[ts(as = "Option<NumberOrText>")]
    per_token_limit: Option<Value>,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedSummary {
    group_by: Option<Vec<String>>,
    measures: Option<Vec<String>>,
    basis: Option<Basis>,
    baseline: Option<NumberOrText>,
}

#[derive(Deserialize, TS)]
#[ts(optional_fields)]
pub(super) struct SavedLogs {
    search: Option<NumberOrText>,
    regex: Option<NumberOrText>,
    #[ts(as = "Option<NumberOrText>")]
    limit: Option<Value>,
    before: Option<String>,
    after: Option<String>,
    volume: Option<bool>,
}

#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub(super) struct SavedPromql {
    expr: Option<String>,
    instant: Option<bool>,
    legend: Option<String>,
    result_format: Option<PromqlFormat>,
    min_step: Option<String>,
}

#[derive(Deserialize, TS)]
#[ts(optional_fields)]
pub(super) struct SavedLabelValues {
    key: Option<String>,
    metric: Option<String>,
}

/// Reads a query from its JSON text. Grafana can give the type beside the JSON, as `outer_type`, and not in it.
///
/// The notices warn of fields that nothing reads. They belong with the query's answer.
pub fn parse_query(json: &[u8], outer_type: &str) -> Result<(Query, Vec<Notice>)> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let mut json: Value = serde_json::from_slice(json)
        .map_err(|error| Error::invalid(format!("the query is not valid JSON: {error}")))?;
    if let Value::Object(fields) = &mut json {
        fields.entry("queryType").or_insert_with(|| outer_type.into());
    }
    let notices = unused_fields(&json);
    Ok((read_query(json)?, notices))
}

pub fn read_query(mut json: Value) -> Result<Query> {
    if !json.is_object() {
        return Err(Error::invalid("a query must be a JSON object"));
    }
    drop_nulls(&mut json);
    let envelope: SavedEnvelope = fields(&json)?;
    let (filters, ad_hoc_filters) = (read_filters(envelope.filters)?, read_filters(envelope.ad_hoc_filters)?);
    let all_filters = [&filters[..], &ad_hoc_filters].concat();
    let query = match query_type(envelope.query_type.as_deref(), &json)? {
        QueryType::Metric => Query::Metric(MetricQuery { filters: all_filters, ..read_metric(fields(&json)?)? }),
        QueryType::Sql => {
            let SavedSql { raw_sql, format, legend, with, origin } = fields(&json)?;
            let with = with.into_iter().flatten().map(|(name, input)| Ok((name, read_metric(input)?)));
            Query::Sql(SqlQuery {
                raw_sql: raw_sql.unwrap_or_default(),
                format: format.unwrap_or_default(),
                legend: legend.unwrap_or_default(),
                filters,
                ad_hoc_filters,
                with: with.collect::<Result<_>>()?,
                origin: origin.map(read_metric).transpose()?.map(Box::new),
            })
        }
        QueryType::Chart => {
            let SavedChart { chart, baseline, basis, instant, first_token_limit, per_token_limit } = fields(&json)?;
            let chart = chart
                .ok_or_else(|| Error::invalid("the query names no chart: set `chart`, for example to batch_size"))?;
            let selection =
                if chart == Chart::SinceStart { read_metric(fields(&json)?)? } else { MetricQuery::default() };
            let (basis, instant) = (basis.unwrap_or_default(), instant.unwrap_or_default());
            let selection = MetricQuery { filters: all_filters, basis, instant, ..selection };
            let targets = Targets {
                first_token: read_number("the limit on the first token, in seconds,", first_token_limit)?,
                per_token: read_number("the limit per token, in seconds,", per_token_limit)?,
            };
            Query::Chart(ChartQuery { chart, selection, baseline: baseline.map(String::from), targets })
        }
        QueryType::Summary => {
            let SavedSummary { group_by, measures, basis, baseline } = fields(&json)?;
            let (basis, baseline) = (basis.unwrap_or_default(), baseline.map(String::from));
            let mut query = SummaryQuery { basis, baseline, ..SummaryQuery::new(all_filters) };
            if let Some(keys) = group_by.filter(|keys| !keys.is_empty()) {
                query.group_by = keys.into_iter().filter(|key| !key.is_empty()).unique().collect();
            }
            if let Some(names) = measures.filter(|names| !names.is_empty()) {
                query.measures = names.iter().unique().map(|name| Measure::named(name)).try_collect()?;
            }
            Query::Summary(query)
        }
        QueryType::Logs => Query::Logs(read_logs(fields(&json)?, all_filters)?),
        QueryType::Promql => Query::Promql(read_promql(fields(&json)?, all_filters)?),
        QueryType::Diagnose => Query::Diagnose(all_filters),
        QueryType::LabelValues => {
            let SavedLabelValues { key, metric } = fields(&json)?;
            let (key, metric) = (key.unwrap_or_default(), metric.unwrap_or_default());
            Query::LabelValues(LabelValuesQuery { key, metric, filters: all_filters })
        }
        QueryType::MetricNames => Query::MetricNames(all_filters),
    };
    let reads_any_table =
        matches!(query, Query::Metric(_) | Query::Sql(_) | Query::LabelValues(_) | Query::MetricNames(_));
    Ok(match envelope.table.as_deref().map(str::trim).filter(|name| !name.is_empty() && reads_any_table) {
        Some(name) => Query::InTable(name.to_owned(), Box::new(query)),
        None => query,
    })
}

fn read_logs(saved: SavedLogs, filters: Vec<Filter>) -> Result<LogsQuery> {
    let given = |text: Option<NumberOrText>| text.map(String::from).filter(|text| !text.is_empty());
    let search = given(saved.search).map(|text| ("`search`", format!("(?i){}", regex::escape(&text))));
    let patterns = search.into_iter().chain(given(saved.regex).map(|pattern| ("`regex`", pattern)));
    let patterns = patterns.map(|(field, pattern)| compile_regex(&pattern).map_err(|error| error.within(field)));
    let limit = match read_number("the limit", saved.limit)? {
        None => DEFAULT_LINES,
        Some(limit) if limit >= 1.0 && limit.fract() == 0.0 => limit as usize,
        Some(limit) => return Err(Error::invalid(format!("the limit is {limit}: give a number of lines, 1 or more"))),
    };
    let reach = match [saved.before, saved.after].map(|id| id.filter(|id| !id.is_empty())) {
        [None, None] => Reach::Newest,
        [Some(id), None] => Reach::Before(id.parse()?),
        [None, Some(id)] => Reach::After(id.parse()?),
        _ => return Err(Error::invalid("the query has both `before` and `after`: keep one")),
    };
    Ok(LogsQuery { filters, patterns: patterns.try_collect()?, limit, reach, volume: saved.volume.unwrap_or_default() })
}

fn read_promql(saved: SavedPromql, filters: Vec<Filter>) -> Result<PromqlQuery> {
    let min_step = saved.min_step.filter(|text| !text.trim().is_empty());
    let min_step =
        min_step.map(|text| parse_duration(&text).and_then(Step::new).map_err(|error| error.within("`minStep`")));
    Ok(PromqlQuery {
        expr: saved.expr.unwrap_or_default(),
        instant: saved.instant.unwrap_or_default(),
        legend: saved.legend.unwrap_or_default(),
        format: saved.result_format.unwrap_or_default(),
        min_step: min_step.transpose()?,
        filters,
    })
}

/// A query that was written by hand can leave its type out. The frontend decides it in the same way, and
/// `tests/saved/query-types.json` holds both to the same examples.
fn query_type(named: Option<&str>, json: &Value) -> Result<QueryType> {
    match named.filter(|name| !name.is_empty()) {
        Some(name) => QueryType::deserialize(Value::from(name)).map_err(|_| {
            Error::invalid(format!(
                "unknown queryType `{name}`: use metric, sql, promql, chart, summary, logs, diagnose, label_values or metric_names"
            ))
        }),
        None if json.get("metric").is_some() => Ok(QueryType::Metric),
        None if json.get("rawSql").is_some() => Ok(QueryType::Sql),
        None if json.get("expr").is_some() => Ok(QueryType::Promql),
        None => Ok(QueryType::Metric),
    }
}

fn read_metric(saved: SavedMetric) -> Result<MetricQuery> {
    Ok(MetricQuery {
        metric: saved.metric.unwrap_or_default(),
        function: saved.function,
        aggregation: saved.aggregation,
        quantiles: saved.quantiles.unwrap_or_default(),
        threshold: read_number("the threshold", saved.threshold)?,
        bounds: saved.bounds.unwrap_or_default(),
        basis: saved.basis.unwrap_or_default(),
        cumulative: saved.cumulative.unwrap_or_default(),
        filters: read_filters(saved.filters)?,
        group_by: saved.group_by.unwrap_or_default(),
        instant: saved.instant.unwrap_or_default(),
        legend: saved.legend.unwrap_or_default(),
        skips_buckets: false,
    })
}

/// A number can come from a dashboard variable, whose value is text.
fn read_number(what: &str, value: Option<Value>) -> Result<Option<f64>> {
    let Some(value) = value.filter(|value| value.as_str().is_none_or(|text| !text.trim().is_empty())) else {
        return Ok(None);
    };
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite());
    number.map(Some).ok_or_else(|| Error::invalid(format!("{what} {value} is not a number")))
}

fn fields<'a, T: Deserialize<'a>>(json: &'a Value) -> Result<T> {
    T::deserialize(json).map_err(|error| Error::invalid(format!("invalid query: {error}")))
}

/// Editors save a cleared field as null, which means the same as leaving it out.
fn drop_nulls(json: &mut Value) {
    if let Value::Object(fields) = json {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
