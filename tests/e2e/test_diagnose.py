"""The `diagnose` and `demo` commands, on simulated serves and on stores and captures made elsewhere."""

import json
import tarfile

import pytest

from segments import TABLE
from stub_server import Reply, StubServer, free_port

T = 1_785_254_400_000


def diagnose(cli, source, job, *flags):
    result = cli.ok("diagnose", "--source", source, "--job", job, "--format", "json", *flags)
    return json.loads(result.stdout), result.stderr


def names(findings):
    return [finding["finding"] for finding in findings]


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    store = tmp_path_factory.mktemp("demo")
    assert "simulated" in cli.ok("demo", store).stdout
    return store


def test_the_demo_shows_its_troubles(cli, demo):
    findings, _ = diagnose(cli, demo, "/demo/chat")
    assert names(findings) == ["kv_cache_bound", "restarts", "telemetry_gaps"]
    assert list(findings[0]) == ["finding", "severity", "from", "to", "evidence", "advice", "job_id", "replica"]
    assert "replica 1/e0" in findings[1]["evidence"]
    assert "replica 2/e0" in findings[2]["evidence"]


def test_only_the_range_is_judged(cli, demo):
    findings, _ = diagnose(cli, demo, "/demo/chat", "--to", "now-50m")
    assert names(findings) == ["healthy"]


def test_the_report_is_for_reading(cli, demo):
    heading, evidence, advice = cli.ok("diagnose", "--source", demo, "--job", "/demo/ray").stdout.splitlines()
    assert heading.startswith("batch_limit_bound (critical), ")
    assert "Running held at 16" in evidence
    assert "--max-num-seqs from 16 to about 32" in advice


def test_the_query_type_judges_each_job_alone(cli, demo):
    findings = cli.query(demo, {"queryType": "diagnose"})
    assert json.loads(cli.ok("diagnose", "--source", demo, "--format", "json").stdout) == findings
    assert all(finding["evidence"].startswith(f"{finding['job_id']}: ") for finding in findings)
    assert [(finding["job_id"], finding["finding"]) for finding in findings] == [
        ("/demo/ray", "batch_limit_bound"),
        ("/demo/chat", "kv_cache_bound"),
        ("/demo/chat", "restarts"),
        ("/demo/chat", "telemetry_gaps"),
        ("/demo/baseline", "healthy"),
    ]


def test_an_unknown_job_is_not_healthy(cli, demo):
    findings, notices = diagnose(cli, demo, "/demo/typo")
    assert findings == []
    assert "Nothing to diagnose" in notices


def test_a_second_demo_replaces_the_first(cli, tmp_path):
    counts = []
    for _ in range(2):
        cli.ok("demo", tmp_path)
        counts.append(cli.query(tmp_path, "SELECT COUNT(*) AS n FROM telemetry_v1"))
    assert counts[0] == counts[1]
    (tmp_path / "notes.txt").write_text("mine")
    assert "notes.txt" in cli.error("demo", tmp_path)


def test_a_finelog_server_gives_the_same_findings(cli, finelog, tmp_path):
    serve = json.loads(cli.ok("simulate", tmp_path, "serve", "crash", "--interval", "60s").stdout)
    finelog.load(tmp_path / TABLE)
    flags = ["--from", serve["from"], "--to", serve["to"]]
    findings, _ = diagnose(cli, tmp_path, "/simulated", *flags)
    assert names(findings) == ["restarts"]
    assert diagnose(cli, finelog.address, "/simulated", *flags)[0] == findings


@pytest.mark.parametrize("layout", ["data-dir", "first-schema", "mid-compaction", "object-store"])
def test_a_new_attempt_in_the_acceptance_stores(cli, shared, layout):
    findings, _ = diagnose(cli, shared / "acceptance/stores" / layout, "/steady/replaced")
    assert names(findings) == ["restarts"]
    # The last sample of attempt 0, and the first of attempt 1.
    assert [findings[0][edge] // 1000 for edge in ("from", "to")] == [1785255832, 1785255858]


@pytest.mark.parametrize("job", ["/steady/15", "/steady/60"])
def test_a_serve_without_a_gauge_of_its_queue_is_not_called_healthy(cli, shared, job):
    findings, _ = diagnose(cli, shared / "acceptance/stores/data-dir", job)
    assert names(findings) == ["too_little_data"]
    assert findings[0]["advice"] == "Forward num_requests_waiting too."


def test_one_real_idle_scrape_gives_no_verdict(cli, shared):
    report = cli.ok("diagnose", shared / "real/v0.11-idle/vllm_metrics.txt").stdout
    assert report.startswith("too_little_data (info)")


def test_two_real_ray_scrapes_show_only_the_replaced_worker(cli, shared, tmp_path):
    captures = shared / "real/ray-anyscale"
    first, second = (captures / f"1_replicas_{router}_raw_metrics.txt" for router in ("pow_2", "prefix_aware"))
    cli.ok("import", "--to", tmp_path, "--job", "ray", f"{first}@{T}", f"{second}@{T + 150_000}")
    assert names(diagnose(cli, tmp_path, "ray")[0]) == ["restarts"]


@pytest.mark.parametrize(
    ("capture", "finding"),
    [
        ("healthy-traced", "healthy"),
        ("kv-small", "kv_cache_bound"),
        ("slow-client", "starved"),
        ("busy-host", "slowdown"),
    ],
)
def test_a_real_log_alone_and_its_scrapes_alone_give_the_cause(cli, shared, tmp_path, capture, finding):
    folder = shared / "serves/vllm" / capture
    with tarfile.open(folder / "scrapes.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for files in [[f"{folder / 'serve.log.gz'}@2026-12-26"], sorted(tmp_path.rglob("*.txt"))]:
        assert names(json.loads(cli.ok("diagnose", "--format", "json", *files).stdout)) == [finding]


def test_a_running_serve_is_watched_and_nothing_is_left(cli, tmp_path):
    def page(_):
        tokens = 100 * len(server.requests)
        gauges = "vllm:num_requests_running 4\nvllm:num_requests_waiting 20\nvllm:kv_cache_usage_perc 0.02\n"
        return Reply(f"{gauges}vllm:generation_tokens_total {tokens}\n")

    with StubServer(page) as server:
        result = cli.ok("diagnose", "--scrape", server.address, "--for", "2s", env={"TMPDIR": str(tmp_path)})
    assert "Raise --max-num-seqs from 4 to about 24; the cache would be 12% full." in result.stdout
    assert "watching for 2s" in result.stderr
    assert "1 s left" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_what_cannot_be_diagnosed_is_refused_at_once(cli, demo):
    assert "cannot connect" in cli.error("diagnose", "--scrape", f"127.0.0.1:{free_port()}", "--for", "1h")
    assert "name what to diagnose" in cli.error("diagnose")
    assert "either --source" in cli.error("diagnose", "--source", demo, "serve.log")
    assert "give --setting to import" in cli.error("diagnose", "--source", demo, "--setting", "max_loras=1")


@pytest.mark.parametrize(("capture", "found"), [("busy-host", ["slowdown"]), ("healthy-traced", ["healthy"])])
def test_a_real_log_between_two_distant_scrapes_is_not_added_to_them(cli, shared, tmp_path, capture, found):
    folder = shared / "serves/vllm" / capture
    with tarfile.open(folder / "scrapes.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    first, *_, last = sorted(tmp_path.rglob("*.txt"))
    files = [first, last, f"{folder / 'serve.log.gz'}@2026-12-26"]
    assert names(json.loads(cli.ok("diagnose", "--format", "json", "--lookback", "1m", *files).stdout)) == found
