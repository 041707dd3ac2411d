//! Runs a SQL query, with the metric queries that it reads as tables.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, TimeUnit};
use finelog_metric::Plan;
use finelog_model::answer::{Answer, Body};
use finelog_model::error::Result;
use finelog_model::label_sql::{DELTAS_VIEW, STEPS_VIEW};
use finelog_model::labels::required_values;
use finelog_model::notice::{Code, Notice, Severity};
use finelog_model::quote::identifier;
use finelog_model::time::{Step, TimeRange};
use finelog_sql::{Rows, Views};
use finelog_store::schema::{LOG_TABLE, NODE_TABLE, TASK_EVENT_TABLE, TELEMETRY_TABLE};
use futures::FutureExt;
use itertools::Itertools;

use crate::context::Context;
use crate::expansion::{self, UserSql};
use crate::metric_query::Evaluated;
use crate::request::{Format, SqlQuery};
use crate::route::{Place, Reads};
use crate::together::Together;
use crate::{origin, pivot, tables};

const NOTICE_COLUMN: &str = "__notice";
const MAX_NOTICES: usize = 10;

pub async fn run(context: &Context, query: &SqlQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let (names, queries): (Vec<_>, Vec<_>) =
        expansion::inputs(query)?.into_iter().map(|(name, input)| (name, (format!("with {name}"), input))).unzip();
    let together = Together::evaluate(context, &queries, range, step).await?;
    let (step, of_inputs) = (together.step, together.notices());
    let inputs = names.into_iter().zip(together.answers).collect_vec();
    let sql = UserSql::new(context, query, range, step).await?;
    let plans = inputs.iter().map(|(name, input)| (*name, &input.plan)).collect_vec();
    let rows = execute(context, &sql, &inputs, &plans, range).await?;

    let (batch, mut notices) = take_notices(rows.batch)?;
    if rows.truncated {
        let text = format!(
            "The result was cut at the limit of {} rows: aggregate or filter it, or raise maxRows.",
            context.budget.limits().rows
        );
        notices.push(Notice::new(Code::RowLimit, text));
    }
    notices.extend(of_inputs);
    notices.extend(unapplied_filters(&sql));
    for (_, input) in &inputs {
        if batch.num_rows() == 0 && notices.iter().filter(|notice| notice.severity() == Severity::Empty).count() < 3 {
            notices.extend(input.why_empty(context).await?);
        }
    }
    let body = match query.format {
        Format::Table => Body::Table(with_time_columns(&batch)?),
        Format::TimeSeries => pivot::into_lines(&batch, &query.legend, &context.budget)?,
    };
    let mut answer = Answer { sql: sql.standalone(context, Views::Native, &plans).await?, ..Answer::new(body) };
    answer.notices = notices.into_iter().unique_by(|notice| notice.text.clone()).collect();
    origin::describe(context, query, range, step, &mut answer).boxed().await?;
    // Grafana breaks a line where points are further apart than the step, so it must be the real one.
    let spacing =
        answer.lines().iter().flat_map(|line| line.points.iter().tuple_windows().map(|(a, b)| b.0.abs_diff(a.0))).min();
    answer.step = Some(step).filter(|step| spacing == Some(step.ms().unsigned_abs()));
    Ok(answer)
}

async fn execute(
    context: &Context,
    sql: &UserSql,
    inputs: &[(&str, Evaluated)],
    plans: &[(&str, &Plan)],
    range: TimeRange,
) -> Result<Rows> {
    let mut tables = Vec::new();
    let mut memory = context.budget.reservation();
    for (name, input) in inputs {
        let table = input.lines.table(&input.plan)?;
        memory.grow(table.get_array_memory_size())?;
        tables.push(((*name).to_owned(), table));
    }
    let tables = &tables;
    let run = |place: Place| {
        async move {
            let text = match (place, sql.statement.described.as_deref()) {
                (_, Some(TELEMETRY_TABLE)) => format!("DESCRIBE {}", identifier(&sql.vllm_table)),
                (Place::Server { .. }, Some(table)) => format!("DESCRIBE {}", identifier(table)),
                (Place::Server { .. }, None) => sql.standalone(context, place.views(), plans).await?,
                _ => sql.reading_inputs(context, place.views())?,
            };
            context.run_sql(&text, tables, place).await
        }
        .boxed()
    };
    let mut reads = reads(sql, plans, range);
    if !context.shared.router.stays_here() && sql.statement.described.is_none() {
        let has_logged_steps = has_logged_steps(context, sql, range).boxed().await?;
        if reads == Reads::Tables && context.snapshot().location().server().is_some() {
            let text = "The server runs SQL that reads a stored table, so it lacks the steps that are only in the log. Read scheduler_steps in a query of its own.";
            if has_logged_steps {
                context.snapshot().note(Notice::new(Code::UnreadSteps, text));
            }
        } else if has_logged_steps || context.reader.has_tenancy() {
            reads = Reads::Derived;
        }
    }
    context.shared.router.run(reads, run).await
}

async fn has_logged_steps(context: &Context, sql: &UserSql, range: TimeRange) -> Result<bool> {
    let reads = sql.statement.reads_of(STEPS_VIEW).map(|(own, has_range)| {
        (required_values(&[own, &sql.filters].concat(), "job_id"), if has_range { TimeRange::ALL } else { range })
    });
    for (jobs, range) in reads.collect_vec() {
        if context.reader.has_logged_steps(jobs.as_ref(), range, &context.budget).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Warns of the tables of tasks and of nodes that the SQL reads, if filters were meant to select serves in them.
fn unapplied_filters(sql: &UserSql) -> Vec<Notice> {
    let keys = sql.filters.iter().filter(|filter| filter.is_active()).map(|filter| filter.key.as_str()).collect_vec();
    let warn = |table: &str| match table {
        _ if keys.is_empty() || sql.statement.described.is_some() => None,
        LOG_TABLE => {
            Some("Filters do not apply to the table log in SQL: test its key, or use a logs query.".to_owned())
        }
        TASK_EVENT_TABLE => Some(format!("Filters do not apply to the table {table}: test its task_id.")),
        NODE_TABLE if keys.iter().any(|key| tables::OF_SERVES.contains(key)) => Some(format!(
            "The rows of {table} name no job or replica, so a filter on one does not find a serve's nodes. Set `table`, and read {DELTAS_VIEW}."
        )),
        _ => None,
    };
    sql.statement.tables().filter_map(warn).map(|text| Notice::new(Code::UnappliedFilter, text)).collect()
}

fn reads(UserSql { statement, views, .. }: &UserSql, inputs: &[(&str, &Plan)], range: TimeRange) -> Reads {
    let is_input = |name: &str| inputs.iter().any(|(input, _)| *input == name);
    let reads_only = |views: &[&str]| statement.tables().all(|name| views.contains(&name) || is_input(name));
    match statement.described.as_deref() {
        Some(name) if views.contains(&name) => Reads::OwnResults,
        None if reads_only(&[DELTAS_VIEW]) && !inputs.is_empty() => Reads::OwnResults,
        None if statement.tables().next().is_none() => Reads::Tables,
        None if reads_only(&[DELTAS_VIEW]) => Reads::Deltas(range),
        None if reads_only(views) => Reads::Events,
        _ => Reads::Tables,
    }
}

/// Removes the column `__notice`, and makes a notice of each of its texts.
fn take_notices(mut batch: RecordBatch) -> Result<(RecordBatch, Vec<Notice>)> {
    let Ok(position) = batch.schema().index_of(NOTICE_COLUMN) else { return Ok((batch, Vec::new())) };
    let texts = cast(&batch.remove_column(position), &DataType::Utf8)?;
    let texts = texts.as_string::<i32>().iter().flatten().filter(|text| !text.is_empty()).unique();
    Ok((batch, texts.take(MAX_NOTICES).map(|text| Notice::new(Code::FromSql, text)).collect()))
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
