"""The chart "Batch Size by Batch ID" on millions of scheduler steps, beside DuckDB finding only the peaks."""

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
from stores import START_MS

STEPS_PER_SECOND = 50
CHART = {"queryType": "chart", "chart": "batch_size", "filters": [{"key": "job_id", "value": JOB}]}

# By batch ID, the most requests in decode and in prefill.
Peaks = dict[int, tuple[int, int]]

# The log has one engine that never restarts, so a step's index is its batch ID.
PEAKS = """
SELECT CAST(numbers[1] AS BIGINT) // $width * $width, MAX(CAST(numbers[2] AS BIGINT)), MAX(CAST(numbers[3] AS BIGINT))
FROM (
    SELECT json_extract_string(body_json, ['index', 'decode_requests', 'prefill_requests']) AS numbers
    FROM read_parquet($files)
    WHERE name = 'iteration' AND job_id = $job AND timestamp_ms >= $start AND timestamp_ms < $end)
GROUP BY 1"""


def whole(steps: int) -> View:
    return View(START_MS, START_MS + steps * 1000 // STEPS_PER_SECOND, 1000)


def store(binary: Path, cache: Path, steps: int) -> Path:
    """The store that `import` makes of a log with so many steps."""
    root = cache / "stores" / f"{steps}-steps"
    if not root.exists():
        print(f"writing the store {root.name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            log, draft = Path(scratch, "serve.log"), Path(scratch, "store")
            _write_log(log, steps)
            dated = f"{log}@{whole(steps).end}"
            subprocess.run(
                [binary, "import", "--to", draft, "--job", JOB, dated],
                env={"TZ": "UTC"},
                check=True,
                capture_output=True,
            )
            root.parent.mkdir(exist_ok=True)
            shutil.move(draft, root)
    return root


def _write_log(path: Path, steps: int) -> None:
    chance = random.Random(0)
    with path.open("w") as log:
        for index in range(steps):
            if index % STEPS_PER_SECOND == 0:
                clock = time.strftime("%m-%d %H:%M:%S", time.gmtime(START_MS // 1000 + index // STEPS_PER_SECOND))
            prefills, decodes = int(chance.expovariate(2)), int(abs(chance.gauss(60, 15)))
            log.write(
                f"(EngineCore pid=9) INFO {clock} [core.py:460] Iteration({index}): {prefills} context requests, "
                f"{prefills * chance.randrange(100, 900)} context tokens, {decodes} generation requests, "
                f"{decodes} generation tokens, iteration elapsed time: {chance.uniform(15, 25):.2f} ms\n"
            )


def draw(plugin: Plugin, view: View) -> tuple[float, Peaks]:
    started = time.perf_counter()
    reply = plugin.send([CHART], view)
    seconds = time.perf_counter() - started
    (table,) = plugin.tables(reply, "the batch chart")
    batch_ids, decodes, prefills = (column.to_pylist() for column in table.columns)
    return seconds, dict(zip(batch_ids, zip(decodes, prefills, strict=True), strict=True))


def duckdb_seconds(root: Path, view: View, ours: Peaks) -> float:
    """Stops the run unless DuckDB finds the same peaks."""
    files = [str(path) for path in root.glob("*/seg_*.parquet")]
    parameters = {"files": files, "job": JOB, "start": view.start, "end": view.end, "width": sorted(ours)[1]}
    with duckdb.connect() as database:
        started = time.perf_counter()
        rows = database.execute(PEAKS, parameters).fetchall()
        seconds = time.perf_counter() - started
    if {batch_id: (decodes, prefills) for batch_id, decodes, prefills in rows} != ours:
        raise SystemExit("DuckDB and the plugin disagree on the peaks of the batch chart")
    return seconds
