"""Every provisioned query gives the same answer through Finelog's real server as from the files."""

import itertools
import json
import math
from dataclasses import replace

import pytest

from proxy import Proxy
from saved_queries import PAGES, Viewer, alert_rules, interpolate, panels, variables
from segments import TABLE

NODE_TABLE = "telemetry_v1.node_agent"


@pytest.fixture(scope="module")
def viewers(cli, module_finelog, tmp_path_factory):
    """Two views of the demo's last ten minutes: of its files, and of a server that holds their rows."""
    demo = tmp_path_factory.mktemp("demo")
    cli.ok("demo", demo)
    module_finelog.load(demo / TABLE)
    module_finelog.compact()
    module_finelog.create_like_vllm(NODE_TABLE)
    module_finelog.load(demo / NODE_TABLE, NODE_TABLE)
    module_finelog.load(demo / "log", "log")
    (last,) = cli.query(demo, "SELECT MAX(timestamp_ms) AS ms FROM telemetry_v1")
    with Proxy(module_finelog.address) as proxy:
        # Without its deadline, a slow machine cannot make a query fall back to slices.
        proxy.handle = lambda request: proxy.forward(
            replace(request, headers={k: v for k, v in request.headers.items() if k != "connect-timeout-ms"})
        )
        yield [Viewer(cli, source, last["ms"] - 600_000, last["ms"]) for source in [demo, proxy.address]]


def is_same(left, right):
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(is_same(left[key], right[key]) for key in left)
    if isinstance(left, float) and isinstance(right, float):
        return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-9)
    return left == right


def in_order(rows):
    return sorted(rows, key=lambda row: json.dumps([value for value in row.values() if not isinstance(value, float)]))


def has_value(row):
    """Whether it holds a number, a setting, a line or a variable's option. A time and labels alone draw nothing."""
    cells = [cell for column, cell in row.items() if column != "time"]
    option = row.get("value", row.get("job_id") if len(row) == 1 else None)
    return bool(option or row.get("setting") or row.get("body")) or any(isinstance(cell, int | float) for cell in cells)


def compare(viewers, queries):
    """Fails with each query that has no value, or that the server refuses or answers differently."""
    assert queries
    faults = []
    for title, query in queries:
        expected = in_order(viewers[0].run(query).rows)
        # The demo has data for every query, and two empty answers would be equal whatever the server did.
        if not any(map(has_value, expected)):
            faults.append(f"{title}: the files give {expected[:1] or 'no rows'}")
        try:
            got = in_order(viewers[1].run(query).rows)
        except AssertionError as refusal:
            faults.append(f"{title}: {refusal}")
            continue
        if len(got) != len(expected) or not all(map(is_same, got, expected)):
            differing = [pair for pair in zip(got, expected, strict=False) if not is_same(*pair)][:1]
            faults.append(f"{title}: {len(got)} rows for {len(expected)}, {differing}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("page", PAGES)
def test_a_dashboard(viewers, page):
    values = viewers[0].open(page)
    saved = [(each["name"], each["query"]) for each in variables(page) if each["type"] == "query"]
    saved += [(panel["title"], target) for panel in panels(page) for target in panel.get("targets", [])]
    queries = [(title, interpolate(query, values)) for title, query in saved]
    compare(viewers, [(title, query) for title, query in queries if query["queryType"] != "logs"])
    # The last ten minutes have no warning.
    whole = [replace(viewer, from_ms=viewer.to_ms - 3_600_000) for viewer in viewers]
    for title, query in queries:
        if query["queryType"] == "logs":
            compare(whole, [(title, query)])


def test_the_alert_rules(viewers):
    models = [(uid, each["model"]) for uid, rule in alert_rules().items() for each in rule["data"]]
    queries = [(uid, model) for uid, model in models if "queryType" in model]
    compare(viewers, [(uid, json.loads(json.dumps(model).replace("$$", "$"))) for uid, model in queries])


def test_a_diagnosis_and_the_steps(viewers):
    steps = "SELECT job_id, COUNT(*) AS steps, SUM(decode_tokens) AS tokens FROM scheduler_steps GROUP BY 1"
    compare(viewers, [("diagnosis", {"queryType": "diagnose"}), ("steps", {"queryType": "sql", "rawSql": steps})])


def test_every_way_to_read_a_gauge(viewers):
    ways = itertools.product(["avg", "min", "max", "last"], ["sum", "avg", "min", "max"], [False, True])
    queries = [dict(zip(["function", "aggregation", "instant"], way, strict=True)) for way in ways]
    compare(viewers, [(str(query), {"metric": "num_requests_running", **query}) for query in queries])
