//! Runs a metric query: finds its metric's form, plans it, computes it, and says what to know about it.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use futures::FutureExt;

use super::datasource::Context;
use super::form::Form;
use super::lines::Lines;
use super::plan::{self, Operation, Plan, Statistic};
use super::survey::{self, Survey};
use super::translate::{Purpose, translate};
use super::{Answer, Body, Explanation, Format, MetricQuery, Notice, Series, Severity, Shape, absence, fold, legend};
use crate::error::{Error, Result};
use crate::labels::Filter;
use crate::limits::{Limits, MAX_POINTS};
use crate::series::{Producer, Selection, gather, varies_within_producer};
use crate::sql::{Expansion, Statement, Views};
use crate::time::{Step, TimeRange, format_duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Widening {
    ToCadence,
    Never,
}

pub struct Evaluated {
    pub plan: Plan,
    pub lines: Lines,
    pub notices: Vec<Notice>,
    /// Why the answer is empty, if the samples in the range tell.
    why_empty: Option<Notice>,
}

impl Evaluated {
    pub async fn why_empty(&self, context: &Context<'_>) -> Result<Option<Notice>> {
        match &self.why_empty {
            _ if !self.lines.lines.is_empty() => Ok(None),
            Some(notice) => Ok(Some(notice.clone())),
            None => absence::explain(context, &self.plan).await.map(Some),
        }
    }
}

pub async fn run(context: &Context<'_>, query: &MetricQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let mut evaluated = evaluate(context, query, range, step, Widening::ToCadence).await?;
    evaluated.notices.extend(evaluated.why_empty(context).await?);
    let Evaluated { plan, lines, notices, .. } = evaluated;
    let unit = legend::unit(&plan);
    let series = lines.lines.into_iter().map(|line| {
        let labels = plan.label_keys().map(String::from).zip(line.labels).enumerate();
        let labels = labels.filter(|(index, (_, value))| *index < plan.group_by.len() || !value.is_empty());
        let labels = labels.map(|(_, label)| label).collect();
        let series =
            Series { name: plan.metric.clone(), labels, legend: None, unit: unit.clone(), points: line.points };
        Series { legend: Some(legend::of_metric(&query.legend, &plan, &series)), ..series }
    });
    let shape = match (plan.step, plan.statistic()) {
        (None, _) => Shape::Instant,
        (_, Some(Statistic::Heatmap)) => Shape::Heatmap,
        _ => Shape::Lines,
    };
    let sql = translate(&plan, Purpose::Reading, "");
    Ok(Answer { notices, sql, step: plan.step, ..Answer::new(Body::Series(shape, series.collect())) })
}

pub async fn explain(context: &Context<'_>, query: &MetricQuery, range: TimeRange, step: Step) -> Result<Explanation> {
    let Evaluated { plan, .. } = evaluate(context, query, range, step, Widening::ToCadence).await?;
    Ok(Explanation {
        sql: translate(&plan, Purpose::Editing { panel_step: step }, ""),
        portable: expand(context, translate(&plan, Purpose::Reading, ""), &plan.filters, range, Views::Plain)?,
        format: Format::TimeSeries,
    })
}

pub async fn evaluate(
    context: &Context<'_>,
    query: &MetricQuery,
    range: TimeRange,
    asked: Step,
    widening: Widening,
) -> Result<Evaluated> {
    let scan = range.scan(plan::lookback_ms(query, range, context.source.settings.lookback_ms));
    context.routed(scan, |views| evaluate_with(context, query, range, asked, widening, views).boxed()).await
}

async fn evaluate_with(
    context: &Context<'_>,
    query: &MetricQuery,
    range: TimeRange,
    asked: Step,
    widening: Widening,
    views: Views,
) -> Result<Evaluated> {
    let source = context.source;
    let metric = plan::metric_name(query)?;
    let lookback_ms = plan::lookback_ms(query, range, source.settings.lookback_ms);
    let step = asked.covering(range.width() as f64 / MAX_POINTS as f64);
    let make_plan = async |mut forms: BTreeSet<Form>| {
        if forms.is_empty() {
            forms = absence::forms(context, &metric, range).await?;
        }
        Plan::new(query, &forms, range, step, lookback_ms)
    };
    let widen = |plan: &mut Plan, survey: &Survey| {
        plan.step = survey.wider_step(plan).filter(|_| widening == Widening::ToCadence).or(plan.step);
    };

    let (mut plan, survey, mut lines);
    if views == Views::Native {
        let producers = producers(context, &metric, query, range.scan(lookback_ms)).await?;
        let selected = producers.iter().flat_map(Producer::series).filter(|series| series.matches(&query.filters));
        plan = make_plan(survey::forms(selected, &metric)).await?;
        let (folded, tallies) = fold::fold(&plan, producers, &source.settings.limits).await?;
        survey = Survey::new(&plan, tallies);
        widen(&mut plan, &survey);
        lines = match plan.operation {
            Operation::Observations(_) => compute_in_sql(context, &plan, views).await?,
            _ => folded.finish(&plan, &source.settings.limits)?,
        };
    } else {
        let sql = survey::sql(&metric, &query.filters, range, lookback_ms);
        let tallies = survey::tallies(&execute(context, sql, &query.filters, range, views).await?)?;
        plan = make_plan(survey::forms(tallies.iter().map(|tally| &tally.series), &metric)).await?;
        let has_rows = !tallies.is_empty();
        survey = Survey::new(&plan, tallies);
        widen(&mut plan, &survey);
        lines = if has_rows { compute_in_sql(context, &plan, views).await? } else { Lines::default() };
    }
    lines.sort(&plan);
    let points = lines.lines.iter().map(|line| line.points.len()).sum();
    check_size(lines.lines.len(), points, &source.settings.limits)?;

    let mut notices = survey.notices(&plan);
    notices.extend(lines.caveats.notices(&metric));
    if plan.step.is_some() && step != asked {
        let text =
            format!("The step was widened to {} to stay within {MAX_POINTS} points.", format_duration(step.ms()));
        notices.push(Notice::new(Severity::Info, text));
    }
    Ok(Evaluated { why_empty: survey.why_empty(&plan), plan, lines, notices })
}

pub fn check_size(series: usize, points: usize, limits: &Limits) -> Result<()> {
    if series > limits.series {
        return Err(Error::limit(format!(
            "the answer has more than the limit of {} series: group by fewer labels, add a filter, or raise maxSeries",
            limits.series
        )));
    }
    if points.saturating_mul(size_of::<(i64, f64)>()) > limits.answer_bytes {
        return Err(Error::limit(format!(
            "the answer is larger than the limit of {} MiB: widen the step, group by fewer labels, or raise maxAnswerMiB",
            limits.answer_bytes >> 20
        )));
    }
    Ok(())
}

async fn producers(context: &Context<'_>, metric: &str, query: &MetricQuery, scan: TimeRange) -> Result<Vec<Producer>> {
    let selection = Selection::matching(Some(&plan::row_names(metric)), &query.filters);
    let early = || query.filters.iter().filter(|filter| !varies_within_producer(&filter.key));
    let runs = context.source.cache.runs(&context.table, scan, &selection, &|series| series.matches(early())).await?;
    let mut producers = gather(runs, scan);
    producers.retain(|producer| producer.series().any(|series| Form::of(series, metric).is_some()));
    Ok(producers)
}

async fn compute_in_sql(context: &Context<'_>, plan: &Plan, views: Views) -> Result<Lines> {
    Lines::read(plan, &execute(context, translate(plan, Purpose::Running, ""), &plan.filters, plan.range, views).await?)
}

/// Spells out the view in our own SQL, whose WHERE already has `filters`.
pub fn expand(
    context: &Context<'_>,
    sql: String,
    filters: &[Filter],
    range: TimeRange,
    views: Views,
) -> Result<String> {
    let mut statement = Statement::parse(sql)?;
    statement.demands(filters);
    let lookback_ms = context.source.settings.lookback_ms;
    Expansion { views, table: &context.table.name, range, lookback_ms, filters: &[], subqueries: &BTreeMap::new() }
        .apply(&statement)
}

async fn execute(
    context: &Context<'_>,
    sql: String,
    filters: &[Filter],
    range: TimeRange,
    views: Views,
) -> Result<RecordBatch> {
    let source = context.source;
    let rows = context.run(&expand(context, sql, filters, range, views)?, views, &[]).await?;
    if rows.truncated {
        return Err(Error::limit(format!(
            "the answer has more than the limit of {} rows: widen the step, group by fewer labels, or raise maxRows",
            source.settings.limits.rows
        )));
    }
    Ok(rows.batch)
}
