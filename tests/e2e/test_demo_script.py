"""`make demo` starts the right program for each layout of Grafana, and for none. Scripts stand in for the programs."""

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


def run_demo(checkout: Path, path: str) -> str:
    write_program(checkout / "dist/backend", 'echo "backend: $*"')
    (checkout / "scripts").mkdir()
    script = shutil.copy(CHECKOUT / "scripts/demo", checkout / "scripts")
    run = subprocess.run([script, "dist/backend"], env={"PATH": path}, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout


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

    output = run_demo(checkout, f"{(prefix / on_path).parent}{os.pathsep}{os.environ['PATH']}")

    assert output.endswith(f"started: server --homepath {prefix / home}\n")


@pytest.mark.skipif(Path("/usr/share/grafana").exists(), reason="the demo finds this machine's Grafana")
def test_without_grafana_the_demo_needs_only_the_binary(tmp_path: Path) -> None:
    tools, checkout = tmp_path / "bin", tmp_path.resolve() / "checkout"
    tools.mkdir()
    for name in ["bash", "dirname", "uname"]:
        (tools / name).symlink_to(str(shutil.which(name)))

    output = run_demo(checkout, str(tools))

    assert output.endswith(f"backend: serve --source {checkout}/build/demo --pages dist --open\n")
