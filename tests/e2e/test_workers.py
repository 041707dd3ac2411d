"""Queries through real worker processes give the answers of one machine."""

import json
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from real_minio import running_minio
from worker_processes import TOKEN, Worker, addresses

TOKENS = "FROM telemetry_v1 WHERE name = 'generation_tokens_total'"
START_MS = 1_735_689_600_000


@pytest.fixture(scope="module")
def workers(cli, tmp_path_factory):
    pair = [Worker(cli, tmp_path_factory.mktemp("worker") / "log") for _ in range(2)]
    yield pair
    for worker in pair:
        worker.stop()


@pytest.fixture(scope="module")
def store(cli, tmp_path_factory):
    """Five minutes of a serve, in files that cut through scrapes, so that each series spans all four."""
    directory = tmp_path_factory.mktemp("store")
    cli.ok("simulate", directory / "simulated", "serve", "healthy")
    rows = pa.concat_tables(map(pq.read_table, directory.glob("simulated/**/seg_*.parquet"))).sort_by("timestamp_ms")
    (directory / "export").mkdir()
    share = rows.num_rows // 16
    for index in range(4):
        pq.write_table(rows.slice(index * share, share), directory / f"export/{index}.parquet", row_group_size=1000)
    return directory / "export"


@pytest.fixture
def ask(cli, workers):
    def distributed(source, query, *flags, on=workers):
        asked = [query] if isinstance(query, str) else ["--query", json.dumps(query)]
        done = cli.ok(
            "query", "--source", source, "--format", "json", "--workers", addresses(*on), *flags, *asked, env=TOKEN
        )
        assert "without" not in done.stderr
        return json.loads(done.stdout)

    return distributed


def close_to(answer):
    """Sums of doubles depend on their order."""
    if isinstance(answer, dict):
        return {key: close_to(value) for key, value in answer.items()}
    if isinstance(answer, list):
        return [close_to(item) for item in answer]
    return pytest.approx(answer, rel=1e-9) if isinstance(answer, float) else answer


def write_counter(path, samples, **more_columns):
    constant = {
        "service": "vllm",
        "kind": "gauge",
        "name": "generation_tokens_total",
        "resource_attributes_json": '{"job_id":"/a"}',
        "attributes_json": '{"source_kind":"counter","source_temporality":"cumulative_snapshot"}',
        **more_columns,
    }
    rows = [{"timestamp_ms": START_MS + second * 1000, "value": float(value), **constant} for second, value in samples]
    pq.write_table(pa.Table.from_pylist(rows), path)


def per_task(plan, node, metric):
    """A metric of the first such node in EXPLAIN ANALYZE VERBOSE, for each task. Task n runs on worker n."""
    full = next(row["plan"] for row in plan if row["plan_type"] == "Plan with Full Metrics")
    listed = re.findall(rf"{node}.*?\b{metric}=\{{(.*?)\}}", full)
    # A scan has a line for each task.
    amounts = re.findall(r"(\d+):\s*([\d.]+)", ", ".join(listed))
    return {int(task): float(amount) for task, amount in reversed(amounts)}


def test_the_acceptance_cases_pass(cli, shared, workers, monkeypatch):
    for name, value in TOKEN.items():
        monkeypatch.setenv(name, value)
    check = [sys.executable, shared / "acceptance/check", cli.binary, "--", "--workers", addresses(*workers)]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_plan_shows_that_both_workers_read_and_computed(ask, store):
    sql = "SELECT job_id, SUM(delta) FROM telemetry_deltas WHERE name = 'generation_tokens_total' GROUP BY 1"
    plan = ask(store, f"EXPLAIN ANALYZE VERBOSE {sql}")
    for node, metric in [("DataSourceExec", "bytes_scanned"), ("DataSourceExec", "output_rows")]:
        amounts = per_task(plan, node, metric)
        assert amounts.keys() == {0, 1}
        assert min(amounts.values()) > 0
    assert "NetworkShuffleExec" in plan[0]["plan"]
    assert per_task(plan, "BoundedWindowAggExec", "elapsed_compute").keys() == {0, 1}


def test_one_worker_is_used_too(cli, ask, store, workers):
    sql = f"SELECT COUNT(*) AS n {TOKENS}"
    assert "NetworkCoalesceExec" in str(ask(store, f"EXPLAIN ANALYZE {sql}", on=workers[:1]))
    assert ask(store, sql, on=workers[:1]) == cli.query(store, sql)


def test_a_series_that_spans_workers_has_the_right_deltas(ask, tmp_path):
    write_counter(tmp_path / "0.parquet", [(0, 100), (30, 130), (60, 5)])
    write_counter(tmp_path / "1.parquet", [(15, 110), (45, 170), (75, 55)])
    sql = "SELECT delta FROM telemetry_deltas WHERE name = 'generation_tokens_total' ORDER BY timestamp_ms"
    assert [row["delta"] for row in ask(tmp_path, sql)] == [None, 10, 20, 40, None, 50]
    assert per_task(ask(tmp_path, f"EXPLAIN ANALYZE VERBOSE {sql}"), "DataSourceExec", "output_rows") == {0: 3, 1: 3}


def test_a_step_delivered_to_two_files_counts_once(ask, tmp_path):
    for name, batch, index in [("0", "a", 1), ("1", "b", 2), ("2", "a", 1)]:
        body = json.dumps({"index": index, "decode_requests": 1, "decode_tokens": 10 * index})
        step = {"kind": "event", "name": "iteration", "body_json": body, "batch_id": batch, "record_index": 0}
        write_counter(tmp_path / f"{name}.parquet", [(index, 0)], **step)
    assert ask(tmp_path, "SELECT SUM(decode_tokens) AS tokens FROM scheduler_steps") == [{"tokens": 30}]


def test_a_worker_reads_a_bucket_with_its_own_credentials(cli, store, tmp_path, request):
    def start(name, root, env):
        worker = Worker(cli, tmp_path / name, "--allowed-roots", root, env=env)
        request.addfinalizer(worker.stop)
        return worker

    sql, rate = f"SELECT COUNT(*) AS n, MAX(value) AS most {TOKENS}", {"metric": "generation_tokens_total"}
    with running_minio(tmp_path) as minio:
        source, env = f"s3://{minio.upload(store, 'logs')}", minio.environment()
        query = ["query", "--source", source, "--format", "json", sql, "--workers"]
        pair = addresses(start("a", source, env), start("b", source, env))
        assert json.loads(cli.ok(*query, pair, env={**env, **TOKEN}).stdout) == cli.query(store, sql)
        done = cli.ok(*query[:5], "--query", json.dumps(rate), "--workers", pair, env={**env, **TOKEN})
        assert json.loads(done.stdout) == close_to(cli.query(store, rate))

        stranger = start("c", source, {**env, "AWS_SECRET_ACCESS_KEY": "another key"})
        message = cli.error(*query, stranger.address, env={**env, **TOKEN})
        assert f"worker {stranger.address}: " in message
        assert "access was refused" in message
        confined = start("d", source.removesuffix("s"), env)
        assert "--allowed-roots" in cli.error(*query, confined.address, env={**env, **TOKEN})


def test_files_may_differ_in_their_columns(ask, tmp_path):
    write_counter(tmp_path / "0.parquet", [(0, 1)])
    write_counter(tmp_path / "1.parquet", [(15, 2)], cluster="east", note="new")
    assert ask(tmp_path, 'SELECT value, "cluster", note FROM telemetry_v1 ORDER BY 1') == [
        {"value": 1, "cluster": None, "note": None},
        {"value": 2, "cluster": "east", "note": "new"},
    ]


def test_a_window_over_one_small_file_sees_all_its_rows(ask, tmp_path):
    write_counter(tmp_path / "0.parquet", [(second, second) for second in range(100)])
    pq.write_table(pq.read_table(tmp_path / "0.parquet"), tmp_path / "0.parquet", row_group_size=10)
    numbered = "SELECT ROW_NUMBER() OVER () AS n, SUM(value) OVER () AS total FROM telemetry_v1"
    sql = f"SELECT total, MAX(n) AS last FROM ({numbered}) GROUP BY total"
    assert ask(tmp_path, sql) == [{"total": 4950, "last": 100}]
    limited = "SELECT kind, COUNT(*) AS n FROM (SELECT * FROM telemetry_v1 LIMIT 7) GROUP BY 1"
    assert ask(tmp_path, limited) == [{"kind": "gauge", "n": 7}]


METRICS = [
    *[{"metric": "generation_tokens_total", "function": name} for name in ["rate", "increase", "total", "lifetime"]],
    *[{"metric": "num_requests_running", "function": name} for name in ["avg", "min", "max", "last"]],
    *[{"metric": "time_to_first_token_seconds", "function": name} for name in ["mean", "quantile", "heatmap"]],
    {"metric": "time_to_first_token_seconds", "function": "share_below", "threshold": 0.25, "instant": True},
]


@pytest.mark.parametrize("query", METRICS, ids=lambda query: query["function"])
def test_each_function_agrees_with_one_machine(cli, ask, store, query):
    query = {**query, "groupBy": ["job_id", "replica"]}
    local = cli.query(store, query)
    assert any(point["value"] for point in local)
    assert ask(store, query) == close_to(local)


def test_a_summary_agrees_with_one_machine(cli, store, workers):
    summary = ["summary", "--source", store, "--format", "json"]
    local = json.loads(cli.ok(*summary).stdout)
    assert local
    assert json.loads(cli.ok(*summary, "--workers", addresses(*workers), env=TOKEN).stdout) == close_to(local)


def test_a_chart_agrees_with_one_machine(cli, ask, store):
    query = {"queryType": "chart", "chart": "decode_speed"}
    local = cli.query(store, query)
    assert local
    assert ask(store, query) == close_to(local)


SQL = {
    "top rows": f"SELECT seq, value {TOKENS} ORDER BY value DESC, seq LIMIT 5 OFFSET 2",
    "window without partitions": f"SELECT seq, SUM(value) OVER (ORDER BY seq) AS s {TOKENS} ORDER BY seq",
    "window on a fixed column": "SELECT seq, LAG(value) OVER (PARTITION BY name, job_id ORDER BY seq DESC) AS a,"
    f" MAX(value) OVER (PARTITION BY name, job_id) AS b {TOKENS} ORDER BY seq",
    "window over a window without partitions": "SELECT seq, LEAD(n) OVER (PARTITION BY job_id ORDER BY seq) AS v FROM"
    f" (SELECT *, ROW_NUMBER() OVER (ORDER BY job_id, seq) AS n {TOKENS}) ORDER BY seq",
    "window of distinct values": "SELECT seq, COUNT(DISTINCT attributes_json)"
    f" OVER (PARTITION BY job_id) AS v {TOKENS} ORDER BY seq",
    "window with a range": "SELECT seq, AVG(value) OVER (PARTITION BY job_id ORDER BY timestamp_ms"
    f" RANGE BETWEEN 30000 PRECEDING AND CURRENT ROW) AS v {TOKENS} ORDER BY seq",
    "aggregates": "SELECT job_id, COUNT(DISTINCT seq % 7) AS a, MEDIAN(value) AS b, STDDEV(value) AS c,"
    " last_value(value ORDER BY seq) AS d, SUM(value) FILTER (WHERE seq % 2 = 0) AS e,"
    " first_value(CASE WHEN seq % 5 = 0 THEN seq END ORDER BY seq) IGNORE NULLS AS f,"
    f" string_agg(CAST(seq AS VARCHAR), ',' ORDER BY seq DESC) AS g {TOKENS} GROUP BY ALL ORDER BY 1",
    "rollup": "SELECT job_id, kind, COUNT(*) AS n FROM telemetry_v1 GROUP BY ROLLUP (job_id, kind) ORDER BY 1, 2, 3",
    "full join": f"SELECT COUNT(*) AS n, COUNT(a.seq) AS l, COUNT(b.seq) AS r FROM (SELECT seq {TOKENS}) a"
    " FULL JOIN (SELECT seq FROM telemetry_v1 WHERE seq % 2 = 0) b ON a.seq = b.seq",
    "left join from values": "SELECT wanted, COUNT(name) AS n FROM (VALUES ('generation_tokens_total'), ('none'))"
    " v(wanted) LEFT JOIN telemetry_v1 ON name = wanted GROUP BY 1 ORDER BY 1",
    "join on an inequality": "SELECT bound, COUNT(value) AS n FROM (VALUES (0), (5000), (1e15)) v(bound)"
    f" LEFT JOIN (SELECT value {TOKENS}) t ON value > bound GROUP BY 1 ORDER BY 1",
    "subqueries": f"SELECT COUNT(*) AS n FROM telemetry_v1 WHERE value > (SELECT AVG(value) {TOKENS})"
    f" AND seq NOT IN (SELECT seq {TOKENS})",
    "union": f"SELECT job_id, COUNT(*) AS n FROM (SELECT job_id {TOKENS} UNION ALL SELECT 'other'"
    f" UNION ALL SELECT MAX(job_id) {TOKENS}) GROUP BY 1 ORDER BY 1",
    "unnest": "SELECT word, COUNT(*) AS n FROM (SELECT unnest(string_to_array(name, '_')) AS word FROM telemetry_v1)"
    " GROUP BY 1 ORDER BY 1",
    "series": f"SELECT i, COUNT(*) AS n FROM generate_series(1, 3) s(i), (SELECT seq {TOKENS}) t"
    " WHERE seq % i = 0 GROUP BY 1 ORDER BY 1",
    "finelog's functions": "SELECT json_get(attributes_json, 'engine') AS a,"
    " json_get_int('{\"k\":' || (seq % 2) || '}', 'k') AS b, json_get_float('{\"k\":' || (seq % 2) || '.5}', 'k') AS c,"
    " json_get_bool('{\"k\":' || (seq > 9) || '}', 'k') AS d, json_contains(attributes_json, 'le') AS e,"
    " json_length(attributes_json) AS f, COUNT(*) AS n"
    " FROM telemetry_v1 WHERE prefix(name, 'time') AND contains(name, 'first') AND regexp_matches(name, 't$')"
    " GROUP BY ALL ORDER BY 1, 2, 3, 4, 5, 6",
    "times": "SELECT date_trunc('minute', to_timestamp_millis(timestamp_ms)) + INTERVAL '1 day' AS t, COUNT(*) AS n"
    " FROM telemetry_v1 WHERE name ILIKE '%TOKENS%' AND seq / 2 > 3 GROUP BY 1 ORDER BY 1",
    "deltas of all metrics": "SELECT name, SUM(delta) AS d, COUNT(*) AS n FROM telemetry_deltas GROUP BY 1 ORDER BY 1",
}


@pytest.mark.parametrize("name", SQL)
def test_sql_agrees_with_one_machine(cli, ask, store, name):
    local = cli.query(store, SQL[name])
    assert local
    assert ask(store, SQL[name]) == close_to(local)
    assert "DistributedExec" in str(ask(store, f"EXPLAIN ANALYZE {SQL[name]}"))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("LAG(NULLIF(value, 2)) IGNORE NULLS OVER up AS v", [None, 1, 1, 4]),
        ("SUM(value) FILTER (WHERE value <> 2) OVER up AS v", [1, 1, 5, 13]),
        # One of these is evaluated backwards, to spare a sort.
        ("10 * LAG(value, 1, 0) OVER up + LAG(value, 1, 0) OVER down AS v", [2, 14, 28, 40]),
    ],
)
def test_windows_that_a_plan_cannot_carry_are_still_right(cli, workers, tmp_path, columns, expected):
    write_counter(tmp_path / "0.parquet", [(0, 1), (15, 2), (30, 4), (45, 8)])
    up = "PARTITION BY name ORDER BY timestamp_ms"
    sql = f"SELECT {columns} FROM telemetry_v1 WINDOW up AS ({up}), down AS ({up} DESC) ORDER BY timestamp_ms"
    done = cli.ok("query", "--source", tmp_path, "--format", "json", "--workers", addresses(*workers), sql, env=TOKEN)
    assert [row["v"] for row in json.loads(done.stdout)] == expected


def test_sql_over_metric_queries_alone_stays_on_the_coordinator(cli, ask, store):
    inputs = {"t": {"metric": "generation_tokens_total", "function": "increase"}}
    sql = "SELECT time, SUM(value) AS v FROM (SELECT * FROM t UNION ALL SELECT * FROM t) GROUP BY 1 ORDER BY 1"
    query = {"queryType": "sql", "with": inputs, "rawSql": sql}
    assert ask(store, query) == close_to(cli.query(store, query))
    assert "Distributed" not in str(ask(store, {**query, "rawSql": f"EXPLAIN ANALYZE {sql}"}))


def test_an_error_in_the_sql_reads_as_it_does_locally(cli, store, workers):
    query = ["query", "--source", store, f"SELECT seq / (seq - seq) {TOKENS}"]
    assert cli.error(*query, "--workers", addresses(*workers), env=TOKEN) == cli.error(*query)
