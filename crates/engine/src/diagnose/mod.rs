//! Answers a `diagnose` query: gathers each job's evidence, applies the rules, and lays out the findings.

pub mod evidence;
mod processes;
#[cfg(test)]
mod tests;
mod windows;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray};
use finelog_model::answer::{Answer, Body};
use finelog_model::error::Result;
use finelog_model::labels::Filter;
use finelog_model::notice::{Code, Notice};
use finelog_model::time::{TimeRange, format_duration};
use finelog_vllm::diagnosis::{Finding, Signal, diagnose};

use crate::absence;
use crate::context::Context;

/// In windows wider than this, a short spell can be averaged away.
const COARSE_WINDOW_MS: i64 = 300_000;

/// Of the jobs' caveats, this many become notices of their own.
const MAX_CAVEATS: usize = 10;

pub async fn run(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Answer> {
    let evidence = evidence::gather(context, filters, range, &Signal::ALL.map(|(signal, _)| signal)).await?;
    let (jobs, mut notices) = (&evidence.jobs, Vec::new());
    let (mut rows, mut caveats) = (Vec::new(), Vec::new());
    for (id, job) in jobs {
        context.budget.checkpoint().await?;
        let prefix = if jobs.len() > 1 { format!("{id}: ") } else { String::new() };
        let diagnosis = diagnose(&job.observations, &context.budget)?;
        caveats.extend(diagnosis.caveats.iter().map(|caveat| format!("{prefix}{caveat}")));
        let findings = diagnosis.findings.into_iter();
        rows.extend(
            findings.map(|(name, found)| (name, Finding { evidence: prefix.clone() + &found.evidence, ..found })),
        );
    }
    // The sort is stable, so each job keeps its own order.
    rows.sort_by_key(|(name, finding)| (finding.severity, *name == "healthy"));

    if caveats.len() > MAX_CAVEATS {
        let more = caveats.len() - MAX_CAVEATS;
        caveats.truncate(MAX_CAVEATS);
        caveats.push(format!("{more} more notes on what was not checked are left out. Select one job to see its own."));
    }
    notices.extend(caveats.into_iter().map(|caveat| Notice::new(Code::NotChecked, caveat)));
    if let Some(window_ms) = jobs.values().map(|job| job.window_ms).max().filter(|ms| *ms > COARSE_WINDOW_MS) {
        let window = format_duration(window_ms);
        let text =
            format!("Judged in windows of {window}, which can hide a shorter spell. Narrow the range to look closer.");
        notices.push(Notice::new(Code::CoarseWindows, text));
    }
    if jobs.is_empty() {
        notices.extend(why_empty(context, filters, range).await?);
    }
    Ok(Answer { notices, sql: evidence.method, ..Answer::new(Body::Table(table(&rows)?)) })
}

async fn why_empty(context: &Context, filters: &[Filter], range: TimeRange) -> Result<Vec<Notice>> {
    let (running, generated) = (Signal::Running.metric(), Signal::GeneratedTokens.metric());
    let text = format!("Nothing to diagnose: the selection has neither {running} nor {generated} in this range.");
    Ok(vec![Notice::new(Code::NoSamples, text), absence::explain(context, running, filters, range).await?])
}

fn table(rows: &[(&'static str, Finding)]) -> Result<RecordBatch> {
    let findings = || rows.iter().map(|(_, finding)| finding);
    let text = |read: fn(&Finding) -> &str| Arc::new(StringArray::from_iter_values(findings().map(read))) as ArrayRef;
    let time = |read: fn(&Finding) -> i64| {
        Arc::new(TimestampMillisecondArray::from_iter_values(findings().map(read))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("finding", Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, _)| name))) as ArrayRef),
        ("severity", text(|finding| finding.severity.as_str())),
        ("from", time(|finding| finding.during.0)),
        ("to", time(|finding| finding.during.1)),
        ("evidence", text(|finding| &finding.evidence)),
        ("advice", text(|finding| finding.advice)),
    ])?)
}
