"""The simulated stores, which are written once and then kept in the cache directory."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
# Where the stores that the benchmark writes itself begin: 2025-01-01 UTC.
START_MS = 1_735_689_600_000

# Each late segment holds two minutes.
LATE_SEGMENTS = 9


@dataclass(frozen=True)
class Store:
    directory: Path
    start: int
    end: int
    rows: int

    @property
    def root(self) -> Path:
        return self.directory / "store"

    def segments(self) -> list[Path]:
        return sorted(self.root.glob("*/seg_*.parquet"))

    def late_segments(self) -> list[Path]:
        """Segments that continue the store, and are not part of it."""
        return sorted(self.directory.glob("late/seg_*.parquet"))

    def describe(self) -> str:
        files = self.segments()
        mebibytes = sum(file.stat().st_size for file in files) / 2**20
        return f"{self.rows / 1e6:.1f}M rows in {len(files)} files, {mebibytes:.0f} MiB"


def simulated_store(binary: Path, cache: Path, hours: int, layout: str = "compacted", other_jobs: int = 0) -> Store:
    directory = cache / "stores" / f"{hours}h-{layout}-{other_jobs}-others"
    # It is written last, so it also marks the store as whole.
    description = directory / "description.json"
    if not description.exists():
        print(f"writing the store {directory.name}", file=sys.stderr)
        shutil.rmtree(directory, ignore_errors=True)
        shape = {"hours": hours, "layout": layout, "other-jobs": other_jobs, "late-segments": LATE_SEGMENTS}
        flags = [f"--{flag}={value}" for flag, value in shape.items()]
        description.write_bytes(subprocess.check_output([binary, "simulate", directory, "benchmark", *flags]))
    facts = json.loads(description.read_text())
    return Store(directory, facts["from"], facts["to"], facts["rows"])
