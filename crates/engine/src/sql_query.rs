//! Runs a SQL query, with the metric queries that it reads as tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::datasource::Context;
use super::metric::{self, Evaluated, Widening};
use super::translate::{Purpose, translate};
use super::{Answer, Body, Explanation, Format, MetricQuery, Notice, Severity, SqlQuery, pivot};
use crate::error::{Error, ErrorKind, Result};
use crate::labels::Filter;
use crate::quote::identifier;
use crate::sql::{DELTAS_VIEW, Expansion, Macros, Rows, STEPS_VIEW, Statement, Views};
use crate::store::schema::TELEMETRY_TABLE;
use crate::time::{Step, TimeRange};

const NOTICE_COLUMN: &str = "__notice";
const MAX_NOTICES: usize = 10;
const MAX_INPUTS: usize = 64;

struct Prepared {
    statement: Statement,
    /// Those that restrict every read of telemetry.
    filters: Vec<Filter>,
    inputs: Vec<(String, Evaluated)>,
    range: TimeRange,
    step: Step,
}

pub async fn run(context: &Context<'_>, query: &SqlQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let source = context.source;
    let prepared = Prepared::new(context, query, range, step).await?;
    let rows = prepared.rows(context).await?;

    let (batch, mut notices) = take_notices(rows.batch)?;
    if rows.truncated {
        let text = format!(
            "The result was cut at the limit of {} rows: aggregate or filter it, or raise maxRows.",
            source.settings.limits.rows
        );
        notices.push(Notice::new(Severity::Partial, text));
    }
    for (_, input) in &prepared.inputs {
        notices.extend(input.notices.iter().cloned());
        if batch.num_rows() == 0 && notices.iter().filter(|notice| notice.severity == Severity::Empty).count() < 3 {
            notices.extend(input.why_empty(context).await?);
        }
    }
    let body = match query.format {
        Format::Table => Body::Table(with_time_columns(&batch)?),
        Format::TimeSeries => pivot::into_series(&batch, &query.legend, &source.settings.limits)?,
    };
    let mut answer = Answer { sql: prepared.standalone(context, Views::Native)?, ..Answer::new(body) };
    answer.notices = notices.into_iter().unique_by(|notice| notice.text.clone()).collect();
    // Grafana breaks a line where points are further apart than the step, so it must be the real one.
    let spacing = answer
        .series()
        .iter()
        .flat_map(|series| series.points.iter().tuple_windows().map(|(a, b)| b.0.abs_diff(a.0)))
        .min();
    answer.step = Some(prepared.step).filter(|step| spacing == Some(step.ms().unsigned_abs()));
    Ok(answer)
}

pub async fn explain(context: &Context<'_>, query: &SqlQuery, range: TimeRange, step: Step) -> Result<Explanation> {
    let portable = Prepared::new(context, query, range, step).await?.standalone(context, Views::Plain)?;
    Ok(Explanation { sql: query.raw_sql.clone(), portable, format: query.format })
}

impl Prepared {
    async fn new(context: &Context<'_>, query: &SqlQuery, range: TimeRange, step: Step) -> Result<Self> {
        let all_filters = [&query.filters[..], &query.ad_hoc_filters].concat();
        let (inputs, step) = evaluate_inputs(context, query, &all_filters, range, step).await?;
        let expanded = Macros { range, step, ad_hoc_filters: &query.ad_hoc_filters }.expand(&query.raw_sql)?;
        let filters = if expanded.placed_ad_hoc_filters { query.filters.clone() } else { all_filters };
        Ok(Self { statement: Statement::parse(expanded.sql)?, filters, inputs, range, step })
    }

    async fn rows(&self, context: &Context<'_>) -> Result<Rows> {
        let table =
            |(name, input): &(String, Evaluated)| Ok::<_, Error>((name.clone(), input.lines.table(&input.plan)?));
        let tables: Vec<_> = self.inputs.iter().map(table).try_collect()?;
        let tables = &tables;
        let run = |views| {
            async move { context.run(&self.expand(context, views, &BTreeMap::new())?, views, tables).await }.boxed()
        };
        let Some(server) = context.server() else { return context.routed(self.range, run).await };

        let references = &self.statement.references;
        let reads_only = |views: &[&str]| {
            let is_input = |name: &String| tables.iter().any(|(input, _)| input == name);
            references.iter().all(|reference| views.contains(&reference.name.as_str()) || is_input(&reference.name))
        };
        match self.statement.described.as_deref() {
            Some(DELTAS_VIEW | STEPS_VIEW) => run(Views::Native).await,
            Some(name) => {
                let name = if name == TELEMETRY_TABLE { &context.table.name } else { name };
                context.send(server, &format!("DESCRIBE {}", identifier(name)), None).await
            }
            None if reads_only(&[DELTAS_VIEW]) && !tables.is_empty() => run(Views::Native).await,
            None if reads_only(&[DELTAS_VIEW]) && !references.is_empty() => context.routed(self.range, run).await,
            None => match context.send(server, &self.standalone(context, Views::Plain)?, None).await {
                Err(error)
                    if error.kind() == ErrorKind::TooLarge
                        && !references.is_empty()
                        && reads_only(&[DELTAS_VIEW, STEPS_VIEW]) =>
                {
                    run(Views::Native).await
                }
                rows => rows,
            },
        }
    }

    fn expand(&self, context: &Context<'_>, views: Views, subqueries: &BTreeMap<String, String>) -> Result<String> {
        let (table, lookback_ms) = (&context.table.name, context.source.settings.lookback_ms);
        Expansion { views, table, range: self.range, lookback_ms, filters: &self.filters, subqueries }
            .apply(&self.statement)
    }

    /// The SQL with each input's own SQL in place of its name.
    fn standalone(&self, context: &Context<'_>, views: Views) -> Result<String> {
        let mut subqueries = BTreeMap::new();
        for (name, Evaluated { plan, .. }) in &self.inputs {
            let mut sql = translate(plan, Purpose::Reading, &format!("{name}_"));
            if views == Views::Plain {
                sql = metric::expand(context, sql, &plan.filters, self.range, views)?;
            }
            subqueries.insert(name.clone(), sql);
        }
        self.expand(context, views, &subqueries)
    }
}

/// The answers to the `with` queries, and the step that they share.
async fn evaluate_inputs(
    context: &Context<'_>,
    query: &SqlQuery,
    filters: &[Filter],
    range: TimeRange,
    step: Step,
) -> Result<(Vec<(String, Evaluated)>, Step)> {
    if query.with.len() > MAX_INPUTS {
        return Err(Error::limit(format!("`with` has more than the limit of {MAX_INPUTS} queries: split the query")));
    }
    let mut queries = Vec::new();
    for (name, input) in &query.with {
        let is_word = name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'));
        if !is_word || [DELTAS_VIEW, STEPS_VIEW, TELEMETRY_TABLE].contains(&name.as_str()) {
            return Err(Error::invalid(format!(
                "`{name}` cannot name a query in `with`: use a new name of lower-case letters, digits and _"
            )));
        }
        queries.push((name.clone(), MetricQuery { filters: [filters, &input.filters].concat(), ..input.clone() }));
    }
    let evaluate = |query: MetricQuery, name: String, step, widening| async move {
        let evaluated = metric::evaluate(context, &query, range, step, widening).await;
        evaluated.map(|evaluated| (name.clone(), evaluated)).map_err(|error| error.within(format!("with {name}")))
    };
    let first = stream::iter(queries.clone()).map(|(name, query)| evaluate(query, name, step, Widening::ToCadence));
    let mut inputs: Vec<(String, Evaluated)> = first.buffered(4).try_collect().await?;
    let shared = inputs.iter().filter_map(|(_, input)| input.plan.step).max().unwrap_or(step);
    for (input, (name, query)) in inputs.iter_mut().zip(queries) {
        if input.1.plan.step.is_some_and(|own| own != shared) {
            *input = evaluate(query, name, shared, Widening::Never).await?;
        }
    }
    Ok((inputs, shared))
}

fn take_notices(mut batch: RecordBatch) -> Result<(RecordBatch, Vec<Notice>)> {
    let Ok(position) = batch.schema().index_of(NOTICE_COLUMN) else { return Ok((batch, Vec::new())) };
    let texts = cast(&batch.remove_column(position), &DataType::Utf8)?;
    let texts = texts.as_string::<i32>().iter().flatten().filter(|text| !text.is_empty()).unique();
    Ok((batch, texts.take(MAX_NOTICES).map(|text| Notice::new(Severity::Info, text)).collect()))
}

/// `$__timeGroup` gives milliseconds, and Grafana's annotations and tables expect times.
fn with_time_columns(batch: &RecordBatch) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if field.data_type() == &DataType::Int64 && ["time", "timeend"].contains(&field.name().to_lowercase().as_str())
        {
            *column = cast(column, &DataType::Timestamp(TimeUnit::Millisecond, None))?;
            *field = Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()));
        }
    }
    let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}
