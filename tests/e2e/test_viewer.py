"""`serve` finds the viewer's pages or says where they are, and its calls neither show nor change the source."""

import shutil
from datetime import datetime
from pathlib import Path

import pytest

from command import Cli
from serving import Server
from waiting import wait_for

PLUGIN = "/public/plugins/finelog-vllm-datasource"
DATASOURCE = "/api/datasources/uid/finelog"
FIRST = int(datetime.fromisoformat("2025-03-01T10:00Z").timestamp() * 1000)
LAST = FIRST + 120_000
RUNNING = {"metric": "num_requests_running", "function": "max", "instant": True}
FILES = {
    "/": "viewer/index.html",
    "/explore": "viewer/index.html",
    "/d/finelog-vllm-serve": "viewer/index.html",
    "/d/finelog-vllm-serve/vllm-serve": "viewer/index.html",
    "/public/js/main.js": "viewer/js/main.js",
    f"{PLUGIN}/module.js": "module.js",
    f"{PLUGIN}/plugin.json": "plugin.json",
    f"{PLUGIN}/dashboards/serve.json": "dashboards/serve.json",
    f"{PLUGIN}/img/logo.svg": "img/logo.svg",
}


def write_store(cli, folder, running):
    scrape = folder / "scrape.txt"
    scrape.write_text(
        f'# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{{model_name="m"}} {running}\n'
    )
    scrapes = [f"{scrape}@{time}" for time in range(FIRST, LAST + 1, 60_000)]
    cli.ok("import", "--to", folder / "store", "--job", "/old/run", *scrapes)
    return folder / "store"


def write_pages(folder):
    """Each file holds its own name. The real pages are tested in a browser, and in the zip."""
    for name in [*FILES.values(), "private.txt"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


def post_queries(server, *queries, **fields):
    body = {"from": str(FIRST), "to": str(LAST + 1), "queries": queries, **fields}
    return server.request("POST", "/api/ds/query", json=body)


def values_of(response, ref_id="A"):
    return response.json()["results"][ref_id]["frames"][0]["data"]["values"]


@pytest.fixture(scope="module")
def store(cli, tmp_path_factory):
    return write_store(cli, tmp_path_factory.mktemp("viewer"), 7)


@pytest.fixture(scope="module")
def server(cli, store, tmp_path_factory):
    with Server(cli, store, "--pages", write_pages(tmp_path_factory.mktemp("pages"))) as started:
        yield started


@pytest.fixture
def alone(cli, tmp_path):
    """The binary in a folder of its own, as `cargo install` leaves it."""
    (tmp_path / "bin").mkdir()
    return Cli(Path(shutil.copy(cli.binary, tmp_path / "bin/gpx_finelog")))


@pytest.mark.parametrize("path", FILES)
def test_each_address_gets_its_file_and_may_load_nothing_from_elsewhere(server, path):
    response = server.request("GET", path)
    assert (response.status_code, response.text) == (200, FILES[path])
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "path",
    [
        "/private.txt",
        f"{PLUGIN}/private.txt",
        "/public/..%2Fprivate.txt",
        f"{PLUGIN}/dashboards/..%2Fprivate.txt",
        "/public/js/",
        "/settings",
        DATASOURCE,
    ],
)
def test_nothing_else_is_served(server, path):
    assert server.request("GET", path).status_code == 404


def test_a_binary_without_pages_serves_the_api_and_says_where_they_are(alone, store):
    zip_name = f"finelog-vllm-datasource-{alone.ok('--version').stdout.split()[1]}.zip"
    with Server(alone, store) as server:
        for text in [server.messages(), server.request("GET", "/").text, server.request("GET", "/explore").text]:
            assert zip_name in text
            assert "--pages" in text
        [found] = server.data("query", {"query": "vllm:num_requests_running", "time": LAST / 1000})["result"]
        assert found["value"][1] == "7"


def test_a_link_to_the_binary_finds_the_pages_beside_the_binary(alone, store, tmp_path):
    write_pages(alone.binary.parent)
    (tmp_path / "link").symlink_to(alone.binary)
    with Server(Cli(tmp_path / "link"), store) as server:
        assert server.request("GET", "/").text == "viewer/index.html"
        assert "--pages" not in server.messages()


def test_a_named_folder_must_hold_the_pages(cli, store, tmp_path):
    message = cli.error("serve", "--source", store, "--listen", "127.0.0.1:0", "--pages", tmp_path)
    assert f"--pages {tmp_path} has no viewer/index.html" in message


def test_open_starts_the_browser_or_says_that_it_could_not(cli, store, tmp_path):
    environment = {"PATH": str(tmp_path)}
    with Server(cli, store, "--open", env=environment) as server:
        wait_for(lambda: f"open {server.url} yourself" in server.messages(), "the advice")
        assert server.request("GET", "/").status_code == 200

    opened = tmp_path / "opened"
    opened.touch()
    for name in ["xdg-open", "open"]:
        (tmp_path / name).write_text(f"#!/bin/sh\necho \"$@\" > '{opened}'\n")
        (tmp_path / name).chmod(0o755)
    with Server(cli, store, "--open", env=environment) as server:
        wait_for(lambda: opened.read_text() == f"{server.url}\n", "the browser")


def test_the_pages_learn_what_the_source_holds(server):
    assert server.request("GET", "/api/viewer/span").json() == {"from": FIRST, "to": LAST + 1}
    health = server.request("GET", f"{DATASOURCE}/health").json()
    assert health["status"] == "OK"
    assert "telemetry_v1.vllm" in health["message"]
    assert server.request("POST", f"{DATASOURCE}/resources/label-values", json={"key": "job_id"}).json() == ["/old/run"]
    absent = server.request("GET", f"{DATASOURCE}/resources/no/such")
    assert (absent.status_code, absent.json()) == (404, {"message": "there is no resource no/such"})


def test_a_bad_query_fails_alone(server):
    odd = 'B "\\'
    response = post_queries(server, {"refId": "A", **RUNNING}, {"refId": odd, "rawSql": "SELECT absent"})
    assert (response.status_code, values_of(response)) == (207, [[7]])
    failed = response.json()["results"][odd]
    assert failed["status"] == 400
    assert "absent" in failed["error"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"from": "yesterday"}, "from must be epoch milliseconds, not `yesterday`"),
        ({"queries": None}, "invalid request"),
        ({"queries": [{"refId": 1}]}, "invalid request"),
        ({"queries": [RUNNING, RUNNING]}, "two queries have the refId `A`"),
        ({"queries": [{"refId": str(number), **RUNNING} for number in range(17)]}, "may hold 16 queries"),
    ],
)
def test_a_bad_request_names_its_cause(server, fields, cause):
    response = post_queries(server, **fields)
    assert response.status_code == 400
    assert cause in response.json()["message"]


def test_no_call_changes_the_source_or_reads_another(cli, server, store, tmp_path):
    def files():
        return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}

    other, before = write_store(cli, tmp_path, 9), files()
    settings = {"source": str(other), "jsonData": {"source": str(other)}}
    for method in ["PUT", "POST", "DELETE"]:
        assert server.request(method, DATASOURCE, json=settings).status_code in (404, 405)
    assert values_of(post_queries(server, {**RUNNING, **settings, "datasource": settings}, **settings)) == [[7]]

    segment = next(other.rglob("*.parquet"))
    for sql in [
        f"SELECT * FROM '{segment}'",
        f"CREATE EXTERNAL TABLE other STORED AS PARQUET LOCATION '{segment}'",
        f"COPY (SELECT 1) TO '{store}/written.parquet'",
        "DELETE FROM telemetry_v1",
    ]:
        assert post_queries(server, {"rawSql": sql}).json()["results"]["A"]["status"] == 400, sql
    assert files() == before
