"""`--keep`, which keeps other families beside vLLM's."""

import json

import pytest

from captures import unpack_scrapes
from collecting import collecting, values
from segments import stored_rows
from stub_server import Reply, StubServer
from waiting import wait_for

T = 1_785_255_000_000
RAY_REQUESTS = "ray_serve_deployment_request_counter_total"


def page(n):
    """The page after `n` requests, each of 100 bytes and under a second."""
    return f"""# TYPE vllm:generation_tokens_total counter
vllm:generation_tokens_total {7 * n}
# TYPE http_requests_total counter
http_requests_total{{status="2xx"}} {n}
# TYPE http_open gauge
http_open {n % 7}
# TYPE http_seconds histogram
http_seconds_bucket{{le="1.0"}} {n}
http_seconds_bucket{{le="+Inf"}} {n}
http_seconds_count {n}
http_seconds_sum {n / 4}
# TYPE http_bytes summary
http_bytes{{quantile="0.5"}} 100
http_bytes_count {n}
http_bytes_sum {100 * n}
# TYPE process_open_fds gauge
process_open_fds 12
"""


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "pages").mkdir()
    for scrape, requests in enumerate([10, 40, 100]):
        (tmp_path / f"pages/{T + 15_000 * scrape}.txt").write_text(page(requests))
    return tmp_path / "pages"


def import_to(store, *arguments):
    return ["import", "--to", store, "--job", "serve", *arguments]


def names(store):
    return {row["name"] for row in stored_rows(store) if not row["name"].startswith("prometheus_")}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"metric": "http_requests_total", "function": "increase"}, 90),
        ({"metric": "http_open", "function": "max"}, 5),
        ({"metric": "http_seconds", "function": "quantile", "quantiles": [0.5]}, 0.5),
        ({"metric": "http_seconds", "function": "mean"}, 0.25),
        ({"metric": "http_bytes", "function": "mean"}, 100),
    ],
)
def test_each_kind_of_family_can_be_queried_as_that_kind(cli, tmp_path, pages, query, expected):
    cli.ok(*import_to(tmp_path / "store", "--keep", "http_.*", pages))
    [point] = cli.query(tmp_path / "store", {**query, "instant": True})
    assert point["value"] == pytest.approx(expected)


def test_only_what_matches_is_kept_and_a_histogram_is_kept_whole(cli, tmp_path, pages):
    cli.ok(*import_to(tmp_path / "store", "--keep", "http_seconds", "--keep", "process_.*|open", pages))
    histogram = {f"http_seconds_{part}" for part in ["bucket", "count", "sum"]}
    assert names(tmp_path / "store") == {"generation_tokens_total", "process_open_fds", *histogram}


def test_a_second_import_adds_only_the_kept_rows(cli, tmp_path, pages):
    cli.ok(*import_to(tmp_path / "store", pages))
    assert "wrote 3 rows" in cli.ok(*import_to(tmp_path / "store", "--keep", "http_open", pages)).stderr


def test_a_page_without_vllm_is_imported_only_on_request(cli, tmp_path):
    (tmp_path / "router.txt").write_text(f"router_queue 3\n{RAY_REQUESTS} 1\n")
    assert "nothing to import" in cli.error(*import_to(tmp_path / "store", tmp_path / "router.txt"))
    assert (
        "warning" not in cli.ok(*import_to(tmp_path / "store", "--keep", "router_.*", tmp_path / "router.txt")).stderr
    )
    assert names(tmp_path / "store") == {"router_queue", RAY_REQUESTS}


def test_a_family_with_one_of_vllms_names_is_not_added_to_it(cli, tmp_path):
    (tmp_path / "page.txt").write_text('vllm:num_requests_running 4\nnum_requests_running{of="router"} 100\n')
    result = cli.ok(*import_to(tmp_path / "store", "--keep", ".*", tmp_path / "page.txt"))
    assert "`num_requests_running` was not kept" in result.stderr
    assert values(stored_rows(tmp_path / "store"), "num_requests_running") == [4]


def test_mistakes_are_named(cli, tmp_path, pages):
    store = tmp_path / "store"
    message = cli.error(*import_to(store, "--keep", "http_(", pages))
    assert "--keep" in message
    assert "not a regular expression (unclosed group)" in message
    assert "it is empty" in cli.error(*import_to(store, "--keep", "", pages))
    assert "name an endpoint" in cli.error("collect", "--to", store, "--job", "serve", "--log", "-", "--keep", "a")
    assert not store.exists()
    assert "--keep has kept nothing" in cli.ok(*import_to(store, "--keep", "http_", pages)).stderr


def test_collect_keeps_a_family_and_gives_a_new_counter_its_zero(cli, tmp_path):
    errors = "# TYPE http_errors_total counter\nhttp_errors_total 2\n"
    replies = iter([Reply(page(1)), Reply(page(2) + errors)])
    with (
        StubServer(lambda _: next(replies, Reply("", 503))) as serve,
        collecting(cli, tmp_path, "--scrape", serve.address, "--keep", "http_.*_total") as collector,
    ):
        wait_for(lambda: len(serve.requests) > 2, "both pages")
        collector.stop()
        assert "found 1 series of vLLM, and 1 more to keep" in collector.messages()
    rows = stored_rows(tmp_path)
    assert (values(rows, "http_requests_total"), values(rows, "http_errors_total")) == ([1, 2], [0, 2])


@pytest.mark.parametrize(("capture", "keep"), [("ray-short", "ray_serve_.*|process_.*"), ("restart", ".*")])
def test_kept_families_change_no_answer_about_a_real_serve(cli, shared, tmp_path, capture, keep):
    scrapes = unpack_scrapes(shared, capture, tmp_path / "pages")
    cli.ok(*import_to(tmp_path / "kept", "--keep", keep, *scrapes))
    for scrape in scrapes:
        lines = scrape.read_text().splitlines(keepends=True)
        scrape.write_text("".join(line for line in lines if not line.startswith(RAY_REQUESTS)))
    cli.ok(*import_to(tmp_path / "plain", *scrapes))

    def rows_of_vllm(store):
        rows = (row for row in stored_rows(store) if "source_kept" not in json.loads(row["attributes_json"]))
        return sorted(json.dumps({**row, "seq": None}) for row in rows)

    assert names(tmp_path / "kept") > names(tmp_path / "plain")
    assert rows_of_vllm(tmp_path / "kept") == rows_of_vllm(tmp_path / "plain")
    for query in [
        {"queryType": "summary"},
        {"queryType": "diagnose"},
        {"queryType": "chart", "chart": "restarts"},
        {"queryType": "chart", "chart": "gaps"},
        {"queryType": "label_values", "key": "job_id"},
        {"queryType": "label_values", "key": "replica"},
        {"metric": "generation_tokens_total", "function": "total", "groupBy": ["replica"]},
    ]:
        assert cli.query(tmp_path / "kept", query) == cli.query(tmp_path / "plain", query), query


def test_rays_counter_is_kept_unasked(cli, shared, tmp_path):
    cli.ok(*import_to(tmp_path / "store", *unpack_scrapes(shared, "ray-short", tmp_path / "pages")))
    assert {name for name in names(tmp_path / "store") if not name.startswith("ray_vllm_")} == {RAY_REQUESTS}
    labels = {"deployment": "LLMServer:tiny", "replica": "on61lzf4", "route": "/v1/completions"}
    counts = values(stored_rows(tmp_path / "store"), RAY_REQUESTS, **labels)
    assert (counts[0], counts[-1]) == (0, 30)
