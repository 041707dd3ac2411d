//! Reads AIPerf's `profile_export.jsonl`.

use finelog_model::error::{Error, Result};
use finelog_vllm::requests::CLIENT;
use serde::Deserialize;

use super::saved::{Found, documents};
use super::{Request, RequestRows, error_kind, tokens};
use crate::replica::Replica;
use crate::report::{Flaw, counted};
use finelog_vllm::log::text::excerpt;

#[derive(Deserialize)]
struct Record {
    metadata: Metadata,
    metrics: Option<Metrics>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct Metadata {
    x_request_id: Option<String>,
    request_start_ns: f64,
    request_end_ns: Option<f64>,
    benchmark_phase: Option<String>,
    was_cancelled: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Metrics {
    #[serde(alias = "ttft")]
    time_to_first_token: Option<Measured>,
    request_latency: Option<Measured>,
    input_sequence_length: Option<Measured>,
    output_sequence_length: Option<Measured>,
}

#[derive(Deserialize)]
struct Measured {
    value: Option<f64>,
    unit: Option<String>,
}

#[derive(Deserialize)]
struct Failure {
    code: Option<u16>,
    r#type: Option<String>,
}

pub fn read(text: &str, replica: &Replica, found: &mut Found) {
    let (mut rows, mut warm_ups) = (RequestRows::new(replica, CLIENT), 0);
    documents(text, found, |line, record: Record, found| {
        if record.metadata.benchmark_phase.as_deref() == Some("warmup") {
            warm_ups += 1;
        } else {
            found.add(
                || format!("line {line}"),
                request(record).and_then(|(end_ms, request)| rows.row(end_ms, request)),
            );
        }
    });
    if warm_ups > 0 {
        found
            .warnings
            .push((Flaw::WarmUp, format!("left out {}, as AIPerf does", counted(warm_ups, "warm-up request"))));
    }
}

fn request(Record { metadata, metrics, error }: Record) -> Result<(f64, Request)> {
    let (metrics, start_ms) = (metrics.unwrap_or_default(), metadata.request_start_ns / 1e6);
    let end_ms = metadata.request_end_ns.map(|ns| ns / 1e6);
    let latency_s = seconds(metrics.request_latency)?.or(end_ms.map(|end_ms| (end_ms - start_ms) / 1000.0));
    let error = error.map(|failure| match failure.code {
        Some(status) => format!("HTTP {status}"),
        None => error_kind(&failure.r#type.unwrap_or_default()),
    });
    let request = Request {
        error: error.or_else(|| (metadata.was_cancelled == Some(true)).then(|| "cancelled".into())),
        first_token_s: seconds(metrics.time_to_first_token)?,
        latency_s,
        output_tokens: metrics.output_sequence_length.and_then(|length| tokens(length.value?)),
        prompt_tokens: metrics.input_sequence_length.and_then(|length| tokens(length.value?)),
        request_id: metadata.x_request_id.unwrap_or_else(|| metadata.request_start_ns.to_string()),
        start_ms: super::plausible(start_ms).ok(),
        ..Request::default()
    };
    Ok((end_ms.unwrap_or(start_ms + latency_s.unwrap_or(0.0) * 1000.0), request))
}

fn seconds(time: Option<Measured>) -> Result<Option<f64>> {
    let Some(Measured { value: Some(value), unit }) = time else { return Ok(None) };
    let per_second = match unit.as_deref().unwrap_or("") {
        "ns" => 1e9,
        "us" | "µs" => 1e6,
        "ms" => 1e3,
        "s" | "sec" => 1.0,
        other => return Err(Error::invalid(format!("{} is not a unit of time", excerpt(other)))),
    };
    Ok(Some(value / per_second))
}
