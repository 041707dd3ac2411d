//! The flags that spell a simple metric query without JSON.

use finelog_model::error::{Error, Result};
use serde_json::{Value, json};

/// Each comes before any other that it begins with.
const OPERATORS: [&str; 8] = ["!=", "=~", "!~", "<=", ">=", "=", "<", ">"];

/// clap waives `requires` beside these, since they rule out `--metric`.
const OTHER_KINDS: [&str; 3] = ["promql", "query", "sql"];

#[derive(Debug, clap::Args)]
pub struct MetricFlags {
    /// A metric, such as generation_tokens_total
    #[arg(long, value_name = "NAME", group = "series")]
    metric: Option<String>,
    /// rate, increase, total, lifetime, avg, min, max, last, quantile, mean, share_below or heatmap [default: rate, avg or
    /// quantile, by the metric's type]
    #[arg(long, value_name = "NAME", requires = "metric", conflicts_with_all = OTHER_KINDS)]
    function: Option<String>,
    /// Give a line for each value of this label
    #[arg(long, value_name = "KEY", value_delimiter = ',', requires = "metric", conflicts_with_all = OTHER_KINDS)]
    by: Vec<String>,
    /// Keep only the series that pass, as in job_id=/a. The others are != =~ !~ < <= > >=
    #[arg(long = "where", value_name = "KEY=VALUE", requires = "metric", conflicts_with_all = OTHER_KINDS)]
    filters: Vec<String>,
    /// For quantile: a number from 0 to 1 [default: 0.5,0.9,0.99]
    #[arg(long, value_name = "Q", value_delimiter = ',', requires = "metric", conflicts_with_all = OTHER_KINDS)]
    quantile: Vec<f64>,
    /// For share_below: the limit, in the metric's unit
    #[arg(long, value_name = "NUMBER", requires = "metric", conflicts_with_all = OTHER_KINDS)]
    threshold: Option<String>,
    /// For a histogram of requests: buckets, requests or auto [default: auto, which is exact where requests cover it]
    #[arg(long, value_name = "NAME", requires = "metric", conflicts_with_all = OTHER_KINDS)]
    basis: Option<String>,
}

impl MetricFlags {
    /// The query as a panel would save it, if a metric is named.
    pub fn to_json(&self, instant: bool) -> Result<Option<Value>> {
        let Self { metric: Some(metric), function, by, filters, quantile, threshold, basis } = self else {
            return Ok(None);
        };
        let filters = filters.iter().map(|text| filter(text)).collect::<Result<Value>>()?;
        Ok(Some(json!({
            "metric": metric, "function": function, "groupBy": by, "filters": filters, "quantiles": quantile,
            "threshold": threshold, "basis": basis, "instant": instant,
        })))
    }
}

fn filter(text: &str) -> Result<Value> {
    let parts = text.find(['=', '!', '<', '>']).map(|position| text.split_at(position));
    let filter = parts.and_then(|(key, rest)| {
        let (operator, value) = OPERATORS.iter().find_map(|operator| Some((operator, rest.strip_prefix(operator)?)))?;
        Some(json!({ "key": key.trim(), "operator": operator, "value": value.trim() }))
    });
    filter.ok_or_else(|| Error::invalid(format!("--where {text}: write KEY=VALUE, such as job_id=/eval/main")))
}
