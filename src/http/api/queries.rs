//! The calls that take an expression.

use axum::extract::State;
use finelog_engine::promql::{Evaluation, Expression, Steps, Value};
use finelog_model::error::Result;
use finelog_model::time::now_ms;
use serde_json::json;

use super::parameters::{Parameters, check_order, parse_positive_span, parse_span, parse_time};
use super::reply::{Remarks, Reply};
use super::{Source, aside, samples};
use crate::http::failure::Failure;

/// Prometheus's limit on the steps between the two ends of a range.
const MAX_STEPS: i64 = 11_000;

/// Up to here an answer is written in about a millisecond, which a connection's thread can spare.
const FEW_POINTS: usize = 20_000;

pub async fn instant(State(source): State<Source>, parameters: Parameters) -> Result<Reply, Failure> {
    let time = parameters.optional("time", parse_time)?.unwrap_or_else(now_ms);
    let steps = Steps::instant(time).map_err(|error| Failure::bad_parameter("time", error))?;
    evaluate(&source, &parameters, &parameters.expression().await?, steps).await
}

pub async fn range(State(source): State<Source>, parameters: Parameters) -> Result<Reply, Failure> {
    let (start, end) = (parameters.required("start", parse_time)?, parameters.required("end", parse_time)?);
    let step = parameters.required("step", parse_positive_span)?;
    check_order(start, end)?;
    if (end - start) / step > MAX_STEPS {
        let cause = "exceeded maximum resolution of 11,000 points per timeseries: widen the step";
        return Err(Failure::bad_parameter("step", cause));
    }
    let steps = Steps::range(start, end, step).map_err(|error| Failure::bad_parameter("step", error))?;
    let expression = parameters.expression().await?;
    expression.check_for_range().map_err(|error| Failure::bad_parameter("query", error))?;
    evaluate(&source, &parameters, &expression, steps).await
}

/// A store has no exemplars.
pub async fn exemplars(parameters: Parameters) -> Result<Reply, Failure> {
    parameters.listed_range()?;
    parameters.expression().await?;
    Ok(Reply::of(&json!([])))
}

pub async fn format(parameters: Parameters) -> Result<Reply, Failure> {
    let expression = parameters.expression().await?;
    Ok(aside(move || Reply::of(&expression.formatted().into())).await?)
}

pub async fn parse(parameters: Parameters) -> Result<Reply, Failure> {
    let expression = parameters.expression().await?;
    Ok(aside(move || expression.tree().map(|tree| Reply::of(&tree))).await??)
}

async fn evaluate(
    source: &Source,
    parameters: &Parameters,
    expression: &Expression,
    steps: Steps,
) -> Result<Reply, Failure> {
    let limit = parameters.limit()?;
    // In Prometheus, 0 asks for the server's own.
    let lookback_ms = parameters.optional("lookback_delta", parse_span)?.filter(|ms| *ms > 0);
    let Evaluation { mut value, notices } = parameters.in_time(source.evaluate(expression, steps, lookback_ms)).await?;
    let (mut remarks, mut points) = (Remarks::of(notices), 1);
    if let Value::Vector(lines) | Value::Matrix(lines) = &mut value {
        remarks.truncate(lines, limit);
        points = lines.iter().map(|line| line.points.len()).sum();
    }
    let write = move || Reply::new(&remarks, |json| samples::write_value(json, &value));
    Ok(if points <= FEW_POINTS { write() } else { aside(write).await? })
}
