//! The calls that list series, labels and families.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use finelog_engine::promql::Listing;
use finelog_model::error::{Error, Result};
use serde_json::{Map, json};

use super::parameters::Parameters;
use super::reply::{Json, Remarks, Reply};
use super::{Source, aside, label_name, samples};
use crate::http::failure::Failure;

pub async fn series(State(source): State<Source>, parameters: Parameters) -> Result<Reply, Failure> {
    let (selectors, range) = (parameters.selectors().await?, parameters.listed_range()?);
    if selectors.is_empty() {
        return Err(Failure::bad_parameter("match[]", "give at least one selector"));
    }
    list(&parameters, source.promql_series(Listing::new(&selectors, range)), samples::write_labels).await
}

pub async fn label_keys(State(source): State<Source>, parameters: Parameters) -> Result<Reply, Failure> {
    let (selectors, range) = (parameters.selectors().await?, parameters.listed_range()?);
    list(&parameters, source.promql_label_keys(Listing::new(&selectors, range)), |json, key| json.string(key)).await
}

pub async fn label_values(
    State(source): State<Source>,
    name: Result<Path<String>, PathRejection>,
    parameters: Parameters,
) -> Result<Reply, Failure> {
    let key = name.ok().map(|name| label_name::unescape(&name)).filter(|key| !key.is_empty());
    let key = key.ok_or_else(|| Failure::bad_parameter("name", "a label's name must be UTF-8, and not empty"))?;
    let (selectors, range) = (parameters.selectors().await?, parameters.listed_range()?);
    list(&parameters, source.promql_label_values(&key, Listing::new(&selectors, range)), |json, value| {
        json.string(value)
    })
    .await
}

/// A family has one entry, so `limit_per_metric` changes nothing.
pub async fn metadata(State(source): State<Source>, parameters: Parameters) -> Result<Reply, Failure> {
    // Here, unlike in the other calls, Prometheus takes 0 for none and a negative limit for all.
    let parse = |text: &str| text.parse::<i64>().map_err(|_| Error::invalid("it must be a whole number"));
    let limit = parameters.optional("limit", parse)?.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let wanted = parameters.text("metric");
    let families =
        parameters.in_time(source.promql_families(Listing::new(&[], parameters.listed_range()?), false)).await?;
    let entries: Map<_, _> = families
        .into_iter()
        .filter(|family| wanted.is_none_or(|name| name == family.name))
        .take(limit)
        .map(|family| (family.name, json!([{ "type": family.kind, "help": family.help, "unit": "" }])))
        .collect();
    Ok(Reply::of(&entries.into()))
}

async fn list<T: Send + 'static>(
    parameters: &Parameters,
    find: impl Future<Output = Result<Vec<T>>>,
    write: fn(&mut Json, &T),
) -> Result<Reply, Failure> {
    let limit = parameters.limit()?;
    let (mut items, mut remarks) = (parameters.in_time(find).await?, Remarks::default());
    remarks.truncate(&mut items, limit);
    Ok(aside(move || Reply::new(&remarks, |json| json.array(&items, write))).await?)
}
