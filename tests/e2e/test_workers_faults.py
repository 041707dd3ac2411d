"""Workers that die, refuse, or meet a changing store never lead to a wrong answer."""

import json
import os
import signal
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from worker_processes import TOKEN, Relay, Worker, addresses

ROWS = 200_000
# Every row crosses the network, in a shuffle.
SQL = "SELECT COUNT(*) AS n, SUM(value) AS total FROM (SELECT DISTINCT timestamp_ms, value FROM telemetry_v1)"
ANSWER = [{"n": ROWS, "total": ROWS * (ROWS - 1) / 2}]
RANGE = ["--from", 0, "--to", ROWS]
# More than a greeting and the replies to plans, and far less than the rows.
MID_QUERY_BYTES = 100_000


def write_rows(path, numbers, kind="gauge", resource="{}"):
    constant = {"service": "vllm", "kind": kind, "name": "g", "resource_attributes_json": resource}
    columns = {name: [text] * len(numbers) for name, text in {**constant, "attributes_json": "{}"}.items()}
    pq.write_table(pa.table({"timestamp_ms": list(numbers), "value": list(map(float, numbers)), **columns}), path)


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    for index in range(4):
        write_rows(tmp_path / f"store/{index}.parquet", range(index, ROWS, 4))
    return tmp_path / "store"


@pytest.fixture
def start(cli, tmp_path, request):
    def worker(*flags, **options):
        started = Worker(cli, tmp_path / f"{len(list(tmp_path.iterdir()))}.log", *flags, **options)
        request.addfinalizer(started.stop)
        return started

    return worker


@pytest.fixture
def relay(request):
    def before(*arguments):
        started = Relay(*arguments)
        request.addfinalizer(started.close)
        return started

    return before


@pytest.fixture
def query(store):
    return lambda *workers, sql=SQL, source=store: [
        *["query", "--source", source, *RANGE, "--format", "json", "--workers", addresses(*workers), sql]
    ]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda how: how.name)
def test_a_query_runs_again_without_a_worker_lost_midway(cli, start, relay, query, how):
    doomed = start()

    def end():
        doomed.process.send_signal(how)
        os.waitid(os.P_PID, doomed.process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)

    lost = relay(doomed, MID_QUERY_BYTES, end)
    done = cli.ok(*query(start(), lost), env=TOKEN)
    assert lost.acted
    assert json.loads(done.stdout) == ANSWER
    assert f"worker {lost.address}" in done.stderr
    assert "running the query again" in done.stderr


def test_losing_the_last_worker_midway_is_an_error_that_names_it(cli, start, relay, query):
    doomed = start()
    lost = relay(doomed, MID_QUERY_BYTES, doomed.stop)
    done = cli.run(*query(lost, sql="SELECT timestamp_ms, value FROM telemetry_v1"), env=TOKEN)
    assert lost.acted
    assert (done.returncode, done.stdout) == (1, "")
    assert f"error: no worker answers: worker {lost.address}: no connection" in done.stderr


def test_a_worker_that_is_down_is_left_out_with_a_warning(cli, start, query):
    up, down = start(), start()
    down.stop()
    done = cli.ok(*query(up, down), env=TOKEN)
    assert json.loads(done.stdout) == ANSWER
    assert f"worker {down.address}: no connection" in done.stderr


def test_a_query_runs_again_when_a_compaction_removes_its_files(cli, start, relay, query, store):
    def compact():
        write_rows(store / "merged.parquet", range(ROWS))
        for index in range(4):
            (store / f"{index}.parquet").unlink()

    # Workers are greeted after the store is listed.
    first = relay(start(), 1, compact)
    assert json.loads(cli.ok(*query(first, start()), env=TOKEN).stdout) == ANSWER
    assert first.acted


def test_a_worker_notices_a_file_that_was_rewritten_under_its_name(cli, start, query, store):
    workers = start(), start()
    assert json.loads(cli.ok(*query(*workers), env=TOKEN).stdout) == ANSWER
    write_rows(store / "0.parquet", [0])
    assert json.loads(cli.ok(*query(*workers), env=TOKEN).stdout)[0]["n"] == ROWS * 3 // 4 + 1


def test_a_file_that_is_not_telemetry_is_an_error_that_names_it(cli, start, query, store):
    pq.write_table(pa.table({"timestamp_ms": [5]}), store / "other.parquet")
    assert "other.parquet is not Finelog telemetry" in cli.error(*query(start(), start()), env=TOKEN)


@pytest.fixture
def total(tmp_path):
    """A metric query that sums every row. With so many files and jobs, each of two workers has some of both."""
    (tmp_path / "amounts").mkdir()
    for index in range(40):
        job = json.dumps({"job_id": f"/{index % 20}"})
        write_rows(tmp_path / f"amounts/{index}.parquet", range(index, ROWS, 40), "counter", job)
    asked = ["--query", json.dumps({"metric": "g", "function": "increase", "instant": True}), "--format", "json"]
    return lambda *workers: [
        "query",
        "--source",
        tmp_path / "amounts",
        *RANGE,
        *asked,
        "--workers",
        addresses(*workers),
    ]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_metric_query_runs_again_without_a_worker_lost_midway(cli, start, relay, total, how):
    doomed = start()

    def end():
        doomed.process.send_signal(how)
        os.waitid(os.P_PID, doomed.process.pid, os.WEXITED | os.WNOWAIT)

    lost = relay(doomed, MID_QUERY_BYTES, end)
    done = cli.ok(*total(start(), lost), env=TOKEN)
    assert lost.acted
    assert [row["value"] for row in json.loads(done.stdout)] == [ANSWER[0]["total"]]
    assert "running the query again" in done.stderr


def test_a_metric_query_runs_again_when_a_compaction_removes_its_files(cli, start, relay, total, tmp_path):
    def compact():
        for path in (tmp_path / "amounts").iterdir():
            path.unlink()
        write_rows(tmp_path / "amounts/merged.parquet", range(ROWS), "counter")

    first = relay(start(), 1, compact)
    done = cli.ok(*total(first, start()), env=TOKEN)
    assert first.acted
    assert [row["value"] for row in json.loads(done.stdout)] == [ANSWER[0]["total"]]


def test_a_workers_cache_never_serves_a_file_that_was_rewritten(cli, start, total, tmp_path):
    workers = start(), start()
    assert json.loads(cli.ok(*total(*workers), env=TOKEN).stdout)[0]["value"] == ANSWER[0]["total"]
    write_rows(tmp_path / "amounts/0.parquet", [0], "counter")
    expected = ANSWER[0]["total"] - sum(range(0, ROWS, 40))
    assert json.loads(cli.ok(*total(*workers), env=TOKEN).stdout)[0]["value"] == expected


def test_a_plan_that_cannot_be_sent_runs_without_workers(cli, start, query):
    steps = "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 3)"
    sql = f"{steps} SELECT SUM(value) AS total FROM r JOIN telemetry_v1 ON timestamp_ms = i"
    done = cli.ok(*query(start(), start(), sql=sql), env=TOKEN)
    assert json.loads(done.stdout) == [{"total": 6}]
    assert "running the query without workers" in done.stderr


def test_a_worker_keeps_to_its_memory_limit_and_serves_on(cli, start, query):
    small = start("--memory-mib", 1)
    sql = "SELECT MEDIAN(value) AS m, array_agg(timestamp_ms) FROM telemetry_v1 GROUP BY name"
    message = cli.error(*query(small, sql=sql), env=TOKEN)
    assert f"worker {small.address}: the query needs more than its memory limit" in message
    counted = cli.ok(*query(small, sql="SELECT COUNT(*) AS n FROM telemetry_v1"), env=TOKEN)
    assert json.loads(counted.stdout) == [{"n": ROWS}]


def test_both_sides_need_the_same_token(cli, start, query):
    worker = start()
    for arguments in [["worker", "--listen", "127.0.0.1:0"], query(worker)]:
        assert "workers need a shared token" in cli.error(*arguments, env={"FINELOG_WORKER_TOKEN": " "})
    right = TOKEN["FINELOG_WORKER_TOKEN"]
    for wrong in [right[:-1], right + "s", right.upper()]:
        message = cli.error(*query(worker), env={"FINELOG_WORKER_TOKEN": wrong})
        assert f"worker {worker.address}: it refused the token" in message
        assert wrong not in message
    assert json.loads(cli.ok(*query(worker), env={"FINELOG_WORKER_TOKEN": f"{right}\n"}).stdout) == ANSWER


def test_a_worker_reads_only_under_its_allowed_roots(cli, start, query, store, tmp_path):
    (tmp_path / "stor").mkdir()
    (tmp_path / "stor/link").symlink_to(store)
    confined = start("--allowed-roots", tmp_path / "stor")
    for source in [store, tmp_path / "stor/link", tmp_path / "stor/../store"]:
        assert "--allowed-roots" in cli.error(*query(confined, source=source), env=TOKEN)
    allowed = start("--allowed-roots", f"{tmp_path / 'stor'},{tmp_path}")
    assert json.loads(cli.ok(*query(allowed), env=TOKEN).stdout) == ANSWER


@pytest.mark.parametrize("address", ["host", "host:port", "ftp://host:1", "http://host:1/path", "me:secret@host:1"])
def test_a_bad_address_is_refused(cli, store, address):
    message = cli.error("query", "--source", store, "--workers", address, SQL, env=TOKEN)
    assert "is not a worker's address" in message
    assert "secret" not in message


def test_an_address_may_be_a_host_and_port(cli, start, store):
    flags = ["--format", "json", "--workers", f"127.0.0.1:{start().port}"]
    assert json.loads(cli.ok("query", "--source", store, *flags, SQL, env=TOKEN).stdout) == ANSWER


def test_tls_with_a_private_authority(cli, start, query, tmp_path):
    def certificate(name, *flags):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        line = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *flags]
        subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)

    certificate("ca")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certificate("worker", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    identity = ["--tls-cert", tmp_path / "worker.pem", "--tls-key", tmp_path / "worker.key"]
    trust = ["--tls-ca-cert", tmp_path / "ca.pem"]
    workers = start(*identity, *trust), start(*identity, *trust)
    assert workers[0].address.startswith("https://")

    done = cli.ok(*query(*workers), *trust, env=TOKEN)
    assert (json.loads(done.stdout), done.stderr) == (ANSWER, "")
    assert "UnknownIssuer" in cli.error(*query(*workers), env=TOKEN)
    distrustful = start(*identity)
    message = cli.error(*query(workers[0], distrustful), *trust, env=TOKEN)
    assert "UnknownIssuer), as seen from another worker" in message
    without_tls = ["query", "--source", tmp_path / "store", "--workers", f"127.0.0.1:{workers[0].port}", SQL]
    assert "no worker answers" in cli.error(*without_tls, env=TOKEN)
