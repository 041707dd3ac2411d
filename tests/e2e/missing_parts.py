"""A test that lacks a part fails, unless the caller has declared the part absent, so that no run passes by omission."""

import os
from typing import Literal, NoReturn

import pytest


def stop_without(part: Literal["chroot", "minio", "package"], problem: str) -> NoReturn:
    """Skips the test if the comma-separated list in FINELOG_WITHOUT names `part`, and otherwise fails it."""
    if part in os.environ.get("FINELOG_WITHOUT", "").split(","):
        pytest.skip(f"FINELOG_WITHOUT names {part}")
    pytest.fail(f"{problem}. To skip the tests that need it, add {part} to FINELOG_WITHOUT.", pytrace=False)
