"""One job's last lines and its volume in the log of 500 jobs, and DuckDB finding the same."""

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq

from page import View
from plugin import Plugin
from stores import DAY_MS, START_MS

LINES, JOBS, TASKS, FILES, SHOWN = 20_000_000, 500, 2, 10, 1000
# As Finelog's server writes its log, which it does not cut into the small groups of its telemetry.
ENCODING = {"compression": "zstd", "row_group_size": 1 << 20, "data_page_version": "1.0", "write_page_index": True}
WHOLE = View(START_MS, START_MS + DAY_MS, 900_000)

# All the jobs run all day, so that time rules out none of them.
MAKE = f"""
SELECT seq, printf('/user/job-%03d/%d:0', task // {TASKS}, task % {TASKS}) AS key, 'stderr' AS source,
    printf('(EngineCore pid=%d) %s %s [loggers.py:199] Engine 000: Iteration(%d): %d context requests, '
        || '%d context tokens, %d generation requests, iteration elapsed time: %.2f ms',
        1000 + task, CASE WHEN chance % 200 = 0 THEN 'WARNING' ELSE 'INFO' END,
        strftime(epoch_ms(ms), '%m-%d %H:%M:%S'), seq // {JOBS * TASKS},
        chance % 3, chance % 2048, chance % 61, chance % 9973 / 100) AS data,
    ms AS epoch_ms, CAST(2 AS INTEGER) AS level
FROM (
    SELECT seq, seq % {JOBS * TASKS} AS task, CAST(hash(seq) >> 8 AS BIGINT) AS chance,
        {START_MS} + (seq - 1) * 86400000 // {LINES} AS ms
    FROM range($first, $end) AS lines(seq))
ORDER BY key, seq"""

OF_JOB = """FROM read_parquet($files)
WHERE key >= $job || '/' AND key < $job || '0' AND epoch_ms >= $start AND epoch_ms < $end"""
LAST_LINES = f"SELECT data {OF_JOB} ORDER BY epoch_ms DESC, seq DESC LIMIT {SHOWN}"
VOLUME = rf"""
SELECT lower(regexp_extract(data, '^\(.*?\) ([A-Z]+) ', 1)), epoch_ms // {WHOLE.step}, COUNT(*) {OF_JOB}
GROUP BY 1, 2 ORDER BY 1, 2"""


@dataclass(frozen=True)
class Shown:
    seconds: float
    lines: list[str]
    counts: list[float]


def store(cache: Path) -> Path:
    """Compacted as Finelog compacts its log: each file is a stretch of arrivals, sorted by key."""
    root = cache / "stores" / f"{LINES}-lines"
    if not root.exists():
        print(f"writing the store {root.name}", file=sys.stderr)
        draft = root.with_suffix(".draft")
        (draft / "log").mkdir(parents=True, exist_ok=True)
        for first in range(1, LINES, LINES // FILES):
            lines = duckdb.sql(MAKE, params={"first": first, "end": first + LINES // FILES})
            assert lines is not None
            path = draft / "log" / f"seg_L2_{first:019}.parquet"
            pq.write_table(lines.to_arrow_table(), path, **ENCODING)
        shutil.move(draft, root)
    return root


def job(nth: int) -> str:
    return f"/user/job-{nth * 37 % JOBS:03}"


def show(plugin: Plugin, name: str) -> Shown:
    """Both queries at once, as Explore sends them."""
    query = {"queryType": "logs", "limit": SHOWN, "filters": [{"key": "job_id", "value": name}]}
    with ThreadPoolExecutor(2) as browser:
        started = time.perf_counter()
        replies = list(browser.map(lambda own: plugin.send([own], WHOLE), [query, {**query, "volume": True}]))
        seconds = time.perf_counter() - started
    (lines,), levels = (plugin.tables(reply, "the log") for reply in replies)
    counts = [count for own in levels for count in own.column(1).to_pylist()]
    # DuckDB gives no row for a step without lines.
    return Shown(seconds, lines["body"].to_pylist(), [count for count in counts if count])


class DuckDb:
    def __init__(self, root: Path) -> None:
        self._files = [str(path) for path in root.glob("log/seg_*.parquet")]
        self._database = duckdb.connect()
        self._database.execute("SET GLOBAL parquet_metadata_cache = true")

    def seconds(self, name: str, ours: Shown) -> float:
        """Stops the run unless DuckDB finds the same lines and counts."""

        def ask(sql: str) -> list[Any]:
            parameters = {"files": self._files, "job": name, "start": WHOLE.start, "end": WHOLE.end}
            with self._database.cursor() as cursor:
                return [row[-1] for row in cursor.execute(sql, parameters).fetchall()]

        with ThreadPoolExecutor(2) as browser:
            started = time.perf_counter()
            answers = list(browser.map(ask, [LAST_LINES, VOLUME]))
            seconds = time.perf_counter() - started
        if answers != [ours.lines, ours.counts] or len(ours.lines) != SHOWN:
            raise SystemExit(f"DuckDB and the plugin disagree on the log of {name}")
        return seconds
