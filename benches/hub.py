"""Two pages of a hub: the shipped Fleet dashboard over its month, and the six panels over one serve's hour."""

import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

import hub_stores
from dashboard import PIXELS, Part, filled
from page import CONNECTIONS, PANELS, View
from plugin import Plugin, saved_query
from stores import HOUR_MS, START_MS

FLEET = json.loads((Path(__file__).resolve().parents[1] / "dashboards/fleet.json").read_text(encoding="utf-8"))

_HOUR_START = hub_stores.job_start(hub_stores.ONE_JOB)


@dataclass(frozen=True)
class Drawn:
    """One load of a page, with the frames of each panel."""

    seconds: float
    panels: dict[str, list[pa.Table]]


def fleet(plugin: Plugin, nth: int) -> Drawn:
    """The month, or for a later `nth` nearly that, with every cluster and model."""
    month = View(START_MS - nth * 61_000, hub_stores.END_MS + nth * 43_000, HOUR_MS)
    started, chosen = time.perf_counter(), dict[str, str]()
    for variable in FLEET["templating"]["list"]:
        if variable["type"] == "query":
            plugin.tables(plugin.send([filled(variable["query"], chosen)], month), variable["name"])
            chosen[f"${variable['name']}"] = variable["allValue"]
    parts = [
        Part(panel["title"], [filled(query, chosen) for query in panel["targets"]], panel.get("maxDataPoints", PIXELS))
        for panel in FLEET["panels"]
        if "targets" in panel
    ]
    drawn = _draw(plugin, parts, month, started)
    if (serves := drawn.panels["Serves"][0].num_rows) != hub_stores.JOBS:
        raise SystemExit(f"Fleet shows {serves} of {hub_stores.JOBS} serves")
    return drawn


def hour(plugin: Plugin, nth: int) -> Drawn:
    view = View(_HOUR_START - nth * 1000, _HOUR_START + HOUR_MS, hub_stores.FILE_MS)
    job = hub_stores.job_name(hub_stores.ONE_JOB)
    parts = [Part(panel.metric, [saved_query(panel, job)], hub_stores.FILES_PER_JOB) for panel in PANELS]
    return _draw(plugin, parts, view, time.perf_counter())


def check_same(ours: Drawn, theirs: Drawn) -> None:
    """Stops the run unless two stores gave the same cells, to within the rounding of sums in another order."""
    for title, frames in ours.panels.items():
        own, other = _cells(frames), _cells(theirs.panels[title])
        if not own or len(own) != len(other) or not all(map(_is_same, own, other)):
            raise SystemExit(f"{title} is empty, or differs between two stores with the same rows")


def _draw(plugin: Plugin, parts: list[Part], view: View, started: float) -> Drawn:
    with ThreadPoolExecutor(CONNECTIONS) as browser:
        replies = list(browser.map(lambda part: plugin.send(part.queries, part.view(view)), parts))
    seconds = time.perf_counter() - started
    return Drawn(
        seconds, {part.title: plugin.tables(reply, part.title) for part, reply in zip(parts, replies, strict=True)}
    )


def _cells(frames: list[pa.Table]) -> list[object]:
    return [cell for frame in frames for column in frame.columns for cell in column.to_pylist()]


def _is_same(own: object, other: object) -> bool:
    if isinstance(own, float) and isinstance(other, float):
        return math.isclose(own, other, rel_tol=1e-9) or (math.isnan(own) and math.isnan(other))
    return own == other
