//! Prints an answer: results on standard output, notices on standard error.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::writer::{JsonArray, WriterBuilder};
use arrow::util::pretty::pretty_format_batches_with_schema;
use finelog_model::answer::{Answer, Body, Line, LogEntry, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::notice::{Notice, Severity};
use finelog_model::time::format_time;
use finelog_model::unit::Bounds;
use itertools::Itertools;
use serde_json::{Map, Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// The most text that the labels may take, since each point repeats them.
const MAX_LABEL_BYTES: usize = 1 << 30;

pub fn print(answer: &Answer, format: Format) -> Result<()> {
    let bytes = |line: &Line| line.points.len() * line.labels.iter().map(|(_, value)| value.len()).sum::<usize>();
    if answer.lines().iter().map(bytes).sum::<usize>() > MAX_LABEL_BYTES {
        return Err(Error::limit(format!(
            "the labels of all points take more than {} GiB to print: keep fewer labels, or widen the step",
            MAX_LABEL_BYTES >> 30
        )));
    }
    let text =
        render(&answer.body, format).map_err(|error| Error::invalid(format!("cannot print the result: {error}")))?;
    write(&text)?;
    print_notices(&answer.notices);
    Ok(())
}

pub fn print_notices(notices: &[Notice]) {
    for notice in notices {
        let kind = if matches!(notice.severity(), Severity::Info | Severity::Empty) { "note" } else { "warning" };
        tell(format_args!("{kind}: {}", notice.text));
    }
}

/// Writes a line to standard error. That nobody reads it is no reason to stop.
pub fn tell(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// Writes to standard output. A reader such as `head` may leave early.
pub fn write(text: &[u8]) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text).and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::source(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}

fn render(body: &Body, format: Format) -> Result<Vec<u8>, ArrowError> {
    let batch = match (body, format) {
        (Body::Lines(shape, all), Format::Json) => return Ok(format!("{}\n", points(*shape, all)).into_bytes()),
        (Body::Lines(shape, all), _) => long_table(*shape, all, format)?,
        (Body::Table(batch), _) => batch.clone(),
        (Body::Log(entries), Format::Json) => return Ok(format!("{}\n", log_json(entries)).into_bytes()),
        (Body::Log(entries), Format::Table) => return Ok(log_text(entries).into_bytes()),
        (Body::Log(entries), Format::Csv) => log_table(entries)?,
    };
    let mut text = Vec::new();
    match format {
        Format::Table => {
            text = format!("{}\n", pretty_format_batches_with_schema(batch.schema(), &[batch])?).into_bytes()
        }
        Format::Csv => super::csv::write(&convert(&batch, |column| Ok(Arc::clone(column)))?, &mut text)?,
        Format::Json => {
            let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(&mut text);
            writer.write(&convert(&batch, epoch_milliseconds)?)?;
            writer.finish()?;
            text.push(b'\n');
        }
    }
    Ok(text)
}

fn points(shape: Shape, all: &[Line]) -> Value {
    let of_line = |line: &Line| {
        let labels: Map<String, Value> =
            line.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
        let point = |&(time, value): &(i64, f64)| match shape {
            Shape::Instant => match line.bounds {
                Some(Bounds { lower, upper }) => {
                    json!({ "labels": labels, "value": value, "lower": lower, "upper": upper })
                }
                None => json!({ "labels": labels, "value": value }),
            },
            _ => json!({ "time": time, "labels": labels, "value": value }),
        };
        line.points.iter().map(point).collect_vec()
    };
    all.iter().flat_map(of_line).collect()
}

fn labels_of(entry: &LogEntry) -> Value {
    serde_json::from_str(&entry.labels).unwrap_or_default()
}

fn log_json(entries: &[LogEntry]) -> Value {
    let object = |entry: &LogEntry| json!({ "time": entry.time, "body": entry.body, "severity": entry.severity, "labels": labels_of(entry) });
    entries.iter().map(object).collect()
}

/// A table's cells would all be as wide as the longest line. Control characters could command the terminal.
fn log_text(entries: &[LogEntry]) -> String {
    let line = |entry: &LogEntry| {
        let (task, body) = (&labels_of(entry)["task_id"], &entry.body);
        let line =
            format!("{:<24} {:<8} {} {body}", format_time(entry.time), entry.severity, task.as_str().unwrap_or("-"));
        line.replace(char::is_control, " ") + "\n"
    };
    entries.iter().map(line).collect()
}

fn log_table(entries: &[LogEntry]) -> Result<RecordBatch, ArrowError> {
    let times = TimestampMillisecondArray::from_iter_values(entries.iter().map(|entry| entry.time));
    let text =
        |read: fn(&LogEntry) -> &str| Arc::new(StringArray::from_iter_values(entries.iter().map(read))) as ArrayRef;
    RecordBatch::try_from_iter([
        ("time", Arc::new(times.with_timezone_utc()) as ArrayRef),
        ("body", text(|entry| &entry.body)),
        ("severity", text(|entry| entry.severity)),
        ("labels", text(|entry| &entry.labels)),
    ])
}

fn long_table(shape: Shape, all: &[Line], format: Format) -> Result<RecordBatch, ArrowError> {
    let rows = || all.iter().flat_map(|line| line.points.iter().map(move |point| (line, point)));
    let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
    if shape != Shape::Instant {
        let times = TimestampMillisecondArray::from_iter_values(rows().map(|(_, point)| point.0));
        columns.push(("time", Arc::new(times.with_timezone_utc())));
    }
    for key in all.iter().flat_map(|line| &line.labels).map(|(key, _)| key).unique() {
        columns.push((
            key,
            Arc::new(StringArray::from_iter_values(rows().map(|(line, _)| line.label(key)).collect_vec())),
        ));
    }
    let heading = match all.iter().map(|line| line.unit).all_equal_value() {
        Ok(Some(unit)) if format == Format::Table => format!("value ({})", unit.name()),
        _ => "value".to_owned(),
    };
    columns.push((&heading, Arc::new(Float64Array::from_iter_values(rows().map(|(_, point)| point.1)))));
    if all.iter().any(|line| line.bounds.is_some()) {
        columns.push(("lower", Arc::new(rows().map(|(line, _)| line.bounds?.lower).collect::<Float64Array>())));
        columns.push(("upper", Arc::new(rows().map(|(line, _)| line.bounds?.upper).collect::<Float64Array>())));
    }
    RecordBatch::try_from_iter(columns)
}

/// Applies `change` to each column, and numbers repeated names, which a JSON object would lose.
fn convert(
    batch: &RecordBatch,
    change: fn(&ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch, ArrowError> {
    let mut columns: Vec<(String, ArrayRef, bool)> = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut names = std::iter::once(field.name().clone()).chain((2..).map(|nth| format!("{}_{nth}", field.name())));
        let name = names.find(|name| columns.iter().all(|(taken, ..)| taken != name)).unwrap_or_default();
        columns.push((name, change(column)?, true));
    }
    RecordBatch::try_from_iter_with_nullable(columns)
}

fn epoch_milliseconds(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match column.data_type() {
        DataType::Timestamp(_, zone) => {
            cast(&cast(column, &DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))?, &DataType::Int64)
        }
        _ => Ok(Arc::clone(column)),
    }
}
