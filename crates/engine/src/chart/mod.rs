//! Answers a `chart` query: one of the dashboards' charts, from whichever metrics and steps it needs.

mod batch_size;
pub mod decode_speed;
mod marks;
mod of_metrics;
pub mod prefill_speed;
mod requests;
mod settings;
mod since_start;
mod speeds;
mod stalled;
pub mod steps;

use finelog_model::answer::{Answer, Body, Line, Shape};
use finelog_model::error::Result;
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::Unit;
use finelog_vllm::requests::Number;
use itertools::Itertools;
pub use requests::Targets;

use crate::context::Context;
use crate::request::{Chart, ChartQuery};
use crate::together::Together;

pub const FIRST_TOKEN: &str = "time_to_first_token_seconds";
pub const REQUEST_LATENCY: &str = "e2e_request_latency_seconds";
pub const TIME_PER_OUTPUT_TOKEN: &str = "request_time_per_output_token_seconds";
pub const INTER_TOKEN: &str = "inter_token_latency_seconds";

const QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];

/// The names of a distribution's lines: its average, and then each of the [`QUANTILES`].
const STATISTICS: [&str; 4] = ["average", "p50", "p90", "p99"];

/// The labels that name one engine, since `replica` is unique only within a job.
const ENGINE: [&str; 2] = ["job_id", "replica"];

pub async fn run(context: &Context, query: &ChartQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let (selection, filters) = (&query.selection, &query.selection.filters);
    match query.chart {
        Chart::BatchSize => batch_size::run(context, filters, range).await,
        Chart::RequestStatus => of_metrics::request_status(context, filters, range, step).await,
        Chart::KvCache => of_metrics::kv_cache(context, filters, range, step).await,
        Chart::FirstTokenLatency => of_metrics::latency(context, FIRST_TOKEN, selection, range, step).await,
        Chart::RequestLatency => of_metrics::latency(context, REQUEST_LATENCY, selection, range, step).await,
        Chart::PrefillSpeed => prefill_speed::run(context, selection, range, step).await,
        Chart::DecodeSpeed => decode_speed::run(context, selection, range, step).await,
        Chart::MeanBatchSize => of_metrics::mean_batch_size(context, filters, range, step).await,
        Chart::TokenThroughput => of_metrics::token_throughput(context, filters, range, step).await,
        Chart::Settings => settings::run(context, query, range).await,
        Chart::Stalled => stalled::run(context, filters, range).await,
        Chart::Restarts => marks::restarts(context, filters, range).await,
        Chart::Gaps => marks::gaps(context, filters, range).await,
        Chart::SinceStart => since_start::run(context, query, range, step).await,
        Chart::SlowestRequests => requests::slowest(context, filters, range).await,
        Chart::LatencyByTime => requests::points(context, filters, range, None).await,
        Chart::LatencyByPrompt => {
            requests::points(context, filters, range, Some((Number::PromptTokens, "Prompt tokens"))).await
        }
        Chart::LatencyByOutput => {
            requests::points(context, filters, range, Some((Number::OutputTokens, "Output tokens"))).await
        }
        Chart::GoodputShare | Chart::GoodputRate => requests::goodput(context, query, range, step).await,
        Chart::Concurrency => requests::concurrency(context, query, range).await,
        Chart::OutsideEngine => requests::outside_engine(context, filters, range).await,
    }
}

/// A line of the chart `name`. Its legend is its first label's value, with the second in brackets.
fn line(name: Chart, labels: &[(&str, &str)], unit: Unit, points: Vec<(i64, f64)>) -> Line {
    let mut values = labels.iter().map(|(_, value)| value);
    let legend =
        values.next().map(ToString::to_string).into_iter().chain(values.map(|value| format!("({value})"))).join(" ");
    let labels = labels.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
    Line { name: name.to_string(), labels, legend: Some(legend), unit: Some(unit), points, bounds: None }
}

/// The answer with those of `lines` that have points. They were made of `inputs` as `method` says, in SQL comments.
///
/// Without any, the first input that is empty says why.
async fn over_time(context: &Context, mut lines: Vec<Line>, inputs: &Together, method: &str) -> Result<Answer> {
    lines.retain(|line| !line.points.is_empty());
    let mut notices = inputs.notices();
    if let Some(empty) = inputs.answers.iter().find(|input| lines.is_empty() && input.lines.lines.is_empty()) {
        notices.extend(empty.why_empty(context).await?);
    }
    let sql = format!("{method}\n{}", inputs.sql());
    Ok(Answer { notices, sql, step: Some(inputs.step), ..Answer::new(Body::Lines(Shape::TimeSeries, lines)) })
}
