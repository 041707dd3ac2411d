"""How a page is measured: in new processes, with the programs taking turns, and as medians."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import TypeVar

from duck import DuckDb
from page import Load, View, check_agreement
from plugin import Program, launched
from report import Measured
from stores import Store, simulated_store

T = TypeVar("T")

STEP_MS = 120_000


@dataclass(frozen=True)
class Visit:
    """What one new process did: it loaded a view, and then perhaps some that it had not seen."""

    loads: list[Load]
    peak_mib: float = 0


@dataclass(frozen=True)
class Session:
    """Medians over visits, the highest of their peaks, and the plugin's answers."""

    first_seconds: Measured
    unseen_seconds: Measured
    peak_mib: Measured
    loads: dict[View, Load]


@dataclass(frozen=True)
class Benchmark:
    plugin: Program
    baseline: Program | None
    cache: Path
    hours: int
    runs: int
    rivals: list[str]

    @property
    def programs(self) -> list[Program]:
        return [self.plugin, self.baseline] if self.baseline else [self.plugin]

    def store(self, days: int = 1, layout: str = "compacted", other_jobs: int = 0) -> Store:
        return simulated_store(self.plugin.binary, self.cache, days * self.hours, layout, other_jobs)

    @cached_property
    def day(self) -> Store:
        return self.store()

    @cached_property
    def day_session(self) -> Session:
        return self.session(self.day, whole(self.day))

    def visits(self, programs: list[Program], store: Store, views: list[View]) -> list[list[Visit]]:
        """The visits of each program, whose answers must agree with those of the first."""
        visits: list[list[Visit]] = [[] for _ in programs]
        for turn in range(1 + self.runs):
            for program, own in in_turn(list(zip(programs, visits, strict=True)), turn):
                with launched(program, store.root) as plugin:
                    own.append(Visit([plugin.load(view) for view in views], plugin.peak_mib()))
        for program, own in zip(programs[1:], visits[1:], strict=True):
            check_agreement(program.name, own[-1].loads[0], visits[0][-1].loads[0])
        return visits

    def session(self, store: Store, view: View) -> Session:
        visits = self.visits(self.programs, store, [view, *unseen_views(view)])
        return Session(
            Measured(*map(first_seconds, visits)),
            Measured(*map(unseen_seconds, visits)),
            Measured(*(max(visit.peak_mib for visit in own) for own in visits)),
            {load.view: load for load in visits[0][-1].loads},
        )

    def duckdb_seconds(self, store: Store, session: Session) -> float | None:
        """DuckDB keeps no results, so one figure serves for a first load and for an unseen view."""
        if "duckdb" not in self.rivals:
            return None
        database = DuckDb(store.segments())
        loads = [database.load(view) for view in list(session.loads)[:4]]
        for load in loads:
            check_agreement("DuckDB", load, session.loads[load.view])
        return median(load.seconds for load in loads[1:])

    @cached_property
    def day_duckdb_seconds(self) -> float | None:
        return self.duckdb_seconds(self.day, self.day_session)

    @contextmanager
    def with_disk_cache(self) -> Iterator[Program]:
        """The plugin with a disk cache, which is empty at first."""
        with tempfile.TemporaryDirectory(dir=self.cache) as directory:
            environment = {"GF_PLUGIN_CACHE_DIRECTORY": str(Path(directory).resolve())}
            yield replace(self.plugin, name="the plugin with a disk cache", environment=environment)

    def refreshes(self) -> list[list[Load]]:
        """Each program's loads of the page as it moves on a step at a time, just after a new segment has landed."""
        view = whole(self.day)
        loads: list[list[Load]] = [[] for _ in self.programs]
        with tempfile.TemporaryDirectory(dir=self.cache) as root, ExitStack() as running:
            table = Path(root, self.day.segments()[0].parent.name)
            table.mkdir()
            for segment in self.day.segments():
                os.link(segment, table / segment.name)
            plugins = [running.enter_context(launched(program, Path(root))) for program in self.programs]
            for plugin in plugins:
                plugin.load(view)
            for turn, segment in enumerate(self.day.late_segments()):
                os.link(segment, table / segment.name)
                view = view.moved(STEP_MS)
                for plugin, own in in_turn(list(zip(plugins, loads, strict=True)), turn):
                    own.append(plugin.load(view))
        return loads


def in_turn(contenders: Sequence[T], turn: int) -> Sequence[T]:
    """Reverses every other turn, so that neither a drift in the machine's speed nor going first favours one."""
    return contenders[::-1] if turn % 2 else contenders


def first_seconds(visits: list[Visit]) -> float:
    # The first visit is not counted: it brings the files and the binary into the page cache.
    return median(visit.loads[0].seconds for visit in visits[1:])


def unseen_seconds(visits: list[Visit]) -> float:
    return median(median(load.seconds for load in visit.loads[1:]) for visit in visits[1:])


def whole(store: Store, step: int = STEP_MS) -> View:
    return View(store.start, store.end, step)


def unseen_views(view: View) -> list[View]:
    """Each has its own range, and a step that is no multiple of another's."""
    return [view.restepped(view.step * per_120 // 120) for per_120 in (121, 119, 122, 118, 123, 117, 124)]
