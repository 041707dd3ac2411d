//! Says what a source holds, having read some of it.

use finelog_model::budget::Budget;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::quote::identifier;
use finelog_model::time::{TimeRange, format_time};
use finelog_store::schema::REQUIRED_COLUMNS;
use finelog_store::{ServerClient, Table};
use itertools::Itertools;

use crate::context::Context;

pub async fn check(context: &Context) -> Result<String> {
    let table = context.snapshot().telemetry(&context.budget).await?;
    let found = match table.location().server() {
        Some(server) => check_server(server, &table, &context.budget).await?,
        None => check_files(&table, &context.budget).await?,
    };
    Ok(match context.shared.runner.check_workers().await? {
        0 => found,
        workers => format!("{found} Workers that answer: {workers}."),
    })
}

async fn check_files(table: &Table, budget: &Budget) -> Result<String> {
    let span = table.time_span(budget).await?.ok_or_else(|| table.no_rows())?;
    for segment in table.overlapping(TimeRange::new(span.to() - 1, span.to())?) {
        table.parts(segment, budget).await?;
    }
    Ok(format!(
        "Reading {}: {} rows in {} files, {}. Tables: {}.",
        table.name,
        table.segments.iter().map(|segment| segment.rows).sum::<i64>(),
        table.segments.len(),
        describe(span),
        table.store().table_names().await?.join(", ")
    ))
}

async fn check_server(server: &ServerClient, table: &Table, budget: &Budget) -> Result<String> {
    let tables = server.tables().await?;
    let own =
        tables.iter().find(|found| found.name == table.name).ok_or_else(|| server.no_table(&table.name, &tables))?;
    let columns = REQUIRED_COLUMNS.join(", ");
    let sql = format!("SELECT {columns} FROM {} WHERE timestamp_ms < 0 LIMIT 0", identifier(&table.name));
    server.query(&sql, None, budget).await.map_err(|error| error.within(&table.name))?;
    let span = match table.time_span(budget).await {
        Err(error) if error.kind() == ErrorKind::TooLarge => String::new(),
        span => format!(", {}", describe(span?.ok_or_else(|| table.no_rows())?)),
    };
    let names = tables.iter().map(|table| &table.name).join(", ");
    Ok(format!("Reading {} from the Finelog server: {} rows{span}. Tables: {names}.", table.name, own.rows()))
}

fn describe(span: TimeRange) -> String {
    format!("from {} to {}", format_time(span.from()), format_time(span.to() - 1))
}
