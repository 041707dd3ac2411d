"""The build of the plugin that a benchmark measures."""

import argparse
import os
import platform
from pathlib import Path


def add_option(parser: argparse.ArgumentParser) -> None:
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    built = Path(__file__).resolve().parents[1] / f"dist/gpx_finelog_linux_{architecture}"
    parser.add_argument("--binary", type=Path, default=os.environ.get("FINELOG_BINARY", built), help="the plugin")


def require(parser: argparse.ArgumentParser, binary: Path) -> None:
    if not binary.is_file():
        parser.error(f"{binary} is missing: run `make build`")
