//! `CallResource`: the lists that the editors suggest from, and a query's SQL.

use finelog_engine::saved::{SavedFilter, read_filters, read_query};
use finelog_engine::{Datasource, LabelValuesQuery, MACROS, Request, Vocabulary};
use finelog_model::error::{Error, Result};
use finelog_model::time::{Step, TimeRange};
use futures::stream::{self, BoxStream, StreamExt};
use grafana_plugin_sdk::pluginv2::resource_server::Resource;
use grafana_plugin_sdk::pluginv2::{CallResourceRequest, CallResourceResponse, StringList};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Response, Status};

use super::{Plugin, status};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Call {
    from: Option<i64>,
    to: Option<i64>,
    interval_ms: Option<i64>,
    table: Option<String>,
    metric: Option<String>,
    key: Option<String>,
    filters: Option<Vec<SavedFilter>>,
    query: Value,
}

#[tonic::async_trait]
impl Resource for Plugin {
    type CallResourceStream = BoxStream<'static, Result<CallResourceResponse, Status>>;

    async fn call_resource(
        &self,
        request: tonic::Request<CallResourceRequest>,
    ) -> Result<Response<Self::CallResourceStream>, Status> {
        let CallResourceRequest { plugin_context, path, body, .. } = request.into_inner();
        let outcome = async { route(&*self.instances.get(plugin_context).await?, path.trim_matches('/'), &body).await };
        let (code, body) = match outcome.await {
            Ok(Some(body)) => (200, body),
            Ok(None) => (404, json!({ "message": format!("there is no resource {path}") })),
            Err(error) => (status(&error), json!({ "message": error.to_string() })),
        };
        let headers = [("Content-Type".to_owned(), StringList { values: vec!["application/json".into()] })].into();
        Ok(Response::new(
            stream::iter([Ok(CallResourceResponse { code, headers, body: body.to_string().into() })]).boxed(),
        ))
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
    Ok(Some(match path {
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
