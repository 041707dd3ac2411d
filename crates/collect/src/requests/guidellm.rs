//! Reads GuideLLM's `benchmarks.json`.

use finelog_model::error::Error;
use finelog_vllm::requests::CLIENT;
use serde::Deserialize;
use serde_json::Value;

use super::saved::{Found, documents};
use super::{Request, RequestRows, tokens};
use crate::replica::Replica;
use crate::report::{Flaw, counted};

#[derive(Deserialize)]
struct Report {
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    #[serde(default)]
    requests: Lists,
    #[serde(default)]
    metrics: Metrics,
    /// Older releases have this here, and newer ones among the metrics.
    #[serde(default)]
    request_totals: Value,
}

#[derive(Default, Deserialize)]
struct Metrics {
    #[serde(default)]
    request_totals: Value,
}

#[derive(Default, Deserialize)]
struct Lists {
    successful: Option<Vec<Record>>,
    errored: Option<Vec<Record>>,
    incomplete: Option<Vec<Record>>,
}

/// Its times are epoch seconds.
#[derive(Deserialize)]
struct Record {
    request_id: Option<String>,
    #[serde(alias = "start_time")]
    request_start_time: Option<f64>,
    #[serde(alias = "end_time")]
    request_end_time: Option<f64>,
    prompt_tokens: Option<f64>,
    output_tokens: Option<f64>,
    time_to_first_token_ms: Option<f64>,
}

pub fn read(text: &str, replica: &Replica, found: &mut Found) {
    let (mut rows, mut unfinished) = (RequestRows::new(replica, CLIENT), 0);
    documents(text, found, |_, report: Report, found| {
        for (number, benchmark) in (1..).zip(report.benchmarks) {
            let Lists { successful, errored, incomplete } = benchmark.requests;
            let (successful, errored) = (successful.unwrap_or_default(), errored.unwrap_or_default());
            unfinished += incomplete.map_or(0, |records| records.len() as u64);
            let totals = [benchmark.metrics.request_totals, benchmark.request_totals];
            let total = totals.iter().find_map(|totals| totals["successful"].as_u64());
            if total.map_or(successful.is_empty() && errored.is_empty(), |total| total > successful.len() as u64) {
                let text = "it keeps only a sample of its requests, or none: run GuideLLM without --sample-requests \
                            (--output-sampling in older releases)";
                found.damaged(|| format!("benchmark {number}"), Error::invalid(text));
                continue;
            }
            let records = successful.into_iter().map(|record| (record, false));
            for (index, (record, has_failed)) in
                records.chain(errored.into_iter().map(|record| (record, true))).enumerate()
            {
                let (start, end) = (record.request_start_time, record.request_end_time);
                let request = Request {
                    error: has_failed.then(|| "error".into()),
                    first_token_s: record.time_to_first_token_ms.map(|ms| ms / 1000.0),
                    latency_s: start.zip(end).map(|(start, end)| end - start),
                    output_tokens: record.output_tokens.and_then(tokens),
                    prompt_tokens: record.prompt_tokens.and_then(tokens),
                    request_id: record.request_id.unwrap_or_else(|| format!("{number}-{index}")),
                    start_ms: start.and_then(|seconds| super::plausible(seconds * 1000.0).ok()),
                    ..Request::default()
                };
                let end = end.or(start).ok_or_else(|| Error::invalid("it has no `request_end_time`"));
                let row = end.and_then(|seconds| rows.row(seconds * 1000.0, request));
                found.add(|| format!("benchmark {number}, request {index}"), row);
            }
        }
    });
    if unfinished > 0 {
        let text = format!("left out {} that the benchmark's end cut off", counted(unfinished, "request"));
        found.warnings.push((Flaw::UnfinishedRequests, text));
    }
}
