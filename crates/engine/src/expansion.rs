//! Spells out the views of a statement, with the tables that its names stand for in the request's snapshot.

use std::collections::{BTreeMap, BTreeSet};

use finelog_metric::{MetricQuery, Plan, Purpose, translate};
use finelog_model::error::{Error, ErrorKind, Result};
use finelog_model::label_sql::{DELTAS_VIEW, REQUESTS_VIEW, STEPS_VIEW, VIEWS};
use finelog_model::labels::Filter;
use finelog_model::time::{Step, TimeRange};
use finelog_sql::{Expansion, Macros, Statement, Views};
use finelog_store::schema::TELEMETRY_TABLE;
use finelog_store::{Table, TableKind};

use crate::context::Context;
use crate::request::SqlQuery;

const MAX_INPUTS: usize = 64;

/// The names that always read the tables which hold vLLM's rows.
const VLLM_NAMES: [&str; 3] = [DELTAS_VIEW, STEPS_VIEW, TELEMETRY_TABLE];

/// A user's SQL, with its macros expanded and its tables found.
pub struct UserSql {
    pub statement: Statement,
    /// The views that nothing else of the same name hides.
    pub views: Vec<&'static str>,
    /// What `telemetry_v1` stands for, if the statement reads it.
    pub vllm_table: String,
    /// The relation that the views read, if the statement reads one.
    vllm_rows: String,
    telemetry_tables: BTreeSet<String>,
    /// The filters that restrict every read of telemetry.
    pub filters: Vec<Filter>,
    range: TimeRange,
}

impl UserSql {
    pub async fn new(context: &Context, query: &SqlQuery, range: TimeRange, step: Step) -> Result<Self> {
        let expanded = Macros { range, step, ad_hoc_filters: &query.ad_hoc_filters }.expand(&query.raw_sql)?;
        let ad_hoc_filters = if expanded.placed_ad_hoc_filters { &[][..] } else { &query.ad_hoc_filters };
        let (statement, filters) = (expanded.parse()?, [&query.filters, ad_hoc_filters].concat());
        let (mut vllm_table, mut vllm_rows) = (TELEMETRY_TABLE.to_owned(), String::new());
        if statement.tables().any(|name| name == TELEMETRY_TABLE) {
            vllm_table = context.snapshot().telemetry(&context.budget).await?.name;
        }
        let views = views(context, &statement, query).await?;
        // A view has the same columns whatever the store holds.
        if statement.described.is_none() && statement.tables().any(|name| views.contains(&name)) {
            vllm_rows = context.snapshot().vllm_tables(&context.budget).await?.relation();
        }
        let mut telemetry_tables = BTreeSet::new();
        if !filters.is_empty() {
            let tables = stored_tables(context, &statement, query).await?.into_iter();
            telemetry_tables
                .extend(tables.filter(|table| table.descriptor.kind == TableKind::Telemetry).map(|table| table.name));
        }
        Ok(Self { statement, views, vllm_table, vllm_rows, telemetry_tables, filters, range })
    }

    /// The SQL for a place that is given the answers of the `with` queries as tables.
    pub fn reading_inputs(&self, context: &Context, views: Views) -> Result<String> {
        self.expand(context, views, &BTreeMap::new())
    }

    /// The SQL with each `with` query's own SQL in place of its name.
    pub async fn standalone(&self, context: &Context, views: Views, inputs: &[(&str, &Plan)]) -> Result<String> {
        let mut subqueries = BTreeMap::new();
        for &(name, plan) in inputs {
            let mut sql = translate(plan, Purpose::Reading, &format!("{name}_"));
            if views == Views::Plain {
                sql = of_own_sql(context, sql, &plan.scan_filters(), self.range).await?;
            }
            subqueries.insert(name.to_owned(), sql);
        }
        self.expand(context, views, &subqueries)
    }

    fn expand(&self, context: &Context, views: Views, subqueries: &BTreeMap<String, String>) -> Result<String> {
        let Self { statement, vllm_table, vllm_rows, telemetry_tables, filters, range, .. } = self;
        let lookback_ms = context.shared.lookback_ms;
        Expansion {
            views,
            hides_requests: !self.views.contains(&REQUESTS_VIEW),
            table: vllm_table,
            vllm_rows,
            telemetry_tables,
            range: *range,
            lookback_ms,
            filters,
            subqueries,
        }
        .apply(statement)
    }
}

/// The views that `statement` can read.
pub async fn views(context: &Context, statement: &Statement, query: &SqlQuery) -> Result<Vec<&'static str>> {
    let is_hidden = statement.tables().any(|name| name == REQUESTS_VIEW)
        && (query.with.contains_key(REQUESTS_VIEW) || context.snapshot().hides_view(REQUESTS_VIEW).await?);
    Ok(VIEWS.into_iter().filter(|view| !is_hidden || *view != REQUESTS_VIEW).collect())
}

/// The stored tables that `statement` reads under their own names.
pub async fn stored_tables(context: &Context, statement: &Statement, query: &SqlQuery) -> Result<Vec<Table>> {
    let names: BTreeSet<&str> = statement.tables().collect();
    let (mut tables, views) = (Vec::new(), views(context, statement, query).await?);
    for name in names {
        if name == TELEMETRY_TABLE || views.contains(&name) || query.with.contains_key(name) {
            continue;
        }
        match context.snapshot().table(name, &context.budget).await {
            Ok(table) => tables.push(table),
            // Whatever runs the SQL may know the name. If not, it will say so.
            Err(error) if error.kind() == ErrorKind::Invalid => {}
            Err(error) => return Err(error),
        }
    }
    Ok(tables)
}

/// The queries in `with`, each with its name and with the filters of the whole query.
pub fn inputs(query: &SqlQuery) -> Result<Vec<(&str, MetricQuery)>> {
    if query.with.len() > MAX_INPUTS {
        return Err(Error::limit(format!("`with` has more than the limit of {MAX_INPUTS} queries: split the query")));
    }
    let mut inputs = Vec::new();
    for (name, input) in &query.with {
        let is_word = name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'));
        if !is_word || VLLM_NAMES.contains(&name.as_str()) {
            return Err(Error::invalid(format!(
                "`{name}` cannot name a query in `with`: use a new name of lower-case letters, digits and _"
            )));
        }
        let filters = [&query.filters[..], &query.ad_hoc_filters, &input.filters].concat();
        inputs.push((name.as_str(), MetricQuery { filters, ..input.clone() }));
    }
    Ok(inputs)
}

/// SQL that we wrote, with the view's plain SQL in place of its name. Each of its selects already tests `filters`.
pub async fn of_own_sql(context: &Context, sql: String, filters: &[Filter], range: TimeRange) -> Result<String> {
    let vllm_rows = context.snapshot().vllm_tables(&context.budget).await?.relation();
    let mut statement = Statement::parse(sql)?;
    statement.demands(filters);
    let expansion = Expansion {
        views: Views::Plain,
        hides_requests: false,
        table: TELEMETRY_TABLE,
        vllm_rows: &vllm_rows,
        telemetry_tables: &BTreeSet::new(),
        range,
        lookback_ms: context.shared.lookback_ms,
        filters: &[],
        subqueries: &BTreeMap::new(),
    };
    expansion.apply(&statement)
}
