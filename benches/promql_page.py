"""The page of six panels as PromQL, for any server that has Prometheus's API."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from browser import Browser
from page import JOB, PANELS, QUANTILES, Lines, Load, Panel, View, check_complete
from plugin import Program

SCRAPE_MS = 15_000


@dataclass(frozen=True)
class Rival:
    """Another server, and how many times as fast the plugin should be."""

    title: str
    faster: float
    # How much wider a counter's window must be, for the plugin to use the samples that this server uses.
    reach_ms: int
    # How far its lines may then lie from the plugin's on average, as a share of the line's mean.
    tolerance: float


# Its `rate` and `increase` also use the last sample before their window. Scrapes are not evenly spaced, so a wider
# window does not always add exactly that sample.
VICTORIA = Rival("VictoriaMetrics, no result cache", 1.5, SCRAPE_MS, 0.02)
PROMETHEUS = Rival("Prometheus 3", 10, 0, 1e-4)


def load(server: Browser, view: View, reach_ms: int = 0) -> Load:
    """Prometheus has no stable function for several quantiles, so each is a query, as in vLLM's own dashboards."""
    queries = [{name: expression(panel, view, name, reach_ms) for name in panel.line_names} for panel in PANELS]
    paths = [query_path(query, view, cached=False) for panel in queries for query in panel.values()]
    started, cpu_started = time.perf_counter(), time.process_time()
    replies = iter(server.get_all(paths))
    seconds, client_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    panels = [{name: lines(next(replies), view).get("", {}) for name in panel} for panel in queries]
    loaded = Load(view, seconds, panels, client_seconds)
    check_complete(server.name, loaded)
    return loaded


def expression(panel: Panel, view: View, quantile: str = "", reach_ms: int = 0) -> str:
    """Without `quantile`, a histogram's panel is one call of `histogram_quantiles`, as VictoriaMetrics has it.

    A window is one step wide, and a counter's is wider by `reach_ms`.
    """
    window_ms = view.step + (reach_ms if panel.function in ("rate", "quantile") else 0)
    selection = f'{{job_id="{JOB}"}}[{window_ms}ms]'
    if panel.function == "rate":
        return f"sum(rate({panel.metric}{selection}))"
    if panel.function != "quantile":
        return f"{panel.function}(avg_over_time({panel.metric}{selection}))"
    buckets = f"sum(increase({panel.metric}_bucket{selection})) by (le)"
    if quantile:
        return f"histogram_quantile({quantile}, {buckets})"
    return f'histogram_quantiles("quantile", {", ".join(map(str, QUANTILES))}, {buckets})'


def query_path(query: str, view: View, cached: bool) -> str:
    """Only VictoriaMetrics has a cache of results, and the other servers pass over `nocache`."""
    # The point at a time covers the step that ends there.
    seconds = {"start": (view.start + view.step) / 1000, "end": view.end / 1000, "step": view.step / 1000}
    return "/api/v1/query_range?" + urlencode({"query": query, **seconds, "nocache": int(not cached)})


def lines(reply: bytes, view: View) -> Lines:
    return {
        line["metric"].get("quantile", ""): {
            round(end * 1000) - view.step: float(value) for end, value in line["values"]
        }
        for line in json.loads(reply)["data"]["result"]
    }


@contextmanager
def serving(program: Program, source: Path) -> Iterator[Browser]:
    """A new process of `gpx_finelog serve`, with its default settings."""
    command = [str(program.binary), "serve", "--source", str(source), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            for line in process.stderr or []:
                if address := re.search(r"listening on http://127\.0\.0\.1:(\d+)", line):
                    yield Browser(program.name, int(address[1]))
                    return
                said += line
            raise SystemExit(f"{program.name} did not serve: {said}")
        finally:
            process.terminate()
