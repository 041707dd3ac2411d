//! Queries that name another table, and what the nodes add to a diagnosis.

use std::path::Path;

use finelog_collect::simulate::{Condition, Serve, write_store};
use finelog_collect::{Row, RowOrder, labels_json, write_segment};
use finelog_model::answer::Answer;
use finelog_model::notice::Code;
use finelog_store::schema::{NODE_TABLE, VLLM_TABLE};
use serde_json::{Value, json};

use super::logs::{HOUR, ask, filters};
use super::notation::row;
use super::{EPOCH, open, points, request, rows};
use crate::Placement;

/// A sample each minute in `minutes`.
fn reported(node: &str, name: &str, value: f64, minutes: std::ops::Range<i64>) -> Vec<Row> {
    let (resource_json, gpu) = (labels_json([("node_name", node)]), [("gpu_index".to_owned(), "3".to_owned())]);
    let sample = |minute| row("gauge", name, &gpu, minute * 60_000, value, 0);
    minutes
        .map(|minute| Row { service: "iris-node-agent".into(), resource_json: resource_json.clone(), ..sample(minute) })
        .collect()
}

fn write(root: &Path, table: &str, rows: &[Row]) {
    write_segment(&root.join(table), 1, 1, rows, RowOrder::Finelog).unwrap();
}

/// The node `n7` draws 7 W, and so on. The serve moves from `n7` to `n300` after half an hour.
fn hub() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let power = |node| reported(&format!("n{node}"), "gpu_power_watts", f64::from(node), 0..60);
    write(root.path(), NODE_TABLE, &(0..600).flat_map(power).collect::<Vec<_>>());
    let serve = |(job, node, minutes): (&str, &str, _)| {
        let resource_json = labels_json([("job_id", job), ("task_id", &format!("{job}/0")), ("node_name", node)]);
        let own = move |row| Row { service: "vllm".into(), resource_json: resource_json.clone(), ..row };
        reported(node, "num_requests_running", 1.0, minutes).into_iter().map(own)
    };
    let serves = [("/a", "n7", 0..30), ("/a", "n300", 30..60), ("/b", "n8", 0..60), ("/nowhere", "", 0..60)];
    write(root.path(), VLLM_TABLE, &serves.into_iter().flat_map(serve).collect::<Vec<_>>());
    root
}

fn power(conditions: &str) -> Value {
    json!({ "table": NODE_TABLE, "metric": "gpu_power_watts", "groupBy": ["node_name"], "filters": filters(conditions) })
}

/// Each line's value, and its first and last minute.
fn spans(answer: &Answer) -> Vec<(f64, i64, i64)> {
    let minute = |point: &(i64, f64)| (point.0 - EPOCH) / 60_000;
    answer
        .lines()
        .iter()
        .map(|line| (line.points[0].1, minute(&line.points[0]), minute(line.points.last().unwrap())))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_serve_selects_its_nodes_while_it_ran_on_them_and_no_other_is_decoded() {
    let root = hub();
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let source = open(root.path(), placement);
        let answer = source.run(&request(power("job_id = /a"), 0, HOUR, 60_000).unwrap()).await.unwrap();
        // A sample stands for the minute before it. Only a node that still reports is drawn past its last.
        assert_eq!(spans(&answer), [(300.0, 29, 59), (7.0, 0, 28)]);
        assert!(answer.notices.iter().any(|notice| notice.code == Code::Wider));
        let decoded = answer.stats.iter().find(|stat| stat.name == "Series decoded").unwrap().value;
        // Two of the nodes, and two of the serve itself.
        assert_eq!(decoded, 4.0);

        let explained = source.explain(&request(power("job_id = /a"), 0, HOUR, 60_000).unwrap()).await.unwrap();
        let as_sql = json!({ "table": NODE_TABLE, "rawSql": explained.sql, "format": "time_series", "filters": filters("job_id = /a") });
        assert_eq!(points(&source.run(&request(as_sql, 0, HOUR, 60_000).unwrap()).await.unwrap()), points(&answer));
    }
    assert_eq!(spans(&ask(root.path(), power("node_name = n599")).await.unwrap()), [(599.0, 0, 59)]);
    assert_eq!(spans(&ask(root.path(), power("job_id = /a, node_name = n7")).await.unwrap()), [(7.0, 0, 28)]);
    let names = json!({ "queryType": "metric_names", "table": NODE_TABLE });
    assert_eq!(rows(&ask(root.path(), names).await.unwrap()), ["gpu_power_watts"]);
}

#[tokio::test]
async fn a_new_node_does_not_succeed_an_old_one() {
    let root = tempfile::tempdir().unwrap();
    let energy = |node: &str, start, minutes: std::ops::Range<i64>| {
        let sample =
            move |minute| row("counter", "gpu_energy_millijoules", &[], minute * 60_000, start + minute as f64, 0);
        minutes
            .map(sample)
            .map(|own| Row { resource_json: labels_json([("node_name", node)]), ..own })
            .collect::<Vec<_>>()
    };
    write(root.path(), NODE_TABLE, &[energy("old", 100.0, 0..11), energy("new", 9000.0, 20..31)].concat());
    let total =
        json!({ "table": NODE_TABLE, "metric": "gpu_energy_millijoules", "function": "total", "instant": true });
    for placement in [Placement::Cheapest, Placement::PlainSql] {
        let answer = open(root.path(), placement).run(&request(total.clone(), 0, HOUR, 1).unwrap()).await.unwrap();
        assert_eq!(points(&answer)[0].2, 20.0, "{placement:?}");
    }
}

#[tokio::test]
async fn nodes_that_cannot_be_found_are_not_taken_for_all_nodes() {
    let root = hub();
    let why_empty = async |conditions| {
        let answer = ask(root.path(), power(conditions)).await.unwrap();
        assert!(answer.body.is_empty());
        answer.notices[0].text.clone()
    };
    assert!(why_empty("job_id = /nowhere").await.contains("have no node_name"));
    assert!(why_empty("job_id = /c").await.contains("It has no job /c"));
    let inside = json!({ "table": NODE_TABLE, "rawSql": "SELECT * FROM p", "with": { "p": power("job_id = /a") } });
    assert!(ask(root.path(), inside).await.unwrap_err().to_string().contains("move it to the query's own"));
    std::fs::remove_dir_all(root.path().join(NODE_TABLE)).unwrap();
    assert!(why_empty("job_id = /a").await.contains("has no table telemetry_v1.node_agent"));
    let mistyped = ask(root.path(), json!({ "table": "telemetry_v1.nodes", "metric": "x" })).await.unwrap_err();
    assert!(mistyped.to_string().contains("telemetry_v1.nodes"), "{mistyped}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_replica_is_told_what_its_own_node_shows() {
    for (condition, finding) in [(Condition::SlowReplica, "straggler"), (Condition::BusyHost, "slowdown")] {
        let root = tempfile::tempdir().unwrap();
        let serve = Serve { has_nodes: true, ..condition.serve("/a", 1, EPOCH, 15.0) };
        write_store(root.path(), std::slice::from_ref(&serve)).unwrap();
        let diagnose = async || rows(&ask(root.path(), json!({ "queryType": "diagnose" })).await.unwrap()).remove(0);
        let alone = diagnose().await;
        assert!(alone.starts_with(finding) && !alone.contains("node"), "{alone}");

        let of_node = |index| {
            let readings = [("gpu_power_watts", 398.0), ("gpu_power_limit_watts", 400.0), ("gpu_xid_error_code", 0.0)];
            readings.into_iter().flat_map(move |(name, value)| reported(&format!("gpu-1-{index}"), name, value, 0..20))
        };
        let stranger = reported("other", "gpu_xid_error_code", 79.0, 0..20);
        write(root.path(), NODE_TABLE, &(0..serve.replicas).flat_map(of_node).chain(stranger).collect::<Vec<_>>());
        let told = diagnose().await;
        assert!(told.contains("GPU 3 ran at its power cap of 400 W") && !told.contains("Xid"), "{told}");
        if condition == Condition::SlowReplica {
            let slow = serve.incidents[0].0;
            assert!(
                told.matches("on the node").count() == 1 && told.contains(&format!("node gpu-1-{slow},")),
                "{told}"
            );
        }
    }
}
