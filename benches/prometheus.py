"""Prometheus 3, with its own copy of the same samples."""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

import real_prometheus
from browser import Browser
from real_prometheus import Prometheus
from stores import Store

SERIES = """
SELECT name, resource_attributes_json, attributes_json,
       list(timestamp_ms ORDER BY timestamp_ms), list(value ORDER BY timestamp_ms)
FROM read_parquet(?) GROUP BY ALL"""

SERIES_PER_WRITE = 500
# Prometheus moves samples from memory into blocks once they span more than this.
HEAD_SECONDS = 3 * 3600
QUIET_SECONDS = 5


@contextmanager
def serving(store: Store) -> Iterator[Browser]:
    """A server on loopback that holds the store's samples. Its data is kept beside the store."""
    name = real_prometheus.program().parent.name
    data, copied = store.directory / name, store.directory / f"{name}.copied"
    if not copied.exists():
        print("copying the samples into Prometheus", file=sys.stderr)
        shutil.rmtree(data, ignore_errors=True)
        with real_prometheus.running(data) as server:
            _copy(store, server)
            _wait_until_compacted(server)
        copied.touch()
    with real_prometheus.running(data) as server:
        yield Browser("Prometheus", server.port)


def _copy(store: Store, server: Prometheus) -> None:
    for segment in store.segments():
        found = duckdb.execute(SERIES, [str(segment)])
        while rows := found.fetchmany(SERIES_PER_WRITE):
            server.write(
                ({"__name__": name, **json.loads(resource), **json.loads(attributes)}, zip(times, values, strict=True))
                for name, resource, attributes, times, values in rows
            )


def _wait_until_compacted(server: Prometheus) -> None:
    """Waits until the samples lie as after a day of scraping: the newest in memory, and the rest in blocks."""
    before = None
    while True:
        page = server.call("/metrics").decode()
        now = {name: float(value) for name, value in re.findall(r"^prometheus_tsdb_(\w+) (\S+)$", page, re.MULTILINE)}
        is_head_short = now["head_max_time_seconds"] - now["head_min_time_seconds"] <= HEAD_SECONDS
        if is_head_short and not now["compaction_populating_block"] and now["compactions_total"] == before:
            return
        before = now["compactions_total"]
        time.sleep(QUIET_SECONDS)
