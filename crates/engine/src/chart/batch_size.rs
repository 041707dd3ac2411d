//! The requests in each scheduler step, by batch ID: a table with a column for each engine and phase.
//!
//! The batch ID is a step's index, counted from 0 at its engine's first step in the range, and on across restarts.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use finelog_model::answer::{Answer, Body};
use finelog_model::budget::Budget;
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_series::steps::SchedulerStep;
use itertools::Itertools;

use super::steps;
use crate::context::Context;

const POINTS_PER_LINE: i64 = 1000;

/// With many engines each line gets fewer points, down to the minimum, so that none has to be left out.
const POINTS_PER_PHASE: i64 = 10_000;
const MIN_POINTS_PER_LINE: i64 = 20;

/// In the order of [`SchedulerStep::requests`].
const PHASES: [&str; 2] = ["prefill", "decode"];

/// A log's times have whole seconds, so steps that follow each other at once can be this far apart.
const LOG_TICK_MS: i64 = 1000;

const METHOD: &str =
    "-- The rows of the view scheduler_steps, for each engine in the order of timestamp_ms and step_index.
-- The batch ID goes up as step_index does, and by 1 where that falls, which begins a new pair of lines.
-- Each point is the highest prefill_requests or decode_requests of its batch IDs.";

/// Steps of one engine whose indexes rise, in a part of one life of its process.
struct Run<'a> {
    steps: &'a [SchedulerStep],
    /// What to add to an index to get its batch ID.
    offset: i64,
    /// How often the engine had restarted before.
    restarts: usize,
}

pub async fn run(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let (logs, budget) = (steps::select(context, filters, range).await?, &context.budget);
    let mut memory = budget.reservation();
    let pieces: Vec<_> =
        logs.engines.values().map(|chunks| steps::in_order(chunks, range, &mut memory)).try_collect()?;
    let mut engines = Vec::new();
    for (engine, pieces) in logs.engines.keys().zip(&pieces) {
        let runs = runs(pieces, budget).await?;
        memory.grow(size_of_val(runs.as_slice()))?;
        engines.extend((!runs.is_empty()).then_some((engine, runs)));
    }
    let last_id = engines.iter().filter_map(|(_, runs)| Some(batch_id(runs.last()?.steps.last()?, runs.last()?))).max();
    let points = (POINTS_PER_PHASE / engines.len().max(1) as i64).clamp(MIN_POINTS_PER_LINE, POINTS_PER_LINE);
    let steps_per_point = 1 + last_id.unwrap_or(0) / points;
    let rows = last_id.map_or(0, |last| last / steps_per_point + 1) as usize;
    let lines: usize = engines.iter().filter_map(|(_, runs)| Some(PHASES.len() * (runs.last()?.restarts + 1))).sum();
    budget.limits().check_answer(lines, lines * rows)?;
    memory.grow(2 * lines * rows * size_of::<f64>())?;

    let has_several_jobs = !engines.iter().map(|((job, _), _)| job).all_equal();
    let mut columns: Vec<(String, Vec<f64>)> = Vec::new();
    for ((job, replica), runs) in &engines {
        for life in runs.chunk_by(|a, b| a.restarts == b.restarts) {
            let peaks = peaks(life, steps_per_point, rows, budget).await?;
            let job = if has_several_jobs { format!("{job} ") } else { String::new() };
            let after = match life[0].restarts {
                0 => String::new(),
                restarts => format!(" after restart {restarts}"),
            };
            let thinning = if steps_per_point > 1 { format!(" (peak of {steps_per_point})") } else { String::new() };
            for (nth, phase) in PHASES.iter().enumerate().rev() {
                columns.push((
                    format!("{job}{replica} {phase}{after}{thinning}"),
                    peaks.iter().map(|peak| peak[nth]).collect(),
                ));
            }
        }
    }

    let mut notices = Vec::new();
    if engines.is_empty() {
        notices.push(steps::why_none(context, filters, range).await?);
    } else if steps_per_point > 1 {
        let text = format!(
            "Thinned: each point is the peak of {steps_per_point} steps. Narrow the time range to see every step."
        );
        notices.push(Notice::new(Code::Thinned, text));
    }
    Ok(Answer { notices, sql: METHOD.into(), ..Answer::new(Body::Table(table(columns, rows, steps_per_point)?)) })
}

#[inline]
fn batch_id(step: &SchedulerStep, run: &Run<'_>) -> i64 {
    step.index().unwrap_or(0).saturating_add(run.offset)
}

/// Cuts an engine's steps into runs, in the order in which they happened. Steps without an index are left out.
async fn runs<'a>(pieces: &'a [Cow<'a, [SchedulerStep]>], budget: &Budget) -> Result<Vec<Run<'a>>> {
    let mut rising: Vec<&'a [SchedulerStep]> = Vec::new();
    for piece in pieces {
        budget.checkpoint().await?;
        let goes_on = |a: &SchedulerStep, b: &SchedulerStep| a.index().zip(b.index()).is_some_and(|(a, b)| a <= b);
        rising.extend(piece.chunk_by(goes_on).filter(|steps| steps[0].index().is_some()));
    }
    let mut runs: Vec<Run<'a>> = Vec::new();
    for steps in as_they_happened(rising) {
        let first = steps[0].index().unwrap_or(0);
        let before = runs.last().and_then(|run| Some((run, run.steps.last()?)));
        let (offset, restarts) = match before {
            None => (first.saturating_neg(), 0),
            Some((run, last)) if Some(first) >= last.index() => (run.offset, run.restarts),
            Some((run, last)) => (batch_id(last, run).saturating_add(1).saturating_sub(first), run.restarts + 1),
        };
        runs.push(Run { steps, offset, restarts });
    }
    Ok(runs)
}

/// Within a second, steps are sorted by index. So if an engine counts from 0 again without a pause, the last steps of
/// its old count stand after the first of its new one. This puts them back.
fn as_they_happened(rising: Vec<&[SchedulerStep]>) -> Vec<&[SchedulerStep]> {
    let mut ordered: Vec<&[SchedulerStep]> = Vec::new();
    // The second in which the count began anew, the index that it had reached, and that second's steps of the new count.
    let mut interrupted: Option<(i64, Option<i64>, Vec<_>)> = None;
    for mut steps in rising {
        if interrupted.as_ref().is_some_and(|(second, ..)| *second < steps[0].time) {
            ordered.extend(interrupted.take().into_iter().flat_map(|(.., anew)| anew));
        }
        if let Some(last) = ordered.last().and_then(|before| before.last())
            && interrupted.is_none()
            && steps[0].index() == Some(0)
            && steps[0].time - last.time <= LOG_TICK_MS
        {
            interrupted = Some((steps[0].time, last.index(), Vec::new()));
        }
        if let Some((second, reached, anew)) = &mut interrupted {
            let (of_second, later) = steps.split_at(steps.partition_point(|step| step.time == *second));
            let (new, old) = of_second.split_at(of_second.partition_point(|step| step.index() <= *reached));
            anew.extend((!new.is_empty()).then_some(new));
            ordered.extend((!old.is_empty()).then_some(old));
            if later.is_empty() {
                continue;
            }
            ordered.append(anew);
            (interrupted, steps) = (None, later);
        }
        ordered.push(steps);
    }
    ordered.extend(interrupted.into_iter().flat_map(|(.., anew)| anew));
    ordered
}

/// The highest numbers of requests at each point, or NaN.
async fn peaks(life: &[Run<'_>], steps_per_point: i64, rows: usize, budget: &Budget) -> Result<Vec<[f64; 2]>> {
    let mut peaks = vec![[f64::NAN; 2]; rows];
    for run in life {
        budget.checkpoint().await?;
        let mut rest = run.steps;
        while let Some(first) = rest.first() {
            let point = batch_id(first, run) / steps_per_point;
            let count = rest.partition_point(|step| batch_id(step, run) / steps_per_point <= point);
            if let Some(peak) = peaks.get_mut(point as usize) {
                *peak = rest[..count]
                    .iter()
                    .map(SchedulerStep::requests)
                    .fold(*peak, |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
            }
            rest = &rest[count..];
        }
    }
    Ok(peaks)
}

/// Grafana's trend panel takes one table, whose first column ascends. Points that no line has are left out.
fn table(lines: Vec<(String, Vec<f64>)>, rows: usize, steps_per_point: i64) -> Result<RecordBatch> {
    let kept = (0..rows).filter(|row| lines.iter().any(|(_, peaks)| !peaks[*row].is_nan())).collect_vec();
    let mut fields = vec![Field::new("Batch ID", DataType::Int64, false)];
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(Int64Array::from_iter_values(kept.iter().map(|row| *row as i64 * steps_per_point)))];
    for (name, peaks) in lines {
        fields.push(Field::new(name, DataType::Float64, true));
        columns.push(Arc::new(
            kept.iter().map(|row| Some(peaks[*row]).filter(|peak| !peak.is_nan())).collect::<Float64Array>(),
        ));
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
