//! Points a query at the telemetry table that it names.
//!
//! The nodes' table knows no jobs. There, a filter on serves selects the nodes that those serves ran on, for as long as
//! they did.

use std::collections::BTreeSet;

use finelog_metric::MetricQuery;
use finelog_model::answer::{Answer, Body, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::read::Sighting;
use finelog_model::time::{Step, TimeRange};
use finelog_series::Tenancy;
use finelog_store::schema::{LOG_TABLE, NODE_TABLE, TELEMETRY_TABLE};
use finelog_vllm::catalogue::HEARTBEAT;
use finelog_vllm::nodes::{GPU, NODE};
use itertools::Itertools;

use crate::context::Context;
use crate::inventory::{self, MetricEntry, sightings};
use crate::request::{LabelValuesQuery, Query, SqlQuery};
use crate::{absence, logs, metric_query, sql_query};

/// The labels that mean a serve, even where no serve is found.
pub const OF_SERVES: [&str; 2] = ["job_id", "replica"];

/// The labels that are always tested on the nodes' own series.
const OF_NODES: [&str; 5] = ["cluster", "service", NODE, GPU, "gpu_uuid"];

const WHOLE_NODES: &str =
    "These are the numbers of the whole nodes that the selection ran on. Other tasks may share a node and its GPUs.";

/// A context that reads one table.
pub struct Entered {
    pub context: Context,
    /// The keys of the filters that chose the nodes, and the filter that takes their place.
    through_nodes: Option<(BTreeSet<String>, Filter)>,
}

/// The names of the tables that a metric query can name.
pub async fn names(context: &Context) -> Result<Vec<String>> {
    let mut names = context.snapshot().store().table_names().await?;
    names.retain(|name| name.starts_with(TELEMETRY_TABLE));
    Ok(names)
}

/// The inner error says why the table has nothing for `filters`. An empty `table` means those with vLLM's rows.
pub async fn enter(
    context: &Context,
    table: &str,
    filters: &[Filter],
    range: TimeRange,
) -> Result<Result<Entered, Notice>> {
    let reading = |tenancy| Context { reader: context.reader.of_table(table, tenancy), ..context.clone() };
    if table != NODE_TABLE {
        let context = if table.is_empty() { context.clone() } else { reading(None) };
        return Ok(Ok(Entered { context, through_nodes: None }));
    }
    let empty = |text: String| Ok(Err(Notice::new(Code::NoSamples, text)));
    if context.snapshot().optional_table(NODE_TABLE, &context.budget).await?.is_none() {
        context.snapshot().vllm_tables(&context.budget).await?;
        return empty(format!(
            "The store has no table {NODE_TABLE}, in which Marin's node agent reports GPUs and hosts."
        ));
    }
    let Some((keys, serves)) = serves(context, filters, range).await? else {
        return Ok(Ok(Entered { context: reading(None), through_nodes: None }));
    };
    if serves.is_empty() {
        let own = filters.iter().filter(|filter| keys.contains(&filter.key)).cloned().collect_vec();
        let reason = absence::patiently(absence::reason(context, HEARTBEAT, &own, range)).await?.unwrap_or_default();
        return empty(format!("No selected serve reported in this range, so there are no nodes to show.{reason}"));
    }
    let tenancy = Tenancy::of(&serves);
    let nodes = tenancy.nodes();
    if nodes.is_empty() {
        return empty(format!("The serve's rows have no {NODE}, so its nodes are not known."));
    }
    Ok(Ok(Entered { context: reading(Some(tenancy)), through_nodes: Some((keys, Filter::one_of(NODE, nodes))) }))
}

/// The keys of those `filters` that are about serves, and the serves that pass. `None` if no filter is.
async fn serves(
    context: &Context,
    filters: &[Filter],
    range: TimeRange,
) -> Result<Option<(BTreeSet<String>, Vec<Sighting>)>> {
    let mut keys: BTreeSet<String> = filters.iter().map(|filter| filter.key.clone()).collect();
    keys.retain(|key| !OF_NODES.contains(&key.as_str()));
    if keys.is_empty() {
        return Ok(None);
    }
    let certain = filters.iter().filter(|filter| ["cluster", "job_id"].contains(&filter.key.as_str()));
    // A short pause at an end of the range is bridged whether or not its two sides share a file.
    let scan = range.widened(context.shared.lookback_ms.max(Sighting::LONGEST_PAUSE_MS), Sighting::LONGEST_PAUSE_MS);
    let mut seen = sightings(context, Some(HEARTBEAT), &certain.cloned().collect_vec(), scan).await?;
    keys.retain(|key| OF_SERVES.contains(&key.as_str()) || seen.iter().any(|own| !own.series.label(key).is_empty()));
    seen.retain(|seen| seen.series.matches(filters.iter().filter(|filter| keys.contains(&filter.key))));
    Ok((!keys.is_empty()).then_some((keys, seen)))
}

impl Entered {
    /// Those of `filters` that test the table's own series.
    fn own(&self, filters: &[Filter]) -> Vec<Filter> {
        let is_own = |filter: &&Filter| self.through_nodes.as_ref().is_none_or(|(keys, _)| !keys.contains(&filter.key));
        filters.iter().filter(is_own).cloned().collect()
    }

    /// What stands for `filters` in the table.
    pub fn filters(&self, filters: &[Filter]) -> Vec<Filter> {
        self.own(filters).into_iter().chain(self.through_nodes.as_ref().map(|(_, nodes)| nodes.clone())).collect()
    }

    /// What stands for `query` in the table.
    pub fn query(&self, query: &Query) -> Query {
        match query {
            Query::Metric(query) => {
                Query::Metric(MetricQuery { filters: self.filters(&query.filters), ..query.clone() })
            }
            Query::Sql(query) => Query::Sql(SqlQuery {
                filters: self.filters(&query.filters),
                ad_hoc_filters: self.own(&query.ad_hoc_filters),
                ..query.clone()
            }),
            other => other.clone(),
        }
    }
}

/// The filters that apply to the whole of a metric query or a SQL query.
pub fn filters_of(query: &Query) -> Vec<Filter> {
    match query {
        Query::Metric(query) => query.filters.clone(),
        Query::Sql(query) => [&query.filters[..], &query.ad_hoc_filters].concat(),
        _ => Vec::new(),
    }
}

pub async fn run(context: &Context, table: &str, query: &Query, range: TimeRange, step: Step) -> Result<Answer> {
    match query {
        Query::LabelValues(query) => return inventory::as_table(label_values(context, table, query, range).await?),
        Query::MetricNames(filters) => return inventory::as_names(metrics(context, table, filters, range).await?),
        Query::Sql(query) if table == NODE_TABLE => {
            let mut own = query.with.values().flat_map(|input| &input.filters);
            if let Some(Filter { key, .. }) = own.find(|filter| OF_SERVES.contains(&filter.key.as_str())) {
                let advice = "move it to the query's own `filters`";
                return Err(Error::invalid(format!("a filter on {key} in `with` cannot select nodes: {advice}")));
            }
        }
        _ => {}
    }
    let entered = match enter(context, table, &filters_of(query), range).await? {
        Ok(entered) => entered,
        Err(why_empty) => {
            let is_instant = matches!(query, Query::Metric(query) if query.instant);
            let body = Body::Lines(if is_instant { Shape::Instant } else { Shape::TimeSeries }, Vec::new());
            return Ok(Answer { notices: vec![why_empty], ..Answer::new(body) });
        }
    };
    let mut answer = match entered.query(query) {
        Query::Metric(query) => metric_query::run(&entered.context, &query, range, step).await?,
        Query::Sql(query) => sql_query::run(&entered.context, &query, range, step).await?,
        other => return Err(Error::invalid(format!("a {other} cannot name a table"))),
    };
    answer.notices.extend(entered.through_nodes.map(|_| Notice::new(Code::Wider, WHOLE_NODES)));
    Ok(answer)
}

pub async fn metrics(context: &Context, table: &str, filters: &[Filter], range: TimeRange) -> Result<Vec<MetricEntry>> {
    let Ok(entered) = enter(context, table, filters, range).await? else { return Ok(Vec::new()) };
    inventory::metrics(&entered.context, &entered.filters(filters), range).await
}

pub async fn label_keys(
    context: &Context,
    table: &str,
    query: &LabelValuesQuery,
    range: TimeRange,
) -> Result<Vec<String>> {
    if table == LOG_TABLE {
        return Ok(logs::label_keys());
    }
    let Ok(entered) = enter(context, table, &query.filters, range).await? else { return Ok(Vec::new()) };
    let query = LabelValuesQuery { filters: entered.filters(&query.filters), ..query.clone() };
    let of_serves = OF_SERVES.into_iter().filter(|_| table == NODE_TABLE).map(String::from);
    let keys = inventory::label_keys(&entered.context, &query, range).await?;
    Ok(keys.into_iter().chain(of_serves).sorted().dedup().collect())
}

pub async fn label_values(
    context: &Context,
    table: &str,
    query: &LabelValuesQuery,
    range: TimeRange,
) -> Result<Vec<String>> {
    if table == LOG_TABLE {
        return logs::label_values(context, query, range).await;
    }
    if table == NODE_TABLE && OF_SERVES.contains(&query.key.as_str()) {
        let filters = query.filters.iter().filter(|filter| OF_SERVES.contains(&filter.key.as_str())).cloned().collect();
        let query = LabelValuesQuery { key: query.key.clone(), metric: HEARTBEAT.into(), filters };
        return inventory::label_values(context, &query, range).await;
    }
    let Ok(entered) = enter(context, table, &query.filters, range).await? else { return Ok(Vec::new()) };
    let query = LabelValuesQuery { filters: entered.filters(&query.filters), ..query.clone() };
    inventory::label_values(&entered.context, &query, range).await
}
