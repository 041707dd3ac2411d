//! The query type `promql`.

use finelog_model::answer::Answer;
use finelog_model::error::{Error, Result};
use finelog_model::limits::MAX_POINTS;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{Step, TimeRange, format_duration, format_time, now_ms};
use finelog_promql::{Expression, NAME, Steps, Use, Value, selections};
use itertools::Itertools;

use super::listing::Listing;
use super::macros::{self, RATE_INTERVAL};
use super::storage::StoreSeries;
use super::{formats, variables};
use crate::context::Context;
use crate::inventory;
use crate::request::PromqlQuery;

/// The time between scrapes, if no samples tell it. It is that of Finelog's collector.
const USUAL_CADENCE_MS: i64 = 60_000;

pub async fn run(context: &Context, query: &PromqlQuery, range: TimeRange, asked: Step) -> Result<Answer> {
    if query.expr.trim().is_empty() {
        return Err(Error::invalid(
            "the query has no expression: set `expr`, for example to vllm:num_requests_running",
        ));
    }
    // A request without a range is about the present, but lists all that there is.
    let (from, to) = if range == TimeRange::ALL { (now_ms(), now_ms()) } else { (range.from(), range.to()) };
    let asked = asked.max(query.min_step.unwrap_or(asked));
    let step = if query.instant { asked } else { asked.covering((to - from) as f64 / MAX_POINTS as f64) };
    let steps =
        if query.instant { Steps::instant(to)? } else { Steps::range(step.floor(from), step.floor(to), step.ms())? };

    let mut text = macros::expand(&query.expr, range, step, USUAL_CADENCE_MS);
    let listing = Listing { selectors: Vec::new(), filters: query.filters.clone(), range };
    if let Some(options) = variables::options(context, &text, listing, to).await? {
        return inventory::as_table(options);
    }
    let mut expression = Expression::parse(&text)?;
    if query.expr.contains(RATE_INTERVAL)
        && let Some(apart) = cadence(context, query, &expression, steps).await?
    {
        text = macros::expand(&query.expr, range, step, apart);
        expression = Expression::parse(&text)?;
    }

    let evaluation = super::evaluate(context, &expression, steps, None, &query.filters).await?;
    let has_steps = !query.instant && matches!(evaluation.value, Value::Matrix(_));
    let mut answer = Answer::new(formats::body(evaluation.value, query, step, context.budget.limits())?);
    answer.step = has_steps.then_some(step);
    answer.notices = evaluation.notices;
    if step > asked {
        let text =
            format!("The step is widened to {}, to stay within {MAX_POINTS} points.", format_duration(step.ms()));
        answer.notices.push(Notice::new(Code::StepWidened, text));
    }
    if answer.body.is_empty() {
        answer.notices.extend(why_empty(context, query, &expression, steps).await?);
    }
    let (start, end) = (format_time(steps.start()), format_time(steps.end()));
    let when = if query.instant {
        format!("at {end}")
    } else {
        format!("from {start} to {end}, every {}", format_duration(step.ms()))
    };
    answer.sql = format!("# PromQL {when}\n{text}");
    Ok(answer)
}

/// The longest time between the samples that any window of the expression reads.
async fn cadence(context: &Context, query: &PromqlQuery, expression: &Expression, steps: Steps) -> Result<Option<i64>> {
    let (lookback_ms, mut longest) = (context.shared.lookback_ms, None);
    let storage = StoreSeries::new(context, &query.filters, lookback_ms);
    let mut all = selections(expression, steps, lookback_ms)?;
    if all.iter().any(|selection| selection.used != Use::Latest) {
        all.retain(|selection| selection.used != Use::Latest);
    }
    for selection in all {
        longest = longest.max(storage.cadence(selection).await?);
    }
    Ok(longest)
}

/// Names the first selector that matches nothing, if there is one.
async fn why_empty(
    context: &Context,
    query: &PromqlQuery,
    expression: &Expression,
    steps: Steps,
) -> Result<Option<Notice>> {
    for selection in selections(expression, steps, context.shared.lookback_ms)? {
        let selectors = vec![finelog_promql::SeriesSelector { filters: selection.filters.to_vec() }];
        let listing = Listing { selectors, filters: query.filters.clone(), range: selection.range };
        if super::listing::label_values(context, NAME, &listing).await?.is_empty() {
            let names = finelog_model::labels::required_values(selection.filters, NAME);
            let what = names.map_or_else(|| "any metric".to_owned(), |names| names.iter().take(3).join(" or "));
            let narrowed =
                selection.filters.iter().chain(&query.filters).filter(|own| own.key != NAME && own.is_active());
            let keys = narrowed.map(|filter| &filter.key).unique().join(", ");
            let tests = if keys.is_empty() { keys } else { format!(" that passes the tests on {keys}") };
            return Ok(Some(Notice::new(Code::NoSamples, format!("The range has no series of {what}{tests}."))));
        }
    }
    Ok(None)
}
