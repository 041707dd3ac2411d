"""Stores and saved queries of each released format still give their answers. See tests/released/README.md."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from saved_queries import Viewer
from segments import TABLE, stored_rows

RELEASED = Path(__file__).resolve().parents[1] / "released"
# They are listed, and not searched for, so that a version that goes missing fails.
VERSIONS = ["1", "2"]
SAVED = {
    version: yaml.safe_load((RELEASED / version / "queries.yaml").read_text(encoding="utf-8")) for version in VERSIONS
}


def matches(row, expected):
    """A later release may add columns, but no labels, because those would make it another series."""
    return all(
        key in row and row[key] == (pytest.approx(value, abs=1e-9) if type(value) in (int, float) else value)
        for key, value in expected.items()
    )


def assert_answer(cli, store, version, name):
    saved = SAVED[version]
    case = saved["cases"][name]
    rows = Viewer(cli, store, saved["from"], saved["to"], saved["step"]).run(case["query"]).rows
    assert len(rows) == len(case["rows"]), f"{name}: {rows}"
    for expected in case["rows"]:
        assert any(matches(row, expected) for row in rows), f"{name}: {expected} is not among {rows}"


@pytest.fixture
def store(version, tmp_path):
    """A copy, so that not even a faulty build can change the committed store."""
    return shutil.copytree(RELEASED / version / "store", tmp_path / "store")


@pytest.mark.parametrize(("version", "name"), [(each, name) for each in VERSIONS for name in SAVED[each]["cases"]])
def test_a_saved_query_gives_its_answer(cli, store, version, name):
    assert_answer(cli, store, version, name)


@pytest.mark.parametrize("version", VERSIONS)
def test_importing_the_same_inputs_again_adds_no_rows(cli, store, version):
    before = stored_rows(store)
    subprocess.run([RELEASED / version / "import", cli.binary, store], check=True)
    assert stored_rows(store) == before


@pytest.mark.parametrize("version", VERSIONS)
def test_later_imports_continue_a_series_and_lose_nothing(cli, store, version, tmp_path):
    saved, continued = SAVED[version], SAVED[version]["continued"]
    released_rows, released_segments = stored_rows(store), list((store / TABLE).glob("seg_*"))
    # Eight segments make a merge, which rewrites the released rows.
    imports, tokens, interval_ms = 8, 70, 30_000
    scrape = tmp_path / "scrape.prom"
    for nth in range(imports):
        scrape.write_text(f"{continued['series']} {continued['value'] + tokens * (nth + 1)}\n")
        timed = f"{scrape}@{saved['to'] + nth * interval_ms}"
        cli.ok("import", "--to", store, "--job", continued["job"], "--replica", continued["replica"], timed)
    assert not all(segment.exists() for segment in released_segments), "no released segment was merged"

    kept = stored_rows(store)[: len(released_rows)]
    assert [{column: row[column] for column in released_rows[0]} for row in kept] == released_rows
    for name in saved["cases"]:
        assert_answer(cli, store, version, name)
    # A new series in place of the old one would lack the first delta.
    later = Viewer(cli, store, saved["to"], saved["to"] + imports * interval_ms)
    increase = {"metric": continued["series"].partition("{")[0], "function": "increase", "instant": True}
    assert [row["value"] for row in later.run(increase).rows] == [imports * tokens]
