//! Holds the answers from single requests to what really happened on simulated serves.

use std::collections::BTreeMap;

use finelog_collect::simulate::{Finished, Incident, Serve, Simulation};
use finelog_collect::{Row, RowOrder, labels_json};
use finelog_model::answer::Answer;
use finelog_model::notice::Code;
use finelog_store::schema::VLLM_TABLE;
use finelog_vllm::requests::{CLIENT, SERVER};
use itertools::Itertools;
use rand::prelude::*;
use serde_json::{Value, json};

use super::{EPOCH, Point, assert_same, files, open, points, request, rows, sql, store_of};
use crate::{Datasource, Placement};

const LATENCY: &str = "e2e_request_latency_seconds";
const END: i64 = 420_000;

type Measure = fn(&Finished) -> f64;
type Truth = Vec<(usize, i64, Finished)>;

fn simulate(
    job: &str,
    seed: u64,
    observers: &'static [&'static str],
    incidents: Vec<(usize, Incident)>,
) -> (Vec<Row>, Truth) {
    let mut serve = Serve { seconds: 400.0, incidents, ..Serve::healthy(job, seed, EPOCH) };
    (serve.telemetry.observers, serve.telemetry.interval_seconds) = (observers, 15.0);
    serve.telemetry.through_ray = seed % 3 == 2;
    let delivery = Simulation::new(&[serve]).advance(i64::MAX);
    (delivery.rows, delivery.truth.requests)
}

async fn ask(source: &Datasource, query: Value, (from, to, step): (i64, i64, i64)) -> Answer {
    source.run(&request(query, from, to, step).unwrap()).await.unwrap()
}

fn said(answer: &Answer, code: Code) -> String {
    answer.notices.iter().filter(|notice| notice.code == code).map(|notice| &notice.text).join(" ")
}

fn filter(key: &str, value: &str) -> Value {
    json!([{ "key": key, "value": value }])
}

/// NumPy's default quantile.
fn quantile(values: &[f64], quantile: f64) -> f64 {
    let sorted = values.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let place = quantile * (sorted.len() - 1) as f64;
    sorted[place.floor() as usize] * (1.0 - place.fract()) + sorted[place.ceil() as usize] * place.fract()
}

/// Rows keep times to the microsecond.
fn stored(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}

#[tokio::test]
async fn exact_quantiles_are_the_true_ones_at_any_step_and_filter() {
    let metrics: [(&str, Measure); 4] = [
        (LATENCY, |own| stored(own.latency)),
        ("time_to_first_token_seconds", |own| stored(own.first_token)),
        ("request_queue_time_seconds", |own| stored(own.queue)),
        ("request_time_per_output_token_seconds", |own| stored(own.decode) / (own.output_tokens - 1) as f64),
    ];
    for seed in 0..6 {
        let mishaps = vec![
            (0, Incident::Restart { down: 100.0..130.0, new_attempt: seed % 2 == 0 }),
            (1, Incident::Outage(200.0..260.0)),
        ];
        let (rows, truth) = simulate("/a", seed, &[SERVER, CLIENT], mishaps);
        // A second file repeats some rows, as a retried export does.
        let (store, mut random) = (store_of(&rows), rand_chacha::ChaCha8Rng::seed_from_u64(seed));
        let again = rows.iter().filter(|row| &*row.name == "request").step_by(7).cloned().collect_vec();
        files::write_rows(&store.path().join(VLLM_TABLE), 0, 1_000_000, &again, RowOrder::Finelog);
        let source = open(store.path(), Placement::Cheapest);
        for (metric, value) in metrics.iter().cycle().take(12) {
            let (from, step) = (random.random_range(0..200_000), *[1000, 20_000, 60_000].choose(&mut random).unwrap());
            let (to, instant) = (from + random.random_range(40_000..200_000), random.random_bool(0.3));
            let (filters, replica) = match random.random_range(0..3) {
                0 => (filter("model_name", "simulated/chat-32b"), None),
                1 => (json!([{ "key": "replica", "operator": "=~", "value": "1/.*e0" }]), Some(1)),
                _ => (filter("task_id", "/a/0"), Some(0)),
            };
            let by_task = random.random_bool(0.5);
            let mut values = BTreeMap::<(Option<usize>, i64), Vec<f64>>::new();
            for (own, end, finished) in truth.iter().filter(|(own, ..)| replica.is_none_or(|wanted| wanted == *own)) {
                if (from..to).contains(&(end - EPOCH)) && value(finished).is_finite() {
                    let time = if instant { 0 } else { (end - EPOCH) / step * step };
                    values.entry((by_task.then_some(*own), time)).or_default().push(value(finished));
                }
            }
            let expected =
                values.iter().cartesian_product([0.5, 0.9, 0.99]).map(|(((own, time), values), wanted)| -> Point {
                    let task = own.map(|own| ("task_id".to_owned(), format!("/a/{own}")));
                    (
                        [("quantile".to_owned(), wanted.to_string())].into_iter().chain(task).collect(),
                        *time,
                        quantile(values, wanted),
                    )
                });
            let expected = expected.sorted_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1))).collect_vec();
            let group_by = if by_task { json!(["task_id"]) } else { json!([]) };
            let query = json!({ "metric": metric, "filters": filters, "groupBy": group_by, "instant": instant });
            let answer = ask(&source, query.clone(), (from, to, step)).await;
            assert_same(&points(&answer), &expected, &format!("seed {seed}, {query}: {:?}", answer.notices));
            assert!(said(&answer, Code::Exact).contains("the server's"));
        }
    }
}

#[tokio::test]
async fn the_inspectors_sql_gives_the_same_answer_natively_and_as_plain_sql() {
    let rows = [simulate("/a", 0, &[SERVER, CLIENT], vec![]).0, simulate("/b", 1, &[], vec![]).0].concat();
    let (store, range) = (store_of(&rows), (60_000, 240_000, 60_000));
    let [native, plain] = [Placement::Cheapest, Placement::PlainSql].map(|placement| open(store.path(), placement));
    let of_a = filter("job_id", "/a");
    for query in [
        json!({ "metric": "request_time_per_output_token_seconds", "filters": of_a, "cumulative": true }),
        json!({ "metric": LATENCY, "function": "mean", "filters": of_a, "groupBy": ["replica"] }),
        json!({ "metric": LATENCY, "function": "share_below", "threshold": 9, "groupBy": ["job_id"] }),
        json!({ "metric": "request_prompt_tokens", "function": "heatmap", "basis": "requests", "filters": of_a }),
    ] {
        let answer = ask(&native, query.clone(), range).await;
        assert!(!said(&answer, Code::Exact).is_empty() && !answer.lines().is_empty(), "{query}");
        for source in [&native, &plain] {
            assert_same(
                &points(&ask(source, sql(&answer.sql, "time_series"), range).await),
                &points(&answer),
                &answer.sql,
            );
        }
    }
}

#[tokio::test]
async fn the_view_reads_odd_and_repeated_bodies_as_its_sql_does() {
    let (template, _) = simulate("/a", 0, &[SERVER], vec![]);
    let template = template.iter().find(|row| &*row.name == "request").unwrap();
    let bodies = [
        r#"{"latency_s":1.5,"request_id":"a"}"#,
        r#"{"request_id": "a", "latency_s": 15e-1}"#,
        r#"{"latency_s":1.5,"request_id":"b"}"#,
        r#"{"error":"","latency_s":"1","output_tokens":2.9,"request_id":7,"start_ms":1e30}"#,
        r#"{"error":"a\"b","queue_s":-0.0}"#,
        "[",
    ];
    let row = |(body, observer): (&str, &str)| Row {
        timestamp_ms: EPOCH,
        body_json: Some(body.into()),
        attributes_json: labels_json([("observer", observer)]),
        ..template.clone()
    };
    let store = store_of(&bodies.into_iter().cartesian_product([SERVER, CLIENT]).map(row).collect_vec());
    let query = "SELECT request_id, error, latency_s, output_tokens, start_ms, COUNT(*) FROM requests GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2";
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let expected = [
            "7 | NULL | NULL | 2 | NULL | 2",
            "a | NULL | 1.5 | NULL | NULL | 2",
            "b | NULL | 1.5 | NULL | NULL | 2",
            "NULL | a\"b | NULL | NULL | NULL | 2",
            "NULL | NULL | NULL | NULL | NULL | 2",
        ];
        assert_eq!(rows(&ask(&open(store.path(), placement), sql(query, "table"), (0, 1000, 1000)).await), expected);
    }
}

#[tokio::test]
async fn a_table_or_an_input_named_requests_hides_the_view() {
    let (stored, _) = simulate("/a", 0, &[SERVER], vec![]);
    let (store, range) = (store_of(&stored), (0, END, 60_000));
    let with = json!({ "requests": { "metric": "request_success_total", "instant": true } });
    let query = json!({ "queryType": "sql", "rawSql": "SELECT COUNT(value) FROM requests", "with": with });
    assert_eq!(rows(&ask(&open(store.path(), Placement::Cheapest), query, range).await), ["1"]);
    files::write_rows(&store.path().join("requests"), 0, 1, &stored[..3], RowOrder::Arrival);
    let query = sql("SELECT COUNT(seq) FROM requests", "table");
    assert_eq!(rows(&ask(&open(store.path(), Placement::Cheapest), query, range).await), ["3"]);
}

#[tokio::test]
async fn a_part_of_the_requests_is_never_shown_as_the_whole() {
    for (seed, lost) in [(0, 0.0..400.0), (1, 180.0..200.0), (2, 150.0..210.0)] {
        let store = store_of(&simulate("/a", seed, &[SERVER], vec![(1, Incident::LostSpans(lost.clone()))]).0);
        let (source, whole) = (open(store.path(), Placement::Cheapest), (0, END, 60_000));
        for mut query in [
            json!({ "metric": LATENCY }),
            json!({ "metric": LATENCY, "filters": filter("task_id", "/a/1"), "instant": true }),
            json!({ "queryType": "chart", "chart": "first_token_latency" }),
            json!({ "queryType": "chart", "chart": "prefill_speed" }),
            json!({ "queryType": "chart", "chart": "decode_speed" }),
        ] {
            let answer = ask(&source, query.clone(), whole).await;
            assert!(
                said(&answer, Code::Exact).is_empty() && !said(&answer, Code::NotExact).is_empty(),
                "{lost:?} {query}"
            );
            query["basis"] = "buckets".into();
            assert_same(&points(&answer), &points(&ask(&source, query, whole).await), "buckets");
        }
        let insisting = ask(&source, json!({ "metric": LATENCY, "basis": "requests" }), whole).await;
        assert!(said(&insisting, Code::PartOfRequests).contains("that the scrapes of /a counted"));
        let by_task = ask(&source, json!({ "metric": LATENCY, "groupBy": ["task_id"] }), whole).await;
        assert!(said(&by_task, Code::NotExact).ends_with("/a/1."));
        // A replica without any spans may have sent them under the other's name.
        assert_eq!(said(&by_task, Code::Exact).ends_with("/a/0."), lost.start > 0.0);
        let earlier = ask(&source, json!({ "metric": LATENCY }), (0, 100_000, 60_000)).await;
        assert_eq!(said(&earlier, Code::Exact).is_empty(), lost.start == 0.0);
    }
}

#[tokio::test]
async fn the_client_stands_in_for_lost_spans_but_not_for_one_replica() {
    let (rows, truth) = simulate("/a", 0, &[SERVER, CLIENT], vec![(0, Incident::LostSpans(100.0..200.0))]);
    let (store, whole) = (store_of(&rows), (0, END, 60_000));
    let source = open(store.path(), Placement::Cheapest);
    let answer = ask(&source, json!({ "metric": LATENCY, "quantiles": [1], "instant": true }), whole).await;
    let slowest = truth.iter().map(|(.., own)| stored(own.latency + 0.02)).fold(0.0, f64::max);
    assert!(points(&answer)[0].2 == slowest && said(&answer, Code::Exact).contains("the client's"));
    let one = ask(&source, json!({ "metric": LATENCY, "filters": filter("replica", "0/e0") }), whole).await;
    assert!(said(&one, Code::Exact).is_empty() && !said(&one, Code::NotExact).is_empty());
}

#[tokio::test]
async fn the_spans_of_all_replicas_under_one_name_are_not_taken_for_that_replicas() {
    let (mut rows, _) = simulate("/a", 0, &[SERVER], vec![]);
    for row in rows.iter_mut().filter(|row| &*row.name == "request") {
        row.resource_json = row.resource_json.replace("/a/1", "/a/0").into();
    }
    let (store, whole) = (store_of(&rows), (0, END, 60_000));
    let source = open(store.path(), Placement::Cheapest);
    assert!(!said(&ask(&source, json!({ "metric": LATENCY }), whole).await, Code::Exact).is_empty());
    for range in [whole, (100_000, 105_000, 1000)] {
        let one = ask(&source, json!({ "metric": LATENCY, "filters": filter("replica", "0/e0") }), range).await;
        assert!(said(&one, Code::NotExact).contains("do not tell each request's replica"), "{:?}", one.notices);
    }
}

#[tokio::test]
async fn neither_failures_nor_a_second_record_make_up_for_missing_requests() {
    let (rows, _) = simulate("/a", 0, &[CLIENT], vec![]);
    let edited = |row: &Row, from: &str, to: &str| Row {
        body_json: row.body_json.as_ref().map(|body| body.replace(from, to)),
        ..row.clone()
    };
    let failing = rows
        .iter()
        .enumerate()
        .map(|(nth, row)| edited(row, "{", if nth % 30 == 0 { r#"{"error":"HTTP 400","# } else { "{" }));
    let doubled = rows.iter().flat_map(|row| [row.clone(), edited(row, "cmpl", "again")]);
    for (rows, reason) in [(failing.collect_vec(), "lack"), (doubled.collect(), "more requests than")] {
        let store = store_of(&rows);
        let answer =
            ask(&open(store.path(), Placement::Cheapest), json!({ "metric": LATENCY }), (0, END, 60_000)).await;
        assert!(said(&answer, Code::NotExact).contains(reason), "{:?}", answer.notices);
    }
}

#[tokio::test]
async fn without_scrapes_a_run_that_is_stored_twice_or_that_only_the_other_observer_saw_is_warned_of() {
    let (all, _) = simulate("/a", 0, &[SERVER], vec![]);
    let run = all.iter().filter(|row| &*row.name == "request").collect_vec();
    for (observer, reason) in [(SERVER, "twice"), (CLIENT, "that the client saw")] {
        let attributes_json = labels_json([("observer", observer)]);
        let later = |row: &Row| Row {
            timestamp_ms: row.timestamp_ms + 3_600_000,
            attributes_json: attributes_json.clone(),
            ..row.clone()
        };
        let store = store_of(&run.iter().flat_map(|row| [(*row).clone(), later(row)]).collect_vec());
        let (source, range) = (open(store.path(), Placement::Cheapest), (0, 7_200_000, 60_000));
        for query in [json!({ "metric": LATENCY }), json!({ "queryType": "summary", "measures": ["requests"] })] {
            assert!(said(&ask(&source, query, range).await, Code::PartOfRequests).contains(reason));
        }
        assert_eq!(
            rows(&ask(&source, json!({ "queryType": "chart", "chart": "outside_engine" }), range).await),
            [""; 0]
        );
    }
}
