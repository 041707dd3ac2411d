"""Single requests from files, through the dashboards' own queries: real benchmarks, a made sweep and a made profile."""

import gzip
import json
import tarfile
from datetime import UTC, datetime

import pytest
from pytest import approx  # noqa: PT013

from saved_queries import Viewer, panels
from scripted_serves import START_MS

SEVEN_CHARTS = [
    "Batch Size by Batch ID",
    "Request Status",
    "Kvcache usage percent",
    "first_token_latency",
    "prefill_generate_speed_latency",
    "decode_generate_speed_latency",
    "request_latency",
]


def summary(cli, store):
    (row,) = json.loads(cli.ok("summary", "--source", store, "--format", "json").stdout)
    return row


@pytest.mark.parametrize("run", ["restart", "kv-small"])
def test_a_real_benchmarks_result_alone_gives_its_own_figures(cli, shared, tmp_path, run):
    result = shared / "serves/vllm" / run / "client.json.gz"
    own = json.loads(gzip.decompress(result.read_bytes()))
    cli.ok("import", "--to", tmp_path, "--job", "j", result, result)
    row = summary(cli, tmp_path)
    assert (row["requests"], row["failed_requests"]) == (own["completed"], own["failed"])
    assert (row["prompt_tokens"], row["generated_tokens"]) == (own["total_input_tokens"], own["total_output_tokens"])
    assert row["generated_token_rate"] == approx(own["output_throughput"], rel=0.01)
    for ours, theirs in [("first_token", "ttft"), ("time_per_output_token", "tpot"), ("request_latency", "e2el")]:
        for statistic in ["mean", "p50", "p99"]:
            assert row[f"{ours}_{statistic}"] == approx(own[f"{statistic}_{theirs}_ms"] / 1000, rel=1e-4)
    assert row["request_latency_p99_text"].endswith("(exact, client)")


def test_a_real_serve_with_both_observers(cli, shared, tmp_path):
    run = shared / "serves/vllm/healthy-traced"
    for name in ["scrapes", "spans"]:
        with tarfile.open(run / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path / "files", filter="data")
    cli.ok("import", "--to", tmp_path / "store", "--job", "j", tmp_path / "files", run / "client.json.gz")
    truth = json.loads((run / "truth.json").read_text())
    viewer = Viewer(cli, tmp_path / "store", truth["start_ms"] - 30_000, truth["end_ms"] + 30_000)
    assert all(viewer.look("requests", panel["title"]).rows for panel in panels("requests"))
    tile = viewer.look("serve", "Request p99")
    assert tile.rows[0]["value"] == approx(truth["e2e_s"]["p99"], rel=0.003)
    assert "the server's records of 240 requests" in tile.notices
    slowest = viewer.look("requests", "Slowest requests", observer="client").rows[0]
    assert slowest["latency_s"] == approx(truth["e2e_s"]["max"])
    first_token, _ = viewer.look("requests", "Time outside the engine").rows
    assert first_token["client_s"] == approx(truth["ttft_s"]["mean"], rel=1e-5)
    assert 0.005 < first_token["outside_s"] < 0.08


def aiperf_record(start_s, first_token_s, per_token_s, error=None):
    latency_s = first_token_s + 10 * per_token_s
    start_ns = START_MS * 10**6 + round(start_s * 1e9)
    metrics = {
        "time_to_first_token": {"value": first_token_s * 1000, "unit": "ms"},
        "request_latency": {"value": latency_s * 1000, "unit": "ms"},
        "output_sequence_length": {"value": 11, "unit": "tokens"},
    }
    return {
        "metadata": {"request_start_ns": start_ns, "request_end_ns": start_ns + round(latency_s * 1e9)},
        "metrics": metrics,
        "error": error,
    }


@pytest.fixture(scope="module")
def sweep(cli, tmp_path_factory):
    """Twenty rounds each of 1, 4 and 16 requests at once. The last level meets only the limit on the first token."""
    records, now = [], 0
    for concurrency, first_token_s, per_token_s in [(1, 0.1, 0.04), (4, 0.5, 0.05), (16, 1, 0.1)]:
        for _ in range(20):
            records += [aiperf_record(now, first_token_s, per_token_s) for _ in range(concurrency)]
            now += first_token_s + 10 * per_token_s
    records[0]["error"] = {"code": 500}
    for nth, record in enumerate(records):
        record["metadata"]["x_request_id"] = str(nth)
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "profile_export.jsonl").write_text("\n".join(map(json.dumps, records)))
    cli.ok("import", "--to", folder / "store", "--job", "sweep", folder / "profile_export.jsonl")
    return Viewer(cli, folder / "store", START_MS, START_MS + 3_600_000)


def test_a_sweep_shows_the_highest_load_within_the_limits(sweep):
    rows = sweep.look("requests", "By concurrency").rows
    assert [row["concurrency"] for row in rows] == approx([1, 4, 16])
    assert [row["output_token_rate"] for row in rows] == approx([19 * 11 / 10, 44, 88])
    assert [row["latency_p50_s"] for row in rows] == approx([0.5, 1, 2])
    assert [row["verdict"] for row in rows] == ["within limits", "highest within limits", "over limits"]


def test_goodput_needs_both_limits_met_and_no_failure(sweep):
    def tile(title, **chosen):
        return sweep.look("requests", title, **chosen).rows[0]

    assert tile("Within limits")["value"] == approx(99 / 420)
    assert tile("Goodput")["value"] == approx(99 / 70)
    assert tile("Within limits", first_token_limit="0.2", per_token_limit="")["value"] == approx(19 / 420)
    assert (tile("Requests")["requests"], tile("Failed")["failed_requests"]) == (419, 1)
    assert "--otlp" in sweep.look("requests", "Time outside the engine").notices


def profile_time(ms):
    return datetime.fromtimestamp((START_MS + ms) / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S:%f")


def test_a_profile_alone_fills_the_seven_charts(cli, tmp_path):
    ticks = range(0, 30_000, 50)
    tables = {
        "request": [
            "http_rid,start_datetime,recv_token_size,reply_token_size,execution_time(ms),queue_wait_time(ms),"
            "first_token_latency(ms),cache_hit_rate",
            *(f"r{ms},{profile_time(ms)},400,21,1300,100,300,N/A" for ms in ticks[::20]),
        ],
        "batch": [
            "name,start_datetime,during_time(ms),batch_size,prefill_batch_size,decode_batch_size,kvcache_usage_rate",
            *(f"{name},{profile_time(ms)},40,4,1,3,0.5" for ms in ticks for name in ["BatchSchedule", "modelExec"]),
        ],
        "kvcache": ["name,start_time,kvcache_usage_rate", *(f"Allocate,{profile_time(ms)},0.25" for ms in ticks)],
        "request_status": [
            "start_datetime,waiting,running,swapped",
            *(f"{profile_time(ms + after)},{counts}" for ms in ticks for after, counts in [(0, "8,3,"), (10, "0,,")]),
        ],
    }
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n")
    cli.ok("import", "--to", tmp_path / "store", "--job", "profile", *tmp_path.glob("*.csv"))
    viewer = Viewer(cli, tmp_path / "store", START_MS + 10_000, START_MS + 20_000, step="10s")
    batches, status, *others = (viewer.look("serve", title) for title in SEVEN_CHARTS)
    assert {tuple(row.values())[1:] for row in batches.rows} == {(3, 1)}
    assert [row["value"] for row in status.rows] == approx([3, 8 / 5], rel=0.03)
    for chart, expected in zip(others, [0.25, 0.3, 2000, 20, 1.3], strict=True):
        assert [row["value"] for row in chart.rows] in (approx([expected] * 2), approx([expected] * 4))
    assert "warning" not in "".join(chart.notices for chart in [status, *others])


def test_a_damaged_file_fails_the_import_and_the_others_are_kept(cli, shared, tmp_path):
    good = shared / "serves/vllm/ray-short/client.json.gz"
    text = gzip.decompress(good.read_bytes())
    totals = {key: value for key, value in json.loads(text).items() if not isinstance(value, list)}
    for name, content, cause in [
        ("totals.json", json.dumps(totals).encode(), "--save-detailed"),
        ("cut.json", text[:5000], "cut short"),
        ("cut.json.gz", good.read_bytes()[:-200], "cut short"),
    ]:
        (tmp_path / name).write_bytes(content)
        said = cli.error("import", "--to", tmp_path / f"{name}-store", "--job", "j", tmp_path / name, good)
        assert name in said
        assert cause in said
        assert summary(cli, tmp_path / f"{name}-store")["requests"] == 30


def test_a_cut_gzip_keeps_its_whole_lines(cli, tmp_path):
    lines = "".join(json.dumps(aiperf_record(nth, 0.1, 0.01)) + "\n" for nth in range(50))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(lines.encode(), compresslevel=0)[:-20])
    assert "cut short" in cli.error("import", "--to", tmp_path / "store", "--job", "j", tmp_path / "cut.gz")
    assert summary(cli, tmp_path / "store")["requests"] == 49


def test_an_old_result_without_start_times_keeps_its_duration(cli, tmp_path):
    arrays = {"input_lens": [9] * 10, "output_lens": [2] * 10, "ttfts": [1] * 10, "itls": [[59]] * 10}
    (tmp_path / "old.json").write_text(json.dumps({"date": "20260314-090000", "duration": 60, **arrays}))
    cli.ok("import", "--to", tmp_path / "store", "--job", "j", tmp_path / "old.json")
    assert summary(cli, tmp_path / "store")["request_rate"] == approx(10 / 60)


def test_a_part_of_a_logged_serves_requests_gives_none_of_its_totals(cli, shared, tmp_path):
    run = shared / "serves/vllm/healthy-traced"
    result = json.loads(gzip.decompress((run / "client.json.gz").read_bytes()))
    part = {key: value[-24:] if isinstance(value, list) else value for key, value in result.items()}
    (tmp_path / "part.json").write_text(json.dumps(part))
    log = f"{run / 'serve.log.gz'}@2026-12-26"
    cli.ok("import", "--to", tmp_path / "store", "--job", "j", log, tmp_path / "part.json")
    answer = cli.ok("summary", "--source", tmp_path / "store", "--format", "json")
    assert json.loads(answer.stdout)[0]["requests"] is None
    assert "of a part" in answer.stderr
