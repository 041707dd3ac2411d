"""What is measured, and the target that each figure is held to."""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import dashboard
import dashboard_promql
import hub
import hub_stores
import logs
import prometheus
import promql_page
import requests_chart
import steps
import victoria
from browser import Browser
from measuring import STEP_MS, Benchmark, Visit, first_seconds, in_turn, unseen_seconds, unseen_views, whole
from page import CONNECTIONS, View, check_agreement
from plugin import CACHE_MIB, Plugin, Program, launched
from report import Figure, Measured
from stores import HOUR_MS, LATE_SEGMENTS

MEMORY_MIB = 300
STEPS_MEMORY_MIB = 400
# The default of the setting memoryMiB.
QUERY_MEMORY_MIB = 1024
TIMEOUT_SECONDS = 1
LATER_HUB_LOADS = 3
# How long a query may go on after its timeout.
OVERRUN_SECONDS = 1

SLOW_QUERIES: dict[str, Mapping[str, object]] = {
    "A cross join": {
        "queryType": "sql",
        "rawSql": "SELECT MAX(a.value * b.value) FROM telemetry_v1 a, range(1000000000) b",
    },
    "SQL over every delta": {"queryType": "sql", "rawSql": "SELECT name, SUM(delta) FROM telemetry_deltas GROUP BY 1"},
    "A gauge": {"queryType": "metric", "metric": "num_requests_running", "function": "max", "groupBy": ["replica"]},
    "A diagnosis": {"queryType": "diagnose"},
}


def serve(benchmark: Benchmark) -> Iterator[Figure]:
    """The baseline is left out, since its own dashboard asks other queries."""
    day = whole(benchmark.day)
    # Each range is one that the process has not seen, and gives every panel another step.
    views = [day, *(View(day.start + nth * 61_000, day.end - nth * 43_000, day.step) for nth in range(1, 8))]
    rival, duckdb, peak_mib = "DuckDB, six panels", benchmark.day_duckdb_seconds, 0.0
    for title, all_marks in [("Serve with every mark switched on", True), ("Serve dashboard", False)]:
        visits = []
        with ThreadPoolExecutor(CONNECTIONS) as browser:
            for _ in range(1 + benchmark.runs):
                with launched(benchmark.plugin, benchmark.day.root) as plugin:
                    visits.append([dashboard.load(plugin, view, browser, dashboard.parts(all_marks)) for view in views])
                    peak_mib = max(peak_mib, plugin.peak_mib())
        first = Measured(median(visit[0].seconds for visit in visits[1:]))
        unseen = Measured(median(median(load.seconds for load in visit[1:]) for visit in visits[1:]))
        yield Figure(f"{title}, first load ({benchmark.day.describe()})", first, "s", rival, duckdb, faster=4)
        yield Figure(f"{title}, unseen range", unseen, "s", rival, duckdb, faster=25)
    if "victoria" in benchmark.rivals:
        with victoria.serving(victoria.program(benchmark.cache), benchmark.day) as server:
            theirs = [dashboard_promql.load(server, view) for view in views * (1 + benchmark.runs)][len(views) :]
        for their_load, ours in zip(theirs, visits[-1], strict=False):
            if abs(their_load.generated_tokens / ours.generated_tokens - 1) > 0.001:
                raise SystemExit(f"VictoriaMetrics and the plugin disagree: {their_load} and {ours}")
        rival = "VictoriaMetrics, no result cache"
        yield Figure("Serve dashboard, unseen range", unseen, "s", rival, median(load.seconds for load in theirs))
    yield Figure("Serve dashboard, peak resident memory", Measured(peak_mib), "MiB")


def batch_chart(benchmark: Benchmark) -> Iterator[Figure]:
    root, view = steps.store(benchmark.plugin.binary, benchmark.cache, 1_000_000), steps.whole(1_000_000)
    firsts, others, theirs = [], [], []
    for _ in range(1 + benchmark.runs):
        with launched(benchmark.plugin, root) as plugin:
            seconds, peaks = steps.draw(plugin, view)
            firsts.append(seconds)
            others += [steps.draw(plugin, view.moved(nth * 7000))[0] for nth in range(1, 6)]
        if "duckdb" in benchmark.rivals:
            theirs.append(steps.duckdb_seconds(root, view, peaks))
    first, rival, duckdb = median(firsts[1:]), "DuckDB, peaks only", median(theirs[1:]) if theirs else None
    yield Figure("Batch chart, a million steps, first load", Measured(first), "s", rival, duckdb, faster=1)
    yield Figure("Batch chart, a million steps, another range", Measured(median(others)), "s", rival, duckdb, faster=10)
    with launched(benchmark.plugin, steps.store(benchmark.plugin.binary, benchmark.cache, 4_000_000)) as plugin:
        seconds, _ = steps.draw(plugin, steps.whole(4_000_000))
        peak = Measured(plugin.peak_mib())
    yield Figure("Batch chart, four million steps, first load", Measured(seconds))
    yield Figure(
        "Batch chart, four million steps, peak resident memory", peak, "MiB", "limit", STEPS_MEMORY_MIB, at_most=1
    )


def exact_chart(benchmark: Benchmark) -> Iterator[Figure]:
    root, view = requests_chart.store(benchmark.plugin.binary, benchmark.cache), requests_chart.WHOLE
    firsts, others, theirs, peak_mib = [], [], [], 0.0
    for _ in range(1 + benchmark.runs):
        with launched(benchmark.plugin, root) as plugin:
            seconds, lines = requests_chart.draw(plugin, view)
            firsts.append(seconds)
            others += [requests_chart.draw(plugin, view.moved(nth * 7000))[0] for nth in range(1, 6)]
            peak_mib = max(peak_mib, plugin.peak_mib())
        if "duckdb" in benchmark.rivals:
            theirs.append(requests_chart.duckdb_seconds(root, view, lines))
    title, duckdb = "Exact latency chart, a million requests", median(theirs[1:]) if theirs else None
    yield Figure(f"{title}, first load", Measured(median(firsts[1:])), "s", "DuckDB", duckdb, faster=1)
    yield Figure(f"{title}, another range", Measured(median(others)), "s", "DuckDB", duckdb, faster=10)
    yield Figure(f"{title}, peak resident memory", Measured(peak_mib), "MiB")


def log_of_a_job(benchmark: Benchmark) -> Iterator[Figure]:
    root, ours, theirs, peak_mib = logs.store(benchmark.cache), [], [], 0.0
    for turn in range(1 + benchmark.runs):
        jobs = [logs.job(6 * turn + nth) for nth in range(6)]
        with launched(benchmark.plugin, root) as plugin:
            shown = [logs.show(plugin, job) for job in jobs]
            peak_mib = max(peak_mib, plugin.peak_mib())
        ours.append([own.seconds for own in shown])
        if "duckdb" in benchmark.rivals:
            theirs.append(list(map(logs.DuckDb(root).seconds, jobs, shown)))
    for what, part in [("first load", slice(1)), ("another job", slice(1, None))]:
        own, rival = (median(median(visit[part]) for visit in side[1:]) if side else None for side in [ours, theirs])
        yield Figure(f"A job's last lines and volume, {what}", Measured(own or 0), "s", "DuckDB", rival, faster=3)
    yield Figure("A job's log, peak resident memory", Measured(peak_mib), "MiB", "limit", QUERY_MEMORY_MIB, at_most=1)


def page(benchmark: Benchmark) -> Iterator[Figure]:
    session, duckdb = benchmark.day_session, benchmark.day_duckdb_seconds
    yield Figure("Six panels, first load", session.first_seconds, "s", "DuckDB", duckdb, faster=12)
    yield Figure("Six panels, unseen range and step", session.unseen_seconds, "s", "DuckDB", duckdb, faster=50)
    yield Figure("Six panels, peak resident memory", session.peak_mib, "MiB", "limit", MEMORY_MIB, at_most=1)
    if "victoria" in benchmark.rivals:
        with victoria.serving(victoria.program(benchmark.cache), benchmark.day) as server:
            for view, ours in session.loads.items():
                check_agreement("VictoriaMetrics", server.load(view, cached=False), ours)
            theirs = median(server.load(view, cached=False).seconds for view in list(session.loads) * benchmark.runs)
        yield Figure(
            "Six panels, unseen range and step", session.unseen_seconds, "s", "VictoriaMetrics, no result cache", theirs
        )


def promql(benchmark: Benchmark) -> Iterator[Figure]:
    """The baseline is left out, since it may have no `serve`."""
    day, rivals = benchmark.day, dict[Browser, promql_page.Rival]()
    with ExitStack() as running:
        if "victoria" in benchmark.rivals:
            server: Browser = running.enter_context(victoria.serving(victoria.program(benchmark.cache), day))
            rivals[server] = promql_page.VICTORIA
        if "prometheus" in benchmark.rivals:
            rivals[running.enter_context(prometheus.serving(day))] = promql_page.PROMETHEUS
        ours: list[Visit] = []
        theirs: dict[Browser, list[Visit]] = {server: [] for server in rivals}
        for turn in range(1 + benchmark.runs):
            # The other servers keep running, so each turn has ranges of its own.
            view = View(day.start + turn * 2 * STEP_MS, day.end, STEP_MS)
            with promql_page.serving(benchmark.plugin, day.root) as own:
                for server, visits in in_turn([(own, ours), *theirs.items()], turn):
                    visits.append(Visit([promql_page.load(server, each) for each in [view, *unseen_views(view)]]))
                for server, rival in rivals.items():
                    for their_load, our_load in zip(theirs[server][-1].loads, ours[-1].loads, strict=True):
                        alike = promql_page.load(own, our_load.view, rival.reach_ms) if rival.reach_ms else our_load
                        check_agreement(server.name, their_load, alike, rival.tolerance)
    what, unseen = "Six panels as PromQL over HTTP", Measured(unseen_seconds(ours))
    yield Figure(f"{what}, first load", Measured(first_seconds(ours)))
    for server, rival in rivals.items():
        seconds = unseen_seconds(theirs[server])
        yield Figure(f"{what}, unseen range and step", unseen, "s", rival.title, seconds, rival.faster)
    if not rivals:
        yield Figure(f"{what}, unseen range and step", unseen)
    client = median(load.client_seconds for visit in ours for load in visit.loads)
    yield Figure(f"{what}, the client's own CPU time in a load", Measured(client))


def refresh(benchmark: Benchmark) -> Iterator[Figure]:
    refreshes = benchmark.refreshes()
    what, loads = f"Refresh after a new segment ({LATE_SEGMENTS} in turn)", refreshes[0]
    ours = Measured(*(median(load.seconds for load in own) for own in refreshes))
    if "victoria" not in benchmark.rivals:
        yield Figure(what, ours)
        return
    with victoria.serving(victoria.program(benchmark.cache), benchmark.day) as server:
        for cached, rival in [(False, "VictoriaMetrics, no result cache"), (True, "VictoriaMetrics, result cache")]:
            server.forget_results()
            server.load(whole(benchmark.day), cached)
            theirs = [server.load(load.view, cached) for load in loads]
            check_agreement("VictoriaMetrics", theirs[-1], loads[-1])
            yield Figure(what, ours, "s", rival, median(load.seconds for load in theirs))


def ten_days(benchmark: Benchmark) -> Iterator[Figure]:
    store = benchmark.store(days=10)
    session = benchmark.session(store, whole(store, 10 * STEP_MS))
    one_day = benchmark.day_session.first_seconds.plugin
    yield Figure(
        f"Ten days, first load ({store.describe()})", session.first_seconds, "s", "one day", one_day, at_most=12
    )
    yield Figure("Ten days, unseen range and step", session.unseen_seconds)
    limit = f"{CACHE_MIB} MiB cache + {MEMORY_MIB} MiB"
    yield Figure("Ten days, peak resident memory", session.peak_mib, "MiB", limit, CACHE_MIB + MEMORY_MIB, at_most=1)


def one_hour(benchmark: Benchmark) -> Iterator[Figure]:
    # Both stores begin with the same day, so they have this hour in common.
    view = View(benchmark.day.end - HOUR_MS * 3 // 2, benchmark.day.end - HOUR_MS // 2, STEP_MS)
    small = benchmark.session(benchmark.day, view)
    large = benchmark.session(benchmark.store(days=10), view)
    rival = "the hour of one day"
    for what, measured, of_one_day in [
        ("first load", large.first_seconds, small.first_seconds),
        ("unseen step", large.unseen_seconds, small.unseen_seconds),
    ]:
        yield Figure(f"An hour of ten days, {what}", measured, "s", rival, of_one_day.plugin, at_most=1.5)


def disk_cache(benchmark: Benchmark) -> Iterator[Figure]:
    """The first visit, which is never counted, fills the cache."""
    day, duckdb = benchmark.day, benchmark.day_duckdb_seconds
    with benchmark.with_disk_cache() as program:
        without, cached = benchmark.visits([benchmark.plugin, program], day, [whole(day)])
    what, first = "Six panels, first load with the disk cache filled", Measured(first_seconds(cached))
    yield Figure(what, first, "s", "DuckDB", duckdb, faster=50)
    yield Figure(what, first, "s", "no disk cache", first_seconds(without))
    filling = Measured(cached[0].loads[0].seconds)
    yield Figure(
        "Six panels, the load that fills the disk cache", filling, "s", "no disk cache", first_seconds(without)
    )


def hub_pages(benchmark: Benchmark) -> Iterator[Figure]:
    """The baseline is left out, since it may not open Fleet in time."""
    stores = hub_stores.stores(benchmark.cache)

    def compare(program: Program, load: Callable[[Plugin, int], hub.Drawn], other: Path) -> list[list[float]]:
        """The seconds of a first load and of a later one, each for the small files and for the `other` store."""
        seconds: dict[Path, list[list[float]]] = {stores.small: [], other: []}
        for turn in range(1 + benchmark.runs):
            firsts = []
            for root in in_turn(list(seconds), turn):
                with launched(program, root) as plugin:
                    first, *later = [load(plugin, nth) for nth in range(1 + LATER_HUB_LOADS)]
                firsts.append(first)
                seconds[root].append([first.seconds, median(drawn.seconds for drawn in later)])
            hub.check_same(*firsts)
        return [[median(visit[load] for visit in visits[1:]) for visits in seconds.values()] for load in range(2)]

    for title, load, other, rival, at_most in [
        ("Fleet over 30 days", hub.fleet, stores.compacted, "30 compacted files", 3),
        ("An hour of one serve", hub.hour, stores.hour, "a store of that hour", 2),
    ]:
        with benchmark.with_disk_cache() as cached:
            for program, how in [(benchmark.plugin, ""), (cached, ", disk cache filled")]:
                for when, (ours, theirs) in zip(["first", "later"], compare(program, load, other), strict=True):
                    what = f"{title} in 20,000 files, {when} load{how}"
                    yield Figure(what, Measured(ours), "s", rival, theirs, at_most=at_most)


def variant(title: str, layout: str = "compacted", other_jobs: int = 0) -> Callable[[Benchmark], Iterator[Figure]]:
    def measure(benchmark: Benchmark) -> Iterator[Figure]:
        store = benchmark.store(layout=layout, other_jobs=other_jobs)
        session = benchmark.session(store, whole(store))
        duckdb = benchmark.duckdb_seconds(store, session)
        yield Figure(
            f"{title}, first load ({store.describe()})", session.first_seconds, "s", "DuckDB", duckdb, faster=5
        )
        yield Figure(f"{title}, unseen range and step", session.unseen_seconds, "s", "DuckDB", duckdb, faster=5)

    return measure


def page_decoder(benchmark: Benchmark) -> Iterator[Figure]:
    """What the plugin's own decoder of Parquet pages gains over Arrow's reader."""
    without = Program("the plugin without its page decoder", benchmark.plugin.binary, {"GF_PLUGIN_PAGE_DECODER": "off"})
    for layout in ["compacted", "uncompacted", "time-sorted"]:
        store = benchmark.store(layout=layout)
        ours, arrows = map(first_seconds, benchmark.visits([benchmark.plugin, without], store, [whole(store)]))
        yield Figure(f"Page decoder, first load, {layout}", Measured(ours), "s", "Arrow's reader alone", arrows)


def timeouts(benchmark: Benchmark) -> Iterator[Figure]:
    """How long a query over ten days goes on after its deadline, in a new process. A bound is about the worst run."""
    store = benchmark.store(days=10)
    program = replace(benchmark.plugin, settings={"timeoutSeconds": TIMEOUT_SECONDS})
    for title, saved in SLOW_QUERIES.items():
        replied, idle = [], []
        for _ in range(benchmark.runs):
            with launched(program, store.root) as plugin:
                seconds, error = plugin.ask(saved, whole(store))
                if error and "limit of" not in error:
                    raise SystemExit(f"{title} failed: {error}")
                # An answer that comes after the deadline counts too, because the timeout failed to stop its query.
                if seconds > TIMEOUT_SECONDS:
                    replied.append(seconds - TIMEOUT_SECONDS)
                    idle.append(replied[-1] + plugin.seconds_until_idle())
        if not replied:
            print(f"{title} ends before its timeout of {TIMEOUT_SECONDS} s, and is left out", file=sys.stderr)
            continue
        for event, delays in [("reply", replied), ("idle CPU", idle)]:
            what = f"{title}, from its deadline to the {event} (worst of {len(delays)})"
            yield Figure(what, Measured(max(delays)), "s", "limit", OVERRUN_SECONDS, at_most=1)


SCENARIOS = {
    "serve": serve,
    "batch-chart": batch_chart,
    "requests": exact_chart,
    "logs": log_of_a_job,
    "page": page,
    "promql": promql,
    "refresh": refresh,
    "ten-days": ten_days,
    "one-hour": one_hour,
    "disk-cache": disk_cache,
    "hub": hub_pages,
    "other-jobs": variant("200 other jobs", other_jobs=200),
    "uncompacted": variant("Uncompacted", layout="uncompacted"),
    "time-sorted": variant("Time-sorted", layout="time-sorted"),
    "page-decoder": page_decoder,
    "timeouts": timeouts,
}
