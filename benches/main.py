"""Measures the Serve dashboard and a six-panel page over gRPC, and that page as PromQL, beside other engines.

It needs Linux, prints a Markdown table, and stops if the engines' answers differ.
"""

import argparse
import os
import platform
import shutil
from pathlib import Path

import binary_option
import victoria
from duck import DuckDb
from measuring import Benchmark
from plugin import Program
from report import table_head, table_row
from scenarios import SCENARIOS

RIVALS = ["duckdb", "victoria", "prometheus"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--against", choices=[*RIVALS, "nothing"], help="one other engine, or none (default: all)")
    parser.add_argument("--runs", type=int, default=5, help="new plugin processes for each figure (default: 5)")
    parser.add_argument("--hours", type=int, default=24, help='the length of a "day", at least 2 (default: 24)')
    parser.add_argument("--rebuild", action="store_true", help="write the stores again, after the simulator changed")
    binary_option.add_option(parser)
    parser.add_argument("--baseline", type=Path, metavar="BINARY", help="another build, to measure beside the plugin")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    if unknown := set(chosen.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario is named {min(unknown)}: choose from {', '.join(SCENARIOS)}")
    if chosen.runs < 1 or chosen.hours < 2:
        parser.error("--runs must be at least 1, and --hours at least 2")
    binary_option.require(parser, chosen.binary)
    if chosen.baseline and not chosen.baseline.is_file():
        parser.error(f"the baseline {chosen.baseline} is missing")
    return chosen


def main() -> None:
    chosen = arguments()
    if chosen.rebuild:
        shutil.rmtree(chosen.cache / "stores", ignore_errors=True)
    rivals = [rival for rival in RIVALS if chosen.against in (None, rival)]
    plugin = Program("the plugin", chosen.binary.resolve())
    baseline = Program("the baseline", chosen.baseline.resolve()) if chosen.baseline else None
    benchmark = Benchmark(plugin, baseline, chosen.cache, chosen.hours, chosen.runs, rivals)
    cores = len(os.sched_getaffinity(0))
    versions = f"DuckDB {DuckDb.version}, VictoriaMetrics {victoria.VERSION} and Prometheus 3"
    print(f"Medians on {cores} cores ({platform.machine()}), with {versions}. A day is {chosen.hours} hours.\n")
    print(table_head(baseline is not None), flush=True)
    for name in chosen.scenarios or SCENARIOS:
        for figure in SCENARIOS[name](benchmark):
            print(table_row(figure, baseline is not None), flush=True)


if __name__ == "__main__":
    main()
