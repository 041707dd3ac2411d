//! Throughput against latency, at each number of requests in flight.
//!
//! Each moment is shared out evenly among the requests that are in flight in it. A request's concurrency is its latency over
//! its share, and a level's throughput is its requests' work over their shares. For a benchmark that holds a concurrency,
//! these are that concurrency and the benchmark's own throughput.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::StringArray;
use finelog_metric::exact_quantile;
use finelog_model::answer::Answer;
use finelog_model::error::Result;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_model::unit::Unit;
use finelog_series::requests::{Request, Slice};
use finelog_vllm::requests::{Number, Quantity};
use itertools::Itertools;

use super::{column, measure, numbers, select, table};
use crate::context::Context;
use crate::request::ChartQuery;
use crate::requests::requests;

/// A level is within the limits if this share of its requests is good.
const GOOD_SHARE: f64 = 0.9;
/// A level with fewer requests is left out.
const LEAST_REQUESTS: usize = 10;

const METHOD: &str = "-- Each moment is shared out evenly among the rows of the view requests that are in flight in it. A request's
-- concurrency is its latency over its share, and is rounded to 1, 2, 3, 4, 6, 8, 12, 16 and so on. A level's throughput is
-- its requests' work over their shares.";

#[derive(Default)]
struct Level<'a> {
    successes: Vec<Request<'a>>,
    failures: usize,
    /// In milliseconds: the requests' latencies, and their shares of the time.
    in_flight: f64,
    share: f64,
}

/// For each time at which a request began or ended, the share of a request that had been in flight from the first on.
struct Shares(Vec<(i64, f64)>);

impl Shares {
    fn new(lives: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut changes = lives.flat_map(|(start, end)| [(start, 1.0), (end, -1.0)]).collect_vec();
        changes.sort_unstable_by_key(|(time, _)| *time);
        let (mut in_flight, mut share, mut before) = (0.0, 0.0, 0);
        for (time, value) in &mut changes {
            share += if in_flight > 0.0 { (*time - before) as f64 / in_flight } else { 0.0 };
            (in_flight, before) = (in_flight + std::mem::replace(value, share), *time);
        }
        Self(changes)
    }

    fn of(&self, (start, end): (i64, i64)) -> f64 {
        let at = |time| self.0.get(self.0.partition_point(|(own, _)| *own < time)).map_or(0.0, |(_, share)| *share);
        at(end) - at(start)
    }
}

/// A request takes at least a millisecond.
fn life(request: &Request<'_>) -> Option<(i64, i64)> {
    let start = request.number(Number::StartMs);
    (start >= 0.0).then(|| ((start as i64).min(request.time() - 1), request.time()))
}

/// The nearest of 1, 2, 3, 4, 6, 8, 12, 16 and so on.
fn rounded(concurrency: f64) -> u64 {
    let power = concurrency.max(1.0).log2().floor().exp2();
    let near = [power, (power * 1.5).floor(), power * 2.0].into_iter();
    near.min_by(|a, b| (a - concurrency).abs().total_cmp(&(b - concurrency).abs())).unwrap_or(power) as u64
}

pub async fn concurrency(context: &Context, query: &ChartQuery, range: TimeRange) -> Result<Answer> {
    let (selection, mut notices) = select(context, &query.selection.filters, range).await?;
    notices.extend(query.targets.doubts(&selection));
    let nearby = || selection.only().into_iter().flat_map(|seen| &seen.nearby).flat_map(|source| &source.slices);
    let _memory = context.budget.reserve(nearby().map(|slice| slice.rows.len() * 80).sum())?;
    let shares = Shares::new(nearby().flat_map(Slice::requests).filter_map(|request| life(&request)));
    let (mut levels, mut undated) = (BTreeMap::<u64, Level<'_>>::new(), 0);
    for slice in selection.only().into_iter().flat_map(|seen| seen.slices()) {
        context.budget.checkpoint().await?;
        for request in slice.requests() {
            let Some((start, end)) = life(&request) else {
                undated += 1;
                continue;
            };
            let (in_flight, share) = ((end - start) as f64, shares.of((start, end)));
            let level = levels.entry(rounded(in_flight / share)).or_default();
            (level.in_flight, level.share) = (level.in_flight + in_flight, level.share + share);
            if request.error().is_empty() { level.successes.push(request) } else { level.failures += 1 }
        }
    }
    let has_requests = !levels.is_empty();
    let levels =
        levels.into_values().filter(|level| level.successes.len() + level.failures >= LEAST_REQUESTS).collect_vec();
    if undated > 0 {
        let text = format!("The records of {} lack their start, and are left out.", requests(undated));
        notices.push(Notice::new(if has_requests { Code::PartOfRequests } else { Code::NothingToCount }, text));
    } else if has_requests && levels.is_empty() {
        notices.push(Notice::new(Code::NothingToCount, format!("No concurrency has {}.", requests(LEAST_REQUESTS))));
    }

    let count = |level: &Level<'_>| (level.successes.len() + level.failures) as f64;
    let good =
        |level: &Level<'_>| level.successes.iter().filter(|request| query.targets.are_met(request)).count() as f64;
    let goodputs =
        levels.iter().map(|level| if query.targets.are_set() { good(level) / count(level) } else { f64::NAN });
    let goodputs = goodputs.collect_vec();
    // A level that passes above one that fails is no load to rely on.
    let sustained =
        goodputs.iter().skip_while(|share| **share < GOOD_SHARE).take_while(|share| **share >= GOOD_SHARE).count();
    let highest = goodputs.iter().position(|share| *share >= GOOD_SHARE).map(|first| first + sustained - 1);
    let verdicts = goodputs.iter().enumerate().map(|(position, share)| match share {
        _ if Some(position) == highest => Some("highest within limits"),
        _ if share.is_nan() => None,
        _ => Some(if *share >= GOOD_SHARE { "within limits" } else { "over limits" }),
    });
    let known = |level: &Level<'_>, quantity| {
        level.successes.iter().map(|request| measure(request, quantity)).filter(|value| !value.is_nan()).collect_vec()
    };
    let quantile = |name, title, quantity, quantile| {
        let values = levels.iter().map(|level| known(level, quantity));
        let values = values.map(|mut own| if own.is_empty() { f64::NAN } else { exact_quantile(&mut own, quantile) });
        numbers(name, title, Unit::Seconds, values)
    };
    let tokens =
        |level: &Level<'_>| known(level, Quantity::Stored(Number::OutputTokens)).into_iter().reduce(|a, b| a + b);
    let token_rates = levels.iter().map(|level| tokens(level).unwrap_or(f64::NAN) * 1000.0 / level.share);
    let request_rates = levels.iter().map(|level| level.successes.len() as f64 * 1000.0 / level.share);
    let columns = vec![
        numbers(
            "concurrency",
            "In flight",
            Unit::Count("requests"),
            levels.iter().map(|level| level.in_flight / level.share),
        ),
        column("verdict", "Verdict", None, Arc::new(verdicts.collect::<StringArray>())),
        numbers("goodput_share", "Good", Unit::Ratio, goodputs.iter().copied()),
        numbers("output_token_rate", "Output throughput", Unit::PerSecond("tokens"), token_rates),
        numbers("request_rate", "Request rate", Unit::PerSecond("requests"), request_rates),
        quantile("latency_p50_s", "Latency, p50", Quantity::Stored(Number::Latency), 0.5),
        quantile("latency_p90_s", "Latency, p90", Quantity::Stored(Number::Latency), 0.9),
        quantile("first_token_p90_s", "First token, p90", Quantity::Stored(Number::FirstToken), 0.9),
        quantile("time_per_output_token_p90_s", "Per token, p90", Quantity::TimePerOutputToken, 0.9),
        numbers("requests", "Requests", Unit::Count("requests"), levels.iter().map(count)),
    ];
    table(columns, notices, METHOD)
}
