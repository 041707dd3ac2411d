"""vLLM's ordinary log: its status lines beside scrapes, and the settings in its first lines."""

import json
from datetime import UTC, datetime

import pytest

from collecting import collecting
from saved_queries import Viewer

START_MS = 1_785_254_400_000
ENDED = "@2026-07-29"


def logged(second, text):
    return f"(APIServer pid=7) INFO {datetime.fromtimestamp(START_MS // 1000 + second, UTC):%m-%d %H:%M:%S} {text}\n"


def statuses(seconds, running=30, waiting=80, usage=20.0):
    text = (
        "[loggers.py:2] Engine 000: Avg prompt throughput: 900.0 tokens/s, Avg generation throughput: 400.0 tokens/s, "
        f"Running: {running} reqs, Waiting: {waiting} reqs, GPU KV cache usage: {usage}%, Prefix cache hit rate: 0.0%"
    )
    return "".join(logged(second, text) for second in seconds)


def arguments(second, **given):
    return logged(second, f"[utils.py:1] non-default args: { ({'model': 'm', 'api_key': ['hunter2']} | given) }")


def scrapes(seconds):
    """5 requests run, at 100 tokens a second."""
    return "".join(
        f'vllm:{name}{{engine="0",model_name="m"}} {value} {START_MS + second * 1000}\n'
        for second in seconds
        for name, value in [("num_requests_running", 5), ("generation_tokens_total", 100 * second)]
    )


def store_of(cli, folder, *imports):
    """Each import is the text of a file, and then flags."""
    for nth, (text, *flags) in enumerate(imports):
        (folder / f"{nth}.txt").write_text(text)
        time = ENDED if " INFO " in text else ""
        job = [] if "--job" in flags else ["--job", "serve"]
        cli.ok("import", "--to", folder / "store", *job, *flags, f"{folder / f'{nth}.txt'}{time}")
    return Viewer(cli, folder / "store", START_MS, START_MS + 1_200_000)


def lines(reply):
    """The values of each line, by the minute."""
    found = {}
    for row in reply.rows:
        minute = (row["time"] - START_MS) // 60_000
        found.setdefault(" ".join(row["labels"].values()), {})[minute] = round(row["value"], 1)
    return found


def test_a_log_alone_fills_the_serve_dashboard(cli, tmp_path):
    viewer = store_of(cli, tmp_path, [statuses(range(10, 600, 10))])
    assert viewer.open("serve")["job"] == ["serve"]
    status = viewer.look("serve", "Request Status")
    assert {name: points[5] for name, points in lines(status).items()} == {"running log": 30, "waiting log": 80}
    assert "comes from the log's status lines" in status.notices
    assert lines(viewer.look("serve", "Kvcache usage percent"))["mean log"][5] == 0.2
    throughput = lines(viewer.look("serve", "Token throughput"))
    assert (throughput["prompt log"][0], throughput["generated log"][5]) == (900, 400)
    # 59 lines of 10 s.
    assert [row["value"] for row in viewer.look("serve", "Generated tokens").rows] == [59 * 4000]
    assert "only its log's status lines" in viewer.look("serve", "first_token_latency").notices
    assert [row["finding"] for row in viewer.look("serve", "Findings").rows] == ["batch_limit_bound"]


@pytest.mark.parametrize("order", [1, -1])
def test_scrapes_win_where_they_cover_the_engine_and_are_never_added(cli, tmp_path, order):
    imports = [[statuses(range(10, 1200, 10))], [scrapes(range(360, 721, 15))]]
    viewer = store_of(cli, tmp_path, *imports[::order])
    status, throughput = (lines(viewer.look("serve", title)) for title in ["Request Status", "Token throughput"])
    assert set(status["running"].values()) == {5}
    assert set(throughput["generated"].values()) == {100}
    for from_log, value in [(status["running log"], 30), (throughput["generated log"], 400)]:
        assert (from_log[2], from_log[16]) == (value, value)
        assert not from_log.keys() & range(6, 12)
        assert max(from_log.values()) == value
    total = {"metric": "generation_tokens_total", "function": "total", "instant": True}
    assert [row["value"] for row in viewer.run(total).rows] == [36_000]
    hiding_the_scrapes = {"metric": "num_requests_running", "filters": [{"key": "model_name", "value": ""}]}
    assert not lines(viewer.run(hiding_the_scrapes))[""].keys() & range(6, 12)


def test_the_log_of_another_replica_or_job_is_kept(cli, tmp_path):
    log = statuses(range(10, 600, 10))
    viewer = store_of(
        cli, tmp_path, [scrapes(range(0, 600, 15)), "--replica", "a"], [log, "--replica", "b"], [log, "--job", "other"]
    )
    status = lines(viewer.look("serve", "Request Status", job="serve"))
    assert (status["running"][5], status["running log"][5]) == (5, 30)
    summary = viewer.run({"queryType": "summary", "measures": ["running_mean"]}).rows
    assert {row["job_id"]: row["running_mean"] for row in summary} == {"serve": 5, "other": 30}


def test_importing_a_log_again_changes_nothing(cli, tmp_path):
    log = arguments(0, max_num_seqs=30) + statuses(range(10, 300, 10))
    viewer = store_of(cli, tmp_path, [log[: len(log) // 2].rpartition("\n")[0]], [log], [log])
    assert [row["value"] for row in viewer.look("serve", "Generated tokens").rows] == [29 * 4000]


def test_settings_are_shown_in_any_range_and_secrets_are_not_stored(cli, tmp_path):
    lines = statuses(range(10, 1200, 10))
    viewer = store_of(
        cli,
        tmp_path,
        [arguments(0, max_num_seqs=30, max_model_len=4096) + lines, "--setting", "max-model-len=8K"],
        [arguments(0, max_num_seqs=64, max_model_len=8192) + lines, "--job", "before"],
    )
    late = Viewer(cli, viewer.source, START_MS + 900_000, viewer.to_ms)
    rows = late.look("details", "Engine settings", job="serve").rows
    assert [(row["setting"], row["value"], row["source"]) for row in rows] == [
        ("max_loras", "0", "log"),
        ("max_model_len", "8192", "flag"),
        ("max_num_seqs", "30", "log"),
    ]
    compared = late.look("compare", "Engine settings", job="serve", baseline="before").rows
    assert compared[0] == {"setting": "max_num_seqs", "serve": "30", "baseline": "64"}
    assert "hunter2" not in json.dumps(cli.query(viewer.source, "SELECT * FROM telemetry_v1"))


def test_each_run_in_a_log_is_judged_by_its_own_settings(cli, tmp_path):
    first = arguments(0, max_num_seqs=30) + statuses(range(10, 300, 10))
    second = arguments(600, max_num_seqs=256) + statuses(range(610, 900, 10))
    rows = store_of(cli, tmp_path, [first + second]).run({"queryType": "diagnose"}).rows
    assert {row["finding"]: (row["to"] - START_MS) // 1000 for row in rows} == {
        "batch_limit_bound": 290,
        "unexplained_queue": 890,
        "restarts": 610,
    }
    assert "max_num_seqs raised to 256 from 30" in rows[0]["advice"]


def test_deferred_requests_in_a_log_wait_for_no_limit(cli, tmp_path):
    log = statuses(range(10, 300, 10)).replace("80 reqs,", "80 reqs, Deferred: 70 reqs,")
    (finding,) = store_of(cli, tmp_path, [log]).run({"queryType": "diagnose"}).rows
    assert "deferred" in finding["evidence"]


def test_collect_follows_an_ordinary_log(cli, tmp_path):
    log = tmp_path / "serve.log"
    log.write_text(statuses(range(10, 300, 10), usage=99.5))
    with collecting(cli, tmp_path / "store", "--log", log, "--setting", "kv_cache_dtype=fp8") as collector:
        collector.wait_until_it_says("found status lines")
        collector.stop()
    (finding,) = cli.query(tmp_path / "store", {"queryType": "diagnose"})
    assert finding["finding"] == "kv_cache_bound"
    assert "fp8" not in finding["advice"]


def test_mistaken_settings_are_named(cli, tmp_path):
    (tmp_path / "serve.log").write_text(statuses(range(10, 100, 10)))
    diagnose = ["diagnose", tmp_path / "serve.log"]
    assert "whole number" in cli.error(*diagnose, "--setting", "max_num_seqs=lots")
    assert "two values" in cli.error(*diagnose, "--setting", "max_loras=1", "--setting", "max_loras=2")
    assert "--setting max_num_seq is stored and shown" in cli.ok(*diagnose, "--setting", "max_num_seq=4").stderr
