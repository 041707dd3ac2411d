//! Finds vLLM's requests among the spans of an OTLP export.

use finelog_model::error::{Error, Result};
use finelog_vllm::requests::SERVER;
use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost_otlp::Message;

use super::{Request, RequestRows, error_kind, tokens};
use crate::replica::Replica;
use crate::row::Row;

const SPAN_NAME: &str = "llm_request";

/// The resource attribute by which a serve can name its replica.
const REPLICA_KEY: &str = "replica";

pub fn decode(body: &[u8]) -> Result<ExportTraceServiceRequest> {
    ExportTraceServiceRequest::decode(body)
        .map_err(|cause| Error::invalid(format!("the OTLP export is cut short or damaged: {cause}")))
}

/// A row for each request's span, or what is wrong with it. Other spans are passed over.
pub fn rows(export: &ExportTraceServiceRequest, default: &Replica) -> Vec<Result<Row>> {
    let mut outcomes = Vec::new();
    for of_process in &export.resource_spans {
        let named = of_process.resource.as_ref().and_then(|resource| text(&resource.attributes, REPLICA_KEY));
        let replica = named.map_or_else(|| Ok(default.clone()), |name| default.sibling(name));
        let mut rows = replica.map(|replica| RequestRows::new(&replica, SERVER));
        for span in of_process.scope_spans.iter().flat_map(|scope| &scope.spans).filter(|span| span.name == SPAN_NAME) {
            let (end_ms, request) = request(span);
            outcomes.push(rows.as_mut().map_err(|error| error.clone()).and_then(|rows| rows.row(end_ms, request)));
        }
    }
    outcomes
}

fn request(span: &Span) -> (f64, Request) {
    let number = |key: &str| match value(&span.attributes, key)? {
        Value::DoubleValue(number) => Some(*number),
        Value::IntValue(number) => Some(*number as f64),
        _ => None,
    };
    let [start_ms, end_ms] = [span.start_time_unix_nano, span.end_time_unix_nano].map(|ns| ns as f64 / 1e6);
    let failure = span.status.as_ref().filter(|status| status.code() == StatusCode::Error);
    let span_id = || span.span_id.iter().map(|byte| format!("{byte:02x}")).join("");
    let request = Request {
        decode_s: number("gen_ai.latency.time_in_model_decode"),
        error: failure.map(|status| error_kind(&status.message)),
        first_token_s: number("gen_ai.latency.time_to_first_token"),
        latency_s: number("gen_ai.latency.e2e").or(Some((end_ms - start_ms) / 1000.0)),
        output_tokens: number("gen_ai.usage.completion_tokens")
            .or(number("gen_ai.usage.output_tokens"))
            .and_then(tokens),
        prefill_s: number("gen_ai.latency.time_in_model_prefill"),
        prompt_tokens: number("gen_ai.usage.prompt_tokens").or(number("gen_ai.usage.input_tokens")).and_then(tokens),
        queue_s: number("gen_ai.latency.time_in_queue"),
        request_id: text(&span.attributes, "gen_ai.request.id").map_or_else(span_id, String::from),
        start_ms: super::plausible(start_ms).ok(),
    };
    (end_ms, request)
}

fn value<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a Value> {
    attributes.iter().find(|attribute| attribute.key == key)?.value.as_ref()?.value.as_ref()
}

fn text<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match value(attributes, key)? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}
