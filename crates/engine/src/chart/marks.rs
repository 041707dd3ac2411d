//! The restarts and the gaps that a diagnosis finds, one by one, as the table that Grafana reads as annotations.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::time::TimeRange;
use finelog_vllm::diagnosis::{Event, Observations, duration, find_gaps, find_restarts};

use crate::context::Context;
use crate::diagnose::evidence::{Evidence, OF_EVENTS};

struct Kind {
    tag: &'static str,
    find: fn(&Observations) -> Vec<Event<'_>>,
    /// The mark's title and its start, from the times of the scrapes before and after.
    describe: fn(i64, i64) -> (String, i64),
}

pub async fn restarts(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let kind = Kind { tag: "restart", find: find_restarts, describe: |_, after| ("Restart".into(), after) };
    marks(context, filters, range, kind).await
}

pub async fn gaps(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let describe = |before, after| (format!("No telemetry for {}", duration(after - before)), before);
    marks(context, filters, range, Kind { tag: "gap", find: find_gaps, describe }).await
}

async fn marks(context: &Context, filters: &[Filter], range: TimeRange, kind: Kind) -> Result<Answer> {
    let mut evidence = Evidence::of_scrapes(context, filters, range, &OF_EVENTS).await?;
    if evidence.add_status_lines(context, filters, range).await? {
        evidence.add_settings(context, filters, range).await?;
    }
    let mut rows = Vec::new();
    for (id, job) in &evidence.jobs {
        context.budget.checkpoint().await?;
        for (replica, (before, after)) in (kind.find)(job) {
            let (title, start) = (kind.describe)(before, after);
            rows.push((start, after, title, format!("Replica {replica} of {id}")));
        }
    }
    rows.sort_unstable();
    let table = RecordBatch::try_from_iter([
        ("time", Arc::new(TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.0))) as ArrayRef),
        ("timeEnd", Arc::new(TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.1)))),
        ("title", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.2)))),
        ("text", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.3)))),
        ("tags", Arc::new(StringArray::from_iter_values(rows.iter().map(|_| kind.tag)))),
    ])?;
    Ok(Answer { sql: evidence.method, ..Answer::new(Body::Table(table)) })
}
