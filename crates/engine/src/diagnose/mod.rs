//! Answers a `diagnose` query: gathers each job's evidence, applies the rules, and lays out the findings.

mod causes;
mod clock;
pub mod evidence;
mod processes;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::{ErrorKind, Result};
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::TimeRange;
use finelog_vllm::diagnosis::{Finding, Signal, diagnose, duration};
use futures::FutureExt;

use self::evidence::Evidence;
use crate::absence;
use crate::context::Context;

/// In windows wider than this, a short spell can be averaged away.
const COARSE_WINDOW_MS: i64 = 300_000;

const TOO_MANY_STEPS: &str =
    "The logged steps are too many to read, so the metrics alone were judged. Narrow the range.";

struct Row<'a> {
    job: &'a str,
    name: &'static str,
    finding: Finding,
}

pub async fn run(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let mut evidence = Evidence::of_scrapes(context, filters, range, &Signal::ALL.map(|(signal, _)| signal)).await?;
    evidence.add_status_lines(context, filters, range).await?;
    let mut notices = Vec::new();
    if evidence.jobs.is_empty() {
        notices.extend(why_empty(context, filters, range).await?);
    } else {
        evidence.add_settings(context, filters, range).await?;
        match evidence.add_steps(context, filters, range).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                notices.push(Notice::new(Code::NotChecked, TOO_MANY_STEPS))
            }
            outcome => outcome?,
        }
    }

    let (jobs, mut rows, mut unchecked) = (&evidence.jobs, Vec::new(), BTreeMap::<String, Vec<String>>::new());
    let shown = |id: &str| if jobs.len() > 1 { id.to_owned() } else { String::new() };
    for (id, job) in jobs {
        context.budget.checkpoint().await?;
        let diagnosis = diagnose(job, &context.budget)?;
        if let Some(text) = diagnosis.unchecked {
            unchecked.entry(text).or_default().push(shown(id));
        }
        for (name, mut finding) in diagnosis.findings {
            if jobs.len() > 1 {
                finding.evidence.insert_str(0, &format!("{id}: "));
            }
            rows.push(Row { job: id, name, finding });
        }
    }
    // The sort is stable, so each job keeps its own order.
    rows.sort_by_key(|row| (row.finding.severity, row.name == "healthy"));
    notices.extend(causes::add(context, &evidence, &mut rows).boxed().await?);

    notices.extend(unchecked.into_iter().map(|(text, jobs)| Notice::new(Code::NotChecked, text).naming(jobs)));
    if let Some(window_ms) = jobs.values().map(|job| job.window_ms).max().filter(|ms| *ms > COARSE_WINDOW_MS) {
        let window = duration(window_ms);
        let text =
            format!("Judged in windows of {window}, which can hide a shorter spell. Narrow the range to look closer.");
        notices.push(Notice::new(Code::CoarseWindows, text));
    }
    Ok(Answer { notices, sql: evidence.method.clone(), ..Answer::new(Body::Table(table(&rows)?)) })
}

async fn why_empty(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Vec<Notice>> {
    let (running, generated) = (Signal::Running.metric(), Signal::GeneratedTokens.metric());
    let text = format!(
        "Nothing to diagnose: the selection has neither {running} nor {generated} in this range, and no status lines of a log."
    );
    Ok(vec![Notice::new(Code::NoSamples, text), absence::explain(context, running, filters, range).await?])
}

fn table(rows: &[Row]) -> Result<RecordBatch> {
    let text = |read: for<'a> fn(&'a Row) -> &'a str| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(read))) as ArrayRef
    };
    let time = |read: fn(&Row) -> i64| {
        Arc::new(TimestampMillisecondArray::from_iter_values(rows.iter().map(read))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("finding", text(|row| row.name)),
        ("severity", text(|row| row.finding.severity.as_str())),
        ("from", time(|row| row.finding.during.0)),
        ("to", time(|row| row.finding.during.1)),
        ("evidence", text(|row| &row.finding.evidence)),
        ("advice", text(|row| &row.finding.advice)),
        ("job_id", text(|row| row.job)),
        ("replica", text(|row| if let [only] = &row.finding.replicas[..] { only } else { "" })),
    ])?)
}
