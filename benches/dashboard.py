"""The shipped Serve dashboard, read from its JSON and loaded as a browser loads it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from page import JOB, View
from plugin import Plugin

SAVED = json.loads((Path(__file__).resolve().parents[1] / "dashboards/serve.json").read_text(encoding="utf-8"))

# Without `maxDataPoints`, Grafana asks for a point for each pixel of a panel's width.
PIXELS = 1000
# The benchmark's serve logs no steps, and is never restarted or out of reach.
EMPTY = {"Batch Size by Batch ID", "Restarts", "Gaps"}


@dataclass(frozen=True)
class Part:
    """A panel or an annotation: one call to the data source."""

    title: str
    queries: list[dict[str, Any]]
    points: int

    def view(self, whole: View) -> View:
        return View(whole.start, whole.end, (whole.end - whole.start) // self.points)


@dataclass(frozen=True)
class Opening:
    seconds: float
    generated_tokens: float


PANELS = [
    Part(panel["title"], panel["targets"], panel.get("maxDataPoints", PIXELS))
    for panel in SAVED["panels"]
    if "targets" in panel
]


def parts(all_marks: bool) -> list[Part]:
    """Grafana asks only for the marks that are switched on."""
    marks = [each for each in SAVED["annotations"]["list"] if all_marks or each["enable"]]
    return [Part(each["name"], [each["target"]], PIXELS) for each in marks] + PANELS


def load(plugin: Plugin, view: View, browser: ThreadPoolExecutor, asked: list[Part]) -> Opening:
    """Each variable waits for the one before it, and then the marks and the panels are asked for."""
    started, chosen = time.perf_counter(), dict[str, str]()
    for variable in SAVED["templating"]["list"]:
        if variable["type"] == "query":
            (options,) = plugin.tables(plugin.send([filled(variable["query"], chosen)], view), variable["name"])
            first = options.column(0)[0].as_py()
            chosen[f"${variable['name']}"] = variable["allValue"] if variable.get("includeAll") else first

    def ask(part: Part) -> bytes:
        return plugin.send([filled(query, chosen) for query in part.queries], part.view(view))

    replies = list(browser.map(ask, asked))
    seconds = time.perf_counter() - started

    if chosen["$job"] != JOB:
        raise SystemExit(f"the dashboard opened on {chosen['$job']}")
    totals = []
    for part, reply in zip(asked, replies, strict=True):
        tables = plugin.tables(reply, part.title)
        if part.title not in EMPTY:
            _check_whole(part, tables)
        if part.title == "Generated tokens":
            totals.append(tables[0].column(0)[0].as_py())
    (generated_tokens,) = totals
    return Opening(seconds, generated_tokens)


def filled(query: dict[str, Any], chosen: dict[str, str]) -> dict[str, Any]:
    filters = [each | {"values": [chosen[name] for name in each["values"]]} for each in query["filters"]]
    return query | {"filters": filters}


def _check_whole(part: Part, tables: list[pa.Table]) -> None:
    """Stops the run unless a chart has a line through all its steps, and any other answer a row."""
    is_chart = tables[0].schema.names[:1] == ["Time"]
    if (rows := max(table.num_rows for table in tables)) < (part.points if is_chart else 1):
        raise SystemExit(f"{part.title} has only {rows} rows")
