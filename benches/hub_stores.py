"""A month of a hub: 2,000 serves of an hour each, in many small files and in a few compacted ones."""

import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

from stores import DAY_MS, HOUR_MS, START_MS

DAYS, JOBS, FILES_PER_JOB, SCRAPES_PER_FILE = 30, 2000, 10, 2
END_MS = START_MS + DAYS * DAY_MS
FILE_MS = HOUR_MS // FILES_PER_JOB
SCRAPE_MS = FILE_MS // SCRAPES_PER_FILE
# The serve whose hour is measured.
ONE_JOB = 1000

TABLE = "telemetry_v1.vllm"
ENCODING = {"compression": "zstd", "row_group_size": 131_072, "data_page_version": "1.0", "write_page_index": True}
ORDER = [(column, "ascending") for column in ("job_id", "name", "timestamp_ms", "seq")]

GAUGES = {"num_requests_running": 64, "num_requests_waiting": 8, "kv_cache_usage_perc": 1}
# What one request adds to each.
COUNTERS = {"request_success_total": 1, "prompt_tokens_total": 900, "generation_tokens_total": 250}
# The bucket around which each histogram's observations fall.
HISTOGRAMS = {"time_to_first_token_seconds": 7, "e2e_request_latency_seconds": 15, "inter_token_latency_seconds": 3}
BOUNDS = [round(0.005 * 1.6**power, 3) for power in range(22)]


@dataclass(frozen=True)
class Hub:
    """The roots of three stores. `hour` has only the files of `ONE_JOB`."""

    small: Path
    compacted: Path
    hour: Path


@dataclass(frozen=True)
class Flush:
    """What one small file holds."""

    time: int
    job: int
    rows: pa.Table


def job_name(job: int) -> str:
    return f"/hub/job-{job:04}"


def job_start(job: int) -> int:
    return START_MS + job * (END_MS - START_MS - HOUR_MS) // JOBS // FILE_MS * FILE_MS


def stores(cache: Path) -> Hub:
    directory = cache / "stores" / f"hub-{JOBS}-jobs"
    if not directory.exists():
        print(f"writing the store {directory.name}", file=sys.stderr)
        draft = directory.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        _write(_roots(draft))
        shutil.move(draft, directory)
    return _roots(directory)


def _roots(directory: Path) -> Hub:
    return Hub(directory / "small", directory / "compacted", directory / "hour")


def _write(hub: Hub) -> None:
    def write(root: Path, level: int, first_seq: int, rows: pa.Table) -> None:
        (root / TABLE).mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, root / TABLE / f"seg_L{level}_{first_seq:019}.parquet", **ENCODING)

    flushes = sorted((flush for job in range(JOBS) for flush in _flushes(job)), key=lambda flush: flush.time)
    seq = 1
    for _, of_day in groupby(flushes, lambda flush: (flush.time - START_MS) // DAY_MS):
        first_seq, day = seq, []
        for flush in of_day:
            rows = flush.rows.add_column(0, "seq", pa.array(range(seq, seq + len(flush.rows)), pa.int64()))
            for root in [hub.small, hub.hour] if flush.job == ONE_JOB else [hub.small]:
                write(root, 0, seq, rows)
            day.append(rows)
            seq += len(rows)
        write(hub.compacted, 2, first_seq, pa.concat_tables(day).sort_by(ORDER))


def _flushes(job: int) -> Iterator[Flush]:
    series, scrapes = _series(job), _scrapes(Random(job))
    identity = {
        "service": "vllm",
        "job_id": job_name(job),
        "kind": "gauge",
        "resource_attributes_json": json.dumps({"job_id": job_name(job), "task_id": f"{job_name(job)}/0"}),
        "cluster": ("east", "west", "north")[job % 3],
    }
    labels = pa.table(
        {column: [value] * len(series) * SCRAPES_PER_FILE for column, value in identity.items()}
        | {"name": [name for name, _ in series] * SCRAPES_PER_FILE}
        | {"attributes_json": [json.dumps(attributes) for _, attributes in series] * SCRAPES_PER_FILE}
    )
    for start in range(job_start(job), job_start(job) + HOUR_MS, FILE_MS):
        times = range(start, start + FILE_MS, SCRAPE_MS)
        rows = labels.add_column(0, "timestamp_ms", pa.array([time for time in times for _ in series], pa.int64()))
        values = pa.array([value for _ in times for value in next(scrapes)], pa.float64())
        yield Flush(start, job, rows.append_column("value", values))


def _series(job: int) -> list[tuple[str, dict[str, str]]]:
    """Each series' name and attributes, in the order of a scrape's values."""
    own = {"engine": "0", "model_name": f"model-{job % 5}"}
    counter, histogram = (
        own | {"source_kind": kind, "source_temporality": "cumulative_snapshot"} for kind in ("counter", "histogram")
    )
    series = [(name, own) for name in GAUGES] + [(name, counter) for name in COUNTERS]
    for family in HISTOGRAMS:
        series += [(f"{family}_bucket", histogram | {"le": bound}) for bound in [*map(str, BOUNDS), "+Inf"]]
        series += [(f"{family}_count", histogram), (f"{family}_sum", histogram)]
    return series


def _scrapes(random: Random) -> Iterator[list[float]]:
    """The values of each scrape of one serve."""
    requests, counts = 0, {family: [0] * (len(BOUNDS) + 1) for family in HISTOGRAMS}
    while True:
        values = [random.randrange(most) if most > 1 else round(random.random(), 3) for most in GAUGES.values()]
        values += [requests * each for each in COUNTERS.values()]
        for own in counts.values():
            total = sum(count * bound * 0.8 for count, bound in zip(own, BOUNDS, strict=False))
            values += [*accumulate(own), requests, total]
        yield values
        ended = [random.randrange(1, most) for most in (20, 120, 300, 120, 20)]
        requests += sum(ended)
        for family, middle in HISTOGRAMS.items():
            for bucket, count in enumerate(ended, middle - 2):
                counts[family][bucket] += count
