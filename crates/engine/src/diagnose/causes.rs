//! Adds to a finding what the store's other tables show of its replicas at its time: why a task restarted, and what
//! was wrong on its node. They never change a verdict, and a store may lack them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use finelog_model::error::{ErrorKind, Result};
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::quote::{identifier, integer, literal};
use finelog_model::read::{Selector, SeriesReader};
use finelog_model::series::Series;
use finelog_model::time::TimeRange;
use finelog_series::log::{LineFilter, Position, Reach, ShownLine, Stream};
use finelog_series::{Producer, gather};
use finelog_store::schema::{LOG_TABLE, NODE_TABLE, TASK_EVENT_TABLE};
use finelog_vllm::log::text::{pattern, quotation};
use finelog_vllm::log::{Level, failure, settings_line};
use finelog_vllm::nodes::{self, GPU, NODE, Reading};
use futures::FutureExt;
use itertools::Itertools;
use tokio::time::{Instant, timeout_at};

use super::Row;
use super::evidence::Evidence;
use crate::context::Context;
use crate::logs::selection::Selection;
use crate::route::Reads;
use crate::tables;

/// Only the most severe findings are looked into, and only a few replicas of each. Each look is a query or more.
const MOST_FINDINGS: usize = 20;
const MOST_REPLICAS: usize = 3;

/// A server still answers scrapes for a while after its engine has died, and a node reports once a minute.
const MARGIN_MS: i64 = 60_000;

/// The scheduler's clock may be this far from the task's.
const SKEW_MS: i64 = 5000;

/// A death raises an exception in each process, and one more for each request in flight.
const MOST_EXCEPTIONS: usize = 2000;

const TOO_SLOW: &str =
    "The search for causes in the log, the task events and the nodes took too long, and was cut short.";

const QUOTED_CHARS: usize = 200;
const MOST_TROUBLES: usize = 3;

/// The `rows` are in order of severity.
pub async fn add(context: &Context, evidence: &Evidence, rows: &mut [Row<'_>]) -> Result<Vec<Notice>> {
    let (mut notices, deadline) = (Vec::new(), Instant::now() + context.budget.time_left() / 4);
    let wanted = rows.iter_mut().filter(|row| ["restarts", "straggler", "slowdown"].contains(&row.name));
    for Row { job, name, finding } in wanted.take(MOST_FINDINGS).collect_vec() {
        let replicas = finding.replicas.iter().filter_map(|replica| evidence.series_of(job, replica));
        let replicas = replicas.take(MOST_REPLICAS).collect_vec();
        let during = TimeRange::new(finding.during.0, finding.during.1 + 1)?;
        let found = match *name {
            "restarts" => of_restart(context, &replicas, during).boxed(),
            _ => on_nodes(context, job, &replicas, during).boxed(),
        };
        let Ok(found) = timeout_at(deadline, found).await else {
            notices.push(Notice::new(Code::NotChecked, TOO_SLOW));
            break;
        };
        match found {
            Ok(sentence) => finding.evidence.extend(sentence),
            Err(error) if [ErrorKind::Source, ErrorKind::Invalid, ErrorKind::TooLarge].contains(&error.kind()) => {
                let text = format!("The log, the task events or the nodes could not be searched for a cause: {error}.");
                notices.push(Notice::new(Code::NotChecked, text));
            }
            Err(error) => return Err(error),
        }
    }
    notices.dedup();
    Ok(notices)
}

/// Each of these gives a sentence that begins with a space.
async fn of_restart(context: &Context, replicas: &[&Series], during: TimeRange) -> Result<Option<String>> {
    for series in replicas {
        let task = series.label("task_id");
        let quote = |text: String| quotation(&text, QUOTED_CHARS);
        let event = task_event(context, series, during).await?.map(quote);
        let error = last_error(context, series, during).await?.map(quote);
        if event.is_some() || error.is_some() {
            let event = event.map(|event| format!(" The scheduler says of {task}: {event}."));
            let error = error.map(|error| format!(" The last error of {task} before it: {error}."));
            return Ok(Some(event.into_iter().chain(error).collect()));
        }
    }
    Ok(None)
}

/// The first warning about the task. Later ones are about starting it again.
async fn task_event(context: &Context, series: &Series, during: TimeRange) -> Result<Option<String>> {
    let Some(table) = context.snapshot().optional_table(TASK_EVENT_TABLE, &context.budget).await? else {
        return Ok(None);
    };
    let schema = &table.descriptor.schema;
    let time = |ms| match schema.field_with_name("ts").map(|field| field.data_type()) {
        Ok(DataType::Timestamp(..)) => format!("arrow_cast({}, 'Timestamp(Millisecond, None)')", integer(ms)),
        _ => integer(ms),
    };
    let cluster = match schema.index_of("cluster") {
        Ok(_) => format!(" AND COALESCE(NULLIF(\"cluster\", ''), 'local') = {}", literal(&series.cluster)),
        Err(_) => String::new(),
    };
    let sql = format!(
        "SELECT concat_ws(': ', NULLIF(reason, ''), NULLIF(message, '')) FROM {}
WHERE task_id = {} AND \"type\" = 'Warning' AND ts >= {} AND ts < {}{cluster}
ORDER BY ts, attempt_id LIMIT 1",
        identifier(TASK_EVENT_TABLE),
        literal(series.label("task_id")),
        time(during.from() - SKEW_MS),
        time(during.to()),
    );
    let rows = context.shared.router.run(Reads::Tables, |place| context.run_sql(&sql, &[], place)).await?;
    let Some(column) = rows.batch.columns().first() else { return Ok(None) };
    Ok(cast(column, &DataType::Utf8)?.as_string::<i32>().iter().flatten().next().map(String::from))
}

/// The exception that ended the old process, or else its last error.
async fn last_error(context: &Context, series: &Series, during: TimeRange) -> Result<Option<String>> {
    let table = context.snapshot().optional_table(LOG_TABLE, &context.budget).await?;
    let Some(log) = table.and_then(|table| context.reader.log(table).ok()) else { return Ok(None) };
    let filters = ["cluster", "job_id", "replica"].map(|key| Filter::equals(key, series.label(key)));
    let mut own = Selection::of(context, &filters, during.widened(MARGIN_MS, 0)).await?.filter;
    let streams = log.streams(&own, &context.budget).await?;
    let attempt = |stream: &Stream| stream.label("attempt").parse::<u64>().unwrap_or(0);
    let oldest = streams.keys().min_set_by_key(|stream| attempt(stream));
    let oldest: BTreeSet<_> = oldest.into_iter().cloned().collect();
    own.streams = Some(Arc::new(move |stream| oldest.contains(stream)));

    let read = async |filter: LineFilter, reach, limit| -> Result<Vec<ShownLine>> {
        Ok(log.page(&filter, reach, limit, &context.budget).await?.finish().0)
    };
    let with = |source: &str| LineFilter { patterns: vec![pattern(source)], ..own.clone() };
    // What the new process logs while it starts is no cause.
    let starts = LineFilter { range: during, ..with(&settings_line::ARGUMENTS.map(regex::escape).join("|")) };
    let first_start = read(starts, Reach::After(Position { time: during.from(), seq: i64::MAX }), 1).await?.pop();
    let reach = first_start.as_ref().map_or(Reach::Newest, |line| Reach::Before(line.position));
    let exceptions = read(with(failure::EXCEPTION), reach, MOST_EXCEPTIONS).await?;
    if let Some(cause) = exceptions.iter().find_map(|line| failure::cause(&line.text)) {
        return Ok(Some(cause.to_owned()));
    }
    let errors = LineFilter { levels: Some([Level::Error, Level::Critical].into()), ..own.clone() };
    // The last lines of an aftermath are its traceback, and the first is nearest to its cause.
    let limit = if exceptions.is_empty() { 1 } else { MOST_EXCEPTIONS };
    Ok(read(errors, reach, limit).await?.pop().map(|line| line.text).filter(|line| !failure::is_aftermath(line)))
}

async fn on_nodes(context: &Context, job: &str, replicas: &[&Series], during: TimeRange) -> Result<Option<String>> {
    let names = replicas.iter().map(|series| series.replica.clone()).collect();
    let (filters, range) =
        ([Filter::equals("job_id", job), Filter::one_of("replica", names)], during.widened(MARGIN_MS, 0));
    let Ok(entered) = tables::enter(context, NODE_TABLE, &filters, range).await? else { return Ok(None) };
    let selector = Selector::new(Some(nodes::TELLING.map(String::from).into()), entered.filters(&filters), range);
    let selected = entered.context.reader.select(&selector, &context.budget).await?;
    let all = gather(selected.series, range).into_iter().flat_map(Producer::into_members).collect_vec();
    let all = all.iter().sorted_by_key(|own| (own.series.label(NODE), own.series.label(GPU), &own.series.name));
    let mut sentences = String::new();
    for (node, own) in &all.chunk_by(|own| own.series.label(NODE)) {
        let readings = own.map(|own| Reading {
            name: &own.series.name,
            gpu: own.series.label(GPU),
            values: own.cursor().map(|(_, value)| value).collect(),
        });
        let troubles = nodes::troubles(&readings.collect_vec());
        if !troubles.is_empty() {
            let troubles = troubles.iter().take(MOST_TROUBLES).join(", and ");
            sentences += &format!(" Meanwhile on the node {node}, which other tasks may share, {troubles}.");
        }
    }
    Ok(Some(sentences))
}
