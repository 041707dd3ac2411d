//! What a panel makes of an expression's value: lines, a table or a heatmap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use finelog_metric::legend;
use finelog_model::answer::{Body, Line, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::limits::Limits;
use finelog_model::time::Step;
use finelog_promql::{Labels, Line as Series, NAME, Value};
use itertools::Itertools;

use crate::request::{PromqlFormat, PromqlQuery};

/// The name that Grafana's Prometheus data source gives a field of values.
const VALUE: &str = "Value";

pub fn body(value: Value, query: &PromqlQuery, step: Step, limits: &Limits) -> Result<Body> {
    let (shape, all) = match value {
        Value::Text(_, text) => {
            let column: ArrayRef = Arc::new(StringArray::from(vec![text]));
            return Ok(Body::Table(RecordBatch::try_from_iter([(VALUE, column)])?));
        }
        Value::Scalar(time, number) => {
            (Shape::Instant, vec![Series { labels: Labels::default(), points: vec![(time, number)] }])
        }
        Value::Vector(all) => (Shape::Instant, all),
        Value::Matrix(all) => (Shape::TimeSeries, all),
    };
    match query.format {
        PromqlFormat::TimeSeries => Ok(Body::Lines(shape, lines(all, query))),
        PromqlFormat::Table => table(&all, limits).map(Body::Table),
        PromqlFormat::Heatmap if query.instant => Ok(Body::Lines(shape, buckets(all, 0)?)),
        // A heatmap's point is stamped with the start of its cell, and PromQL's with the end.
        PromqlFormat::Heatmap => Ok(Body::Lines(Shape::Heatmap, buckets(all, step.ms())?)),
    }
}

fn line(Series { labels, points }: Series) -> Line {
    let name = Some(labels.get(NAME)).filter(|name| !name.is_empty()).unwrap_or(VALUE).to_owned();
    Line {
        name,
        labels: labels.iter().map(|(key, value)| (key.into(), value.into())).collect(),
        points,
        ..Line::default()
    }
}

fn keys(all: &[Series]) -> BTreeSet<String> {
    all.iter().flat_map(|series| series.labels.iter()).map(|(key, _)| key).unique().map(String::from).collect()
}

/// Without a template, a legend has the labels in which the lines differ, since a stored series has a dozen others.
fn lines(all: Vec<Series>, query: &PromqlQuery) -> Vec<Line> {
    let mut shown = keys(&all);
    if shown.len() > 3 || all.len() > 1 {
        shown.retain(|key| !all.iter().map(|series| series.labels.get(key)).all_equal());
    }
    let with_legend = |series: Series| {
        let differing = Labels::new(series.labels.iter().filter(|(key, _)| *key != NAME && shown.contains(*key)));
        let automatic = match (series.labels.get(NAME), differing.iter().next()) {
            ("", None) => query.expr.split_whitespace().join(" "),
            (name, None) => name.to_owned(),
            (name, Some(_)) => format!("{name}{differing}"),
        };
        let line = line(series);
        let is_automatic = matches!(query.legend.trim(), "" | "__auto");
        Line { legend: Some(if is_automatic { automatic } else { legend::fill(&query.legend, &line) }), ..line }
    };
    all.into_iter().map(with_legend).collect()
}

/// A row for each point, with a column for each label.
fn table(all: &[Series], limits: &Limits) -> Result<RecordBatch> {
    let keys = keys(all);
    // Each row repeats its labels. The bound keeps a column of text within Arrow's 2 GiB.
    let row_bytes =
        |series: &Series| 16 + 4 * keys.len() + series.labels.iter().map(|(_, value)| value.len()).sum::<usize>();
    let most = limits.answer_bytes.min(1 << 30);
    if all.iter().map(|series| series.points.len() * row_bytes(series)).sum::<usize>() > most {
        return Err(Error::limit(format!(
            "as a table the answer is larger than the limit of {} MiB: make the query instant, aggregate it, or widen the step",
            most >> 20
        )));
    }
    let rows = || all.iter().flat_map(|series| series.points.iter().map(move |point| (series, point)));
    let times = TimestampMillisecondArray::from_iter_values(rows().map(|(_, point)| point.0)).with_timezone_utc();
    let mut columns: Vec<(String, ArrayRef)> = vec![("Time".into(), Arc::new(times))];
    for key in keys {
        let values = StringArray::from_iter_values(rows().map(|(series, _)| series.labels.get(&key)).collect_vec());
        columns.push((key, Arc::new(values)));
    }
    columns.push((VALUE.into(), Arc::new(Float64Array::from_iter_values(rows().map(|(_, point)| point.1)))));
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// Each bucket less the one below it, with `le` as its last label and its times `earlier`.
fn buckets(all: Vec<Series>, earlier: i64) -> Result<Vec<Line>> {
    let mut groups: BTreeMap<Labels, Vec<(f64, Series)>> = BTreeMap::new();
    for series in all {
        let bound = series.labels.get("le").parse().map_err(|_| {
            Error::invalid(
                "a heatmap needs the label le on each series, as in sum by (le) (increase(x_bucket[$__interval]))",
            )
        })?;
        let mut group = series.labels.clone();
        group.set("le", "");
        groups.entry(group).or_default().push((bound, series));
    }
    let mut lines = Vec::new();
    for members in groups.into_values() {
        // A bucket can be missing at some steps, so the one below is the nearest that has a value there.
        let mut below = BTreeMap::new();
        for (_, series) in members.into_iter().sorted_by(|a, b| a.0.total_cmp(&b.0)) {
            let mut line = line(series);
            for (time, count) in &mut line.points {
                (*count, *time) = (*count - below.insert(*time, *count).unwrap_or(0.0), *time - earlier);
            }
            line.labels.sort_by_key(|(key, _)| key == "le");
            lines.push(Line { legend: Some(line.label("le").to_owned()), ..line });
        }
    }
    Ok(lines)
}
