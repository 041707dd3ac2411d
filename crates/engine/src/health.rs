//! Says what a source holds, having read some of it.

use finelog_model::error::{ErrorKind, Result};
use finelog_model::notice::Notice;
use finelog_model::quote::identifier;
use finelog_model::time::{TimeRange, format_time};
use finelog_store::schema::REQUIRED_COLUMNS;
use finelog_store::{ServerClient, Table};
use itertools::Itertools;

use crate::context::Context;
use crate::default_range::{self, DefaultRange};

pub async fn check(context: &Context) -> Result<String> {
    let (snapshot, budget) = (context.snapshot(), &context.budget);
    let tables = snapshot.vllm_tables(budget).await?;
    let others = tables.additional.iter().map(|table| &table.name).join(", ");
    // The other tables can be huge, so they are only searched for serves if the main one has none.
    let main = match &tables.main {
        Some(main) if others.is_empty() || main.rows().await? > 0 => Some(main),
        _ => None,
    };
    let (found, notices) = match (main, snapshot.location().server()) {
        (Some(main), Some(server)) => check_server(context, server, main).await?,
        (Some(main), None) => check_files(context, main).await?,
        (None, _) => {
            let DefaultRange { range, notices } = default_range::of_vllm_rows(context).await?;
            let read = if others.is_empty() { "the log".to_owned() } else { format!("vLLM's rows in {others}") };
            (format!("Reading {read}, {}.", describe(range)), notices)
        }
    };
    let mut sentences = vec![found];
    if main.is_some() && !others.is_empty() {
        sentences.push(format!("Also reading any of vLLM's rows in {others}."));
    }
    sentences.push(format!("Tables: {}.", snapshot.store().table_names().await?.join(", ")));
    if let workers @ 1.. = context.shared.runner.check_workers().await? {
        sentences.push(format!("Workers that answer: {workers}."));
    }
    sentences.extend(notices.into_iter().chain(snapshot.notices()).map(|notice| format!("Warning: {}", notice.text)));
    Ok(sentences.join(" "))
}

async fn check_files(context: &Context, table: &Table) -> Result<(String, Vec<Notice>)> {
    let DefaultRange { range, notices } = times_of(context, table).await?;
    for segment in table.overlapping(TimeRange::new(range.to() - 1, range.to())?) {
        table.parts(segment, &context.budget).await?;
    }
    let (rows, files) = (table.rows().await?, table.segments.len());
    Ok((format!("Reading {}: {rows} rows in {files} files, {}.", table.name, describe(range)), notices))
}

async fn check_server(context: &Context, server: &ServerClient, table: &Table) -> Result<(String, Vec<Notice>)> {
    let tables = server.tables().await?;
    let own =
        tables.iter().find(|found| found.name == table.name).ok_or_else(|| server.no_table(&table.name, &tables))?;
    let columns = REQUIRED_COLUMNS.join(", ");
    let sql = format!("SELECT {columns} FROM {} WHERE timestamp_ms < 0 LIMIT 0", identifier(&table.name));
    server.query(&sql, None, &context.budget).await.map_err(|error| error.within(&table.name))?;
    let (span, notices) = match times_of(context, table).await {
        Ok(DefaultRange { range, notices }) => (format!(", {}", describe(range)), notices),
        Err(error) if error.kind() == ErrorKind::TooLarge => Default::default(),
        Err(error) => return Err(error),
    };
    Ok((format!("Reading {} from the Finelog server: {} rows{span}.", table.name, own.rows()), notices))
}

async fn times_of(context: &Context, table: &Table) -> Result<DefaultRange> {
    DefaultRange::covering(&[(table.name.clone(), table.span(&context.budget).await?)]).ok_or_else(|| table.no_rows())
}

fn describe(span: TimeRange) -> String {
    format!("from {} to {}", format_time(span.from()), format_time(span.to() - 1))
}
