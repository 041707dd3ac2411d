"""`collect --otlp` on the spans of a real vLLM, and on bodies that it must refuse."""

import gzip
import json
import socket
import tarfile

import pytest

from collecting import collecting
from otlp import address_of, by_grpc, by_http
from waiting import wait_for

ROWS = (
    "SELECT timestamp_ms, service, kind, name, body_json, resource_attributes_json, attributes_json FROM telemetry_v1"
)
ORDER = " ORDER BY timestamp_ms, body_json"
COUNT = "SELECT COUNT(*) AS n FROM requests"


@pytest.fixture(scope="module")
def spans(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    with tarfile.open(shared / "serves/vllm/healthy-traced/spans.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def bodies(spans):
    return [path.read_bytes() for path in sorted(spans.iterdir())]


def send(transport, address, body, gzipped=False):
    if transport == "grpc":
        return by_grpc(address, body, gzipped) == ("OK", "")
    return (by_http(address, gzip.compress(body), Content_Encoding="gzip") if gzipped else by_http(address, body)).ok


@pytest.mark.parametrize("destination", ["directory", "server"])
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_received_spans_are_the_rows_of_their_import(cli, spans, bodies, tmp_path, request, transport, destination):
    cli.ok("import", "--to", tmp_path / "imported", "--job", "serve", spans)
    expected = cli.query(tmp_path / "imported", ROWS + ORDER)
    assert len(expected) == 240
    to = tmp_path / "received" if destination == "directory" else request.getfixturevalue("finelog").address
    with collecting(cli, to, "--otlp", "0") as collector:
        address = address_of(collector)
        assert address.startswith("127.0.0.1:")
        assert all(send(transport, address, body, gzipped=nth % 2 == 1) for nth, body in enumerate(bodies))
        assert all(send(transport, address, body) for body in bodies[20:30])
        collector.stop()
    wait_for(lambda: cli.query(to, COUNT)[0]["n"] >= 240, "the requests")
    assert cli.query(to, ROWS.replace("SELECT", "SELECT DISTINCT") + ORDER) == expected
    assert cli.query(to, COUNT) == [{"n": 240}]
    quantiles = {"metric": "e2e_request_latency_seconds", "instant": True}
    assert cli.query(to, quantiles) == cli.query(tmp_path / "imported", quantiles)


def test_a_bad_body_is_refused_with_its_cause_and_costs_nothing_else(cli, bodies, tmp_path):
    good, bomb = max(bodies, key=len), b"\n\0" * (5 << 20)
    with collecting(cli, tmp_path, "--otlp", "127.0.0.1:0") as collector:
        address = address_of(collector)
        for reply, status, cause in [
            (by_http(address, good[:-9]), 400, "cut short"),
            (by_http(address, gzip.compress(good)[:-30], Content_Encoding="gzip"), 400, "cut short"),
            (by_http(address, b"{", Content_Type="application/json"), 400, "cut short"),
            (by_http(address, gzip.compress(bomb), Content_Encoding="gzip"), 413, "8 MiB"),
            (by_http(address, bomb[: (8 << 20) + 2]), 413, "8 MiB"),
            (by_http(address, good, Content_Type="text/plain"), 415, "application/x-protobuf"),
        ]:
            assert (reply.status_code, cause in reply.text) == (status, True), reply.text
        for (status, message), cause in [
            (by_grpc(address, good[:-9]), "decode"),
            (by_grpc(address, bomb), "limit"),
            (by_grpc(address, bomb, gzipped=True), "limit"),
        ]:
            assert status not in {"OK", "UNAVAILABLE"}
            assert cause in message
        assert all(by_http(address, body).ok for body in bodies)
        collector.stop()
        assert "refused an export" in collector.messages()
    assert cli.query(tmp_path, COUNT) == [{"n": 240}]


def export(first, count, end_ns=1_773_478_801_000_000_000):
    span = {"name": "llm_request", "startTimeUnixNano": "1773478800000000000", "endTimeUnixNano": str(end_ns)}
    spans = [span | {"spanId": f"{nth:016x}"} for nth in range(first, first + count)]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def test_a_full_queue_pushes_back_and_a_bad_span_is_reported(cli, bodies):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with collecting(cli, f"http://127.0.0.1:{closed.getsockname()[1]}", "--otlp", "0") as collector:
            address = address_of(collector)
            reply = by_http(address, export(0, 2, end_ns=5), Content_Type="application/json")
            assert int(reply.json()["partialSuccess"]["rejectedSpans"]) == 2
            for first in range(0, 300_000, 50_000):
                reply = by_http(address, export(first, 50_000), Content_Type="application/json")
                if not reply.ok:
                    break
            assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
            assert by_grpc(address, bodies[-1])[0] == "UNAVAILABLE"
            assert "dropped" not in collector.messages()


def test_an_address_that_cannot_be_used_is_named(cli, tmp_path):
    assert "write a port" in cli.error("collect", "--to", tmp_path, "--job", "j", "--otlp", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "cannot listen" in cli.error("collect", "--to", tmp_path, "--job", "j", "--otlp", port)
