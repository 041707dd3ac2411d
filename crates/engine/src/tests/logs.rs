//! The `logs` query, and the steps, status lines and errors that other queries find in the log.

use std::collections::BTreeMap;
use std::path::Path;

use finelog_collect::{Row, RowOrder, write_segment};
use finelog_model::answer::{Answer, Body, LogEntry};
use finelog_model::error::Result;
use finelog_model::notice::Code;
use finelog_store::schema::{LOG_TABLE, VLLM_TABLE};
use itertools::Itertools;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::notation::add_series;
use super::properties::seeds;
use super::{EPOCH, open, points, request, rows, sql};
use crate::Placement;

pub const HOUR: i64 = 3_600_000;

fn line(key: &str, time: i64, text: &str) -> Row {
    Row::of_line(&key.into(), &"stderr".into(), EPOCH + time, text.to_owned())
}

/// Each line is its key, its second and its text. The `series` are in the tests' notation.
fn store(lines: &[(&str, i64, &str)], series: &[&str]) -> tempfile::TempDir {
    let (root, mut samples) = (tempfile::tempdir().unwrap(), Vec::new());
    let lines = lines.iter().map(|(key, second, text)| line(key, second * 1000, text)).collect_vec();
    series.iter().for_each(|own| add_series(own, &mut samples));
    for (table, rows) in [(LOG_TABLE, lines), (VLLM_TABLE, samples)] {
        if !rows.is_empty() {
            write_segment(&root.path().join(table), 1, 1, &rows, RowOrder::Finelog).unwrap();
        }
    }
    root
}

pub async fn ask(root: &Path, query: Value) -> Result<Answer> {
    open(root, Placement::Cheapest).run(&request(query, 0, HOUR, 60_000)?).await
}

pub fn filters(text: &str) -> Value {
    let filter = |text: &str| {
        let (key, operator, value) = text.split(' ').collect_tuple().unwrap();
        json!({ "key": key, "operator": operator, "value": value })
    };
    text.split(", ").filter(|text| !text.is_empty()).map(filter).collect()
}

fn entries(answer: &Answer) -> &[LogEntry] {
    let Body::Log(entries) = &answer.body else { panic!("not a log") };
    entries
}

async fn bodies(root: &Path, conditions: &str) -> (String, Vec<Code>) {
    let answer = ask(root, json!({ "queryType": "logs", "filters": filters(conditions) })).await.unwrap();
    (entries(&answer).iter().map(|entry| &entry.body).join(" "), answer.notices.iter().map(|own| own.code).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_and_volumes_are_those_of_a_plain_scan() {
    for seed in seeds(12) {
        let (root, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(seed));
        let (mut all, mut expected) = (0, Vec::new());
        let (word, only_errors) = (*["", "ALPHA"].choose(&mut random).unwrap(), random.random_bool(0.5));
        for file in 0..5 {
            let mut lines = Vec::new();
            for seq in all + 1..=all + random.random_range(1..300) {
                let key = *["/u/a/0:0", "/u/a/1:2", "/u/ab/0:0", "/u/a/child/0:0"].choose(&mut random).unwrap();
                // Files overlap in time, and many lines share a millisecond.
                let time = (file * 10 + random.random_range(-5..30)) * 10_000;
                let level = *["INFO", "ERROR"].choose(&mut random).unwrap();
                let text = format!("{level} {} {seq}", ["alpha", "beta"].choose(&mut random).unwrap());
                let is_own = ["/u/a/0:0", "/u/a/1:2"].contains(&key) && time >= 0;
                if is_own && text.to_uppercase().contains(word) && (!only_errors || level == "ERROR") {
                    expected.push((time, seq, text.clone(), level.to_lowercase()));
                }
                lines.push(line(key, time, &text));
            }
            let order = *[RowOrder::Finelog, RowOrder::Arrival].choose(&mut random).unwrap();
            write_segment(&root.path().join(LOG_TABLE), 0, all + 1, &lines, order).unwrap();
            all += lines.len() as i64;
        }
        expected.sort_by(|a, b| b.cmp(a));
        let conditions = filters(if only_errors { "job_id = /u/a, level = error" } else { "job_id = /u/a" });
        let mut query = json!({ "queryType": "logs", "filters": conditions, "search": word });

        query["limit"] = random.random_range(5..40).into();
        let (mut paged, mut next) = (Vec::<LogEntry>::new(), query.clone());
        loop {
            let page = ask(root.path(), next.clone()).await.unwrap();
            paged.extend_from_slice(entries(&page));
            if !page.notices.iter().any(|notice| notice.code == Code::CutLog) {
                break;
            }
            next["before"] = paged.last().unwrap().id.clone().into();
        }
        let found = paged.iter().map(|entry| &entry.body).collect_vec();
        assert_eq!(found, expected.iter().map(|own| &own.2).collect_vec(), "seed {seed}");

        let (at, mut later) = (random.random_range(0..paged.len()), query.clone());
        (later["after"], later["limit"]) = (paged[at].id.clone().into(), 7.into());
        assert_eq!(entries(&ask(root.path(), later).await.unwrap()), &paged[at.saturating_sub(7)..at], "seed {seed}");

        query["volume"] = true.into();
        let mut counts = BTreeMap::new();
        for (time, _, _, level) in expected {
            *counts.entry((vec![("level".to_owned(), level)], time / 60_000 * 60_000)).or_insert(0.0) += 1.0;
        }
        let counts = counts.into_iter().map(|((labels, time), count)| (labels, time, count)).collect_vec();
        let volume = points(&ask(root.path(), query).await.unwrap());
        assert_eq!(volume.len(), if only_errors { 60 } else { 120 }, "a step without lines counts 0");
        assert_eq!(volume.into_iter().filter(|point| point.2 > 0.0).collect_vec(), counts, "seed {seed}");
    }
}

#[tokio::test]
async fn a_filter_on_engines_goes_through_the_tasks_metrics() {
    let lines = [("/a/0:0", 1, "old"), ("/a/0:1", 2, "zero"), ("/a/1:0", 3, "one"), ("/a/10:0", 4, "ten")];
    let series = [
        "gauge num_requests_running{job_id=/a,task_id=/a/0,engine=0,model_name=x} = 1",
        "gauge num_requests_running{job_id=/a,task_id=/a/1,engine=0,model_name=x} = 1",
        "gauge num_requests_running{job_id=/a,task_id=/a/1,engine=1,model_name=y} = 1",
    ];
    let root = store(&lines, &series);
    for (conditions, expected, notices) in [
        ("replica = 0/e0", "zero old", &[][..]),
        ("replica = 0, attempt = 1", "zero", &[]),
        ("replica = 1", "one", &[]),
        ("replica = 1/e1", "one", &[Code::Wider]),
        ("replica != 1/e1", "ten one zero old", &[Code::Wider]),
        ("replica = 10/e0", "ten", &[]),
        ("task_id = /a/1", "one", &[]),
        ("model_name = y", "one", &[Code::Wider]),
        ("model_name =~ x|y", "ten one zero old", &[]),
        ("colour = red, attempt > 0", "zero", &[Code::UnappliedFilter]),
        ("cluster = west", "", &[Code::NoSamples]),
    ] {
        assert_eq!(bodies(root.path(), conditions).await, (expected.to_owned(), notices.to_vec()), "{conditions}");
    }
}

#[tokio::test]
async fn a_line_has_its_own_level_and_no_colours_and_a_huge_one_is_searched_whole() {
    let huge = format!("{}needle", "é".repeat(3 << 20));
    let coloured = "\x1b[36m(EngineCore pid=7)\x1b[0m WARNING 03-14 09:26:53 the \x1b[1mcache\x1b[0m is full";
    let root = store(&[("/a/0:0", 1, coloured), ("/a/0:0", 2, &huge)], &[]);
    let answer = ask(root.path(), json!({ "queryType": "logs", "search": "The cache is" })).await.unwrap();
    let [entry] = entries(&answer) else { panic!("{answer:?}") };
    assert_eq!(
        (entry.severity, &*entry.body),
        ("warning", "(EngineCore pid=7) WARNING 03-14 09:26:53 the cache is full")
    );
    let labels = json!({ "attempt": "0", "cluster": "local", "job_id": "/a", "replica": "0", "source": "stderr", "task_id": "/a/0" });
    assert_eq!(serde_json::from_str::<Value>(&entry.labels).unwrap(), labels);

    let answer = ask(root.path(), json!({ "queryType": "logs", "regex": "éneedle$" })).await.unwrap();
    assert_eq!(entries(&answer)[0].body, format!("{} [and 3129350 more characters]", "é".repeat(16_384)));
    assert!(answer.notices[0].text.contains("searched whole"), "{:?}", answer.notices);
}

#[tokio::test]
async fn what_is_wrong_or_missing_is_named() {
    let root = store(&[("/a/0:0", 7200, "late"), ("/b/0:0", 1, "early")], &[]);
    for (mut query, cause) in [
        (json!({ "regex": "a(" }), "`regex`: invalid regular expression"),
        (json!({ "limit": 0 }), "1 or more"),
        (json!({ "limit": 2_000_000 }), "maxRows"),
        (json!({ "before": "x" }), "not the id of a line"),
        (json!({ "filters": filters("level = warn") }), "`warn` is not a level"),
    ] {
        query["queryType"] = "logs".into();
        let error = ask(root.path(), query).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let without_log = store(&[], &["gauge num_requests_running{job_id=/a} = 1"]);
    for (root, conditions, reason) in [
        (&root, "job_id = /a", "runs from 2027-01-15T10:00:00Z"),
        (&root, "job_id = /b, level = error", "no line has the level"),
        (&root, "job_id = /c", "No task in the log matches"),
        (&without_log, "", "has no table `log`"),
    ] {
        let answer = ask(root.path(), json!({ "queryType": "logs", "filters": filters(conditions) })).await.unwrap();
        assert!(answer.body.is_empty() && answer.notices[0].text.contains(reason), "{answer:?}");
    }
    let in_sql = json!({ "rawSql": "SELECT COUNT(*) FROM log", "filters": filters("job_id = /a") });
    let answer = ask(root.path(), in_sql).await.unwrap();
    assert_eq!((rows(&answer), answer.notices[0].code), (vec!["2".to_owned()], Code::UnappliedFilter));
}

#[tokio::test]
async fn a_step_counts_once_wherever_it_is() {
    let step = |index| {
        format!(
            "INFO [core.py:1] Iteration({index}): 0 context requests, 0 context tokens, 3 generation requests, 3 generation tokens, iteration elapsed time: 40.00 ms"
        )
    };
    let logged = [step(0), step(1), step(2)];
    let rest = r#""prefill_requests"=0,"prefill_tokens"=0,"decode_requests"=3,"decode_tokens"=3,"elapsed_ms"=40"#;
    let events =
        format!(r#"event iteration{{job_id=/a,task_id=/a/mine,engine=0}} = 2:"index"=2,{rest} 3:"index"=3,{rest}"#);
    let lines =
        [("/a/0:0", 0, &*logged[0]), ("/a/0:0", 1, &logged[1]), ("/a/0:0", 3, &logged[2]), ("/b/0:0", 3, &logged[2])];
    let steps = sql("SELECT job_id, step_index FROM scheduler_steps ORDER BY 1, 2", "table");
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let root = store(&lines, &[&events]);
        let answer = open(root.path(), placement).run(&request(steps.clone(), 0, HOUR, 1).unwrap()).await.unwrap();
        assert_eq!(rows(&answer), ["/a | 0", "/a | 1", "/a | 2", "/a | 3", "/b | 2"], "{placement:?}");
    }
    let chart = json!({ "queryType": "chart", "chart": "batch_size", "filters": filters("job_id = /a") });
    assert_eq!(rows(&ask(store(&lines, &[]).path(), chart).await.unwrap()).len(), 3);
}

#[tokio::test]
async fn status_lines_and_settings_in_the_log_stand_in_where_nothing_else_tells() {
    let status = "INFO [loggers.py:1] Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 40.0 tokens/s, \
                  Running: 7 reqs, Waiting: 0 reqs, GPU KV cache usage: 2.0%, Prefix cache hit rate: 0.0%";
    let mut lines = vec![("/a/0:0", 1, "INFO [utils.py:1] non-default args: {'model': 'm', 'max_num_seqs': 7}")];
    lines.extend((1..=6).map(|nth| ("/a/0:0", 60 + nth * 10, status)));
    let tokens = json!({ "metric": "generation_tokens_total", "function": "increase", "instant": true });
    let root = store(&lines, &[]);
    assert_eq!(points(&ask(root.path(), tokens.clone()).await.unwrap())[0].2, 2400.0);
    let settings = rows(&ask(root.path(), json!({ "queryType": "chart", "chart": "settings" })).await.unwrap());
    assert!(settings.iter().any(|row| row.contains("max_num_seqs | 7")), "{settings:?}");
    let jobs = json!({ "queryType": "label_values", "key": "job_id", "metric": "num_requests_running" });
    assert_eq!(rows(&ask(root.path(), jobs).await.unwrap()), ["/a"]);
    assert!(open(root.path(), Placement::Cheapest).check_health().await.unwrap().starts_with("Reading the log"));

    // The collector has stored the last three of the lines too, under a replica of the user's naming.
    let collected = [
        "gauge log_num_requests_running{job_id=/a,task_id=/a/mine,engine=0} every 10 = 100:7 7 7",
        "delta log_generation_tokens_total{job_id=/a,task_id=/a/mine,engine=0} every 10 = 100:400 400 400",
    ];
    assert_eq!(points(&ask(store(&lines, &collected).path(), tokens.clone()).await.unwrap())[0].2, 2400.0);

    lines.extend((1..=6).map(|nth| ("/a/1:0", 60 + nth * 10, status)));
    let unclear = ask(store(&lines, &collected).path(), tokens.clone()).await.unwrap();
    assert!(unclear.notices.iter().any(|notice| notice.code == Code::UnmatchedTasks), "{:?}", unclear.notices);
    let named_alike = collected.map(|own| own.replace("/a/mine", "/a/0"));
    let both = ask(store(&lines, &named_alike.each_ref().map(String::as_str)).path(), tokens).await.unwrap();
    assert_eq!((points(&both)[0].2, both.notices.len()), (4800.0, 1));
}

#[tokio::test]
async fn a_restart_quotes_the_error_that_ended_its_own_process() {
    let series = [
        "gauge num_requests_running{job_id=/a,task_id=/a/0,attempt=0} = 5 5 5 5",
        "gauge num_requests_running{job_id=/a,task_id=/a/0,attempt=1} = 120:5 5 5 5",
    ];
    let lines = [
        (
            "/a/0:0",
            50,
            "(EngineCore pid=7) ERROR 01-15 08:00:50 [core.py:1] torch.OutOfMemoryError: CUDA out of memory.",
        ),
        (
            "/a/0:0",
            51,
            "(APIServer pid=6) ERROR 01-15 08:00:51 [llm.py:1] vllm.v1.engine.exceptions.EngineDeadError: see above",
        ),
        ("/a/1:0", 52, "ValueError: another task's"),
        ("/a/0:0", 60, "INFO non-default args: {'model': 'm'}"),
        ("/a/0:0", 65, "ValueError: a second start's"),
        ("/a/0:0", 70, "INFO non-default args: {'model': 'm'}"),
        ("/a/0:1", 90, "ImportError: the new process's"),
    ];
    let diagnose = json!({ "queryType": "diagnose" });
    let restart = |answer: Answer| rows(&answer).into_iter().find(|row| row.starts_with("restarts")).unwrap();
    let found = restart(ask(store(&lines, &series).path(), diagnose.clone()).await.unwrap());
    assert!(
        found.contains("The last error of /a/0 before it: `torch.OutOfMemoryError: CUDA out of memory.`"),
        "{found}"
    );
    assert!(found.ends_with("| /a | 0"), "{found}");
    assert!(!restart(ask(store(&lines[2..3], &series).path(), diagnose).await.unwrap()).contains("last error"));
}
