//! A data source's resources: the lists that the editors suggest from, and a query's SQL.

use finelog_engine::promql::{self, Listing, SeriesSelector};
use finelog_engine::saved::{SavedFilter, read_filters, read_query};
use finelog_engine::{Datasource, LabelValuesQuery, MACROS, Request, Vocabulary};
use finelog_model::error::{Error, Result};
use finelog_model::time::{Step, TimeRange};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Call {
    from: Option<i64>,
    to: Option<i64>,
    interval_ms: Option<i64>,
    table: Option<String>,
    metric: Option<String>,
    key: Option<String>,
    r#match: Option<String>,
    filters: Option<Vec<SavedFilter>>,
    query: Value,
}

/// The HTTP status and the body of the answer to a call.
pub async fn answer(source: &Datasource, path: &str, body: &[u8]) -> (u16, Value) {
    match route(source, path.trim_matches('/'), body).await {
        Ok(Some(found)) => (200, found),
        Ok(None) => (404, json!({ "message": format!("there is no resource {path}") })),
        Err(error) => failure(&error),
    }
}

async fn route(source: &Datasource, path: &str, body: &[u8]) -> Result<Option<Value>> {
    let call: Call = match body {
        [] => Call::default(),
        body => serde_json::from_slice(body).map_err(|error| Error::invalid(format!("invalid request: {error}")))?,
    };
    let range = TimeRange::new(call.from.unwrap_or(TimeRange::ALL.from()), call.to.unwrap_or(TimeRange::ALL.to()))?;
    let (key, metric, filters) =
        (call.key.unwrap_or_default(), call.metric.unwrap_or_default(), read_filters(call.filters)?);
    let (table, mut labels) = (call.table.unwrap_or_default(), LabelValuesQuery { key, metric, filters });
    let listing = || {
        let selector = call.r#match.as_deref().filter(|text| !text.trim().is_empty()).map(SeriesSelector::parse);
        Ok::<_, Error>(Listing {
            selectors: selector.into_iter().collect::<Result<_>>()?,
            filters: labels.filters.clone(),
            range,
        })
    };
    Ok(Some(match path {
        "promql/metrics" => json!(source.promql_families(listing()?, true).await?),
        "promql/labels" => json!(source.promql_label_keys(listing()?).await?),
        "promql/label-values" => json!(source.promql_label_values(&labels.key, listing()?).await?),
        "promql/functions" => {
            promql::signatures().map(|(name, signature)| json!({ "name": name, "signature": signature })).collect()
        }
        "tables" => json!(source.telemetry_tables().await?),
        "metrics" => json!(source.metrics(&table, &labels.filters, range).await?),
        "labels" => json!(source.label_keys(&table, &labels, range).await?),
        "label-values" => {
            // The filter being edited would leave only the value that it has now.
            labels.filters.retain(|filter| filter.key != labels.key);
            json!(source.label_values(&table, &labels, range).await?)
        }
        "schema" => schema(source).await?,
        "sql" => {
            let step = call.interval_ms.filter(|ms| *ms > 0).map_or(Ok(Step::MINUTE), Step::new)?;
            json!(source.explain(&Request { query: read_query(call.query)?, range, step }).await?)
        }
        _ => return Ok(None),
    }))
}

async fn schema(source: &Datasource) -> Result<Value> {
    let Vocabulary { tables, functions } = source.vocabulary().await?;
    let tables = tables.iter().map(|(name, schema)| {
        let columns = schema
            .fields()
            .iter()
            .map(|field| json!({ "name": field.name(), "type": field.data_type().to_string().replace("View", "") }));
        json!({ "name": name, "columns": columns.collect::<Value>() })
    });
    Ok(json!({ "tables": tables.collect::<Value>(), "functions": functions, "macros": MACROS }))
}
