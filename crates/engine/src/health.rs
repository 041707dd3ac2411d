//! Says what a source holds, having read some of it.

use itertools::Itertools;

use crate::error::{ErrorKind, Result};
use crate::quote::identifier;
use crate::store::schema::REQUIRED_COLUMNS;
use crate::store::{Server, Store, Table};
use crate::time::{TimeRange, format_time};

pub async fn check(store: &Store, table: Table) -> Result<String> {
    if let Some(server) = table.location().server() {
        return check_server(server, &table).await;
    }
    let span = table.time_span().await?;
    for segment in table.overlapping(TimeRange::new(span.to() - 1, span.to())?) {
        table.parts(segment).await?;
    }
    Ok(format!(
        "Reading {}: {} rows in {} files, {}. Tables: {}.",
        table.name,
        table.segments.iter().map(|segment| segment.rows).sum::<i64>(),
        table.segments.len(),
        describe(span),
        store.table_names().await?.join(", ")
    ))
}

async fn check_server(server: &Server, table: &Table) -> Result<String> {
    let tables = server.tables().await?;
    let own =
        tables.iter().find(|found| found.name == table.name).ok_or_else(|| server.no_table(&table.name, &tables))?;
    let columns = REQUIRED_COLUMNS.join(", ");
    let sql = format!("SELECT {columns} FROM {} WHERE timestamp_ms < 0 LIMIT 0", identifier(&table.name));
    server.query(&sql, None, &table.usage).await.map_err(|error| error.within(&table.name))?;
    let span = match table.time_span().await {
        Err(error) if error.kind() == ErrorKind::TooLarge => String::new(),
        span => format!(", {}", describe(span?)),
    };
    let names = tables.iter().map(|table| &table.name).join(", ");
    Ok(format!("Reading {} from the Finelog server: {} rows{span}. Tables: {names}.", table.name, own.rows()))
}

fn describe(span: TimeRange) -> String {
    format!("from {} to {}", format_time(span.from()), format_time(span.to() - 1))
}
