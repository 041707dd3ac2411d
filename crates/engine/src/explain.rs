//! Writes a query as SQL, without running it.
//!
//! The SQL of a metric query depends on the data in two ways: on the form of the metric's rows, and on how often they
//! were scraped, which can widen the step. Both are looked up briefly, so a query that is too large to run can still be
//! explained.

use std::collections::BTreeSet;

use finelog_metric::{Input, MetricQuery, Plan, Purpose, form, translate};
use finelog_model::error::{Error, Result};
use finelog_model::time::{Step, TimeRange};
use finelog_sql::Views;

use crate::absence::patiently;
use crate::context::Context;
use crate::expansion::{self, UserSql};
use crate::inventory::sightings;
use crate::metric_query::{Question, Widening};
use crate::request::{Format, Query, Request, SqlQuery};

/// The time between scrapes is taken from the last six hours that have samples.
const CADENCE_SPAN_MS: i64 = 6 * 3_600_000;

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
    match &request.query {
        Query::Metric(query) => {
            let plan = plan(context, query, range, step).await?;
            let reading = translate(&plan, Purpose::Reading, "");
            Ok(Explanation {
                sql: translate(&plan, Purpose::Editing { panel_step: step }, ""),
                portable: expansion::of_own_sql(context, reading, &plan.filters, range).await?,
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
    let mut plans = Vec::new();
    for (name, input) in expansion::inputs(query)? {
        plans.push((
            name,
            plan(context, &input, range, step).await.map_err(|error| error.within(format!("with {name}")))?,
        ));
    }
    let shared = plans.iter().filter_map(|(_, plan)| plan.step).max().unwrap_or(step);
    for (_, plan) in &mut plans {
        plan.step = plan.step.and(Some(shared));
    }
    let plans: Vec<_> = plans.iter().map(|(name, plan)| (*name, plan)).collect();
    UserSql::new(context, query, range, shared).await?.standalone(context, Views::Plain, &plans).await
}

async fn plan(context: &Context, query: &MetricQuery, range: TimeRange, step: Step) -> Result<Plan> {
    let question = Question::new(context, query, range, step, Widening::ToCadence)?;
    let seen = patiently(sightings(context, Some(&question.metric), question.filters(), question.scan())).await?;
    let forms: BTreeSet<_> = form::forms(seen.iter().flatten().map(|sighting| &sighting.series), &question.metric);
    let mut plan = question.plan(context, &forms).await?;

    let last = seen.iter().flatten().map(|sighting| sighting.last).max().unwrap_or(range.to());
    let start = last.min(range.to()) - CADENCE_SPAN_MS;
    let recent = Plan { range: TimeRange::new(range.from().max(start), range.to())?, ..plan.clone() };
    if question.may_widen(&plan) {
        let survey = async {
            let scan = recent.range.scan(recent.lookback_ms);
            let input = Input::read(&context.reader, &recent.metric, &recent.filters, scan, &context.budget).await?;
            input.survey(&recent, &context.budget).await
        };
        if let Some(survey) = patiently(survey).await? {
            question.widen(&mut plan, &survey);
        }
    }
    Ok(plan)
}
