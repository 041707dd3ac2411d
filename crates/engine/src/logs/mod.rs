//! Answers a `logs` query: the lines of the selected tasks, or their number over time.

pub mod selection;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use finelog_model::answer::{Answer, Body, Line, LogEntry, Shape};
use finelog_model::error::{Error, Result};
use finelog_model::limits::MAX_POINTS;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{Step, TimeRange, format_time};
use finelog_model::unit::Unit;
use finelog_series::log::{LineFilter, Log, MAX_SHOWN_CHARS, Reach, ShownLine, Stream};
use finelog_store::schema::{LOG_TABLE, LOG_TIME};
use finelog_vllm::log::Level;
use itertools::Itertools;

use self::selection::{LEVEL, Selection};
use crate::absence::patiently;
use crate::context::Context;
use crate::request::{LabelValuesQuery, LogsQuery};

const KEEPING: &str = "`collect` and `import` keep a log's lines only with --keep-lines.";

const METHOD: &str =
    "-- The filters choose among the keys that this finds. A line's level is the one in its text, if it has one.";

/// The store's log, if it has one with lines.
pub async fn open(context: &Context) -> Result<Option<Log>> {
    let (snapshot, budget) = (context.snapshot(), &context.budget);
    let table = snapshot.optional_table(LOG_TABLE, budget).await?;
    if table.is_none() {
        // A source that cannot be read at all must not pass for one without a log.
        snapshot.vllm_tables(budget).await?;
    }
    table.map(|table| context.reader.log(table)).transpose()
}

pub async fn run(context: &Context, query: &LogsQuery, range: TimeRange, step: Step) -> Result<Answer> {
    let Selection { filter, mut notices } = Selection::of(context, &query.filters, range).await?;
    let filter = LineFilter { patterns: query.patterns.clone(), ..filter };
    let Some(log) = open(context).await? else {
        let body = if query.volume { Body::Lines(Shape::TimeSeries, Vec::new()) } else { Body::Log(Vec::new()) };
        let text = format!("The store has no table `{LOG_TABLE}`, so there are no lines to show. {KEEPING}");
        return Ok(Answer { notices: vec![Notice::new(Code::NoSamples, text)], ..Answer::new(body) });
    };
    let answer = match query.volume {
        true => volume(context, &log, &filter, step.covering(range.width() as f64 / MAX_POINTS as f64)).await?,
        false => lines(context, &log, &filter, query).await?,
    };
    if answer.body.is_empty() && query.reach == Reach::Newest {
        let reason = patiently(reason(context, &log, &filter)).await?.unwrap_or_default();
        notices.push(Notice::new(Code::NoSamples, format!("The selection has no lines in this range.{reason}")));
    }
    notices.extend(answer.notices);
    Ok(Answer { notices, sql: format!("{METHOD}\n{}{}", log.sql(&filter), answer.sql), ..answer })
}

async fn lines(context: &Context, log: &Log, filter: &LineFilter, query: &LogsQuery) -> Result<Answer> {
    let limits = context.budget.limits();
    if query.limit > limits.rows {
        return Err(Error::limit(format!(
            "the query asks for more than the limit of {} lines: ask for fewer, or raise maxRows",
            limits.rows
        )));
    }
    let (lines, has_more) = log.page(filter, query.reach, query.limit, &context.budget).await?.finish();
    let (order, which) = match query.reach {
        Reach::After(_) => ("ASC", "first"),
        _ => ("DESC", "last"),
    };
    let mut notices = Vec::new();
    if has_more {
        let shown = match lines.len() {
            1 => format!("This is the {which} line"),
            count => format!("These are the {which} {count} lines"),
        };
        let text = format!("{shown}, and there are more: narrow the range, search, or raise the limit.");
        notices.push(Notice::new(Code::CutLog, text));
    }
    if lines.iter().any(|line| line.cut_chars > 0) {
        let text = format!(
            "A line of more than {MAX_SHOWN_CHARS} characters is shown cut. It is searched whole, and SQL on `{LOG_TABLE}` gives all of it."
        );
        notices.push(Notice::new(Code::CutLog, text));
    }
    let entries = entries(lines);
    if entries.iter().map(|entry| entry.body.len() + entry.labels.len()).sum::<usize>() > limits.answer_bytes {
        return Err(Error::limit(format!(
            "the lines are larger than the limit of {} MiB: ask for fewer, or raise maxAnswerMiB",
            limits.answer_bytes >> 20
        )));
    }
    let sql = format!("\nORDER BY {LOG_TIME} {order}, seq {order}\nLIMIT {}", query.limit);
    Ok(Answer { notices, sql, ..Answer::new(Body::Log(entries)) })
}

fn entries(lines: Vec<ShownLine>) -> Vec<LogEntry> {
    let mut labels = HashMap::<Arc<Stream>, Arc<str>>::new();
    let entry = |ShownLine { position, stream, level, text, cut_chars }| LogEntry {
        time: position.time,
        id: position.to_string(),
        arrival: position.seq,
        body: if cut_chars > 0 { format!("{text} [and {cut_chars} more characters]") } else { text },
        severity: level.name(),
        labels: Arc::clone(labels.entry(stream).or_insert_with_key(|own| own.labels_json(&Stream::LABELS).into())),
    };
    lines.into_iter().map(entry).collect()
}

async fn volume(context: &Context, log: &Log, filter: &LineFilter, step: Step) -> Result<Answer> {
    let counts = log.volume(filter, step, &context.budget).await?;
    let starts = || (step.floor(filter.range.from())..filter.range.to()).step_by(step.ms() as usize);
    let line = |level: Level| Line {
        name: "lines".into(),
        labels: vec![(LEVEL.into(), level.name().into())],
        legend: Some(level.name().into()),
        unit: Some(Unit::Count("lines")),
        points: starts().map(|start| (start, counts.get(&(level, start)).map_or(0.0, |count| *count as f64))).collect(),
        bounds: None,
    };
    let lines = counts.keys().map(|(level, _)| *level).dedup().map(line).collect();
    Ok(Answer { step: Some(step), ..Answer::new(Body::Lines(Shape::TimeSeries, lines)) })
}

/// Why no line passes `filter`, as a sentence that begins with a space.
async fn reason(context: &Context, log: &Log, filter: &LineFilter) -> Result<String> {
    if filter.reads_text() && !log.streams(filter, &context.budget).await?.is_empty() {
        return Ok(" Its tasks logged, but no line has the level and the text that were asked for.".into());
    }
    // Outside the range a damaged file is no reason to fail.
    let ever = LineFilter { range: TimeRange::ALL, ..filter.clone() };
    let Ok(streams) = log.streams(&ever, &context.budget).await else { return Ok(String::new()) };
    Ok(match streams.values().flat_map(|(first, last)| [*first, *last]).minmax().into_option() {
        Some((first, last)) => format!(" Its log runs from {} to {}.", format_time(first), format_time(last)),
        None => format!(" No task in the log matches the filters. {KEEPING}"),
    })
}

pub fn label_keys() -> Vec<String> {
    Stream::LABELS.into_iter().chain([LEVEL]).sorted().map(String::from).collect()
}

pub async fn label_values(context: &Context, query: &LabelValuesQuery, range: TimeRange) -> Result<Vec<String>> {
    if query.key == LEVEL {
        return Ok(Level::ALL.map(|level| level.name().to_owned()).into());
    }
    let Some(log) = open(context).await? else { return Ok(Vec::new()) };
    let streams = log.streams(&Selection::of(context, &query.filters, range).await?.filter, &context.budget).await?;
    let values: BTreeSet<String> = streams.keys().map(|stream| stream.label(&query.key)).collect();
    Ok(values.into_iter().filter(|value| !value.is_empty()).collect())
}
