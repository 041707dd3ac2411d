//! Turns a SQL result into lines: text columns are labels, and each numeric column gives a line.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use finelog_metric::legend;
use finelog_model::answer::{Body, Line, Shape};
use finelog_model::budget::Budget;
use finelog_model::error::{Error, Result};
use finelog_model::time::format_time;
use itertools::Itertools;

/// Rows of the result, each with its time.
type TimedRows = Vec<(i64, usize)>;

/// The time is the first timestamp column, else an integer `time` or `timestamp_ms`.
fn time_column(batch: &RecordBatch) -> Option<usize> {
    let fields = batch.schema_ref().fields();
    let named = |name: &str| fields.iter().position(|field| field.name() == name && field.data_type().is_numeric());
    let typed = fields
        .iter()
        .position(|field| matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64));
    typed.or_else(|| named("time")).or_else(|| named("timestamp_ms"))
}

/// A time or numeric column as epoch milliseconds.
fn milliseconds(column: &ArrayRef) -> Result<ArrayRef> {
    let column = match column.data_type() {
        DataType::Timestamp(_, zone) => cast(column, &DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))?,
        DataType::Date32 => cast(column, &DataType::Date64)?,
        _ => column.clone(),
    };
    Ok(cast(&column, &DataType::Int64)?)
}

pub fn into_lines(batch: &RecordBatch, template: &str, budget: &Budget) -> Result<Body> {
    let time = time_column(batch);
    let times = time.map(|position| milliseconds(batch.column(position))).transpose()?;
    if times.as_ref().is_some_and(|times| times.null_count() > 0) {
        return Err(Error::invalid("the time column has NULLs: filter those rows out, or use the table format"));
    }
    let (mut labels, mut numbers) = (Vec::new(), Vec::new());
    for (position, (field, column)) in batch.schema_ref().fields().iter().zip(batch.columns()).enumerate() {
        match field.data_type() {
            _ if Some(position) == time => {}
            DataType::Utf8 => labels.push((field.name(), column.as_string::<i32>())),
            other if other.is_numeric() || matches!(other, DataType::Boolean | DataType::Null) => {
                numbers.push((field.name(), cast(column, &DataType::Float64)?));
            }
            other => {
                let name = field.name();
                return Err(Error::invalid(format!(
                    "the column {name} is {other}, neither a label nor a number: cast it, or use the table format"
                )));
            }
        }
    }
    if numbers.is_empty() {
        return Err(Error::invalid("a time series needs a numeric column: select one, or use the table format"));
    }

    // Each row is listed with its time, and then gives a point for each number.
    let _memory = budget.reserve(batch.num_rows() * (1 + numbers.len()) * size_of::<(i64, f64)>())?;
    let mut positions: foldhash::HashMap<Vec<&str>, usize> = foldhash::HashMap::default();
    let mut groups: Vec<(Vec<&str>, TimedRows)> = Vec::new();
    for row in 0..batch.num_rows() {
        let values =
            labels.iter().map(|(_, column)| if column.is_valid(row) { column.value(row) } else { "" }).collect_vec();
        let position = *positions.entry(values).or_insert_with_key(|values| {
            groups.push((values.clone(), Vec::new()));
            groups.len() - 1
        });
        budget.limits().check_answer(groups.len() * numbers.len(), 0)?;
        groups[position].1.push((times.as_ref().map_or(0, |times| times.as_primitive::<Int64Type>().value(row)), row));
    }

    let mut all = Vec::new();
    for (values, mut rows) in groups {
        budget.check()?;
        let labels =
            labels.iter().zip(values).map(|((key, _), value)| ((*key).clone(), value.to_owned())).collect_vec();
        rows.sort_unstable();
        if let Some(((repeated, _), _)) = rows.iter().tuple_windows().find(|(a, b)| a.0 == b.0) {
            let at = time.map_or_else(String::new, |_| format!(" at {}", format_time(*repeated)));
            return Err(Error::invalid(format!(
                "the series {{{}}} has several rows{at}: aggregate them, or select a text column that tells them apart",
                labels.iter().map(|(key, value)| format!("{key}={value:?}")).join(", ")
            )));
        }
        for (name, column) in &numbers {
            let column = column.as_primitive::<Float64Type>();
            let points =
                rows.iter().map(|&(time, row)| (time, if column.is_valid(row) { column.value(row) } else { f64::NAN }));
            let mut line =
                Line { name: (*name).clone(), labels: labels.clone(), points: points.collect(), ..Line::default() };
            line.legend = match (template, name.as_str()) {
                // A column of this name says nothing, as in the SQL of a metric query.
                ("", "value") if numbers.len() == 1 => legend::from_labels(&line),
                ("", _) => None,
                _ => Some(legend::fill(template, &line)),
            };
            all.push(line);
        }
    }
    Ok(Body::Lines(if time.is_some() { Shape::TimeSeries } else { Shape::Instant }, all))
}
