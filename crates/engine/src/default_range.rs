//! The range of a query that was given none: all the rows of the tables that it reads.

use finelog_model::error::Result;
use finelog_model::label_sql::STEPS_VIEW;
use finelog_model::notice::Notice;
use finelog_model::time::{Step, TimeRange};
use finelog_sql::Macros;
use finelog_store::Span;
use finelog_store::schema::{LOG_TABLE, TELEMETRY_TABLE};
use itertools::Itertools;

use crate::context::Context;
use crate::expansion::{stored_tables, views};
use crate::request::{Chart, ChartQuery, Query, SqlQuery};

#[derive(Debug, Clone)]
pub struct DefaultRange {
    pub range: TimeRange,
    /// A warning for each table that has rows with absurd times.
    pub notices: Vec<Notice>,
}

/// The names of tables, each with the times of the rows that are read from it.
type Spans = Vec<(String, Span)>;

impl DefaultRange {
    const ALL: Self = Self { range: TimeRange::ALL, notices: Vec::new() };

    /// `None` if no row has a time.
    pub(crate) fn covering(spans: &[(String, Span)]) -> Option<Self> {
        let mut all = Span::default();
        for (_, span) in spans {
            all.merge(span);
        }
        let notices = spans.iter().filter_map(|(table, span)| span.notice(table));
        Some(Self { range: all.range()?, notices: notices.unique_by(|notice| notice.text.clone()).collect() })
    }
}

pub async fn of(context: &Context, query: &Query) -> Result<DefaultRange> {
    let spans = match query {
        Query::Sql(query) => return of_sql(context, query).await,
        Query::Logs(_) => {
            return Ok(DefaultRange::covering(&span_of(context, LOG_TABLE).await?).unwrap_or(DefaultRange::ALL));
        }
        Query::InTable(table, _) => span_of(context, table).await?,
        Query::Chart(ChartQuery { chart: Chart::BatchSize, .. }) => spans_of_steps(context).await?,
        _ => Vec::new(),
    };
    match DefaultRange::covering(&spans) {
        Some(found) => Ok(found),
        None => of_vllm_rows(context).await,
    }
}

/// In a store that has only a log, the rows are those that its lines give.
pub async fn of_vllm_rows(context: &Context) -> Result<DefaultRange> {
    let mut found = DefaultRange::covering(&vllm_spans(context).await?);
    if found.is_none() {
        found = DefaultRange::covering(&span_of(context, LOG_TABLE).await?);
    }
    match found {
        Some(found) => Ok(found),
        None => Err(context.snapshot().table(TELEMETRY_TABLE, &context.budget).await?.no_rows()),
    }
}

/// None if the store lacks the table.
async fn span_of(context: &Context, name: &str) -> Result<Spans> {
    let Some(table) = context.snapshot().optional_table(name, &context.budget).await? else { return Ok(Vec::new()) };
    Ok(vec![(name.to_owned(), table.span(&context.budget).await?)])
}

/// The query itself warns of a log that cannot be read.
async fn spans_of_steps(context: &Context) -> Result<Spans> {
    Ok([vllm_spans(context).await?, span_of(context, LOG_TABLE).await.unwrap_or_default()].concat())
}

async fn vllm_spans(context: &Context) -> Result<Spans> {
    let (tables, mut spans) = (context.snapshot().vllm_tables(&context.budget).await?, Vec::new());
    if let Some(main) = &tables.main {
        spans.push((main.name.clone(), main.span(&context.budget).await?));
    }
    for table in &tables.additional {
        spans.push((table.name.clone(), context.reader.span_of_vllm_rows(table, &context.budget).await?));
    }
    Ok(spans)
}

async fn of_sql(context: &Context, query: &SqlQuery) -> Result<DefaultRange> {
    let expanded = Macros { range: TimeRange::ALL, step: Step::MINUTE, ad_hoc_filters: &[] }.expand(&query.raw_sql)?;
    let statement = expanded.parse()?;
    let views = views(context, &statement, query).await?;
    let reads = |names: &[&str]| statement.described.is_none() && statement.tables().any(|name| names.contains(&name));
    // On a server, finding a table's span can cost more than the query.
    if !expanded.uses_range && query.with.is_empty() && !reads(&views) {
        return Ok(DefaultRange::ALL);
    }
    let reads_series = !query.with.is_empty() || reads(&views);
    let mut spans = match reads_series {
        true if reads(&[STEPS_VIEW]) => spans_of_steps(context).await?,
        true => vllm_spans(context).await?,
        false => Vec::new(),
    };
    let mut tables = stored_tables(context, &statement, query).await?;
    if !reads_series && reads(&[TELEMETRY_TABLE]) {
        tables.push(context.snapshot().telemetry(&context.budget).await?);
    }
    for table in tables {
        let span = table.span(&context.budget).await?;
        spans.push((table.name, span));
    }
    match DefaultRange::covering(&spans) {
        Some(found) => Ok(found),
        None if reads_series || reads(&[TELEMETRY_TABLE]) => of_vllm_rows(context).await,
        // The SQL reads no table that has times, as when it makes a series of steps. Those are then the serves' steps.
        None => Ok(of_vllm_rows(context).await.unwrap_or(DefaultRange::ALL)),
    }
}
