//! A query as Grafana saves it. Every field here is a promise to saved dashboards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::labels::Filter;

#[derive(Debug, Clone)]
pub enum Query {
    Metric(MetricQuery),
    Sql(SqlQuery),
    Diagnose(Vec<Filter>),
    LabelValues(LabelValuesQuery),
    MetricNames(Vec<Filter>),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MetricQuery {
    pub metric: String,
    pub function: Option<Function>,
    pub aggregation: Option<Aggregation>,
    pub quantiles: Vec<f64>,
    #[serde(deserialize_with = "number_or_text")]
    pub threshold: Option<f64>,
    pub bounds: bool,
    pub cumulative: bool,
    pub filters: Vec<Filter>,
    pub group_by: Vec<String>,
    pub instant: bool,
    pub legend: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SqlQuery {
    pub raw_sql: String,
    pub format: Format,
    pub legend: String,
    pub filters: Vec<Filter>,
    pub ad_hoc_filters: Vec<Filter>,
    /// Metric queries that the SQL reads as tables.
    pub with: BTreeMap<String, MetricQuery>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct LabelValuesQuery {
    pub key: String,
    pub metric: String,
    pub filters: Vec<Filter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Rate,
    Increase,
    Lifetime,
    Avg,
    Min,
    Max,
    Last,
    Quantile,
    Mean,
    ShareBelow,
    Heatmap,
}

/// How gauges are combined across series.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregation {
    Sum,
    Avg,
    Min,
    Max,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Table,
    TimeSeries,
}

impl std::fmt::Display for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The fields that all query types share.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope {
    query_type: String,
    filters: Vec<Filter>,
    ad_hoc_filters: Vec<Filter>,
}

impl Query {
    /// Grafana can give the type beside the JSON, as `outer_type`, and not in it.
    pub fn parse(json: &[u8], outer_type: &str) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let mut json: Value = serde_json::from_slice(json)
            .map_err(|error| Error::invalid(format!("the query is not valid JSON: {error}")))?;
        if let Value::Object(fields) = &mut json {
            fields.entry("queryType").or_insert_with(|| outer_type.into());
        }
        Self::from_json(json)
    }

    pub fn from_json(mut json: Value) -> Result<Self> {
        if !json.is_object() {
            return Err(Error::invalid("a query must be a JSON object"));
        }
        drop_nulls(&mut json);
        let Envelope { query_type, mut filters, ad_hoc_filters } = read(&json)?;
        filters.extend(ad_hoc_filters);
        match query_type.as_str() {
            "sql" => read(&json).map(Self::Sql),
            "" if json.get("rawSql").is_some() && json.get("metric").is_none() => read(&json).map(Self::Sql),
            "metric" | "" => Ok(Self::Metric(MetricQuery { filters, ..read(&json)? })),
            "diagnose" => Ok(Self::Diagnose(filters)),
            "label_values" => Ok(Self::LabelValues(LabelValuesQuery { filters, ..read(&json)? })),
            "metric_names" => Ok(Self::MetricNames(filters)),
            other => Err(Error::invalid(format!(
                "unknown queryType `{other}`: use metric, sql, diagnose, label_values or metric_names"
            ))),
        }
    }
}

fn read<'a, T: Deserialize<'a>>(json: &'a Value) -> Result<T> {
    T::deserialize(json).map_err(|error| Error::invalid(format!("invalid query: {error}")))
}

/// A dashboard variable's value is text.
fn number_or_text<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<f64>, D::Error> {
    let value = Value::deserialize(field)?;
    if value.as_str().is_some_and(|text| text.trim().is_empty()) {
        return Ok(None);
    }
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite());
    number.map(Some).ok_or_else(|| serde::de::Error::custom(format!("the threshold {value} is not a number")))
}

/// Editors save a cleared field as null, which means the same as leaving it out.
fn drop_nulls(json: &mut Value) {
    if let Value::Object(fields) = json {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
