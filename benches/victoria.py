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
from contextlib import contextmanager
from pathlib import Path

import duckdb

import promql_page
from browser import Browser
from page import PANELS, Load, View, check_complete
from stores import Store

MODULE = "github.com/VictoriaMetrics/VictoriaMetrics/app/victoria-metrics"
VERSION = "1.151.0"

SERIES = """
SELECT name, resource_attributes_json, attributes_json,
       to_json(list(timestamp_ms ORDER BY timestamp_ms)), to_json(list(value ORDER BY timestamp_ms))
FROM read_parquet(?) GROUP BY ALL"""


class Victoria(Browser):
    def __init__(self, port: int) -> None:
        super().__init__("VictoriaMetrics", port)

    def load(self, view: View, cached: bool) -> Load:
        paths = [promql_page.query_path(promql_page.expression(panel, view), view, cached) for panel in PANELS]
        started = time.perf_counter()
        replies = self.get_all(paths)
        seconds = time.perf_counter() - started
        load = Load(view, seconds, [promql_page.lines(reply, view) for reply in replies])
        check_complete(self.name, load)
        return load

    def forget_results(self) -> None:
        self.call("/internal/resetRollupResultCache")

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
