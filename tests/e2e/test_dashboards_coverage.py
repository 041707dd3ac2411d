"""Every panel either has data or says why not: on the demo, on the default families, and on a single scrape."""

import re
import time
from fnmatch import fnmatch

import pytest

from saved_queries import PAGES, Viewer, dashboard, interpolate, panels
from scripted_serves import START_MS, Engine, write_store

AWKWARD = '/team/o\'brien "naïve" 模型; --%_'


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    store = tmp_path_factory.mktemp("dashboards") / "demo"
    cli.ok("demo", store)
    now_ms = int(time.time() * 1000)
    return Viewer(cli, store, now_ms - 3_600_000, now_ms)


def empty_panels(viewer, page, **chosen):
    """The panels without a row, by title, with all that they say."""
    values = viewer.open(page, **chosen)
    empty = {}
    for panel in panels(page):
        replies = viewer.replies(panel, values)
        if not any(reply.rows for reply in replies):
            empty[panel["title"]] = (panel["fieldConfig"]["defaults"]["noValue"], "".join(r.notices for r in replies))
    return empty


@pytest.mark.parametrize("page", PAGES)
def test_the_demo_opens_with_data_in_every_panel(demo, page):
    assert empty_panels(demo, page) == {}


def test_the_demo_has_each_kind_of_annotation(demo):
    values = demo.open("serve")
    assert values["job"] == ["/demo/chat"]
    for annotation in dashboard("serve")["annotations"]["list"]:
        assert demo.run(interpolate(annotation["target"], values)).rows, annotation["name"]


def test_the_default_families_fill_all_but_the_batch_charts(demo):
    assert set(empty_panels(demo, "serve", job="/demo/baseline")) == {"Batch Size by Batch ID", "Mean batch size"}


def test_a_panel_that_needs_another_family_names_it(demo):
    empty = empty_panels(demo, "details", job="/demo/baseline")
    assert {"Prefix-cache hit rate", "Prompt length", "Transfers"} <= set(empty)
    assert "give --setting" in empty.pop("Engine settings")[1]
    for title, (text, notices) in empty.items():
        missing = re.findall(r"(\w+) has no samples", notices)
        named = re.findall(r"[\w*]+_[\w*]+", text)
        assert any(fnmatch(family, f"{name}*") for family in missing for name in named), title


def test_a_serve_through_ray_fills_the_serve_dashboard(demo):
    # It logs no steps, and Ray exports no counter that has never moved.
    assert set(empty_panels(demo, "serve", job="/demo/ray")) <= {"Batch Size by Batch ID", "Preemptions"}


@pytest.fixture(scope="module")
def single_scrape(cli, tmp_path_factory):
    serve = Engine(AWKWARD).gauge("num_requests_running", [3]).gauge("num_requests_waiting", [1])
    serve.gauge("kv_cache_usage_perc", [0.25]).counter("generation_tokens_total", [], initial=2546)
    for histogram in ["time_to_first_token_seconds", "inter_token_latency_seconds", "e2e_request_latency_seconds"]:
        serve.histogram(histogram, [1], [])
    return Viewer(cli, write_store(tmp_path_factory.mktemp("single"), serve), START_MS, START_MS + 60_000)


@pytest.mark.parametrize(
    ("page", "with_data"),
    [
        ("serve", {"Findings", "Peak KV cache", "Request Status", "Kvcache usage percent"}),
        ("fleet", {"Serves", "Waiting requests", "Peak KV cache"}),
        (
            "details",
            {"Replicas", "Running by replica", "Waiting by replica", "KV cache by replica", "Since the serve began"},
        ),
        ("compare", {"Differences", "Running requests", "Waiting requests", "Peak KV cache"}),
    ],
)
def test_a_single_scrape_gives_only_gauges_and_lifetime_totals(single_scrape, page, with_data):
    assert {panel["title"] for panel in panels(page)} - set(empty_panels(single_scrape, page)) == with_data


def test_the_numbers_of_a_single_scrape(single_scrape):
    assert [row["value"] for row in single_scrape.look("details", "Since the serve began").rows] == [2546]
    (row,) = single_scrape.look("fleet", "Serves").rows
    assert (row["job_id"], row["kv_cache_peak"], row["generated_tokens"]) == (AWKWARD, 0.25, None)


@pytest.mark.parametrize("chosen", [{"job": AWKWARD}, {}], ids=["from a link", "with no job to choose"])
def test_a_serve_that_has_ended_says_when_it_was_last_seen(single_scrape, chosen):
    later = Viewer(single_scrape.cli, single_scrape.source, START_MS + 3_600_000, START_MS + 7_200_000)
    empty = empty_panels(later, "serve", **chosen)
    for title in ["Request Status", "first_token_latency", "prefill_generate_speed_latency", "Token throughput"]:
        assert "last seen" in empty[title][1], title


@pytest.mark.parametrize("folder", ["ray-anyscale", "v0.11-idle", "v0.5-kubeai"])
def test_no_panel_fails_on_a_real_capture(cli, shared, tmp_path, folder):
    captures = sorted((shared / "real" / folder).glob("*.txt"), key=lambda path: "prefix_aware" in path.name)
    timed = [f"{capture}@{START_MS + 150_000 * nth}" for nth, capture in enumerate(captures)]
    cli.ok("import", "--to", tmp_path / "store", "--job", AWKWARD, *timed)
    viewer = Viewer(cli, tmp_path / "store", START_MS, START_MS + 300_000)
    assert "Serves" not in empty_panels(viewer, "fleet")
    assert "Since the serve began" not in empty_panels(viewer, "details")


def test_only_a_serve_that_finelog_collected_is_told_what_finelog_forwards(cli, demo, tmp_path):
    missing = {"metric": "request_prompt_tokens", "filters": [{"key": "job_id", "value": "/demo/baseline"}]}
    assert "Finelog does not forward it" in demo.run(missing).notices
    (tmp_path / "scrape.txt").write_text("vllm:num_requests_running 1\n")
    cli.ok("import", "--to", tmp_path / "store", "--job", "/demo/baseline", f"{tmp_path / 'scrape.txt'}@{START_MS}")
    said = Viewer(cli, tmp_path / "store", START_MS, START_MS + 1000).run(missing).notices
    assert "not this family" in said
    assert "Finelog" not in said
