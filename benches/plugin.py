"""The plugin, launched and asked as Grafana does it: one QueryData call for each panel, all at once."""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import grpc
import pyarrow as pa
from grpc_tools import protoc

from page import JOB, PANELS, QUANTILES, Lines, Load, Panel, View, check_complete

CACHE_MIB = 512
# A process is idle once it has used no more than one clock tick of CPU time in this long.
IDLE_SECONDS = 0.5
# Work that goes on for this long is taken to go on for ever.
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Program:
    """A binary and the way to run it. `name` is what messages call it."""

    name: str
    binary: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)


class Plugin:
    def __init__(self, program: Program, pid: int, channel: grpc.Channel, source: Path) -> None:
        self._name = program.name
        self._pid = pid
        self._query_data = channel.unary_unary("/pluginv2.Data/QueryData")
        self._settings = json.dumps({"source": str(source), "cacheMiB": CACHE_MIB, **program.settings}).encode()

    def load(self, view: View) -> Load:
        requests = [self._request([saved_query(panel)], view) for panel in PANELS]
        started = time.perf_counter()
        calls = [self._query_data.future(request) for request in requests]
        replies = [call.result() for call in calls]
        seconds = time.perf_counter() - started

        answers = [_answer(reply) for reply in replies]
        for panel, answer in zip(PANELS, answers, strict=True):
            if answer.error:
                raise SystemExit(f"{self._name} failed on {panel.metric}: {answer.error}")
        load = Load(view, seconds, [_lines(answer.frames) for answer in answers])
        check_complete(self._name, load)
        return load

    def ask(self, saved: Mapping[str, object], view: View) -> tuple[float, str]:
        """The seconds until one query's reply arrived, and its error, which is empty if it was answered."""
        request = self._request([saved], view)
        started = time.perf_counter()
        reply = self._query_data(request, timeout=PATIENCE_SECONDS)
        return time.perf_counter() - started, _answer(reply).error

    def send(self, queries: Sequence[Mapping[str, object]], view: View) -> bytes:
        """One call with all of a panel's queries. `tables` reads its reply."""
        return bytes(self._query_data(self._request(queries, view), timeout=PATIENCE_SECONDS))

    def tables(self, reply: bytes, what: str) -> list[pa.Table]:
        """The frames of a reply that has no error."""
        answers = _protocol().QueryDataResponse.FromString(reply).responses.values()
        for answer in answers:
            if answer.error:
                raise SystemExit(f"{self._name} failed on {what}: {answer.error}")
        return [pa.ipc.open_file(frame).read_all() for answer in answers for frame in answer.frames]

    def seconds_until_idle(self) -> float:
        started = quiet_since = time.perf_counter()
        ticks = self._cpu_ticks()
        while (now := time.perf_counter()) - quiet_since < IDLE_SECONDS:
            if now - started > PATIENCE_SECONDS:
                raise SystemExit(f"{self._name} is still computing after {PATIENCE_SECONDS} s")
            if (used := self._cpu_ticks()) > ticks + 1:
                quiet_since, ticks = now, used
            time.sleep(0.01)
        return quiet_since - started

    def peak_mib(self) -> float:
        """The most resident memory that the process has had so far."""
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024

    def _cpu_ticks(self) -> int:
        after_name = Path(f"/proc/{self._pid}/stat").read_text().rpartition(") ")[2].split()
        user, system = after_name[11:13]
        return int(user) + int(system)

    def _request(self, saved: Sequence[Mapping[str, object]], view: View) -> bytes:
        queries = [
            {
                "refId": query.get("refId", "A"),
                "queryType": query["queryType"],
                "maxDataPoints": 2000,
                "intervalMS": view.step,
                "timeRange": {"fromEpochMS": view.start, "toEpochMS": view.end},
                "json": json.dumps(query).encode(),
            }
            for query in saved
        ]
        settings = {"id": 1, "uid": "benchmark", "name": "Finelog", "jsonData": self._settings}
        context = {"orgId": 1, "pluginId": "finelog-vllm-datasource", "dataSourceInstanceSettings": settings}
        return bytes(_protocol().QueryDataRequest(pluginContext=context, queries=queries).SerializeToString())


@contextmanager
def launched(program: Program, source: Path) -> Iterator[Plugin]:
    """A new plugin process that has made its handshake and has been asked nothing."""
    with tempfile.TemporaryDirectory() as sockets, tempfile.TemporaryFile() as log:
        from_grafana = {"grafana_plugin_type": "datasource", "PLUGIN_UNIX_SOCKET_DIR": sockets}
        binary, environment = program.binary, {**os.environ, **program.environment, **from_grafana}
        with subprocess.Popen([binary], env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                assert process.stdout is not None
                handshake = process.stdout.readline().split("|")
                if len(handshake) < 5:
                    log.seek(0)
                    raise SystemExit(f"{binary} made no handshake: {log.read().decode(errors='replace')}")
                # By default grpcio sends the socket's path as the authority, which is not a valid one.
                options = [("grpc.default_authority", "localhost"), ("grpc.max_receive_message_length", -1)]
                with grpc.insecure_channel(f"unix:{handshake[3]}", options) as channel:
                    grpc.channel_ready_future(channel).result(timeout=30)
                    yield Plugin(program, process.pid, channel, source)
            finally:
                process.terminate()


@cache
def _protocol() -> Any:
    """Grafana's messages, compiled from the copy of backend.proto that comes with the Rust SDK."""
    cargo_home = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    protos = sorted(cargo_home.glob("registry/src/*/grafana-plugin-sdk-*/vendor/proto/backend.proto"))
    if not protos:
        raise SystemExit(f"the crate grafana-plugin-sdk is not unpacked in {cargo_home}: run `make build` first")
    with tempfile.TemporaryDirectory() as generated:
        protoc.main(["protoc", f"-I{protos[-1].parent}", f"--python_out={generated}", "backend.proto"])
        sys.path.append(generated)
        return importlib.import_module("backend_pb2")


def saved_query(panel: Panel, job: str = JOB) -> dict[str, object]:
    functions: dict[str, dict[str, object]] = {
        "rate": {"function": "rate"},
        "sum": {"function": "avg", "aggregation": "sum"},
        "avg": {"function": "avg", "aggregation": "avg"},
        "quantile": {"function": "quantile", "quantiles": QUANTILES},
    }
    filters = [{"key": "job_id", "operator": "=", "value": job}]
    return {"queryType": "metric", "metric": panel.metric, "filters": filters, **functions[panel.function]}


def _answer(reply: bytes) -> Any:
    return _protocol().QueryDataResponse.FromString(reply).responses["A"]


def _lines(frames: Iterable[bytes]) -> Lines:
    lines: Lines = {}
    for frame in frames:
        table = pa.ipc.open_file(frame).read_all()
        if table.num_columns == 0:
            continue
        labels = json.loads((table.field(1).metadata or {}).get(b"labels", b"{}"))
        points = zip(table.column(0).cast(pa.int64()).to_pylist(), table.column(1).to_pylist(), strict=True)
        lines[labels.get("quantile", "")] = {ns // 1_000_000: value for ns, value in points if value is not None}
    return lines
