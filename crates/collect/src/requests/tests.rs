//! Each format on a small file with known rows, and on damaged copies of it.

use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost_otlp::Message;
use rand::prelude::*;
use serde_json::{Value, json};

use super::saved::{Format, Found};
use crate::replica::Replica;

/// 2026-03-14T09:00:00Z.
const START_MS: i64 = 1_773_478_800_000;

const SPANS: &str = r#"{"resourceSpans":[{"resource":{"attributes":[{"key":"replica","value":{"stringValue":"b"}}]},
"scopeSpans":[{"spans":[{"name":"Load model","startTimeUnixNano":"1773478700000000000","endTimeUnixNano":"1773478710000000000"},
{"name":"llm_request","startTimeUnixNano":"1773478800000000000","endTimeUnixNano":"1773478802001000000","attributes":[
{"key":"gen_ai.request.id","value":{"stringValue":"cmpl-1"}},{"key":"gen_ai.prompt","value":{"stringValue":"SECRET"}},
{"key":"gen_ai.latency.e2e","value":{"doubleValue":2.0}},{"key":"gen_ai.latency.time_to_first_token","value":{"doubleValue":0.5}},
{"key":"gen_ai.latency.time_in_queue","value":{"doubleValue":0.125}},{"key":"gen_ai.latency.time_in_model_prefill","value":{"doubleValue":0.25}},
{"key":"gen_ai.latency.time_in_model_decode","value":{"doubleValue":1.49}},
{"key":"gen_ai.usage.prompt_tokens","value":{"intValue":"100"}},{"key":"gen_ai.usage.completion_tokens","value":{"intValue":11}}]}]}]}]}"#;

const BENCH: &str = r#"{"date": "20260314-090010", "num_prompts": 3, "request_rate": Infinity, "duration": 10.0,
"input_lens": [100, 200, 300], "output_lens": [3, 0, 2], "ttfts": [0.5, 0.0, 1.0], "itls": [[0.25, 0.25], [], [2.0]],
"generated_texts": ["SECRET NaN \ud83d", "", ""], "start_times": [50.0, 51.0, 57.0], "std_ttft_ms": NaN,
"errors": ["", "Traceback:\n  prompt = 'SECRET'\naiohttp.client_exceptions.ClientOSError: SECRET\n", ""]}"#;

const GUIDELLM: &str = r#"{"metadata": {}, "benchmarks": [{"metrics": {"request_totals": {"successful": 1}}, "requests": {
"successful": [{"request_id": "a", "request_start_time": 1773478800.0, "request_end_time": 1773478802.5, "prompt_tokens": 7,
"output_tokens": 5, "time_to_first_token_ms": 500.0, "output": "SECRET"}],
"errored": [{"request_id": "b", "request_start_time": 1773478801.0, "request_end_time": null, "info": {"error": "SECRET"}}],
"incomplete": [{"request_id": "c"}]}}]}"#;

const AIPERF: &str = r#"{"metadata": {"x_request_id": "w", "request_start_ns": 1773478700000000000, "benchmark_phase": "warmup"}}
{"metadata": {"x_request_id": "a", "request_start_ns": 1773478800000000000, "request_end_ns": 1773478802000000000}, "metrics": {"time_to_first_token": {"value": 250, "unit": "ms"}, "request_latency": {"value": 2, "unit": "sec"}, "input_sequence_length": {"value": 9, "unit": "tokens"}, "output_sequence_length": {"value": 8, "unit": "tokens"}}, "error": null}
{"metadata": {"x_request_id": "b", "request_start_ns": 1773478801000000000, "request_end_ns": 1773478801500000000}, "metrics": {}, "error": {"code": 400, "type": "Bad Request", "message": "SECRET"}}
"#;

const REQUESTS: &str = "http_rid,start_time(ms),recv_token_size,reply_token_size,execution_time(ms),queue_wait_time(ms),first_token_latency(ms)
a,1773478800000000,100.0,11.0,2000,100,500
b,1773478801000000,50.0,,,0,0
";

const BATCHES: &str = "name,res_list,start_time(ms),during_time(ms),batch_type,batch_size,dp_rank
BatchSchedule,\"[{'rid': 1}, {'rid': 2}]\",1773478800000,0.1,Prefill,2,<NA>
modelExec,,1773478800001,30,Prefill,2,<NA>
modelExec,,1773478800002,35,Prefill,2,<NA>
BatchSchedule,,1773478800040,0.1,Decode,3,<NA>
";

const CACHE: &str = "name;start_time;kvcache_usage_rate\nAllocate;1773478800000;0.25\nFree;1773478800500;0.125\n";
const STATUSES: &str = "pid,timestamp(ms),waiting,running,swapped\n7,1773478800000,2,,\n7,1773478800100,,1,\n";

fn binary_spans() -> Vec<u8> {
    serde_json::from_str::<ExportTraceServiceRequest>(SPANS).unwrap().encode_to_vec()
}

fn try_read(file: &[u8]) -> Option<finelog_model::error::Result<Found>> {
    let format = Format::of(file)?;
    Some(format.read(
        file,
        &Replica::new("j", "0").unwrap(),
        (format == Format::BenchServe).then_some(START_MS + 10_000),
    ))
}

fn read(file: impl AsRef<[u8]>) -> Found {
    try_read(file.as_ref()).unwrap().unwrap()
}

/// Each row's time after the start, and its body or its name and value.
fn rows(file: impl AsRef<[u8]>) -> Vec<(i64, Value)> {
    let found = read(file);
    assert!(found.damage().is_none(), "{:?}", found.damage());
    let content = |row: &crate::Row| match &row.body_json {
        Some(body) => serde_json::from_str(body).unwrap(),
        None => json!([*row.name, row.value]),
    };
    found.rows.iter().map(|row| (row.timestamp_ms - START_MS, content(row))).collect()
}

#[test]
fn a_span_gives_its_request_in_either_encoding() {
    let body = json!({
        "request_id": "cmpl-1", "start_ms": START_MS, "queue_s": 0.125, "first_token_s": 0.5, "prefill_s": 0.25,
        "decode_s": 1.49, "latency_s": 2.0, "prompt_tokens": 100, "output_tokens": 11,
    });
    assert_eq!(rows(SPANS), [(2001, body)]);
    assert_eq!(read(SPANS).rows, read(binary_spans()).rows);
    assert!(read(SPANS).rows[0].resource_json.contains(r#""task_id":"j/b""#));
}

#[test]
fn a_benchmarks_last_request_ends_at_its_date() {
    let request = |index: i64, start: i64, more: Value| {
        let mut body = json!({ "request_id": format!("20260314-090010-{index}"), "start_ms": START_MS + start });
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        body
    };
    let expected = [
        (
            1000,
            request(
                0,
                0,
                json!({ "first_token_s": 0.5, "decode_s": 0.5, "latency_s": 1.0, "prompt_tokens": 100, "output_tokens": 3 }),
            ),
        ),
        (1000, request(1, 1000, json!({ "error": "ClientOSError", "prompt_tokens": 200, "output_tokens": 0 }))),
        (
            10_000,
            request(
                2,
                7000,
                json!({ "first_token_s": 1.0, "decode_s": 2.0, "latency_s": 3.0, "prompt_tokens": 300, "output_tokens": 2 }),
            ),
        ),
    ];
    assert_eq!(rows(BENCH), expected);
}

#[test]
fn a_benchmark_without_start_times_says_so_and_makes_up_no_start() {
    let found = read(BENCH.replace("start_times", "other"));
    assert!(found.warnings[0].1.contains("no start times"));
    assert!(found.rows.iter().all(|row| !row.body_json.as_ref().unwrap().contains("start_ms")));
    assert!(found.rows.iter().all(|row| (START_MS..=START_MS + 10_000).contains(&row.timestamp_ms)));
}

#[test]
fn guidellm_and_aiperf_give_their_finished_and_their_failed_requests() {
    let finished = json!({
        "request_id": "a", "start_ms": START_MS, "first_token_s": 0.5, "decode_s": 2.0, "latency_s": 2.5, "prompt_tokens": 7,
        "output_tokens": 5,
    });
    let failed = json!({ "request_id": "b", "start_ms": START_MS + 1000, "error": "error" });
    assert_eq!(rows(GUIDELLM), [(2500, finished), (1000, failed)]);
    let finished = json!({
        "request_id": "a", "start_ms": START_MS, "first_token_s": 0.25, "decode_s": 1.75, "latency_s": 2.0, "prompt_tokens": 9,
        "output_tokens": 8,
    });
    let failed = json!({ "request_id": "b", "start_ms": START_MS + 1000, "latency_s": 0.5, "error": "HTTP 400" });
    assert_eq!(rows(AIPERF), [(2000, finished), (1500, failed)]);
}

#[test]
fn a_profile_gives_requests_steps_and_levels() {
    let request = json!({
        "request_id": "a", "start_ms": START_MS, "queue_s": 0.1, "first_token_s": 0.5, "prefill_s": 0.4, "decode_s": 1.5,
        "latency_s": 2.0, "prompt_tokens": 100, "output_tokens": 11,
    });
    assert_eq!(rows(REQUESTS), [(2000, request)]);
    let steps = [
        (0, json!({ "index": 0, "prefill_requests": 2, "decode_requests": 0, "elapsed_ms": 35.0 })),
        (40, json!({ "index": 1, "prefill_requests": 0, "decode_requests": 3 })),
    ];
    assert_eq!(rows(BATCHES), steps);
    let usage = |time, value| (time, json!(["log_kv_cache_usage_perc", value]));
    assert_eq!(rows(CACHE), [usage(0, 0.25), usage(499, 0.25), usage(500, 0.125)]);
    assert_eq!(
        rows(STATUSES),
        [(100, json!(["log_num_requests_running", 1.0])), (0, json!(["log_num_requests_waiting", 2.0]))]
    );
}

#[test]
fn each_process_of_a_profile_is_an_engine() {
    let found = read("pid,start_time,kvcache_usage_rate\n1,1773478800000,0.95\n2,1773478800000,0.05\n");
    assert_eq!(
        found.rows.iter().map(|row| (row.value.unwrap(), row.attributes_json.contains(r#""1""#))).collect_vec(),
        [(0.95, false), (0.05, true)]
    );
}

#[test]
fn damage_is_named_and_costs_only_its_own_record() {
    let lines = AIPERF.lines().collect_vec();
    for (file, kept, message) in [
        (format!("{}\n{}", lines[1], &lines[2][..100]), 1, "line 2: the JSON is cut short"),
        (format!("{}\r\n\r\n{}\r\n{}", &lines[1][..150], lines[1], lines[2]), 2, "line 1: the JSON"),
        (AIPERF.replace("sec", "fortnights"), 1, "line 2: `fortnights` is not a unit"),
        (AIPERF.replace("1773478802000000000", "1773478802"), 1, "is before 2001"),
        (BENCH.replace("ttfts", "x"), 0, "--save-detailed"),
        (BENCH.replace("[100, 200, 300]", "[100]"), 0, "`input_lens` has 1 items, but `ttfts` has 3"),
        (GUIDELLM.replace(r#""successful": 1"#, r#""successful": 90"#), 0, "only a sample"),
        (format!("{REQUESTS}c,1773478801000000,5"), 1, "line 4: the row has 3 cells"),
        (format!("{REQUESTS}c,1773478801000000,1.234,1,1,1,1"), 1, "not a whole number"),
        (format!("{CACHE}Free;1773478801000;0,5"), 3, "line 4: kvcache_usage_rate is `0,5`"),
    ] {
        let found = read(&file);
        let damage = found.damage().unwrap().to_string();
        assert!(found.rows.len() == kept && damage.contains(message), "{} rows, {damage}", found.rows.len());
    }
    assert!(try_read(&binary_spans()[..200]).unwrap().is_err_and(|error| error.to_string().contains("cut short")));
}

#[test]
fn logs_and_scrapes_are_not_taken_for_requests() {
    for text in
        ["\n\nINFO 03-14 started", r#"{"log":"\"benchmarks\": 1"}"#, "vllm:num_requests_running 1", "start_time,x\n"]
    {
        assert_eq!(Format::of(text.as_bytes()), None, "{text}");
    }
}

/// `FINELOG_SEEDS` lengthens the search: each seed is 100 files.
#[test]
fn no_mutation_of_a_file_panics_or_stores_text_or_an_absurd_row() {
    let texts = [SPANS, BENCH, GUIDELLM, AIPERF, REQUESTS, BATCHES, CACHE, STATUSES];
    let files = texts.iter().map(|text| text.as_bytes().to_vec()).chain([binary_spans()]).collect_vec();
    let pieces = [
        "",
        "0",
        "9999999999",
        "-",
        ".",
        "e308",
        "e-9",
        "null",
        "NaN",
        "\"",
        "\\",
        ",",
        "\n",
        "\n{",
        "[",
        "]",
        "}",
        "é",
    ];
    let seeds = std::env::var("FINELOG_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let (mut random, mut with_rows) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), 0);
    for _ in 0..seeds * 100 {
        let mut file = files.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..file.len());
            let end = file.len().min(start + random.random_range(0..4));
            match random.random_range(0..8) {
                0 => file.truncate(start + 1),
                1 | 2 => file[start] = random.random(),
                _ => drop(
                    file.splice(start..end.min(file.len() - 1).max(start), pieces.choose(&mut random).unwrap().bytes()),
                ),
            }
        }
        let Some(Ok(found)) = try_read(&file) else { continue };
        with_rows += usize::from(!found.rows.is_empty());
        for row in found.rows {
            let body: Value = row.body_json.as_deref().map_or(json!({}), |body| serde_json::from_str(body).unwrap());
            let is_sane = |value: &Value| value.is_string() || value.as_f64().is_some_and(|number| number >= 0.0);
            let is_sound = body.as_object().unwrap().values().all(is_sane) && row.value.is_none_or(f64::is_finite);
            let is_timely = super::plausible(row.timestamp_ms as f64).is_ok();
            assert!(
                is_sound && is_timely && !body.to_string().contains("SECRET"),
                "{row:?} of {}",
                file.escape_ascii()
            );
        }
    }
    assert!(with_rows > seeds * 20, "{with_rows}");
}
