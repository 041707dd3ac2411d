//! Writes an answer as Grafana's data frames, following its data-plane contract.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Float64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit, TimestampNanosecondType};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use finelog_model::answer::{Answer, Body, Line, LogEntry, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::notice::Severity;
use finelog_model::time::{Step, TimeRange, format_time};
use finelog_model::unit::{TITLE_KEY, UNIT_KEY, Unit};
use itertools::Itertools;
use serde_json::{Map, Value, json};

#[derive(Default)]
struct Frame {
    name: String,
    columns: Vec<(Field, ArrayRef)>,
}

/// A frame is a batch whose schema and fields hold Grafana's metadata. The first carries the SQL, the notices and the
/// statistics.
pub fn of(ref_id: &str, answer: &Answer, range: TimeRange) -> Result<Vec<RecordBatch>> {
    let (mut meta, mut frames): (Value, Vec<Frame>) = match &answer.body {
        Body::Table(batch) => (json!({ "preferredVisualisationType": "table" }), vec![table(batch)?]),
        Body::Log(entries) => (
            json!({ "type": "log-lines", "typeVersion": [0, 0], "preferredVisualisationType": "logs" }),
            vec![log_lines(entries, answer)?],
        ),
        Body::Lines(Shape::TimeSeries, all) => (
            json!({ "type": "timeseries-multi", "typeVersion": [0, 1] }),
            all.iter().map(|line| over_time(line, answer)).try_collect()?,
        ),
        Body::Lines(Shape::Instant, all) => {
            (json!({ "type": "numeric-multi", "typeVersion": [0, 1] }), all.iter().map(number).collect())
        }
        Body::Lines(Shape::Heatmap, all) if all.is_empty() => {
            (json!({ "type": "heatmap-rows" }), vec![empty_heatmap(answer, range)?])
        }
        Body::Lines(Shape::Heatmap, all) => {
            let same_group = |a: &Line, b: &Line| {
                a.labels.split_last().map(|(_, group)| group) == b.labels.split_last().map(|(_, group)| group)
            };
            (
                json!({ "type": "heatmap-rows" }),
                all.chunk_by(same_group).map(|buckets| heatmap(buckets, answer)).try_collect()?,
            )
        }
    };
    if frames.is_empty() {
        frames.push(Frame::default());
    }
    let plain = meta.to_string();
    describe(answer, &mut meta);
    if let (Body::Lines(Shape::Heatmap, _), 2.., Some(notices)) =
        (&answer.body, frames.len(), meta["notices"].as_array_mut())
    {
        let text = format!(
            "A heatmap panel draws only the last of these {} groups: filter by the label in place of grouping.",
            frames.len()
        );
        notices.push(json!({ "severity": "warning", "text": text }));
    }
    let metas = std::iter::once(meta.to_string()).chain(std::iter::repeat(plain));
    frames.into_iter().zip(metas).map(|(frame, meta)| frame.into_batch(ref_id, meta)).collect()
}

fn describe(answer: &Answer, meta: &mut Value) {
    let notices = answer.notices.iter().map(|notice| {
        let severity = if matches!(notice.severity(), Severity::Info | Severity::Empty) { "info" } else { "warning" };
        json!({ "severity": severity, "text": notice.text })
    });
    let stats =
        answer.stats.iter().map(|stat| json!({ "displayName": stat.name, "value": stat.value, "unit": stat.unit }));
    meta["notices"] = notices.collect();
    meta["stats"] = stats.collect();
    meta["executedQueryString"] = answer.sql.as_str().into();
}

impl Frame {
    fn into_batch(self, ref_id: &str, meta: String) -> Result<RecordBatch> {
        let metadata = [("name", self.name), ("refId", ref_id.to_owned()), ("meta", meta)];
        let (fields, columns): (Vec<Field>, Vec<ArrayRef>) = self.columns.into_iter().unzip();
        let schema =
            Arc::new(Schema::new_with_metadata(fields, metadata.map(|(key, value)| (key.to_owned(), value)).into()));
        Ok(if columns.is_empty() { RecordBatch::new_empty(schema) } else { RecordBatch::try_new(schema, columns)? })
    }
}

fn time_column(times: impl Iterator<Item = i64>, answer: &Answer) -> Result<(Field, ArrayRef)> {
    let nanoseconds = |ms: i64| {
        ms.checked_mul(1_000_000).ok_or_else(|| {
            Error::invalid(format!(
                "Grafana cannot show the time {}: times must be epoch milliseconds",
                format_time(ms)
            ))
        })
    };
    let times = TimestampNanosecondArray::from(times.map(nanoseconds).collect::<Result<Vec<i64>>>()?);
    // With the interval, Grafana leaves a gap at each step that has no point.
    let config = answer.step.map(|step| ("config".to_owned(), json!({ "interval": step.ms() }).to_string()));
    Ok((
        Field::new("Time", times.data_type().clone(), false).with_metadata(config.into_iter().collect()),
        Arc::new(times),
    ))
}

/// A field's config, with the options that have a value.
fn config<const N: usize>(options: [(&str, Option<String>); N]) -> Map<String, Value> {
    options.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))).collect()
}

fn value_column(name: &str, line: &Line, legend: Option<&String>, values: Float64Array) -> (Field, ArrayRef) {
    let labels: Map<String, Value> =
        line.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
    let bounds = line.bounds.map(|bounds| match bounds.is_exact() {
        true => "Exact, from single requests.".to_owned(),
        false => format!("An estimate. The true value is {}.", bounds.write(line.unit)),
    });
    let config = config([
        ("unit", line.unit.map(Unit::grafana_id)),
        ("displayNameFromDS", legend.cloned()),
        ("description", bounds),
    ]);
    let metadata = [("labels", labels), ("config", config)].into_iter().filter(|(_, members)| !members.is_empty());
    let metadata: HashMap<_, _> =
        metadata.map(|(key, members)| (key.to_owned(), Value::Object(members).to_string())).collect();
    (Field::new(name, DataType::Float64, true).with_metadata(metadata), Arc::new(values))
}

fn own_values(line: &Line) -> (Field, ArrayRef) {
    let values = line.points.iter().map(|(_, value)| Some(*value).filter(|value| !value.is_nan()));
    value_column(&line.name, line, line.legend.as_ref(), values.collect())
}

fn over_time(line: &Line, answer: &Answer) -> Result<Frame> {
    let times = time_column(line.points.iter().map(|(time, _)| *time), answer)?;
    Ok(Frame { name: String::new(), columns: vec![times, own_values(line)] })
}

fn number(line: &Line) -> Frame {
    Frame { name: String::new(), columns: vec![own_values(line)] }
}

/// A column for each bucket, named after its upper bound.
///
/// Grafana's panel takes a row's time for the end of its cell, and gives all cells the width between the first two rows.
/// So the frame has a row for every step from the first to the last, and at least two.
fn heatmap(buckets: &[Line], answer: &Answer) -> Result<Frame> {
    let step = answer.step.map_or(Step::MINUTE.ms(), Step::ms);
    let starts = buckets.iter().flat_map(|bucket| bucket.points.iter().map(|(time, _)| *time));
    let (first, last) = starts.minmax().into_option().unwrap_or_default();
    let starts = || (first.min(last - step)..=last).step_by(step as usize);
    let mut columns = vec![time_column(starts().map(|start| start + step), answer)?];
    for bucket in buckets {
        let (mut points, le) = (bucket.points.iter().peekable(), bucket.label("le").to_owned());
        let counts = starts()
            .map(|start| points.next_if(|point| point.0 == start).map(|point| point.1).filter(|count| !count.is_nan()));
        columns.push(value_column(&le, bucket, Some(&le), counts.collect()));
    }
    Ok(Frame { name: buckets.first().map(|bucket| bucket.name.clone()).unwrap_or_default(), columns })
}

/// One bucket without counts. Before 12.4, Grafana's panel fails on a frame that has no fields.
fn empty_heatmap(answer: &Answer, range: TimeRange) -> Result<Frame> {
    let time = answer.step.unwrap_or(Step::MINUTE).floor(range.from().max(0));
    heatmap(
        &[Line { labels: vec![("le".into(), "+Inf".into())], points: vec![(time, f64::NAN)], ..Line::default() }],
        answer,
    )
}

/// Grafana reads a column of bytes as JSON.
fn log_lines(entries: &[LogEntry], answer: &Answer) -> Result<Frame> {
    let (field, times) = time_column(entries.iter().map(|entry| entry.time), answer)?;
    // Grafana orders lines by time alone, and a traceback's share a millisecond. So the nanoseconds hold their order.
    let whole = times.as_primitive::<TimestampNanosecondType>().values().iter().zip(entries);
    let exact = whole.map(|(time, entry)| time.saturating_add(entry.arrival.rem_euclid(1_000_000)));
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from_iter_values(exact));
    let text =
        |read: fn(&LogEntry) -> &str| Arc::new(StringArray::from_iter_values(entries.iter().map(read))) as ArrayRef;
    let others = [
        ("body", text(|entry| &entry.body)),
        ("severity", text(|entry| entry.severity)),
        ("id", text(|entry| &entry.id)),
        ("labels", Arc::new(BinaryArray::from_iter_values(entries.iter().map(|entry| entry.labels.as_bytes())))),
    ];
    let others = others.map(|(name, column)| (Field::new(name, column.data_type().clone(), false), column));
    Ok(Frame {
        name: String::new(),
        columns: std::iter::once((field.with_name("timestamp"), times)).chain(others).collect(),
    })
}

fn table(batch: &RecordBatch) -> Result<Frame> {
    let column = |(field, column): (&Arc<Field>, &ArrayRef)| {
        let column = readable(column)
            .map_err(|error| Error::invalid(format!("Grafana cannot show the column {}: {error}", field.name())))?;
        let known = |key| field.metadata().get(key).cloned();
        let config = config([("unit", known(UNIT_KEY)), ("displayNameFromDS", known(TITLE_KEY))]);
        let metadata = (!config.is_empty()).then(|| ("config".to_owned(), Value::Object(config).to_string()));
        let field = Field::new(field.name(), column.data_type().clone(), field.is_nullable());
        Ok::<_, Error>((field.with_metadata(metadata.into_iter().collect()), column))
    };
    Ok(Frame {
        name: String::new(),
        columns: batch.schema_ref().fields().iter().zip(batch.columns()).map(column).try_collect()?,
    })
}

/// Grafana reads few types, and takes every timestamp for nanoseconds.
fn readable(column: &ArrayRef) -> Result<ArrayRef, arrow::error::ArrowError> {
    let as_nanoseconds = |zone| {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let times = cast_with_options(column, &DataType::Timestamp(TimeUnit::Nanosecond, zone), &strictly)?;
        Ok(Arc::new(times.as_primitive::<TimestampNanosecondType>().clone().with_timezone_opt(None::<String>))
            as ArrayRef)
    };
    match column.data_type() {
        DataType::Boolean | DataType::Utf8 | DataType::Float32 | DataType::Float64 => Ok(Arc::clone(column)),
        integer if integer.is_integer() => Ok(Arc::clone(column)),
        number if number.is_numeric() => cast(column, &DataType::Float64),
        DataType::Timestamp(_, zone) => as_nanoseconds(zone.clone()),
        DataType::Date32 | DataType::Date64 => as_nanoseconds(None),
        _ => {
            let (formatter, nulls) =
                (ArrayFormatter::try_new(column, &FormatOptions::default())?, column.logical_nulls());
            let text = |row| {
                nulls
                    .as_ref()
                    .is_none_or(|nulls| nulls.is_valid(row))
                    .then(|| formatter.value(row).try_to_string())
                    .transpose()
            };
            Ok(Arc::new((0..column.len()).map(text).collect::<Result<StringArray, _>>()?))
        }
    }
}
