//! The tokens a second that one request receives: the inverse of its time per token.

use std::collections::{BTreeMap, HashMap};

use finelog_metric::{Basis, Function, MetricQuery};
use finelog_model::answer::{Answer, Line};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Unit;
use finelog_vllm::requests::Quantity;
use itertools::Itertools;

use super::of_metrics::points;
use super::speeds::OfRequests;
use super::{ENGINE, INTER_TOKEN, STATISTICS, TIME_PER_OUTPUT_TOKEN, line, over_time};
use crate::context::Context;
use crate::metric_query::Evaluated;
use crate::request::Chart;
use crate::requests::Wanted;
use crate::together::Together;

/// The fastest requests have the shortest times, so p50, p90 and p99 of speed come from these quantiles of time.
const OPPOSITES: [f64; 3] = [0.5, 0.1, 0.01];

pub const PER_REQUEST: (&str, &str) = ("per request", TIME_PER_OUTPUT_TOKEN);
pub const PER_TOKEN: (&str, &str) = ("per token", INTER_TOKEN);

const METHOD: &str =
    "-- Each speed is 1 over a time that these queries give: the average over the mean, p90 over the quantile 0.1.
-- In the first and the last bucket, the bucket's bound is taken in place of the estimate.";

const EXACT: OfRequests = OfRequests {
    chart: Chart::DecodeSpeed,
    source: PER_REQUEST.0,
    seconds: Quantity::TimePerOutputToken,
    tokens: None,
};

pub async fn run(context: &Context, selection: &MetricQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let (filters, basis, histogram) = (&selection.filters, selection.basis, Some(TIME_PER_OUTPUT_TOKEN));
    let wanted = Wanted { basis, quantity: EXACT.seconds, histogram, ..Wanted::all(filters, range) };
    let requests = wanted.select(context).await?;
    if wanted.insists() || requests.is_whole() {
        return EXACT.answer(context, &requests, filters, range, step).await;
    }
    let mut answer = of_buckets(context, filters, range, step).await?;
    answer.notices.extend(requests.doubts);
    Ok(answer)
}

async fn of_buckets(context: &Context, filters: &[Filter], range: TimeRange, step: Step) -> Result<Answer> {
    let sources = sources(context, filters, range).await?;
    let queries = sources.iter().flat_map(|(_, histogram)| {
        let of = |function| MetricQuery { basis: Basis::Buckets, ..MetricQuery::new(function, histogram, filters) };
        [of(Function::Mean), MetricQuery { quantiles: OPPOSITES.into(), bounds: true, ..of(Function::Quantile) }]
    });
    let inputs = Together::of(context, queries.collect_vec(), range, step).await?;
    let of_sources = sources.iter().zip(inputs.answers.iter().tuples());
    let lines = of_sources.flat_map(|((source, _), (means, quantiles))| speeds(source, means, quantiles)).collect();
    over_time(context, lines, &inputs, METHOD).await
}

/// The fewest histograms that leave no engine out, each with the name that its lines get.
async fn sources(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Vec<(&'static str, &'static str)>> {
    let count = |(_, histogram)| MetricQuery {
        group_by: ENGINE.map(String::from).into(),
        instant: true,
        skips_buckets: histogram == INTER_TOKEN,
        ..MetricQuery::new(Function::Increase, &format!("{histogram}_count"), filters)
    };
    let counts = Together::of(context, [PER_REQUEST, PER_TOKEN].map(count), range, Step::MINUTE).await?;
    let [requests, tokens] = [0, 1].map(|nth| {
        let engines = counts.answers[nth].lines.lines.iter();
        engines
            .map(|engine| (&engine.labels, engine.points.iter().any(|point| point.1 > 0.0)))
            .collect::<HashMap<_, _>>()
    });
    let has_only = |own: &HashMap<&Vec<String>, bool>, other: &HashMap<&Vec<String>, bool>| {
        own.iter().any(|(engine, has_observed)| *has_observed && !other.contains_key(engine))
    };
    let needs_tokens = has_only(&tokens, &requests) || !requests.values().any(|has_observed| *has_observed);
    let needs_requests = !needs_tokens || has_only(&requests, &tokens);
    Ok([needs_requests.then_some(PER_REQUEST), needs_tokens.then_some(PER_TOKEN)].into_iter().flatten().collect())
}

fn speeds(source: &str, means: &Evaluated, quantiles: &Evaluated) -> Vec<Line> {
    let mut times = BTreeMap::from([(STATISTICS[0].to_owned(), points(means, None))]);
    for (statistic, opposite) in STATISTICS[1..].iter().zip(OPPOSITES) {
        let [estimates, lower, upper] = ["", "lower", "upper"].map(|bound| {
            let line =
                quantiles.lines.lines.iter().find(|line| line.labels == [opposite.to_string(), bound.to_owned()]);
            line.iter().flat_map(|line| line.points.iter().copied()).collect::<BTreeMap<i64, f64>>()
        });
        for (time, estimate) in estimates {
            let (qualifier, seconds) = match (lower.get(&time), upper.get(&time)) {
                (Some(0.0), Some(upper)) => (" at least", *upper),
                (_, None) => (" at most", estimate),
                _ => ("", estimate),
            };
            times.entry(format!("{statistic}{qualifier}")).or_default().push((time, seconds));
        }
    }
    let speed = |(statistic, times): (String, Vec<(i64, f64)>)| {
        let speeds =
            times.into_iter().filter(|(_, seconds)| *seconds > 0.0).map(|(time, seconds)| (time, 1.0 / seconds));
        line(
            Chart::DecodeSpeed,
            &[("statistic", &statistic), ("source", source)],
            Unit::PerSecond("tokens"),
            speeds.collect(),
        )
    };
    times.into_iter().map(speed).collect()
}
