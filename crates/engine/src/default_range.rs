//! The range of a query that was given none: all the rows of the tables that it reads.

use finelog_model::error::Result;
use finelog_model::label_sql::{DELTAS_VIEW, STEPS_VIEW};
use finelog_model::time::{Step, TimeRange};
use finelog_sql::{Macros, Statement};

use crate::context::Context;
use crate::expansion::{VLLM_NAMES, stored_tables};
use crate::request::{Query, SqlQuery};

pub async fn of(context: &Context, query: &Query) -> Result<TimeRange> {
    match query {
        Query::Sql(query) => of_sql(context, query).await,
        _ => of_vllm_rows(context).await,
    }
}

async fn of_vllm_rows(context: &Context) -> Result<TimeRange> {
    let table = context.snapshot().telemetry(&context.budget).await?;
    table.time_span(&context.budget).await?.ok_or_else(|| table.no_rows())
}

async fn of_sql(context: &Context, query: &SqlQuery) -> Result<TimeRange> {
    let expanded = Macros { range: TimeRange::ALL, step: Step::MINUTE, ad_hoc_filters: &[] }.expand(&query.raw_sql)?;
    let statement = Statement::parse(expanded.sql)?;
    let reads = |names: &[&str]| statement.described.is_none() && statement.tables().any(|name| names.contains(&name));
    // On a server, finding a table's span can cost more than the query.
    if !expanded.uses_range && query.with.is_empty() && !reads(&[DELTAS_VIEW, STEPS_VIEW]) {
        return Ok(TimeRange::ALL);
    }
    let mut spans = Vec::new();
    if !query.with.is_empty() || reads(&VLLM_NAMES) {
        spans.push(of_vllm_rows(context).await?);
    }
    for table in stored_tables(context, &statement, query).await? {
        spans.extend(table.time_span(&context.budget).await?);
    }
    match spans.iter().map(|span| span.from()).min().zip(spans.iter().map(|span| span.to()).max()) {
        Some((from, to)) => TimeRange::new(from, to),
        // The SQL reads no table that has times, as when it makes a series of steps. Those are then the serves' steps.
        None => Ok(of_vllm_rows(context).await.unwrap_or(TimeRange::ALL)),
    }
}
