"""The dashboards' own queries give the known numbers of small stores."""

import pytest
from pytest import approx  # noqa: PT013

from saved_queries import Viewer
from scripted_serves import START_MS, Engine, Step, write_store

AWKWARD = '/team/o\'brien "naïve" 模型; --%_'

FIRST_TOKEN = "time_to_first_token_seconds"
PER_REQUEST = "request_time_per_output_token_seconds"
PER_TOKEN = "inter_token_latency_seconds"
REQUEST = "e2e_request_latency_seconds"
QUEUE = "request_queue_time_seconds"
PREFILL = "request_prefill_time_seconds"
DECODE = "request_decode_time_seconds"
SECONDS = [0.5, 1, 2.5, 5, 10, 20]
TOKEN_SECONDS = [0.01, 0.025, 0.05, 0.1]


def engine(job=AWKWARD, scrapes=4, running=2, **identity):
    """By default its four scrapes, and so its three intervals, fall in the first minute."""
    return Engine(job, **identity).gauge("num_requests_running", [running] * scrapes)


@pytest.fixture
def view(cli, tmp_path):
    return lambda *engines, minutes=1: Viewer(
        cli, write_store(tmp_path, *engines), START_MS, START_MS + minutes * 60_000
    )


def keyed(reply, value, *keys):
    rows = [row | row.get("labels", {}) for row in reply.rows]
    found = {tuple(row[key] for key in keys) if len(keys) > 1 else row[keys[0]]: row[value] for row in rows}
    assert len(found) == len(reply.rows)
    return found


def speeds(viewer, title, **chosen):
    return keyed(viewer.look("serve", title, **chosen), "value", "source", "statistic")


def lines(source, average, p50, p90, p99):
    return {(source, "average"): average, (source, "p50"): p50, (source, "p90"): p90, (source, "p99"): p99}


PREFILL_SPEED = "prefill_generate_speed_latency"


def with_default_families(serve):
    """50, 100 and 150 tokens/s."""
    return serve.counter("prompt_tokens_total", [50, 200, 450]).histogram(FIRST_TOKEN, SECONDS, [[1], [1, 1], [3]])


def with_prefill_time(serve):
    """100, 200 and 300 tokens/s."""
    with_default_families(serve).histogram("request_prompt_tokens", [1000], [[100], [150, 250], [900]])
    return serve.histogram(PREFILL, SECONDS, [[1], [0.5, 1.5], [3]])


def with_steps(serve):
    """10,000, 30,000 and 5,000 tokens/s, and a step that only decodes."""
    return with_prefill_time(serve).steps(
        [
            Step(1_000, 0, prefill_tokens=1000, elapsed_ms=100),
            Step(22_000, 1, prefill_tokens=3000, elapsed_ms=100),
            Step(23_000, 2, decode_requests=2, elapsed_ms=10),
            Step(55_000, 3, prefill_tokens=2000, elapsed_ms=400),
        ]
    )


FROM_FIRST_TOKEN = lines("first-token time, with queueing", 700 / 6, 100, 140, 149)
FROM_PREFILL_TIME = lines("prefill time", 1400 / 6, 200, 280, 298)
FROM_STEPS = lines("steps", 6000 / 0.6, 10_000, 26_000, 29_600)


@pytest.mark.parametrize(
    ("families", "expected"),
    [(with_steps, FROM_STEPS), (with_prefill_time, FROM_PREFILL_TIME), (with_default_families, FROM_FIRST_TOKEN)],
)
def test_prefill_speed_takes_the_best_source(view, families, expected):
    assert speeds(view(families(engine())), PREFILL_SPEED) == approx(expected)


def test_prefill_speed_keeps_the_sources_of_mixed_serves_apart(view):
    viewer = view(
        with_steps(engine(model=AWKWARD)),
        with_prefill_time(engine("/b")),
        with_default_families(engine("/c", model="qwen")),
    )
    jobs = [AWKWARD, "/b", "/c"]
    assert speeds(viewer, PREFILL_SPEED, job=jobs) == approx(FROM_STEPS | FROM_PREFILL_TIME | FROM_FIRST_TOKEN)
    assert speeds(viewer, PREFILL_SPEED, job="/c") == approx(FROM_FIRST_TOKEN)
    assert speeds(viewer, PREFILL_SPEED, job=jobs, model="llama") == approx(FROM_PREFILL_TIME)
    assert speeds(viewer, PREFILL_SPEED, job=jobs, model=[AWKWARD, "qwen"]) == approx(FROM_STEPS | FROM_FIRST_TOKEN)


def test_prefill_speed_takes_a_log_of_another_name_for_the_engine_without_one(view):
    log = Engine(AWKWARD, task=9).steps([Step(ms, ms, prefill_tokens=70, elapsed_ms=10) for ms in (1_000, 55_000)])
    assert speeds(view(with_prefill_time(engine()), log), PREFILL_SPEED) == approx(lines("steps", *[7000] * 4))


def test_prefill_speed_does_not_take_one_log_for_two_engines(view):
    log = Engine(AWKWARD, task=9).steps([Step(ms, ms, prefill_tokens=70, elapsed_ms=10) for ms in (1_000, 55_000)])
    found = speeds(view(with_prefill_time(engine()), with_prefill_time(engine(task=1)), log), PREFILL_SPEED)
    assert (found["steps", "average"], found["prefill time", "average"]) == approx((7000, 1400 / 6))


def test_prefill_speed_falls_back_outside_the_logged_steps(view):
    serve = with_prefill_time(engine()).steps([Step(25_000, 0, prefill_tokens=70, elapsed_ms=10)])
    # The step is in the second interval, which leaves 100 and 300 tokens/s.
    expected = lines("steps", 7000, 7000, 7000, 7000) | lines("prefill time", 1000 / 4, 200, 280, 298)
    assert speeds(view(serve), PREFILL_SPEED) == approx(expected)


def test_prefill_speed_falls_back_when_steps_have_no_elapsed_time(view):
    serve = with_prefill_time(engine()).steps([Step(1_000, 0, prefill_tokens=9), Step(55_000, 1, prefill_tokens=9)])
    assert speeds(view(serve), PREFILL_SPEED) == approx(FROM_PREFILL_TIME)


def test_prefill_time_goes_with_the_token_counter_when_prompt_lengths_are_not_forwarded(view):
    serve = with_default_families(engine()).histogram(PREFILL, SECONDS, [[0.5], [1], [1.5]])
    assert speeds(view(serve), PREFILL_SPEED) == approx(lines("prefill time", 700 / 3, 200, 280, 298))


def test_prefill_speed_says_that_ray_estimates_its_sums(view):
    ray = {"Version": "2.52.0", "WorkerId": "0123abcd", "Component": "core_worker", "SessionName": "session"}
    serve = Engine(AWKWARD, labels=ray).gauge("ray_vllm_num_requests_running", [2] * 4)
    serve.counter("ray_vllm_prompt_tokens_total", [50, 200, 450])
    serve.histogram(f"ray_vllm_{FIRST_TOKEN}", SECONDS, [[1], [1, 1], [3]])
    reply = view(serve).look("serve", PREFILL_SPEED)
    assert keyed(reply, "value", "source", "statistic") == approx(FROM_FIRST_TOKEN)
    assert "Ray" in reply.notices


DECODE_SPEED = "decode_generate_speed_latency"

# 20 in (0.01, 0.025] and 80 in (0.025, 0.05]. The 50th is 30/80 into the second; the 10th and 1st are in the first.
STEADY = [[0.02] * 20, [0.04] * 80, []]
STEADY_SPEEDS = (1 / 0.036, 1 / 0.034375, 1 / 0.0175, 1 / 0.01075)
SLOW = [[0.08] * 100, [], []]
SLOW_SPEEDS = (1 / 0.08, 1 / 0.075, 1 / 0.055, 1 / 0.0505)


def decoding(serve, per_request=None, per_token=None):
    for name, observed in [(PER_REQUEST, per_request), (PER_TOKEN, per_token)]:
        if observed:
            serve.histogram(name, TOKEN_SECONDS, observed)
    return serve


def test_decode_speed_is_the_reciprocal_of_the_opposite_quantile(view):
    viewer = view(decoding(engine(), per_request=STEADY, per_token=SLOW))
    assert speeds(viewer, DECODE_SPEED) == approx(lines("per request", *STEADY_SPEEDS))


@pytest.mark.parametrize("per_request", [None, [[], [], []]], ids=["not exported", "no request has finished"])
def test_decode_speed_falls_back_to_inter_token_latency(view, per_request):
    viewer = view(decoding(engine(), per_request=per_request, per_token=SLOW))
    assert speeds(viewer, DECODE_SPEED) == approx(lines("per token", *SLOW_SPEEDS))


def test_decode_speed_draws_the_bound_of_the_first_bucket(view):
    viewer = view(decoding(engine(), per_request=[[0.005] * 20, [0.02] * 80, []]))
    assert speeds(viewer, DECODE_SPEED) == approx(
        {
            ("per request", "average"): 1 / 0.017,
            ("per request", "p50"): 64,
            ("per request", "p90 at least"): 100,
            ("per request", "p99 at least"): 100,
        }
    )


def test_decode_speed_draws_the_bound_of_the_last_bucket(view):
    found = speeds(view(decoding(engine(), per_request=[[1] * 60, [0.04] * 40, []])), DECODE_SPEED)
    assert found[("per request", "p50 at most")] == approx(10)
    assert ("per request", "p50") not in found


def test_decode_speed_of_mixed_serves_leaves_none_out(view):
    viewer = view(
        decoding(engine(), per_request=STEADY, per_token=STEADY),
        decoding(engine("/old"), per_token=SLOW),
        decoding(engine("/requests-only"), per_request=STEADY),
    )
    # Of 200 gaps the 100th ends the bucket at 0.05, the 20th ends the one at 0.025, and the 2nd is 2/20 into that.
    pooled = lines("per token", 1 / 0.058, 1 / 0.05, 1 / 0.025, 1 / 0.0115)
    assert speeds(viewer, DECODE_SPEED, job=[AWKWARD, "/old"]) == approx(pooled)
    assert speeds(viewer, DECODE_SPEED, job=AWKWARD) == approx(lines("per request", *STEADY_SPEEDS))
    apart = lines("per token", *SLOW_SPEEDS) | lines("per request", *STEADY_SPEEDS)
    assert speeds(viewer, DECODE_SPEED, job=["/old", "/requests-only"]) == approx(apart)


def test_mean_batch_size_counts_only_engines_that_report_steps(view):
    def batching(serve, decodes, steps):
        decoding(serve, per_token=[[0.02] * decodes, [], []])
        return serve.histogram("iteration_tokens_total", [64], [[8] * steps, [], []]) if steps else serve

    viewer = view(batching(engine(), 80, 10), batching(engine(task=1), 40, 20), batching(engine("/b"), 500, 0))
    reply = viewer.look("serve", "Mean batch size", job=[AWKWARD, "/b"])
    assert [row["value"] for row in reply.rows] == approx([120 / 30])


def test_request_status_has_swapped_only_where_present(view):
    new = engine(running=3).gauge("num_requests_waiting", [1] * 4)
    old = engine("/old").gauge("num_requests_waiting", [5] * 4).gauge("num_requests_swapped", [7] * 4)
    viewer = view(new, old)
    reply = viewer.look("serve", "Request Status", job=AWKWARD)
    assert (keyed(reply, "value", "state"), reply.notices) == (approx({"running": 3, "waiting": 1}), "")
    reply = viewer.look("serve", "Request Status", job="/old")
    assert keyed(reply, "value", "state") == approx({"running": 2, "waiting": 5, "swapped": 7})


def test_kv_cache_is_the_mean_and_maximum_of_replicas(view):
    replicas = [engine(task=task).gauge("kv_cache_usage_perc", [used] * 4) for task, used in enumerate([0.2, 0.9])]
    assert [row["value"] for row in view(*replicas).look("serve", "Kvcache usage percent").rows] == approx([0.55, 0.9])


def finishing(serve, **observed):
    names = {"total": REQUEST, "queue": QUEUE, "prefill": PREFILL, "decode": DECODE}
    for phase, seconds in observed.items():
        serve.histogram(names[phase], SECONDS, [seconds, [], []])
    return serve


def test_request_time_adds_up_to_the_mean_latency(view):
    viewer = view(
        finishing(engine(), total=[8, 10, 12], queue=[0, 1, 2], prefill=[2, 2, 2], decode=[5, 6, 8.5]),
        finishing(engine("/default"), total=[18], queue=[5]),
    )

    def phases(job):
        return keyed(viewer.look("details", "Where request time goes", job=job), "seconds", "phase")

    assert phases(AWKWARD) == approx({"queue": 1, "prefill": 2, "decode": 6.5, "remainder": 0.5})
    assert phases("/default") == approx({"queue": 5, "not broken down": 13})
    assert phases([AWKWARD, "/default"]) == approx(
        {"queue": 8 / 4, "prefill": 6 / 4, "decode": 19.5 / 4, "remainder": 1.5 / 4, "not broken down": 13 / 4}
    )


def test_objectives_and_latency_table(view):
    viewer = view(engine().histogram(FIRST_TOKEN, SECONDS, [[0.75] * 6, [2] * 3, [4]]))
    for objective, share in [("1", 0.6), ("2.5", 0.9)]:
        reply = viewer.look("details", "Requests within the latency objectives", first_token_objective=objective)
        assert [row["value"] for row in reply.rows] == approx([share])
    estimates = {"Latency": "First token", "Average": 1.45, "p50": 0.5 + 0.5 * 5 / 6, "p90": 2.5, "p99": 4.75}
    bounds = {"p50 above": 0.5, "p50 up to": 1, "p90 above": 1, "p90 up to": 2.5, "p99 above": 2.5, "p99 up to": 5}
    assert viewer.look("details", "Latency over the range").rows == [approx(estimates | bounds)]


def test_a_quantiles_tile_has_its_bounds(view):
    (tile,) = view(engine().histogram(FIRST_TOKEN, SECONDS, [[11] * 10, [], []])).look("serve", "First token p99").rows
    assert (tile["value"], tile["lower"], tile["upper"]) == approx((19.9, 10, 20))


def test_cache_and_speculation_ratios(view):
    serve = engine()
    totals = {"prefix_cache_queries": 1000, "prefix_cache_hits": 400}
    totals |= {"external_prefix_cache_queries": 600, "external_prefix_cache_hits": 150}
    totals |= {
        "spec_decode_num_drafts": 50,
        "spec_decode_num_draft_tokens": 200,
        "spec_decode_num_accepted_tokens": 120,
    }
    for name, total in totals.items():
        serve.counter(f"{name}_total", [0, total, 0], initial=77)
    viewer = view(serve)
    hit_rates = keyed(viewer.look("details", "Prefix-cache hit rate"), "hit_rate", "cache")
    assert hit_rates == approx({"GPU": 0.4, "external": 0.25, "overall": 0.55})
    assert [row["ratio"] for row in viewer.look("details", "Draft acceptance rate").rows] == approx([0.6])
    assert [row["ratio"] for row in viewer.look("details", "Mean acceptance length").rows] == approx([3.4])


def test_hits_that_are_not_forwarded_are_not_a_hit_rate_of_zero(view):
    reply = view(engine().counter("prefix_cache_queries_total", [5, 5, 5])).look("details", "Prefix-cache hit rate")
    assert reply.rows == []
    assert "prefix_cache_hits_total" in reply.notices


def working(serve, intervals, tokens, first_token, kv):
    """Each interval finishes 10 requests of 4 s, with three prompt tokens for each one generated."""
    serve.counter("generation_tokens_total", [tokens] * intervals, initial=1e6)
    serve.counter("prompt_tokens_total", [3 * tokens] * intervals).counter("request_success_total", [10] * intervals)
    serve.histogram(FIRST_TOKEN, SECONDS, [[first_token] * 10] * intervals)
    serve.histogram(REQUEST, SECONDS, [[4] * 10] * intervals)
    return serve.gauge("kv_cache_usage_perc", [0.1] * intervals + [kv])


@pytest.fixture
def two_serves(view):
    """The first has two replicas for three minutes. The second starts after five and runs for two."""
    return view(
        working(engine(scrapes=13, first_scrape_ms=0), 12, tokens=600, first_token=0.75, kv=0.5),
        working(engine(scrapes=13, first_scrape_ms=0, task=1, model="qwen"), 12, tokens=300, first_token=0.75, kv=0.8),
        working(engine("/b", 9, running=1, first_scrape_ms=300_000, cluster="east"), 8, 750, first_token=2, kv=0.4),
        minutes=10,
    )


def test_fleet_has_a_row_per_serve(two_serves):
    latest, earlier = two_serves.look("fleet", "Serves").rows
    assert (latest["job_id"], latest["cluster"], latest["generated_tokens"]) == ("/b", "east", 6000)
    expected = {
        "job_id": AWKWARD,
        "cluster": "local",
        "models": "llama, qwen",
        "replicas": 2,
        "requests": 240,
        "prompt_tokens": 32_400,
        "generated_tokens": 10_800,
        "first_token_p99": 0.995,
        "first_token_p99_lower": 0.5,
        "first_token_p99_upper": 1,
        "first_token_p99_text": "995 ms (500 ms to 1 s)",
        "request_latency_p99": 4.975,
        "request_latency_p99_lower": 2.5,
        "request_latency_p99_upper": 5,
        "request_latency_p99_text": "4.97 s (2.5 s to 5 s)",
        "kv_cache_peak": 0.8,
        "first_seen": START_MS,
        "last_seen": START_MS + 180_000,
        "from_ms": str(START_MS - 1000),
        "to_ms": str(START_MS + 181_001),
    }
    assert earlier == {
        name: approx(cell, rel=1e-13) if isinstance(cell, float) else cell for name, cell in expected.items()
    }


def test_a_fleet_link_opens_the_whole_serve(two_serves):
    for row in two_serves.look("fleet", "Serves").rows:
        opened = Viewer(two_serves.cli, two_serves.source, int(row["from_ms"]), int(row["to_ms"]))
        (total,) = opened.look("serve", "Generated tokens", job=row["job_id"], cluster=row["cluster"]).rows
        assert total["value"] == row["generated_tokens"]


def test_usage_by_model(two_serves):
    llama, qwen = two_serves.look("fleet", "Usage by model").rows
    assert (llama["Model"], llama["Requests"], llama["Peak out"]) == ("llama", 200, approx(50))
    assert qwen == approx(
        {
            "Model": "qwen",
            "Requests": 120,
            "Share": 120 / 320,
            "Tokens in": 10_800,
            "Tokens out": 3600,
            "All tokens": 14_400,
            "In : out": 3,
            "In / request": 90,
            "Out / request": 30,
            "All / request": 120,
            "Peak out": 20,
        }
    )


def test_replica_table(two_serves):
    rows = two_serves.look("details", "Replicas").rows
    assert [(row["job_id"], row["replica"], row["generated_tokens"], row["kv_cache_peak"]) for row in rows] == [
        (AWKWARD, "0/e0", 7200, 0.5),
        (AWKWARD, "1/e0", 3600, 0.8),
    ]


def test_compare_opens_on_the_two_busiest_serves_and_subtracts_them(two_serves):
    reply = two_serves.look("compare", "Differences")
    rows = {row["measure"]: (row["serve"], row["baseline"], row["change"]) for row in reply.rows}
    assert rows["duration"] == approx((180, 120, 0.5))
    assert rows["replicas"] == approx((2, 1, 1))
    assert rows["requests"] == approx((240, 80, 2))
    assert rows["generated_token_rate"] == approx((60, 50, 0.2))
    assert rows["running_mean"] == approx((4, 1, 3))
    assert rows["kv_cache_peak"] == approx((0.8, 0.4, 1))
    assert rows["first_token_mean"] == approx((0.75, 2, -0.625))
    assert rows["request_latency_p99"][2] is None, "both lie in one bucket, so either may be the slower"
    assert "began before" not in reply.notices


def test_compare_aligns_the_starts(two_serves):
    rows = two_serves.look("compare", "Generated tokens", job="/b", baseline=AWKWARD).rows
    # The counters are stamped 20 ms after the minute, so that much of each serve's work is in a step of its own.
    late = 0.02 / 60
    assert [(row["minutes"], row["serve"], row["baseline"]) for row in rows] == [
        approx((0, 50 * (1 - late), 60 * (1 - late))),
        approx((1, 50, 60)),
        approx((2, 50 * late, 60)),
        approx((3, None, 60 * late)),
    ]


def test_compare_says_when_the_range_cuts_a_start_off(two_serves):
    late = Viewer(two_serves.cli, two_serves.source, START_MS + 60_000, two_serves.to_ms)
    assert f"{AWKWARD} began before the time range" in late.look("compare", "Differences").notices


def test_compare_has_the_true_rates_in_a_zoomed_range(two_serves):
    zoomed = Viewer(two_serves.cli, two_serves.source, START_MS + 37_000, START_MS + 101_000)
    rows = keyed(zoomed.look("compare", "Differences"), "serve", "measure")
    assert (rows["duration"], rows["generated_token_rate"], rows["request_rate"]) == approx((64, 60, 20 / 15))


def test_compare_has_the_time_per_output_token_of_speculative_decoding(view):
    speculative = decoding(engine(running=3), per_request=[[0.02] * 9, [], []], per_token=[[0.06] * 30, [], []])
    viewer = view(
        speculative, decoding(engine("/plain"), per_request=[[0.04] * 9, [], []], per_token=[[0.04] * 90, [], []])
    )
    changes = keyed(viewer.look("compare", "Differences"), "change", "measure")
    assert (changes["time_per_output_token_mean"], changes["decode_speed"]) == approx((-0.5, 1))
    (row,) = viewer.look("compare", "Mean time per output token").rows
    assert (row["serve"], row["baseline"]) == approx((0.02, 0.04))


def test_compare_draws_whole_lines_when_the_serves_are_scraped_at_different_rates(cli, tmp_path):
    fast = working(engine(scrapes=13, first_scrape_ms=0), 12, tokens=600, first_token=0.75, kv=0.5)
    slow = working(engine("/b", 13, running=1, first_scrape_ms=0), 12, tokens=600, first_token=2, kv=0.5)
    slow.rows = [row for row in slow.rows if (row[0] - START_MS) % 60_000 < 1000]
    viewer = Viewer(cli, write_store(tmp_path, fast, slow), START_MS, START_MS + 240_000, step="15s")
    rows = viewer.look("compare", "First token p99").rows
    assert [(row["minutes"], row["baseline"]) for row in rows] == [(0, None), *[(n, approx(2.485)) for n in (1, 2, 3)]]


def test_compare_says_why_a_lone_serve_has_no_baseline(view):
    viewer = view(working(engine(), 3, tokens=600, first_token=0.75, kv=0.5))
    for title in ["Differences", "Generated tokens"]:
        reply = viewer.look("compare", title)
        assert reply.rows
        assert "this time range holds no other serve" in reply.notices
