//! One metric query for a serve and for its baseline, against the time since each began.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use finelog_metric::{MetricQuery, legend};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::{Error, Result};
use finelog_model::time::{Step, TimeRange};
use finelog_model::unit::described;
use itertools::Itertools;

use crate::context::Context;
use crate::request::ChartQuery;
use crate::summary::Sides;
use crate::together::Together;

const METHOD: &str = "-- The serve's query and then the baseline's, on one step. Each is moved so that the step of its first sample\n\
-- of num_requests_running is at 0.";

pub async fn run(context: &Context, query: &ChartQuery, range: TimeRange, step: Step) -> Result<Answer> {
    finelog_metric::plan::metric_name(&query.selection)?;
    let sides = Sides::find(context, &query.selection.filters, query.baseline.as_deref(), range).await?;
    let of_side = |filters: &Vec<_>| MetricQuery {
        filters: filters.clone(),
        group_by: Vec::new(),
        instant: false,
        ..query.selection.clone()
    };
    let inputs =
        Together::of(context, sides.all.iter().map(|side| of_side(&side.filters)).collect_vec(), range, step).await?;

    let (mut rows, mut notices) =
        (BTreeMap::<i64, [Option<f64>; 2]>::new(), [sides.notices.clone(), inputs.notices()].concat());
    for (nth, (side, input)) in sides.all.iter().zip(&inputs.answers).enumerate() {
        let line = input.lines.lines.iter().at_most_one().map_err(|_| {
            Error::invalid(
                "since_start draws one line for each serve: choose one quantile, without bounds, and no heatmap",
            )
        })?;
        let Some(presence) = &side.presence else { continue };
        let start = inputs.step.floor(presence.from);
        for &(time, value) in line.iter().flat_map(|line| &line.points).filter(|(time, _)| *time >= start) {
            rows.entry(time - start).or_default()[nth] = Some(value);
        }
        notices.extend(input.why_empty(context).await?.map(|notice| notice.naming([side.name.clone()])));
    }
    let mut fields = vec![Field::new("minutes", DataType::Float64, false)];
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(Float64Array::from_iter_values(rows.keys().map(|ms| *ms as f64 / 60_000.0)))];
    for (nth, (side, input)) in sides.all.iter().zip(&inputs.answers).enumerate() {
        fields.push(described(
            Field::new(side.role, DataType::Float64, true),
            legend::unit(&input.plan),
            Some(&side.title()),
        ));
        columns.push(Arc::new(rows.values().map(|values| values[nth]).collect::<Float64Array>()));
    }
    let table = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
    Ok(Answer { notices, sql: format!("{METHOD}\n{}", inputs.sql()), ..Answer::new(Body::Table(table)) })
}
