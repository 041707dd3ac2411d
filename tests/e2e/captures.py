"""The scrapes that were saved from real serves."""

import tarfile
from pathlib import Path

CAPTURES = ["busy-host", "healthy-traced", "kv-small", "ray-short", "restart", "slow-client"]


def unpack_scrapes(shared: Path, capture: str, directory: Path) -> list[Path]:
    """The capture's pages in time order. Each is named after its time, in epoch milliseconds."""
    with tarfile.open(shared / "serves/vllm" / capture / "scrapes.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return sorted(directory.rglob("*.txt"))
