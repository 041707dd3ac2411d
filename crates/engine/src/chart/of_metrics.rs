//! The charts whose lines are those of a few metric queries, or their ratio.

use std::collections::{BTreeMap, HashMap};

use finelog_metric::{Aggregation, Function, MetricQuery};
use finelog_model::answer::Answer;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Unit;
use itertools::Itertools;

use super::{ENGINE, FIRST_TOKEN, INTER_TOKEN, QUANTILES, STATISTICS, line, over_time};
use crate::context::Context;
use crate::metric_query::{Evaluated, Question, Widening};
use crate::request::Chart;
use crate::together::Together;

const REQUESTS: Unit = Unit::Count("requests");

/// The points of the answer's line whose first label is `label`, or of its only line.
pub fn points(answer: &Evaluated, label: Option<&str>) -> Vec<(i64, f64)> {
    let line = answer.lines.lines.iter().find(|line| line.labels.first().map(String::as_str) == label);
    line.map(|line| line.points.clone()).unwrap_or_default()
}

pub async fn request_status(context: &Context, filters: &[Filter], range: TimeRange, step: Step) -> Result<Answer> {
    let of = |state| (state, MetricQuery::new(Function::Avg, &format!("num_requests_{state}"), filters));
    let queries = ["running", "waiting", "swapped"].map(of);
    with_log(context, (Chart::RequestStatus, "state", REQUESTS), &queries, range, step).await
}

pub async fn kv_cache(context: &Context, filters: &[Filter], range: TimeRange, step: Step) -> Result<Answer> {
    let of = |function, across| MetricQuery {
        aggregation: Some(across),
        ..MetricQuery::new(function, "kv_cache_usage_perc", filters)
    };
    let queries = [("mean", of(Function::Avg, Aggregation::Avg)), ("maximum", of(Function::Max, Aggregation::Max))];
    with_log(context, (Chart::KvCache, "statistic", Unit::Ratio), &queries, range, step).await
}

pub async fn token_throughput(context: &Context, filters: &[Filter], range: TimeRange, step: Step) -> Result<Answer> {
    let of = |counter| MetricQuery::new(Function::Rate, counter, filters);
    let queries = [("prompt", of("prompt_tokens_total")), ("generated", of("generation_tokens_total"))];
    with_log(context, (Chart::TokenThroughput, "tokens", Unit::PerSecond("tokens")), &queries, range, step).await
}

/// A line for each of the named `queries`, and another from the log for the engines and times that no scrape covers.
async fn with_log(
    context: &Context,
    (chart, key, unit): (Chart, &str, Unit),
    queries: &[(&str, MetricQuery)],
    range: TimeRange,
    step: Step,
) -> Result<Answer> {
    let inputs =
        Together::of(context, queries.iter().map(|(_, query)| query.clone()).collect_vec(), range, step).await?;
    let (mut lines, mut notices) = (Vec::new(), Vec::new());
    for ((name, query), input) in queries.iter().zip(&inputs.answers) {
        let from_log = |input| line(chart, &[(key, name), ("source", "log")], unit, input);
        if input.plan.metric != query.metric {
            lines.push(from_log(points(input, None)));
        } else if !input.lines.lines.is_empty() {
            lines.push(line(chart, &[(key, name)], unit, points(input, None)));
            let logged = Question::new(context, query, range, inputs.step, Widening::Never)?.of_log(context).await?;
            if let Some(logged) = logged.filter(|logged| points(logged, None).iter().any(|(_, value)| *value > 0.0)) {
                lines.push(from_log(points(&logged, None)));
                notices.extend(logged.notices);
            }
        }
    }
    let mut answer = over_time(context, lines, &inputs, "-- A line for each of these queries that has points.").await?;
    answer.notices.extend(notices.into_iter().unique_by(|notice| notice.text.clone()));
    Ok(answer)
}

pub async fn latency(
    context: &Context,
    histogram: &str,
    selection: &MetricQuery,
    range: TimeRange,
    step: Step,
) -> Result<Answer> {
    let of =
        |function| MetricQuery { basis: selection.basis, ..MetricQuery::new(function, histogram, &selection.filters) };
    let queries = [of(Function::Mean), MetricQuery { quantiles: QUANTILES.into(), ..of(Function::Quantile) }];
    let inputs = Together::of(context, queries, range, step).await?;
    let chart = if histogram == FIRST_TOKEN { Chart::FirstTokenLatency } else { Chart::RequestLatency };
    let quantiles = QUANTILES.map(|quantile| points(&inputs.answers[1], Some(&quantile.to_string())));
    let lines = STATISTICS.iter().zip(std::iter::once(points(&inputs.answers[0], None)).chain(quantiles));
    let lines = lines.map(|(name, points)| line(chart, &[("statistic", name)], Unit::Seconds, points));
    over_time(context, lines.collect(), &inputs, "-- The average, and then the percentiles.").await
}

pub async fn mean_batch_size(context: &Context, filters: &[Filter], range: TimeRange, step: Step) -> Result<Answer> {
    let count = |histogram: &str| MetricQuery {
        group_by: ENGINE.map(String::from).into(),
        skips_buckets: true,
        ..MetricQuery::new(Function::Increase, &format!("{histogram}_count"), filters)
    };
    let inputs = Together::of(context, [count("iteration_tokens_total"), count(INTER_TOKEN)], range, step).await?;
    let decodes: HashMap<_, _> =
        inputs.answers[1].lines.lines.iter().map(|line| (&line.labels, &line.points)).collect();
    let mut sums = BTreeMap::<i64, (f64, f64)>::new();
    for engine in &inputs.answers[0].lines.lines {
        let Some(decodes) = decodes.get(&engine.labels) else { continue };
        for &(time, steps) in &engine.points {
            if let Ok(position) = decodes.binary_search_by_key(&time, |point| point.0) {
                let sum = sums.entry(time).or_default();
                *sum = (sum.0 + decodes[position].1, sum.1 + steps);
            }
        }
    }
    let means =
        sums.into_iter().filter(|(_, (_, steps))| *steps > 0.0).map(|(time, (decodes, steps))| (time, decodes / steps));
    let lines = vec![line(Chart::MeanBatchSize, &[("statistic", "mean decode batch")], REQUESTS, means.collect())];
    over_time(context, lines, &inputs, "-- The second query's sum over the first's, of the engines that have both.")
        .await
}
