"""Measures how a query's bytes, CPU time and memory are split over 1, 2 and 4 workers.

It needs Linux, prints Markdown tables, and stops if an answer differs from the one without workers.
"""

import argparse
import json
import math
import os
import platform
import secrets
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import binary_option
from stores import HOUR_MS, Store, simulated_store

# Of so many runs, the one with the median CPU time is shown.
RUNS = 9

QUANTILES = ["--query", json.dumps({"metric": "time_to_first_token_seconds"})]

# Each query, and how many of the store's hours it covers.
QUERIES = [
    ("Rate of a counter", ["--query", json.dumps({"metric": "generation_tokens_total"})], 24),
    ("Quantiles of a histogram", QUANTILES, 6),
    ("Quantiles of a histogram", QUANTILES, 24),
    ("SQL over every row", ["SELECT name, SUM(value) AS value FROM telemetry_v1 GROUP BY 1 ORDER BY 1"], 24),
]


@dataclass(frozen=True)
class Cost:
    """Of one process, from its start to its end."""

    read_mib: float
    sent_mib: float
    cpu_seconds: float
    peak_mib: float


def counters() -> dict[str, int]:
    lines = Path("/proc/self/io").read_text().splitlines()
    return {name: int(count) for name, count in (line.split(": ") for line in lines)}


def reap(process: subprocess.Popen[str]) -> Cost:
    """Linux adds a child's counters to its parent's. Sockets are read with `recv`, so `rchar` is files alone."""
    before = counters()
    _, status, usage = os.wait4(process.pid, 0)
    after = counters()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{process.args!r} failed")
    read, sent = ((after[name] - before[name]) / 2**20 for name in ["rchar", "wchar"])
    return Cost(read, sent, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10)


def measure(binary: Path, store: Store, query: list[str], count: int) -> tuple[list[float], Cost, list[Cost]]:
    """The answer's values, the command's cost, and that of each of `count` new workers."""
    with ExitStack() as cleanup:
        line = [str(binary), "worker", "--listen", "127.0.0.1:0", "--memory-mib", "8192"]
        workers = [subprocess.Popen(line, stderr=subprocess.PIPE, text=True) for _ in range(count)]
        for worker in workers:
            cleanup.callback(worker.kill)
        addresses = [worker.stderr.readline().split()[-1] for worker in workers if worker.stderr]
        flags = ["--source", str(store.root), f"--from={store.start}", "--step=5m"]
        flags += ["--workers", ",".join(addresses)] if workers else []
        answer = cleanup.enter_context(tempfile.TemporaryFile())
        line = [str(binary), "query", "--format=json", *flags, *query]
        own = reap(subprocess.Popen(line, stdout=answer, text=True))
        for worker in workers:
            worker.terminate()
        answer.seek(0)
        return [row["value"] or 0 for row in json.load(answer)], own, [reap(worker) for worker in workers]


def all_cpu_seconds(own: Cost, workers: list[Cost]) -> float:
    return own.cpu_seconds + sum(worker.cpu_seconds for worker in workers)


def median_run(binary: Path, store: Store, query: list[str], count: int) -> tuple[list[float], Cost, list[Cost]]:
    runs = [measure(binary, store, query, count) for _ in range(RUNS)]
    return sorted(runs, key=lambda run: all_cpu_seconds(run[1], run[2]))[RUNS // 2]


def table_row(own: Cost, workers: list[Cost], local: Cost) -> str:
    def each(field: str, digits: int) -> str:
        return ", ".join(f"{getattr(cost, field):,.{digits}f}" for cost in workers or [own])

    total = all_cpu_seconds(own, workers)
    cells = [str(len(workers) or "none"), each("read_mib", 1), each("cpu_seconds", 2), each("peak_mib", 0)]
    cells += [f"{sum(worker.sent_mib for worker in workers):,.1f}", f"{own.cpu_seconds:.2f}", f"{total:.2f}"]
    cells.append(f"{total / local.cpu_seconds:.1f}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    binary_option.add_option(parser)
    chosen = parser.parse_args()
    binary_option.require(parser, chosen.binary)
    binary = chosen.binary.resolve()
    cache = Path(os.environ.get("FINELOG_CACHE", Path.home() / ".cache/finelog")) / "bench"
    store = simulated_store(binary, cache, hours=24)
    os.environ["FINELOG_WORKER_TOKEN"] = secrets.token_hex()

    print(f"{store.describe()}, on {len(os.sched_getaffinity(0))} cores ({platform.machine()}).")
    for name, asked, hours in QUERIES:
        query = [f"--to={store.start + hours * HOUR_MS}", *asked]
        print(f"\n{name}, over {hours} hours:\n")
        each = "MiB read, each | CPU s, each | Peak MiB, each"
        print(f"| Workers | {each} | MiB sent | Command's CPU s | All CPU s | Times the local |")
        print("|---|---|---|---|--:|--:|--:|--:|")
        expected, local, _ = median_run(binary, store, query, 0)
        print(table_row(local, [], local), flush=True)
        for count in [1, 2, 4]:
            values, own, workers = median_run(binary, store, query, count)
            if len(values) != len(expected) or not all(map(math.isclose, values, expected)):
                raise SystemExit(f"{count} workers gave another answer")
            print(table_row(own, workers, local), flush=True)


if __name__ == "__main__":
    main()
