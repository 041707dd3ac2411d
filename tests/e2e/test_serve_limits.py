"""`serve` refuses what is too large or too slow, stops what nobody waits for, and then answers the next request."""

import http.client
import json
import resource
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from select import select
from urllib.parse import urlencode

import pyarrow.parquet as pq
import pytest

from known_store import END_MS, START_MS, TOKENS, row, table, write_directory_layout
from proxy import localhost_certificate
from serving import Server
from waiting import PATIENCE_SECONDS, wait_for

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="watching and capping a process needs Linux")

# It sorts half a million values at each of 11,000 steps, in little memory.
RUNAWAY = {"query": "quantile_over_time(0.5, sin(vector(time()))[6d:1s])", "start": 1e6, "end": 1e6 + 11e3, "step": 1}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SERIES = 2500


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The known counter, and one sample of each of many gauges."""
    root = tmp_path_factory.mktemp("store")
    folder = write_directory_layout(root)[0].parent
    gauges = [
        row(
            0, seq=100 + index, name="num_requests_running", value=1, attributes_json=json.dumps({"engine": str(index)})
        )
        for index in range(SERIES)
    ]
    pq.write_table(table(gauges), folder / f"seg_L0_{100:019}.parquet")
    return root


@pytest.fixture(scope="module")
def server(cli, store):
    with Server(cli, store) as server:
        yield server


def assert_answers(server):
    data = server.data("query", {"query": "sum(vllm:generation_tokens_total)", "time": END_MS / 1000 - 60})
    assert data["result"][0]["value"][1] == str(TOKENS)


def gauges(count, steps):
    """A range in which each of `count` lines has a point at each step."""
    engines = "|".join(map(str, range(count)))
    query = f'vllm:num_requests_running{{engine=~"{engines}"}} @ {START_MS // 1000} / 3'
    return {"query": query, "start": START_MS / 1000, "end": START_MS / 1000 + steps - 1, "step": 1}


def connect(server, sent=""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE_SECONDS)
    connection.sendall(sent.encode())
    return connection


def get(name, parameters):
    return f"GET /api/v1/{name}?{urlencode(parameters)} HTTP/1.1\r\nHost: localhost\r\n\r\n"


def reply_of(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def cpu_ticks(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(") ")[2].split()
    return int(fields[11]) + int(fields[12])


def wait_until_busy(server):
    before = cpu_ticks(server)
    wait_for(lambda: cpu_ticks(server) > before + 50, "the work to start")


def wait_until_idle(server):
    def is_idle():
        before = cpu_ticks(server)
        time.sleep(1)
        return cpu_ticks(server) == before

    wait_for(is_idle, "the work to stop")


def viewers_runaway():
    sql = "SELECT SUM(sin(a.value * b.value)) FROM range(1000000) a, range(1000000) b"
    query = {"refId": "A", "queryType": "sql", "format": "table", "rawSql": sql}
    body = json.dumps({"from": str(START_MS), "to": str(END_MS), "queries": [query]})
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST /api/ds/query HTTP/1.1\r\n{head}\r\n\r\n{body}"


@needs_linux
@pytest.mark.parametrize("sent", [get("query_range", RUNAWAY), viewers_runaway()], ids=["api", "viewer"])
def test_a_query_stops_when_its_client_leaves(cli, store, sent):
    with Server(cli, store, "--limit", "timeoutSeconds=3600") as server:
        with connect(server, sent):
            wait_until_busy(server)
            assert_answers(server)
        wait_until_idle(server)


@needs_linux
@pytest.mark.parametrize(
    ("limit", "timeout", "cause"), [(3600, "500ms", "timed out after the 500ms"), (1, "1h", "time limit of 1 s")]
)
def test_a_query_stops_at_the_shorter_of_two_time_limits(cli, store, limit, timeout, cause):
    with Server(cli, store, "--limit", f"timeoutSeconds={limit}") as server:
        response = server.call("query_range", RUNAWAY | {"timeout": timeout})
        assert (response.status_code, response.json()["errorType"]) == (503, "timeout")
        assert cause in response.json()["error"]
        wait_until_idle(server)


@needs_linux
def test_a_runaway_query_does_not_hold_up_the_exit(cli, store):
    with Server(cli, store, "--limit", "timeoutSeconds=3600") as server, connect(server, get("query_range", RUNAWAY)):
        wait_until_busy(server)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(timeout=PATIENCE_SECONDS) == 0


def test_a_request_under_way_is_answered_after_a_signal(cli, store):
    body = b"query=1%2B1&time=4"
    head = f"Content-Type: {FORM['Content-Type']}\r\nContent-Length: {len(body)}\r\nExpect: 100-continue"
    sent = f"POST /api/v1/query HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n"
    with Server(cli, store) as server, connect(server, sent) as connection:

        def refuses_others():
            with socket.socket() as other:
                return other.connect_ex(("127.0.0.1", server.port)) != 0

        assert connection.recv(100).startswith(b"HTTP/1.1 100 ")
        server.process.send_signal(signal.SIGTERM)
        wait_for(refuses_others, "the server to stop listening")
        connection.sendall(body)
        assert json.load(reply_of(connection))["data"]["result"] == [4, "2"]


@needs_linux
def test_what_is_too_deep_long_or_large_is_refused_under_a_memory_cap(cli, store):
    doubling = 'label_replace(vector(1), "a", "0123456789", "", "")'
    for _ in range(12):
        doubling = f'label_join({doubling}, "a", ""' + ', "a"' * 10 + ")"
    with Server(cli, store, "--limit", "memoryMiB=256") as server:
        assert_answers(server)
        # The allocator and the threads' stacks reserve addresses that they never touch.
        pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + (2 << 30)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))
        for what, (status, name, asked) in {
            "parentheses": (400, "query", {"query": "(" * 5000 + "1" + ")" * 5000}),
            "calls": (400, "query", {"query": "abs(" * 5000 + "up" + ")" * 5000}),
            "signs": (400, "query", {"query": "-" * 10_000 + "up"}),
            "a chain": (400, "parse_query", {"query": "up" + "+up" * 100_000}),
            "length": (400, "query", {"query": 'up{a="' + "a" * 1_900_000 + '"}'}),
            "a regex": (400, "series", {"match[]": '{a=~"((a{1000}){1000}){1000}"}'}),
            "parameters": (400, "labels", {"a": [""] * 500_000}),
            "a subquery": (422, "query", {"query": "count_over_time(vector(time())[10y:1ms])"}),
            "a label": (422, "query", {"query": doubling}),
            "points": (422, "query_range", gauges(SERIES, 11_000)),
        }.items():
            response = server.call(name, asked)
            assert (response.status_code, len(response.text) < 2000) == (status, True), (what, response.text[:300])
            assert_answers(server)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert int(status.partition("VmHWM:")[2].split()[0]) < 600 << 10


def test_the_limits_are_a_servers_and_can_be_changed(cli, store, server):
    assert len(server.data("query_range", gauges(SERIES, 2))["result"]) == SERIES
    assert len(server.data("series", {"match[]": "vllm:num_requests_running"})) == SERIES
    assert "limit of 64 MiB" in server.call("query_range", gauges(400, 11_000)).json()["error"]
    with Server(cli, store, "--limit", "maxSeries=10", "--limit", "maxConcurrentQueries=1") as narrow:
        response = narrow.call("query_range", gauges(11, 2))
        assert (response.status_code, "limit of 10 series" in response.json()["error"]) == (422, True)
    assert "maxConcurrentQueries" in cli.error("serve", "--source", store, "--limit", "speed=1")


@pytest.mark.parametrize("path", ["/api/v1/query", "/api/ds/query"])
def test_a_large_body_is_refused_however_it_is_sent(server, path):
    body = b"query=1&padding=" + b"0" * (8 << 20)
    for sent in [body, iter([body])]:
        response = server.request("POST", path, data=sent, headers=FORM)
        assert (response.status_code, "limit of 2 MiB" in response.json()["error"]) == (413, True)
    with connect(server, f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {1 << 40}\r\n\r\n") as announced:
        assert reply_of(announced).status == 413
    assert_answers(server)


def test_a_large_head_is_refused(server):
    assert server.request("GET", "/api/v1/query", params={"query": "1" + " " * 70_000}).status_code == 414
    assert server.request("GET", "/-/ready", headers={"Padding": "0" * (1 << 20)}).status_code == 431
    assert_answers(server)


def test_clients_that_stall_are_dropped_and_delay_nobody(cli, store, server, tmp_path):
    certificate, key = localhost_certificate(tmp_path)
    with Server(cli, store, "--tls-cert", certificate, "--tls-key", key) as secure, ExitStack() as stack:
        # Its answer is far larger than the buffers of a socket. It stalls first, so it is dropped first.
        not_reading = reply_of(stack.enter_context(connect(server, get("query_range", gauges(100, 11_000)))))
        time.sleep(3)
        silent, in_handshake, in_head, in_body = (
            stack.enter_context(connection)
            for connection in [
                connect(server),
                connect(secure),
                connect(server, "GET /-/ready HTTP/1.1\r\nPadding: "),
                connect(server, "POST /api/v1/query HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"),
            ]
        )
        assert_answers(server)

        def drip():
            for connection in [in_head, in_body]:
                with suppress(ConnectionError):
                    connection.send(b"0")
            return bool(select([in_body], [], [], 0)[0])

        wait_for(drip, "the slow body to be refused")
        assert reply_of(in_body).status == 408
        assert [silent.recv(1), in_handshake.recv(1)] == [b"", b""]
        with suppress(ConnectionResetError):
            assert in_head.recv(1) == b""
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            not_reading.read()


def test_clients_beyond_the_limit_wait_for_a_connection(cli, store):
    with Server(cli, store) as server, ExitStack() as stack:
        crowd = [stack.enter_context(connect(server)) for _ in range(512)]
        with connect(server, get("rules", {})) as late:
            assert select([late], [], [], 1)[0] == []
            crowd[0].close()
            assert reply_of(late).status == 200
