"""The zip works away from the checkout, and its binary needs nothing from the system."""

import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from command import Cli
from missing_parts import stop_without
from serving import Server

CHECKOUT = Path(__file__).resolve().parents[2]
PLUGIN_ID = "finelog-vllm-datasource"

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="only the Linux binary is static")


def package(dist, out):
    line = [sys.executable, CHECKOUT / "scripts/package", "--dist", dist, "--out", out]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.fixture(scope="module")
def dist(cli):
    if not (cli.binary.parent / "plugin.json").is_file():
        stop_without("package", f"{cli.binary} is not part of a built plugin: run `make build`, without FINELOG_BINARY")
    return cli.binary.parent


@pytest.fixture(scope="module")
def archive(dist, tmp_path_factory):
    done = package(dist, tmp_path_factory.mktemp("build"))
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


@pytest.fixture(scope="module")
def installed(archive, tmp_path_factory):
    """Grafana's plugins directory. Python's `zipfile` would drop the modes."""
    plugins = tmp_path_factory.mktemp("plugins")
    subprocess.run(["unzip", "-q", archive, "-d", plugins], check=True)
    return plugins


@pytest.fixture
def binary(cli, installed):
    return installed / PLUGIN_ID / cli.binary.name


def test_the_checksum_is_the_zips(archive):
    line = Path(f"{archive}.sha256").read_text()
    assert line == f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n"


def test_it_holds_all_that_its_manifest_names(cli, archive, installed, binary):
    assert [path.name for path in installed.iterdir()] == [PLUGIN_ID]
    plugin = json.loads((installed / PLUGIN_ID / "plugin.json").read_text())
    version = cli.ok("--version").stdout.split()[1]
    assert (plugin["id"], plugin["info"]["version"]) == (PLUGIN_ID, version)
    assert archive.name == f"{PLUGIN_ID}-{version}.zip"
    named = [*plugin["info"]["logos"].values(), *(include["path"] for include in plugin["includes"])]
    for name in ["module.js", "README.md", "docs/installing.md", "LICENSE", *named]:
        assert stat.S_IMODE((installed / PLUGIN_ID / name).stat().st_mode) == 0o644, name
    assert stat.S_IMODE(binary.stat().st_mode) == 0o755


def test_the_viewer_adds_no_second_plugin(installed):
    # Grafana loads each plugin.json that it finds, at any depth.
    assert list(installed.rglob("plugin.json")) == [installed / PLUGIN_ID / "plugin.json"]


def test_the_unpacked_binary_serves_the_pages_that_lie_beside_it(binary, tmp_path):
    with Server(Cli(binary), tmp_path) as server:
        index = server.request("GET", "/")
        assert index.headers["Content-Type"].startswith("text/html")
        named = re.findall(r'(?:src|href)="([^"]*)"', index.text)
        assert {Path(path).suffix for path in named} == {".js", ".css", ".svg"}
        plugin = f"/public/plugins/{PLUGIN_ID}"
        dashboards = [include["path"] for include in server.request("GET", f"{plugin}/plugin.json").json()["includes"]]
        for path in [*named, *(f"{plugin}/{name}" for name in ["module.js", *dashboards])]:
            on_disk = path.replace(plugin, ".").replace("/public", "viewer")
            assert server.request("GET", path).content == (binary.parent / on_disk).read_bytes(), path
        notices = server.request("GET", "/public/THIRD-PARTY-NOTICES.txt").text
        for name in ["@grafana/ui", "@grafana/scenes", "react", "monaco-editor", "@fontsource/inter"]:
            assert re.search(rf"^{name} \d\S+ \(.+\)$", notices, re.MULTILINE), name


def test_a_plugin_without_the_viewer_is_refused(dist, tmp_path):
    shutil.copytree(dist, tmp_path / "dist", ignore=shutil.ignore_patterns("gpx_*", "viewer"))
    assert "lacks viewer/index.html" in package(tmp_path / "dist", tmp_path / "build").stderr


def test_grafanas_libraries_accept_the_unpacked_binary(binary):
    # `make e2e` has run the load test on the same program, with the machine to itself.
    line = ["go", "-C", CHECKOUT / "tests/host", "test", "-count=1", "-short", "-timeout", "30m", "./..."]
    done = subprocess.run(line, capture_output=True, text=True, env={**os.environ, "FINELOG_BINARY": str(binary)})
    assert done.returncode == 0, done.stdout + done.stderr


@only_linux
def test_the_binary_is_stripped(binary):
    sections = subprocess.run(["readelf", "--wide", "--sections", binary], capture_output=True, text=True).stdout
    assert " .text " in sections
    assert " .symtab " not in sections


@pytest.fixture
def chrooted(binary, tmp_path):
    """Runs the binary with nothing else in its root directory, which is `tmp_path`."""
    chroot = shutil.which("chroot", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not chroot or subprocess.run([chroot, "/", "true"], capture_output=True).returncode != 0:
        stop_without("chroot", "This user may not chroot")
    shutil.copy(binary, tmp_path / "gpx_finelog")

    def inside(*arguments):
        done = subprocess.run([chroot, tmp_path, "/gpx_finelog", *arguments], capture_output=True, text=True, env={})
        assert done.returncode == 0, done.stderr
        return done.stdout

    return inside


@only_linux
def test_the_binary_runs_in_an_empty_chroot(chrooted):
    written = int(chrooted("demo", "/store").split()[1])
    query = ["query", "--source", "/store", "--format", "json"]
    assert json.loads(chrooted(*query, "SELECT COUNT(*) AS n FROM telemetry_v1")) == [{"n": written}]
    points = json.loads(chrooted(*query, "--query", '{"metric": "generation_tokens_total", "instant": true}'))
    assert points[0]["value"] > 0


@only_linux
def test_host_names_resolve_without_the_machines_modules(chrooted, tmp_path, finelog):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/hosts").write_text("127.0.0.1 hub.test\n")
    # Were this followed, the hosts file would not be read.
    (tmp_path / "etc/nsswitch.conf").write_text("hosts: absent\n")
    source = finelog.address.replace("127.0.0.1", "hub.test")
    assert "hub.test" in source
    flags = ["--from", "0", "--to", "1", "--format", "json"]
    assert json.loads(chrooted("query", "--source", source, *flags, "SELECT 1 AS n")) == [{"n": 1}]


@only_linux
def test_a_dynamically_linked_binary_is_refused(dist, tmp_path):
    shutil.copytree(dist, tmp_path / "dist", ignore=shutil.ignore_patterns("gpx_*"))
    assert "has no gpx_finelog_<os>_<arch>" in package(tmp_path / "dist", tmp_path / "build").stderr
    shutil.copy(sys.executable, tmp_path / "dist/gpx_finelog_linux_amd64")
    assert "is linked dynamically" in package(tmp_path / "dist", tmp_path / "build").stderr
    assert not (tmp_path / "build").exists()
