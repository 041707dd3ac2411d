//! Reads what `vllm bench serve --save-result --save-detailed` writes.

use chrono::{Local, NaiveDateTime};
use finelog_model::error::{Error, Result};
use finelog_vllm::requests::CLIENT;
use serde::Deserialize;

use super::saved::{Found, documents};
use super::{Request, RequestRows, error_kind, tokens};
use crate::log_clock::in_zone;
use crate::replica::Replica;
use crate::report::Flaw;

/// One run. Its lists have an item for each request, and its times are in seconds.
#[derive(Deserialize)]
struct Run {
    /// The local time just after the run.
    date: Option<String>,
    duration: Option<f64>,
    input_lens: Option<Vec<f64>>,
    output_lens: Option<Vec<f64>>,
    ttfts: Option<Vec<f64>>,
    itls: Option<Vec<Vec<f64>>>,
    errors: Option<Vec<Option<String>>>,
    latencies: Option<Vec<f64>>,
    /// These count from some moment of the client's own.
    start_times: Option<Vec<f64>>,
}

/// `given_ms` is when the last run ended.
pub fn read(text: &str, replica: &Replica, given_ms: Option<i64>, found: &mut Found) {
    let mut runs = Vec::new();
    documents(text, found, |line, run: Run, _| runs.push((line, run)));
    let last_ms = runs.iter().filter_map(|(_, run)| run.dated_ms()).max();
    let shift_ms = given_ms.zip(last_ms).map_or(0, |(given, last)| given - last);
    let mut rows = RequestRows::new(replica, CLIENT);
    for (line, run) in runs {
        let end_ms = run.dated_ms().map(|ms| ms + shift_ms).or(given_ms);
        let requests = end_ms
            .ok_or_else(|| Error::invalid("the result has no `date`: give the time at which it ended, as FILE@TIME"))
            .and_then(|end_ms| run.requests(end_ms as f64));
        match requests {
            Ok(requests) => {
                if run.start_times.is_none() {
                    let text = "this release saved no start times, so the requests are spread evenly over the run: \
                                the latencies are exact, but not when each occurred";
                    found.warnings.push((Flaw::NoStartTimes, text.into()));
                }
                for (index, (end_ms, request)) in requests.into_iter().enumerate() {
                    found.add(|| format!("line {line}, request {index}"), rows.row(end_ms, request));
                }
            }
            Err(error) => found.damaged(|| format!("line {line}"), error),
        }
    }
}

impl Run {
    fn dated_ms(&self) -> Option<i64> {
        let written = NaiveDateTime::parse_from_str(self.date.as_deref()?.trim(), "%Y%m%d-%H%M%S").ok()?;
        Some(in_zone(&Local, written, None))
    }

    /// Each request with its end, if the last one ended at `end_ms`.
    fn requests(&self, end_ms: f64) -> Result<Vec<(f64, Request)>> {
        let (Some(prompts), Some(outputs), Some(first_tokens)) = (&self.input_lens, &self.output_lens, &self.ttfts)
        else {
            return Err(Error::invalid(
                "the result has only totals, and no single requests: run `vllm bench serve` again with --save-detailed",
            ));
        };
        let summed = |gaps: &Vec<Vec<f64>>| {
            gaps.iter().zip(first_tokens).map(|(gaps, first)| first + gaps.iter().sum::<f64>()).collect::<Vec<_>>()
        };
        let latencies = self.latencies.clone().or_else(|| self.itls.as_ref().map(summed)).unwrap_or_default();
        let count = first_tokens.len();
        let lengths = [
            ("input_lens", Some(prompts.len())),
            ("output_lens", Some(outputs.len())),
            (if self.latencies.is_some() { "latencies" } else { "itls" }, Some(latencies.len())),
            ("errors", self.errors.as_ref().map(Vec::len)),
            ("start_times", self.start_times.as_ref().map(Vec::len)),
        ];
        if let Some((name, Some(length))) = lengths.iter().find(|(_, length)| length.is_some_and(|own| own != count)) {
            return Err(Error::invalid(format!("`{name}` has {length} items, but `ttfts` has {count}")));
        }

        let start = |index: usize| Some(self.start_times.as_ref()?[index]).filter(|start| *start > 0.0);
        let last_end = (0..count).filter_map(|index| Some(start(index)? + latencies[index])).fold(0.0, f64::max);
        let request = |index: usize| {
            let message = self.errors.as_ref().and_then(|errors| errors[index].as_deref()).unwrap_or("");
            let has_failed = !message.is_empty() || (outputs[index] == 0.0 && first_tokens[index] == 0.0);
            let latency = latencies[index];
            let start_ms = start(index).map(|start| end_ms + (start - last_end) * 1000.0);
            let slack = (self.duration.unwrap_or(0.0) - latency).max(0.0);
            let guess_ms = end_ms - slack * 1000.0 * (count - 1 - index) as f64 / count as f64;
            let request = Request {
                error: has_failed.then(|| error_kind(message)),
                first_token_s: Some(first_tokens[index]).filter(|seconds| *seconds > 0.0),
                latency_s: Some(latency).filter(|seconds| !has_failed || *seconds > 0.0),
                output_tokens: tokens(outputs[index]),
                prompt_tokens: tokens(prompts[index]),
                request_id: format!("{}-{index}", self.date.as_deref().unwrap_or("bench")),
                start_ms: start_ms.map(|ms| ms.round() as i64),
                ..Request::default()
            };
            (start_ms.map_or(guess_ms, |ms| ms + latency * 1000.0), request)
        };
        Ok((0..count).map(request).collect())
    }
}
