"""Real logs of vLLM in Finelog's real server and in its files, and the lines that `collect` and `import` keep."""

import gzip
import json
import re
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from collecting import collecting, step_lines
from proxy import Proxy, connect_error
from scripted_serves import START_MS, Engine, write_store
from segments import TABLE, live_segments
from waiting import wait_for

LOGS = {
    "/real/busy-host/0:0": "busy-host/serve.log.gz",
    "/real/healthy/0:0": "healthy-traced/serve.log.gz",
    "/real/kv/0:0": "kv-small/serve.log.gz",
    "/real/kv-slow/0:0": "slow-client/serve.log.gz",
    "/real/ray/0:0": "ray-short/serve.log.gz",
    "/real/restart/0:0": "restart/serve.1.log.gz",
    "/real/restart/0:1": "restart/serve.log.gz",
}
JOBS = sorted({key.rpartition("/")[0] for key in LOGS})
STEP = re.compile(r"Iteration\((\d+)\): (\d+) context requests, (\d+) context tokens, (\d+) generation requests")
ALL_LINES = {"queryType": "logs", "limit": 100_000}


def plain(line):
    return re.sub(r"\x1b\[[0-9;]*m", "", line)


def timed(path):
    """Each line with about the time at which Finelog would have taken it: its own, or that of the line before."""
    lines = [line for line in gzip.decompress(path.read_bytes()).decode().split("\n") if line.strip()]
    written = [re.search(r"(?:INFO|WARNING) (\d\d-\d\d \d\d:\d\d:\d\d)", line) for line in lines]
    latest, times = next(filter(None, written)), []
    for own in written:
        latest = own or latest
        times.append(int(datetime.fromisoformat(f"2026-{latest[1]}Z").timestamp()) * 1000)
    return list(zip(times, lines, strict=True))


def of_job(job, *others):
    return [{"key": "job_id", "value": job}, *others]


@pytest.fixture(scope="module")
def pushed(shared, module_finelog):
    """Each job's lines, oldest first. Some lie in compacted files, and the others as they arrived."""
    jobs = {}
    for nth, (key, name) in enumerate(LOGS.items()):
        lines = timed(shared / "serves/vllm" / name)
        module_finelog.push_logs(key, lines)
        jobs.setdefault(key.rpartition("/")[0], []).extend(lines)
        if nth == 5:
            module_finelog.compact("log")
    return {job: sorted(lines, key=lambda line: line[0]) for job, lines in jobs.items()}


@pytest.fixture(params=["address", "directory"])
def source(request, pushed, module_finelog):
    return getattr(module_finelog, request.param)


@pytest.mark.parametrize("job", JOBS)
def test_a_jobs_lines_come_newest_first(cli, source, pushed, job):
    lines = cli.query(source, ALL_LINES | {"filters": of_job(job)})
    assert [(line["time"], line["body"]) for line in lines] == [(ms, plain(text)) for ms, text in pushed[job][::-1]]


def test_the_server_and_its_files_agree(cli, pushed, module_finelog):
    middle = pushed["/real/restart"][1000][0]
    for query in [
        {"limit": 700},
        {"filters": of_job("/real/restart", {"key": "attempt", "value": "0"}), "limit": 50},
        {"filters": [{"key": "level", "value": "warning"}]},
        {"filters": [{"key": "job_id", "operator": "=~", "value": ".*kv.*"}], "search": "AVG PROMPT"},
        {"regex": r"pid=\d+\) INFO .*Iteration\(1\d\)"},
        {"search": "{'model_tag': 'tiny'"},
        {"after": f"{middle}_0", "limit": 30},
        {"before": f"{middle}_99999999", "limit": 30},
        {"volume": True},
        {"volume": True, "filters": of_job("/real/ray"), "search": "replica"},
    ]:
        sources = [module_finelog.address, module_finelog.directory]
        server, files = (cli.query(source, {"queryType": "logs", **query}) for source in sources)
        assert server, query
        assert server == files, query


def test_a_warning_that_finelog_stored_as_info_is_a_warning(cli, source, pushed):
    query = ALL_LINES | {"filters": of_job("/real/kv", {"key": "level", "value": "warning"})}
    expected = [text for _, text in pushed["/real/kv"] if re.search(r"WARNING \d\d-|^(\(.*\) )?W1225 ", text)]
    assert len(expected) > 5
    assert [line["body"] for line in cli.query(source, query)] == [plain(text) for text in expected[::-1]]


def test_the_steps_are_those_of_the_lines(cli, source, pushed):
    expected = Counter(
        (job, *map(int, step.groups()))
        for job, lines in pushed.items()
        for _, text in lines
        for step in STEP.finditer(text)
    )
    sql = "SELECT job_id, step_index, prefill_requests, prefill_tokens, decode_requests FROM scheduler_steps"
    assert Counter(tuple(row.values()) for row in cli.query(source, sql)) == expected
    chart = cli.query(source, {"queryType": "chart", "chart": "batch_size", "filters": of_job("/real/ray")})
    decoding = [step[4] for step in sorted(expected) if step[0] == "/real/ray"]
    assert [next(row[name] for name in row if name.endswith("decode")) for row in chart] == decoding


@pytest.mark.parametrize(("job", "finding"), [("/real/kv", "kv_cache_bound"), ("/real/restart", "restarts")])
def test_the_log_alone_is_diagnosed(cli, source, job, finding):
    assert finding in [row["finding"] for row in cli.query(source, {"queryType": "diagnose", "filters": of_job(job)})]


def test_steps_that_were_also_imported_count_once(cli, shared, finelog):
    path = shared / "serves/vllm/slow-client/serve.log.gz"
    lines = timed(path)
    finelog.push_logs("/a/0:0", [(ms + 700, text) for ms, text in lines])
    tokens = {"metric": "generation_tokens_total", "function": "increase", "instant": True}
    before = cli.query(finelog.address, tokens)
    cli.ok("import", "--to", finelog.address, "--job", "/a", "--replica", "mine", f"{path}@2026-12-26")
    for source in [finelog.address, finelog.directory]:
        steps = cli.query(source, "SELECT COUNT(*) AS steps FROM scheduler_steps")
        assert steps == [{"steps": sum(len(STEP.findall(text)) for _, text in lines)}]
        assert cli.query(source, tokens)[0]["value"] == pytest.approx(before[0]["value"])
    beside = cli.ok("query", "--source", finelog.address, "SELECT 1 FROM scheduler_steps, telemetry_v1 LIMIT 1")
    assert "lacks the steps that are only in the log" in beside.stderr


def test_a_line_of_megabytes_is_cut_alike(cli, finelog):
    finelog.push_logs("/a/0:0", [(START_MS, "x" * 3_000_000 + " end")])
    for source in [finelog.address, finelog.directory]:
        (line,) = cli.query(source, {"queryType": "logs", "search": "x end"})
        assert line["body"] == "x" * 16_384 + " [and 2983620 more characters]"


def test_a_restart_quotes_the_task_event(cli, finelog, tmp_path):
    serve = Engine("/a").gauge("num_requests_running", [5] * 8)
    store = write_store(tmp_path, serve.counter("generation_tokens_total", [900, 900, 900, -2500, 900, 900, 900]))
    finelog.load(store / TABLE)
    (restart,) = [row for row in cli.query(store, {"queryType": "diagnose"}) if row["finding"] == "restarts"]
    (task,) = [row["value"] for row in cli.query(store, {"queryType": "label_values", "key": "task_id"})]
    texts = dict.fromkeys(["task_id", "type", "reason", "message"], "STRING")
    finelog.create("iris.task_event", "task_id", ts="TIMESTAMP_MS", attempt_id="INT64", **texts)
    events = [
        (task, "Warning", "Evicted", "long before", restart["from"] - 60_000),
        (task, "Normal", "Killing", "stopping", restart["from"] + 1),
        (f"{task}0", "Warning", "Error", "another task", restart["from"] + 2),
        (task, "Warning", "OOMKilled", "over 64 GiB", restart["from"] + 3),
        (task, "Warning", "BackOff", "later", restart["from"] + 4),
    ]
    rows = [dict(zip([*texts, "ts"], event, strict=True), attempt_id=0) for event in events]
    schema = pa.schema(
        [("ts", pa.timestamp("ms")), ("attempt_id", pa.int64()), *((name, pa.string()) for name in texts)]
    )
    finelog.load(pa.Table.from_pylist(rows, schema), "iris.task_event")
    for source in [finelog.address, finelog.directory]:
        (told,) = [row for row in cli.query(source, {"queryType": "diagnose"}) if row["finding"] == "restarts"]
        assert told["evidence"] == f"{restart['evidence']} The scheduler says of {task}: `OOMKilled: over 64 GiB`."


@pytest.mark.parametrize("to_server", [False, True], ids=["directory", "server"])
def test_import_keeps_lines_only_when_asked_and_only_once(cli, shared, finelog, tmp_path, to_server):
    to, path = finelog.address if to_server else tmp_path, shared / "serves/vllm/kv-small/serve.log.gz"
    steps, importing = (
        "SELECT COUNT(*) FROM scheduler_steps",
        ["import", "--to", to, "--job", "kv", f"{path}@2026-12-26"],
    )
    tokens = {"metric": "generation_tokens_total", "function": "increase", "instant": True}
    cli.ok(*importing)
    assert cli.query(to, ALL_LINES) == []
    before = [cli.query(to, steps), cli.query(to, tokens)]
    for _ in range(2):
        cli.ok(*importing, "--keep-lines")
        kept = cli.query(to, ALL_LINES | {"filters": of_job("kv")})
        assert Counter(line["body"] for line in kept) == Counter(plain(text) for _, text in timed(path))
        assert [cli.query(to, steps), cli.query(to, tokens)] == before
    of_steps = [(line["time"], line["body"]) for line in kept[::-1] if STEP.search(line["body"])]
    assert of_steps == [(ms, text) for ms, text in timed(path) if STEP.search(text)]


def test_collect_keeps_each_line_once_through_merges_and_a_restart(cli, tmp_path):
    log, store, written = tmp_path / "serve.log", tmp_path / "store", []
    log.touch()

    def has_all():
        try:
            return sum(pq.read_metadata(path).num_rows for path in live_segments(store / "log")) == len(written)
        except FileNotFoundError:
            return False

    for _ in range(2):
        with collecting(cli, store, "--log", log, "--keep-lines") as collector:
            for _ in range(9):
                written += [f"ERROR {datetime.now(UTC):%m-%d %H:%M:%S} the same again", "  with no time"]
                with log.open("a") as file:
                    file.writelines(f"{line}\n" for line in written[-2:])
                wait_for(has_all, "the lines")
            collector.stop()
    assert len(live_segments(store / "log")) < 9
    assert [line["body"] for line in cli.query(store, ALL_LINES)] == written[::-1]


def test_a_crash_log_alone_is_kept_and_printed_as_text(cli, tmp_path):
    (tmp_path / "crash.log").write_text("ERROR 2026-07-28T16:00:00Z \x07it failed\n=1+1\n")
    importing = ["import", "--to", tmp_path / "store", "--job", "a", "--keep-lines", tmp_path / "crash.log"]
    assert "cannot have a `/`" in cli.error(*importing, "--replica", "x/y")
    assert "2 log lines" in cli.ok(*importing).stderr
    asking = ["query", "--source", tmp_path / "store", "--query", json.dumps({"queryType": "logs"})]
    assert [line.split() for line in cli.ok(*asking).stdout.splitlines()] == [
        ["2026-07-28T16:00:00Z", "unknown", "a/0", "=1+1"],
        ["2026-07-28T16:00:00Z", "error", "a/0", "ERROR", "2026-07-28T16:00:00Z", "it", "failed"],
    ]
    assert ",'=1+1," in cli.ok(*asking, "--format", "csv").stdout


def test_a_log_that_cannot_be_written_holds_up_no_step(cli, finelog, tmp_path):
    log = tmp_path / "serve.log"
    log.write_text(step_lines(range(3)))
    with Proxy(finelog.address) as proxy:
        refusal = connect_error(403, "permission_denied", "this token only writes")
        proxy.handle = lambda request: proxy.forward(request) if request.path == "/v1/telemetry" else refusal
        with collecting(cli, proxy.address, "--log", log, "--keep-lines") as collector:
            collector.wait_until_it_says("log lines wait in memory")
            with log.open("a") as file:
                file.write(step_lines(range(3, 6)))
            wait_for(lambda: finelog.count("name = 'iteration'") == 6, "the later steps")
            proxy.handle = proxy.forward
            wait_for(lambda: finelog.count(table="log") == 6, "the lines")
