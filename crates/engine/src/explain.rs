//! Writes a query as SQL, without running it.
//!
//! The SQL of a metric query depends on the data in two ways: on the form of the metric's rows, and on how often they
//! were scraped, which can widen the step. Each is looked up for a short time at most, so a query that is too large to
//! run can still be explained. The SQL then begins with a comment that says what was assumed.

use std::collections::BTreeSet;

use finelog_metric::{Input, MetricQuery, Plan, Purpose, Survey, form, translate};
use finelog_model::error::{Error, Result};
use finelog_model::time::{Step, TimeRange};
use finelog_sql::Views;

use crate::absence::patiently;
use crate::context::Context;
use crate::expansion::{self, UserSql};
use crate::inventory::sightings;
use crate::metric_query::{Question, Widening};
use crate::request::{Format, Query, Request, SqlQuery};
use crate::tables;

/// If the whole range is too much to read, the time between scrapes is taken from its last six hours with samples.
const CADENCE_SPAN_MS: i64 = 6 * 3_600_000;

const ASSUMED: &str =
    "-- The range is too large to look through, so the metric's type and the step may differ in the query itself.\n";

const ESTIMATED: &str = "-- The query itself uses single requests, which SQL cannot select by these labels. This is the estimate from buckets.\n";

const WHOLE_RANGE: &str =
    "-- The query itself reads each node only while the selection ran on it. This reads them in the whole range.\n";

/// A query as SQL.
#[derive(Debug, serde::Serialize)]
pub struct Explanation {
    /// For this data source, with macros for the range and the step.
    pub sql: String,
    /// For `finelog query`, which has neither our macros nor our views.
    pub portable: String,
    pub format: Format,
}

pub async fn run(context: &Context, request: &Request) -> Result<Explanation> {
    let (range, step) = (request.range, request.step);
    let Query::InTable(table, query) = &request.query else { return of(context, &request.query, range, step).await };
    let entered = tables::enter(context, table, &tables::filters_of(query), range).await?;
    let entered = entered.map_err(|why_empty| Error::invalid(why_empty.text))?;
    let mut explanation = of(&entered.context, &entered.query(query), range, step).await?;
    if entered.context.reader.has_tenancy() {
        // Beside `table`, the query's own filters choose the nodes anew for each range.
        explanation.sql = of(&entered.context, query, range, step).await?.sql;
        explanation.portable.insert_str(0, WHOLE_RANGE);
    }
    Ok(explanation)
}

async fn of(context: &Context, query: &Query, range: TimeRange, step: Step) -> Result<Explanation> {
    match query {
        Query::Metric(query) => {
            let (plan, comment) = plan(context, query, range, step).await?;
            let comment = comment.to_owned();
            let reading = translate(&plan, Purpose::Reading, "");
            Ok(Explanation {
                sql: comment.clone() + &translate(&plan, Purpose::Editing { panel_step: step }, ""),
                portable: comment + &expansion::of_own_sql(context, reading, &plan.scan_filters(), range).await?,
                format: Format::TimeSeries,
            })
        }
        Query::Sql(query) => Ok(Explanation {
            sql: query.raw_sql.clone(),
            portable: portable(context, query, range, step).await?,
            format: query.format,
        }),
        _ => Err(Error::invalid("only metric and SQL queries can be shown as SQL")),
    }
}

async fn portable(context: &Context, query: &SqlQuery, range: TimeRange, step: Step) -> Result<String> {
    let (mut plans, mut comment) = (Vec::new(), "");
    for (name, input) in expansion::inputs(query)? {
        let planned = plan(context, &input, range, step).await;
        let (plan, own_comment) = planned.map_err(|error| error.within(format!("with {name}")))?;
        plans.push((name, plan));
        comment = comment.max(own_comment);
    }
    let shared = plans.iter().filter_map(|(_, plan)| plan.step).max().unwrap_or(step);
    for (_, plan) in &mut plans {
        plan.step = plan.step.and(Some(shared));
    }
    let plans: Vec<_> = plans.iter().map(|(name, plan)| (*name, plan)).collect();
    let sql = UserSql::new(context, query, range, shared).await?.standalone(context, Views::Plain, &plans).await?;
    Ok(format!("{comment}{sql}"))
}

/// The query's plan, and a comment on how it may differ from the query.
async fn plan(context: &Context, query: &MetricQuery, range: TimeRange, step: Step) -> Result<(Plan, &'static str)> {
    let question = Question::new(context, query, range, step, Widening::ToCadence)?;
    let comment = match patiently(question.requests(context)).await? {
        Some(Some((selection, wanted, plan))) if wanted.insists() || !selection.groups.is_empty() => {
            // A SQL query's filters test the rows' own labels.
            if selection.filters_need_no_metrics && (wanted.insists() || selection.is_whole()) {
                return Ok((plan, ""));
            }
            ESTIMATED
        }
        Some(_) => "",
        None => ASSUMED,
    };
    let (plan, is_assumed) = of_samples(context, &question, range).await?;
    Ok((plan, if is_assumed { ASSUMED } else { comment }))
}

/// The plan that reads samples, and whether any of it had to be assumed.
async fn of_samples(context: &Context, question: &Question<'_>, range: TimeRange) -> Result<(Plan, bool)> {
    let seen = patiently(sightings(context, Some(&question.metric), question.filters(), question.scan())).await?;
    let forms: BTreeSet<_> = form::forms(seen.iter().flatten().map(|sighting| &sighting.series), &question.metric);
    let mut plan = question.plan(context, &forms).await?;
    if !question.may_widen(&plan) {
        return Ok((plan, seen.is_none()));
    }
    let mut found = if seen.is_some() { patiently(survey(context, &plan)).await? } else { None };
    let is_assumed = found.is_none();
    if is_assumed {
        let last = seen.iter().flatten().map(|sighting| sighting.last).max().unwrap_or(range.to());
        let recent = TimeRange::new(range.from().max(last.min(range.to()) - CADENCE_SPAN_MS), range.to())?;
        found = patiently(survey(context, &Plan { range: recent, ..plan.clone() })).await?;
    }
    if let Some(survey) = found {
        question.widen(&mut plan, &survey);
    }
    Ok((plan, is_assumed))
}

async fn survey(context: &Context, plan: &Plan) -> Result<Survey> {
    let scan = plan.range.scan(plan.lookback_ms);
    let input = Input::read(&context.reader, &plan.metric, &plan.filters, scan, true, &context.budget).await?;
    input.survey(plan, &context.budget).await
}
