"""VictoriaMetrics, with its own copy of the same samples."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from queue import SimpleQueue
from urllib.parse import urlencode

import duckdb

from page import CONNECTIONS, JOB, PANELS, QUANTILES, Lines, Load, Panel, View, check_complete
from stores import Store

MODULE = "github.com/VictoriaMetrics/VictoriaMetrics/app/victoria-metrics"
VERSION = "1.151.0"

SERIES = """
SELECT name, resource_attributes_json, attributes_json,
       to_json(list(timestamp_ms ORDER BY timestamp_ms)), to_json(list(value ORDER BY timestamp_ms))
FROM read_parquet(?) GROUP BY ALL"""


class Victoria:
    def __init__(self, port: int) -> None:
        self._port = port
        # A browser keeps its connections open, and so does the plugin's channel.
        self._connections = SimpleQueue[HTTPConnection]()
        for _ in range(CONNECTIONS):
            self._connections.put(HTTPConnection("127.0.0.1", port))
        self._browser = ThreadPoolExecutor(CONNECTIONS)

    def get_all(self, paths: list[str]) -> list[bytes]:
        def get(path: str) -> bytes:
            connection = self._connections.get()
            try:
                return _exchange(connection, path)
            finally:
                self._connections.put(connection)

        return list(self._browser.map(get, paths))

    def load(self, view: View, cached: bool) -> Load:
        paths = [_query_path(panel, view, cached) for panel in PANELS]
        started = time.perf_counter()
        replies = self.get_all(paths)
        seconds = time.perf_counter() - started
        load = Load(view, seconds, [_lines(reply, view) for reply in replies])
        check_complete("VictoriaMetrics", load)
        return load

    def forget_results(self) -> None:
        self.call("/internal/resetRollupResultCache")

    def call(self, path: str, body: bytes | None = None) -> bytes:
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            return _exchange(connection, path, body)

    def copy(self, store: Store) -> None:
        """Takes in every sample, the late ones too, and waits until they are merged as old data would be."""
        for segment in store.segments() + store.late_segments():
            lines = []
            for name, resource, attributes, times, values in duckdb.execute(SERIES, [str(segment)]).fetchall():
                labels = json.dumps({"__name__": name, **json.loads(resource), **json.loads(attributes)})
                lines.append(f'{{"metric":{labels},"timestamps":{times},"values":{values}}}\n')
            self.call("/api/v1/import", "".join(lines).encode())
        self.call("/internal/force_flush")
        self.call("/internal/force_merge")
        time.sleep(1)
        while re.search(rb"^vm_active_(force_)?merges\S* [1-9]", self.call("/metrics"), re.MULTILINE):
            time.sleep(0.5)


def program(cache: Path) -> Path:
    """The server, built from its Go module into the cache."""
    binary = cache / f"victoria-metrics-{VERSION}" / "victoria-metrics"
    if not binary.exists():
        print(f"building VictoriaMetrics {VERSION}, which takes a few minutes", file=sys.stderr)
        try:
            subprocess.run(
                ["go", "install", f"{MODULE}@v{VERSION}"], env={**os.environ, "GOBIN": str(binary.parent)}, check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise SystemExit(
                f"cannot build VictoriaMetrics ({error}): install Go, or pass `--against duckdb`"
            ) from error
    return binary


@contextmanager
def serving(binary: Path, store: Store) -> Iterator[Victoria]:
    """A server on loopback that holds the store's samples. Its data is kept beside the store."""
    data, copied = store.directory / f"victoria-{VERSION}", store.directory / f"victoria-{VERSION}.copied"
    if not copied.exists():
        print("copying the samples into VictoriaMetrics", file=sys.stderr)
        shutil.rmtree(data, ignore_errors=True)
        with _server(binary, data) as server:
            server.copy(store)
        copied.touch()
    with _server(binary, data) as server:
        yield server


@contextmanager
def _server(binary: Path, data: Path) -> Iterator[Victoria]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"-storageDataPath={data}", f"-httpListenAddr=127.0.0.1:{port}", "-retentionPeriod=100y"]
    with subprocess.Popen([str(binary), *flags, "-loggerLevel=ERROR"]) as process:
        try:
            server = Victoria(port)
            while True:
                try:
                    server.call("/health")
                    break
                except ConnectionError:
                    if process.poll() is not None:
                        raise SystemExit(f"{binary} ended with status {process.returncode}") from None
                    time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def _exchange(connection: HTTPConnection, path: str, body: bytes | None = None) -> bytes:
    connection.request("GET" if body is None else "POST", path, body)
    response = connection.getresponse()
    reply = response.read()
    if response.status >= 300:
        raise SystemExit(f"VictoriaMetrics refused {path}: {reply.decode(errors='replace')}")
    return reply


def _query_path(panel: Panel, view: View, cached: bool) -> str:
    selection = f'{{job_id="{JOB}"}}[{view.step}ms]'
    if panel.function == "quantile":
        buckets = f"sum(increase({panel.metric}_bucket{selection})) by (le)"
        query = f'histogram_quantiles("quantile", {", ".join(map(str, QUANTILES))}, {buckets})'
    elif panel.function == "rate":
        query = f"sum(rate({panel.metric}{selection}))"
    else:
        query = f"{panel.function}(avg_over_time({panel.metric}{selection}))"
    # Its point at a time covers the step that ends there.
    seconds = {"start": (view.start + view.step) / 1000, "end": view.end / 1000, "step": view.step / 1000}
    return "/api/v1/query_range?" + urlencode({"query": query, **seconds, "nocache": int(not cached)})


def _lines(reply: bytes, view: View) -> Lines:
    return {
        line["metric"].get("quantile", ""): {
            round(end * 1000) - view.step: float(value) for end, value in line["values"]
        }
        for line in json.loads(reply)["data"]["result"]
    }
