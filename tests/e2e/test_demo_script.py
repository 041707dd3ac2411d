"""`make demo` starts the right program in each layout of an installed Grafana. Scripts stand in for Grafana."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def write_program(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("on_path", "server", "home"),
    [
        pytest.param("sbin/grafana", "share/grafana/bin/grafana", "share/grafana", id="deb or rpm"),
        pytest.param("bin/grafana", "bin/grafana", "share/grafana", id="homebrew"),
        pytest.param("bin/grafana", "bin/grafana", ".", id="archive"),
    ],
)
def test_the_demo_starts_grafanas_server_and_not_its_wrapper(
    tmp_path: Path, on_path: str, server: str, home: str
) -> None:
    prefix, checkout = tmp_path.resolve() / "installed grafana", tmp_path / "checkout"
    write_program(prefix / on_path, "echo cannot read grafana.ini >&2; exit 1")
    write_program(prefix / server, 'echo "started: $*"')
    (prefix / home / "conf").mkdir(parents=True)
    (prefix / home / "conf/defaults.ini").touch()
    write_program(checkout / "dist/backend", "")
    (checkout / "scripts").mkdir()
    script = shutil.copy(CHECKOUT / "scripts/demo", checkout / "scripts")

    path = f"{(prefix / on_path).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run([script, "dist/backend"], env={"PATH": path}, capture_output=True, text=True, check=False)

    assert run.returncode == 0, run.stderr
    assert run.stdout.endswith(f"started: server --homepath {prefix / home}\n")
