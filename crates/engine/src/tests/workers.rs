//! Metric queries on workers give the answers and the notices of one process. These workers are in the test's process.

use std::path::Path;

use finelog_collect::{Row, RowOrder};
use finelog_model::answer::Answer;
use finelog_sql::{WorkerServer, WorkerServerSettings, WorkerSettings};
use finelog_store::schema::VLLM_TABLE;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::files::write_rows;
use super::fleet::fleet;
use super::notation::{add_series, row};
use super::properties::{every_query, seeds, some_range, vary};
use super::{assert_same, open, points, request, settings};
use crate::{Datasource, Placement, Settings};

pub struct Cluster(WorkerSettings);

impl Cluster {
    pub async fn start(workers: usize, memory_bytes: usize) -> Self {
        let (token, mut addresses) = (Some("a token for tests".to_owned()), Vec::new());
        for _ in 0..workers {
            let settings = WorkerServerSettings {
                listen: "127.0.0.1:0".into(),
                token: token.clone(),
                tls: None,
                trusted_certificates: None,
                allowed_roots: Vec::new(),
                memory_bytes,
                cache_bytes: 64 << 20,
            };
            let server = WorkerServer::bind(settings).await.unwrap();
            addresses.push(server.address.to_string());
            tokio::spawn(server.serve());
        }
        Self(WorkerSettings { addresses, token, trusted_certificates: None })
    }

    pub fn open(&self, root: &Path) -> Datasource {
        Datasource::open(Settings { placement: Placement::Workers, workers: self.0.clone(), ..settings(root) }).unwrap()
    }
}

/// A store of twenty files, which have the rows in turn. So each series, and each scrape, spans the workers.
fn striped(rows: &[Row]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for file in 0..rows.len().min(20) {
        let own: Vec<Row> = rows.iter().skip(file).step_by(20).cloned().collect();
        write_rows(&root.path().join(VLLM_TABLE), 0, (1 + file * rows.len()) as i64, &own, RowOrder::Finelog);
    }
    root
}

fn stat(answer: &Answer, name: &str) -> f64 {
    answer.stats.iter().find(|stat| stat.name == name).unwrap().value
}

#[tokio::test(flavor = "multi_thread")]
async fn folds_on_workers_equal_those_of_one_process() {
    let (clusters, mut compared) = (futures::future::join_all([1, 2, 3].map(|n| Cluster::start(n, 1 << 30))).await, 0);
    for (seed, cluster) in seeds(12).zip(clusters.iter().cycle()) {
        let (fleet, mut random) = (fleet(seed), ChaCha8Rng::seed_from_u64(seed));
        let root = striped(&fleet.rows);
        let (here, there) = (open(root.path(), Placement::Cheapest), cluster.open(root.path()));
        for query in every_query().into_iter().filter(|query| fleet.has(&query["metric"])) {
            let mut query = vary(query, &mut random);
            // These part an engine's processes, and a process's engines.
            if random.random_bool(0.3) {
                let key = ["attempt", "model_name", "engine", "task_id"].choose(&mut random);
                query["groupBy"] = json!([key]);
            }
            let (context, asked) = (format!("seed {seed}: {query}"), some_range(query, &fleet, &mut random));
            let answer = async |source: &Datasource| {
                source.run(&asked).await.unwrap_or_else(|error| panic!("{context}: {error}"))
            };
            let (expected, found) = (answer(&here).await, answer(&there).await);
            assert_same(&points(&found), &points(&expected), &context);
            let rest = |answer: &Answer| {
                let bounds: Vec<_> = answer.lines().iter().map(|line| line.bounds).collect();
                (answer.notices.clone(), answer.step, answer.sql.clone(), bounds)
            };
            assert_eq!(rest(&found), rest(&expected), "{context}");
            compared += points(&expected).len();
        }
    }
    assert!(compared > 4000, "only {compared} points were compared");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_series_that_spans_workers_has_the_right_deltas_and_is_then_in_their_caches() {
    let mut rows = Vec::new();
    add_series("counter tokens_total{job_id=/a} = 100 110 130 170 5 55 56 58 61 65 70 76", &mut rows);
    let (root, cluster) = (striped(&rows), Cluster::start(2, 1 << 30).await);
    let query = json!({ "metric": "tokens_total", "function": "increase", "instant": true });
    let asked = request(query, 0, 600_000, 1).unwrap();
    let cold = cluster.open(root.path()).run(&asked).await.unwrap();
    let warm = cluster.open(root.path()).run(&asked).await.unwrap();
    for answer in [&cold, &warm] {
        assert_eq!(points(answer), [(Vec::new(), 0, 70.0 + 71.0)]);
    }
    assert!(stat(&cold, "Cache misses") > 0.0 && stat(&warm, "Cache hits") > 0.0);
    assert_eq!((stat(&warm, "Cache misses"), stat(&warm, "Series decoded")), (0.0, 0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_keeps_to_its_memory_and_to_the_callers_limits() {
    let of_task = |task: i64| [("task_id".into(), task.to_string())];
    let sample = |nth: i64| row("counter", "tokens_total", &of_task(nth % 50), nth * 100, nth as f64, nth);
    let rows: Vec<Row> = (0..50_000).map(sample).collect();
    // At the least of 4 bytes each, the samples take 195 KiB.
    let (root, small) = (striped(&rows), Cluster::start(1, 192 << 10).await);
    let ask = |query| request(query, 0, 5_000_000, 60_000).unwrap();
    let error = small.open(root.path()).run(&ask(json!({ "metric": "tokens_total" }))).await.unwrap_err();
    assert!(error.to_string().contains("raise --memory-mib"), "{error}");

    let mut narrow = settings(root.path());
    (narrow.placement, narrow.workers, narrow.limits.series) =
        (Placement::Workers, Cluster::start(1, 1 << 30).await.0, 5);
    let by_task = ask(json!({ "metric": "tokens_total", "groupBy": ["task_id"] }));
    let error = Datasource::open(narrow).unwrap().run(&by_task).await.unwrap_err().to_string();
    assert!(error.starts_with("worker ") && error.contains("the limit of 5 series"), "{error}");
}
