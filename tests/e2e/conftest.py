"""Fixtures of the end-to-end tests: the built program, Finelog's real server and the shared material."""

import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from command import Cli
from real_finelog import Finelog

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def cli() -> Cli:
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    binary = CHECKOUT / os.environ.get("FINELOG_BINARY", f"dist/gpx_finelog_{sys.platform}_{architecture}")
    if not binary.is_file():
        pytest.fail(f"{binary} is missing: run `make build`, or set FINELOG_BINARY")
    return Cli(binary)


@pytest.fixture(scope="session")
def shared() -> Path:
    """The acceptance stores and real captures, which are kept outside the repository."""
    setting = os.environ.get("FINELOG_SHARED") or "../shared"
    if setting == "none":
        pytest.skip("FINELOG_SHARED is none")
    directory = (CHECKOUT / setting).resolve()
    if missing := [part for part in ["acceptance", "real"] if not (directory / part).is_dir()]:
        pytest.fail(
            f"{directory} lacks {' and '.join(missing)}: set FINELOG_SHARED to the shared material's directory, "
            "or set FINELOG_SHARED=none to skip the tests that need it",
            pytrace=False,
        )
    return directory


@pytest.fixture
def finelog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Finelog]:
    """An empty server for one test."""
    yield from _serve(tmp_path_factory)


@pytest.fixture(scope="module")
def module_finelog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Finelog]:
    """A server that the tests of one file share, so that it is loaded once."""
    yield from _serve(tmp_path_factory)


def _serve(directories: pytest.TempPathFactory) -> Iterator[Finelog]:
    server = Finelog(directories.mktemp("finelog"))
    yield server
    server.stop()
