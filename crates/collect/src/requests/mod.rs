//! Single requests: from vLLM's spans, from benchmarks' results and from msServiceProfiler's tables.
//!
//! These inputs can hold prompts and generated text. None of it reaches a row, not even through an error's message.

mod aiperf;
mod bench_serve;
mod guidellm;
mod profile;
pub mod receiver;
pub mod saved;
mod spans;
mod table;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use finelog_model::error::{Error, Result};
use finelog_model::time::{AbsurdTime, format_time, now_ms};
use finelog_vllm::requests::{OBSERVER, REQUEST_ROW};
use regex::Regex;
use reqwest::StatusCode;
use serde::Serialize;
use uuid::Uuid;

use crate::replica::Replica;
use crate::row::{Kind, Row, labels_json};
use finelog_vllm::log::text::pattern;

const MAX_ID_CHARS: usize = 200;

/// A time or a number of tokens beyond this is no measurement.
const MAX_AMOUNT: f64 = 1e9;

/// A request's body. Its fields are sorted, as a Finelog server stores them.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Request {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_s: Option<f64>,
    /// Two requests that agree in this and in all else count once.
    pub request_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_ms: Option<i64>,
}

impl Request {
    /// Times are kept to the microsecond. Without a decode time of its own, a request decodes from its first token on.
    pub fn body_json(mut self) -> String {
        self.decode_s = self.decode_s.or_else(|| amount(self.latency_s? - self.first_token_s?));
        let times = [&mut self.decode_s, &mut self.first_token_s, &mut self.latency_s, &mut self.prefill_s];
        for seconds in times.into_iter().chain([&mut self.queue_s]) {
            *seconds = seconds.and_then(amount).map(|seconds| (seconds * 1e6).round() / 1e6);
        }
        self.request_id = self.request_id.chars().take(MAX_ID_CHARS).collect();
        // Numbers and text always serialise.
        serde_json::to_string(&self).unwrap_or_default()
    }
}

/// Makes the rows of one observer's requests. A row depends on its request alone, so a repeat is the same row.
pub struct RequestRows {
    replica: Replica,
    name: Arc<str>,
    attributes_json: Arc<str>,
    /// The last row's minute, and the batch of that minute.
    batch: Option<(i64, Arc<str>)>,
}

impl RequestRows {
    pub fn new(replica: &Replica, observer: &str) -> Self {
        let ([.., name], attributes_json) = (REQUEST_ROW, labels_json([(OBSERVER, observer)]));
        Self { replica: replica.clone(), name: name.into(), attributes_json, batch: None }
    }

    pub fn row(&mut self, end_ms: f64, request: Request) -> Result<Row> {
        let end_ms = plausible(end_ms)?;
        if request.error.is_none() && request.latency_s.and_then(amount).is_none() {
            return Err(Error::invalid("a request's latency is missing, negative or absurdly long"));
        }
        let (minute, body) = (end_ms / 60_000, request.body_json());
        let (_, batch_id) = match &mut self.batch {
            Some(batch) if batch.0 == minute => batch,
            other => other.insert((minute, self.replica.batch_id(&format!("{minute} {}", self.attributes_json)))),
        };
        let (hash, _) = Uuid::new_v5(&Uuid::from_u64_pair(0, end_ms.unsigned_abs()), body.as_bytes()).as_u64_pair();
        let row = self.replica.row(end_ms, Kind::Event, Arc::clone(&self.name), Arc::clone(&self.attributes_json));
        Ok(Row { batch_id: Arc::clone(batch_id), record_index: (hash >> 1) as i64, body_json: Some(body), ..row })
    }
}

/// The time in whole milliseconds, if a serve can have run at it.
fn plausible(ms: f64) -> Result<i64> {
    let ms = ms.round() as i64;
    match AbsurdTime::of(ms, now_ms()) {
        None => Ok(ms),
        Some(absurd) => Err(Error::invalid(format!("the time {} is {absurd}", format_time(ms)))),
    }
}

fn amount(number: f64) -> Option<f64> {
    (0.0..MAX_AMOUNT).contains(&number).then_some(number)
}

fn tokens(number: f64) -> Option<u64> {
    amount(number).map(|number| number.round() as u64)
}

/// The exception or the HTTP status that an error's message names. The rest of it may quote a prompt.
fn error_kind(message: &str) -> String {
    static EXCEPTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^(?:[a-z_0-9]+\.)*([A-Z][A-Za-z]{1,60}(?:Error|Exception))\b"));
    let is_reason = |status: &StatusCode| status.canonical_reason() == Some(message.trim());
    match EXCEPTION.captures_iter(message).last() {
        Some(found) => found[1].to_owned(),
        None => (400..600)
            .filter_map(|code| StatusCode::from_u16(code).ok())
            .find(is_reason)
            .map_or_else(|| "error".to_owned(), |status| format!("HTTP {}", status.as_u16())),
    }
}
