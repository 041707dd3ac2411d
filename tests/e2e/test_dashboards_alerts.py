"""Each example alert rule fires for the serve that has its condition, and not for a healthy one."""

import pytest

from saved_queries import Viewer, alert_rules
from scripted_serves import START_MS, Engine, write_store

NOW_MS = START_MS + 1_800_000
# The command prints a quantile's bounds beside it. A rule gets only the value.
BOUNDS = ("lower", "upper")


def serve(job, scrapes=120, first_token=0.75, kv=0.5, preemptions=0, growth=0, frozen=0):
    engine = Engine(job).gauge("num_requests_running", [4] * scrapes).gauge("kv_cache_usage_perc", [kv] * scrapes)
    engine.gauge("num_requests_waiting", [20 + growth * scrape for scrape in range(scrapes)])
    engine.counter("num_preemptions_total", [preemptions] * (scrapes - 1))
    engine.counter("generation_tokens_total", [500] * (scrapes - 1 - frozen) + [0] * frozen)
    return engine.histogram("time_to_first_token_seconds", [0.5, 1, 5, 10], [[first_token]] * (scrapes - 1))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(
        tmp_path_factory.mktemp("alerts"),
        serve("/healthy"),
        serve("/full-but-fine", kv=0.95),
        serve("/slow", first_token=7),
        serve("/preempting", kv=0.95, preemptions=2),
        serve("/queueing", growth=3),
        serve("/hung", frozen=20),
        serve("/silent", scrapes=40),
    )


@pytest.mark.parametrize(
    ("uid", "job", "value"),
    [
        ("finelog-vllm-first-token", "/slow", pytest.approx(9.95)),
        # 40 scrapes in 10 minutes.
        ("finelog-vllm-kv-pressure", "/preempting", 80),
        # 4 scrapes a minute. The last minute is cut short by the last scrape, which flattens the line a little.
        ("finelog-vllm-growing-queue", "/queueing", pytest.approx(12, rel=0.01)),
        ("finelog-vllm-stalled", "/hung", 20 * 15),
        # Its last scrape is at 5 + 39 * 15 s.
        ("finelog-vllm-silent", "/silent", 1800 - 590),
    ],
)
def test_a_rule_fires_for_its_condition_alone(cli, store, uid, job, value):
    rule = alert_rules()[uid]
    query, threshold = rule["data"]
    (limit,) = threshold["model"]["conditions"][0]["evaluator"]["params"]
    reply = Viewer(cli, store, NOW_MS - query["relativeTimeRange"]["from"] * 1000, NOW_MS).run(query["model"])
    numbers = {row.get("labels", row)["job_id"]: number(row) for row in reply.rows}
    assert "/healthy" in numbers
    assert {name: found for name, found in numbers.items() if found > limit} == {job: value}
    assert rule["isPaused"]


def number(row):
    (only,) = [value for column, value in row.items() if isinstance(value, int | float) and column not in BOUNDS]
    return only
