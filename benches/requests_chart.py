"""The chart of request latency on a million requests beside their scrapes, and DuckDB computing the same quantiles."""

import bisect
import itertools
import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from page import JOB, View
from plugin import Plugin
from stores import DAY_MS, START_MS

REQUESTS = 1_000_000
DURATION_MS = DAY_MS
SCRAPE_MS = 15_000
WHOLE = View(START_MS, START_MS + DURATION_MS, 900_000)
BOUNDS = [1, 2.5, 5, 10, 20, 60, math.inf]
CHART = {"queryType": "chart", "chart": "request_latency", "filters": [{"key": "job_id", "value": JOB}]}

QUANTILES = """
SELECT quantile_cont(latency, [0.5, 0.9, 0.99]), AVG(latency)
FROM (
    SELECT timestamp_ms // $step AS step, CAST(body_json ->> 'latency_s' AS DOUBLE) AS latency
    FROM read_parquet($files)
    WHERE name = 'request' AND job_id = $job AND timestamp_ms >= $start AND timestamp_ms < $end)
GROUP BY step ORDER BY step"""


def store(binary: Path, cache: Path) -> Path:
    """The store that `import` makes of vLLM's spans, and of the scrapes that counted them."""
    root = cache / "stores" / f"{REQUESTS}-requests"
    if not root.exists():
        print(f"writing the store {root.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            spans, scrapes, draft = Path(scratch, "spans.jsonl"), Path(scratch, "scrapes.txt"), Path(scratch, "store")
            _write(spans, scrapes)
            command = [str(part) for part in [binary, "import", "--to", draft, "--job", JOB, spans, scrapes]]
            subprocess.run(command, check=True, capture_output=True)
            root.parent.mkdir(exist_ok=True)
            shutil.move(draft, root)
    return root


def _write(spans_path: Path, scrapes_path: Path) -> None:
    chance, counts, total = random.Random(0), [0] * len(BOUNDS), 0.0
    ends = (START_MS + 1 + nth * (DURATION_MS - SCRAPE_MS) // REQUESTS for nth in range(REQUESTS))
    by_scrape = itertools.groupby(ends, lambda end: end // SCRAPE_MS * SCRAPE_MS + SCRAPE_MS)
    with spans_path.open("w") as spans, scrapes_path.open("w") as scrapes:
        for scrape_ms, own in itertools.chain([(START_MS, iter(()))], by_scrape):
            batch = []
            for end_ms in own:
                queue, prefill, decode = chance.expovariate(9), chance.expovariate(5), chance.lognormvariate(1.5, 0.7)
                latency = queue + prefill + decode
                counts[bisect.bisect_left(BOUNDS, latency)] += 1
                total += latency
                batch.append(_span(chance, end_ms, queue, prefill, decode))
            spans.write(
                json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]}, separators=(",", ":")) + "\n"
            )
            buckets = zip(BOUNDS, itertools.accumulate(counts), strict=True)
            samples = [(f'bucket{{le="{"+Inf" if le == math.inf else le}"}}', float(count)) for le, count in buckets]
            for name, value in [*samples, ("count", sum(counts)), ("sum", total)]:
                scrapes.write(f"vllm:e2e_request_latency_seconds_{name} {value} {scrape_ms}\n")


def _span(chance: random.Random, end_ms: int, queue: float, prefill: float, decode: float) -> dict[str, object]:
    times = {"time_in_queue": queue, "time_in_model_prefill": prefill, "time_in_model_decode": decode}
    times |= {"time_to_first_token": queue + prefill, "e2e": queue + prefill + decode}
    values: dict[str, object] = {f"latency.{key}": {"doubleValue": round(own, 7)} for key, own in times.items()}
    values |= {f"usage.{kind}_tokens": {"intValue": chance.randrange(2, 2000)} for kind in ["prompt", "completion"]}
    values["request.id"] = {"stringValue": f"cmpl-{chance.getrandbits(64):016x}-0"}
    return {
        "name": "llm_request",
        "startTimeUnixNano": end_ms * 10**6 - round(times["e2e"] * 1e9),
        "endTimeUnixNano": end_ms * 10**6,
        "attributes": [{"key": f"gen_ai.{key}", "value": value} for key, value in values.items()],
    }


def draw(plugin: Plugin, view: View) -> tuple[float, list[list[float]]]:
    """The time, and the lines of the average, p50, p90 and p99."""
    started = time.perf_counter()
    reply = plugin.send([CHART], view)
    seconds = time.perf_counter() - started
    return seconds, [table.column(1).to_pylist() for table in plugin.tables(reply, "the latency chart")]


def duckdb_seconds(root: Path, view: View, ours: list[list[float]]) -> float:
    """Stops the run unless DuckDB finds the same numbers."""
    files = [str(path) for path in root.glob("*/seg_*.parquet")]
    parameters = {"files": files, "job": JOB, "start": view.start, "end": view.end, "step": view.step}
    with duckdb.connect() as database:
        started = time.perf_counter()
        rows = database.execute(QUANTILES, parameters).fetchall()
        seconds = time.perf_counter() - started
    theirs = [value for quantiles, mean in rows for value in [mean, *quantiles]]
    if not all(math.isclose(a, b) for a, b in zip(theirs, itertools.chain(*zip(*ours, strict=True)), strict=True)):
        raise SystemExit("DuckDB and the plugin disagree on the quantiles of requests")
    return seconds
