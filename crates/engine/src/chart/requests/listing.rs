//! Tables with a row for each of some requests: the slowest, or a sample to draw as points.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{StringArray, TimestampMillisecondArray};
use finelog_model::answer::Answer;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_model::unit::Unit;
use finelog_series::requests::{Request, Slice};
use finelog_vllm::requests::{Number, Quantity};
use foldhash::quality::FixedState;
use itertools::Itertools;

use super::{Column, column, measure, numbers, select, table};
use crate::context::Context;
use crate::requests::requests;

const SLOWEST: usize = 50;
const POINTS: usize = 2000;

const TOKENS: Unit = Unit::Count("tokens");

fn ends<'a>(rows: impl Iterator<Item = &'a Request<'a>>) -> Column {
    column("time", "Ended", None, Arc::new(TimestampMillisecondArray::from_iter_values(rows.map(Request::time))))
}

fn stored<'a>(rows: impl Iterator<Item = &'a Request<'a>>, number: Number, title: &str) -> Column {
    let unit = if number.is_whole() { TOKENS } else { Unit::Seconds };
    numbers(number.key(), title, unit, rows.map(|request| request.number(number)))
}

fn slower(a: &Request<'_>, b: &Request<'_>) -> std::cmp::Ordering {
    b.number(Number::Latency).total_cmp(&a.number(Number::Latency)).then_with(|| a.order(b))
}

fn timed(slice: &Slice) -> impl Iterator<Item = Request<'_>> {
    slice.requests().filter(|request| !request.number(Number::Latency).is_nan())
}

pub async fn slowest(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let (selection, notices) = select(context, filters, range).await?;
    let sources = selection.only().into_iter().flat_map(|seen| &seen.sources);
    let of_sources = sources
        .map(|source| (source.label("replica").ok(), source.slices.iter().flat_map(Slice::successes).collect_vec()));
    let of_sources = of_sources.collect_vec();
    let all = of_sources
        .iter()
        .flat_map(|(replica, slices)| slices.iter().flat_map(timed).map(move |request| (request, *replica)));
    let slowest = all.k_smallest_by(SLOWEST, |a, b| slower(&a.0, &b.0)).collect_vec();
    let rows = || slowest.iter().map(|(request, _)| request);
    let per_token = rows().map(|request| measure(request, Quantity::TimePerOutputToken));
    let columns = vec![
        ends(rows()),
        stored(rows(), Number::Latency, "Latency"),
        stored(rows(), Number::Queue, "Queue"),
        stored(rows(), Number::Prefill, "Prefill"),
        stored(rows(), Number::Decode, "Decode"),
        stored(rows(), Number::FirstToken, "First token"),
        numbers("time_per_output_token_s", "Per token", Unit::Seconds, per_token),
        stored(rows(), Number::PromptTokens, "Prompt"),
        stored(rows(), Number::OutputTokens, "Output"),
        column(
            "replica",
            "Replica",
            None,
            Arc::new(slowest.iter().map(|(_, replica)| *replica).collect::<StringArray>()),
        ),
        column("request_id", "Request", None, Arc::new(StringArray::from_iter_values(rows().map(Request::id)))),
    ];
    table(
        columns,
        notices,
        &format!("-- The {SLOWEST} rows of the view requests with the highest latency_s and no error."),
    )
}

/// A sample of the requests, and the slowest, which a sample would lose. They ascend by `axis`, or else by their ends.
pub async fn points(
    context: &Context,
    filters: &[Filter],
    range: TimeRange,
    axis: Option<(Number, &str)>,
) -> Result<Answer> {
    let (selection, mut notices) = select(context, filters, range).await?;
    let slices = selection.only().map(|seen| seen.successes()).unwrap_or_default();
    let position = |request: &Request<'_>| axis.map_or(request.time() as f64, |(number, _)| request.number(number));
    let all = || slices.iter().flat_map(timed).filter(|request| !position(request).is_nan());
    // Drawn by their hashes, the same requests stay in the sample however they are stored, and as the range moves.
    let lots = all().map(|request| (FixedState::default().hash_one((request.time(), request.id())), request));
    let sample = lots.k_smallest_by(POINTS, |a, b| a.0.cmp(&b.0).then_with(|| a.1.order(&b.1)));
    let drawn = sample.into_iter().map(|(_, request)| request).chain(all().k_smallest_by(SLOWEST, slower));
    let drawn = drawn.sorted_by(|a, b| position(a).total_cmp(&position(b)).then_with(|| a.order(b))).collect_vec();
    let drawn = drawn.into_iter().dedup_by(|a, b| a.order(b).is_eq()).collect_vec();
    let count = all().count();
    if count > drawn.len() {
        let text = format!(
            "Of {}, a sample of {POINTS} and the {SLOWEST} slowest are drawn. Narrow the time range to see all.",
            requests(count)
        );
        notices.push(Notice::new(Code::Thinned, text));
    }
    let columns = vec![
        axis.map_or_else(|| ends(drawn.iter()), |(number, title)| stored(drawn.iter(), number, title)),
        stored(drawn.iter(), Number::Latency, "Latency"),
        stored(drawn.iter(), Number::FirstToken, "First token"),
    ];
    table(
        columns,
        notices,
        &format!("-- A sample of {POINTS} rows of the view requests that have no error, and the {SLOWEST} slowest."),
    )
}
