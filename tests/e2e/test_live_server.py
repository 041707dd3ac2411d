"""What a running Finelog server does to its clients: it has several tables, a queue and a directory that freezes."""

import json
import threading
import time

import pytest

import known_store
from known_store import METRIC, RANGE, START_MS, TOKENS, assert_refused, assert_right, row
from proxy import Proxy, connect_error
from segments import TABLE

RL_TABLE = "telemetry_v1.marinskyrl"
ROWS = known_store.table([row(index) for index in range(60)])
QUEUED = connect_error(504, "deadline_exceeded", "deadline exceeded before handler ran")
BY_JOB = {"metric": "generation_tokens_total", "function": "increase", "instant": True, "groupBy": ["job_id"]}


def test_its_directory_is_refused_once_the_table_is_object_backed(cli, finelog):
    sources = [finelog.directory, finelog.directory / TABLE]
    finelog.load(ROWS)
    finelog.compact()
    for source in sources:
        assert_right(cli, source)
        assert cli.ok("query", "--source", source, *METRIC).stderr == ""

    finelog.make_object_backed()
    for source in sources:
        assert_refused(cli, source, TABLE, "archive", "server's address")
    assert_right(cli, finelog.address)
    assert_right(cli, finelog.archive)


@pytest.mark.parametrize("has_main_rows", [True, False])
def test_a_serve_in_an_rl_job_is_read_from_its_own_table(cli, finelog, has_main_rows):
    def of_job(job, **labels):
        resource = json.dumps({"job_id": job, **labels})
        return [row(index, service="marinskyrl", resource_attributes_json=resource) for index in range(60)]

    if has_main_rows:
        finelog.load(ROWS)
    finelog.create_like_vllm(RL_TABLE)
    finelog.load(known_store.table(of_job("/rl", metric_source="vllm") + of_job("/trainer")), RL_TABLE)
    finelog.compact(RL_TABLE)
    finelog.compact()
    expected = [TOKENS] * (2 if has_main_rows else 1)
    with Proxy(finelog.address) as slicing:
        refusal = connect_error(429, "resource_exhausted", "past the limit")
        slicing.handle = lambda request: refusal if b"deltas_judged" in request.body else slicing.forward(request)
        for source in [finelog.address, slicing.address, finelog.directory]:
            assert [line["value"] for line in cli.query(source, BY_JOB)] == expected
            assert cli.query(source, known_store.VIEW_SQL[0]) == [{"value": sum(expected)}]
            assert cli.query(source, "SELECT COUNT(*) AS n FROM scheduler_steps") == [{"n": 0}]


def test_an_absurd_time_does_not_stretch_the_default_range(cli, finelog):
    finelog.load(ROWS)
    finelog.load(known_store.table([row(60, timestamp_ms=time) for time in [START_MS // 1000, 2**63 - 1]]))
    done = cli.ok("query", "--source", finelog.address, "--format", "json", "SELECT $__timeFrom + 0 AS first")
    assert json.loads(done.stdout) == [{"first": START_MS}]
    assert "Times count milliseconds" in done.stderr


def test_it_is_sent_two_queries_at_once(cli, finelog):
    finelog.load(ROWS)
    lock, running, counts = threading.Lock(), set(), []
    with Proxy(finelog.address) as proxy:

        def handle(request):
            with lock:
                running.add(id(request))
                counts.append(len(running))
            time.sleep(0.1)
            reply = proxy.forward(request)
            with lock:
                running.remove(id(request))
            return reply

        proxy.handle = handle
        inputs = dict.fromkeys("abcd", BY_JOB)
        assert cli.query(proxy.address, {"rawSql": "SELECT value FROM a", "with": inputs}, *RANGE) == [
            {"value": TOKENS}
        ]
    assert max(counts) == 2


def test_its_queue_is_waited_out_and_not_taken_for_too_large(cli, finelog):
    finelog.load(ROWS)
    with Proxy(finelog.address) as proxy:
        refusals = [QUEUED] * 3
        proxy.handle = lambda request: (
            refusals.pop() if refusals and request.path.endswith("/Query") else proxy.forward(request)
        )
        assert_right(cli, proxy.address)
        assert not refusals

        proxy.handle = lambda request: QUEUED if request.path.endswith("/Query") else proxy.forward(request)
        said = cli.error("query", "--source", proxy.address, "--limit", "timeoutSeconds=1", *RANGE, *METRIC)
        assert "is busy" in said
        assert not any(b"array_agg" in request.body for request in proxy.requests)
