"""`import` of saved scrapes and logs."""

import csv
import gzip
import io
import json
import os
import tarfile

import pytest

from collecting import assert_same_values, step_indexes, step_lines, values
from proxy import Proxy, localhost_certificate
from proxy import Reply as ProxyReply
from saved_queries import Viewer, panels
from segments import TABLE, stored_rows
from stub_server import Reply, StubServer
from waiting import wait_for

T = 1_785_255_000_000
MARCH_14_AT_9 = 1_773_478_800_000

SCRAPE = r"""# HELP vllm:generation_tokens_total Tokens generated.
# TYPE vllm:generation_tokens_total counter
vllm:generation_tokens_total{engine="0",model_name="mödel \"a\\b\"\n"} 1500.0
# TYPE vllm:request_queue_time_seconds histogram
vllm:request_queue_time_seconds_bucket{engine="0",le="0.3"} 2.0
vllm:request_queue_time_seconds_bucket{engine="0",le="+Inf"} 3.0
vllm:request_queue_time_seconds_count{engine="0"} 3.0
vllm:request_queue_time_seconds_sum{engine="0"} 1.25
"""

SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "joined gzips": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def import_to(to, *arguments):
    return ["import", "--to", to, "--job", "serve", *arguments]


def instant(cli, store, metric, function):
    [point] = cli.query(store, {"metric": metric, "function": function, "instant": True})
    return point["value"]


class TestRealCaptures:
    def test_ray(self, cli, shared, store):
        first, second = (
            shared / f"real/ray-anyscale/1_replicas_{n}_raw_metrics.txt" for n in ["pow_2", "prefix_aware"]
        )
        for _ in range(2):
            cli.ok(*import_to(store, f"{second}@{T + 150_000}", f"{first}@{T}"))
            assert instant(cli, store, "generation_tokens_total", "lifetime") == pytest.approx(65_110, abs=1e-6)
            assert instant(cli, store, "generation_tokens_total", "increase") == pytest.approx(12_831, abs=1e-6)

    def test_the_old_engine(self, cli, shared, store):
        cli.ok(*import_to(store, shared / "real/v0.5-kubeai/metrics.txt"))
        assert instant(cli, store, "generation_tokens_total", "lifetime") == 2546
        assert instant(cli, store, "e2e_request_latency_seconds_count", "lifetime") == 6
        assert instant(cli, store, "e2e_request_latency_seconds_sum", "lifetime") == pytest.approx(93.248, abs=5e-4)

    def test_an_idle_serve(self, cli, shared, store):
        cli.ok(*import_to(store, shared / "real/v0.11-idle/vllm_metrics.txt"))
        assert instant(cli, store, "generation_tokens_total", "lifetime") == 0
        assert instant(cli, store, "kv_cache_usage_perc", "last") == 0

    @pytest.mark.parametrize("capture", ["ray-anyscale", "v0.11-idle", "v0.5-kubeai"])
    def test_no_panel_of_the_serve_dashboard_fails(self, cli, shared, store, capture):
        scrapes = sorted(shared.glob(f"real/{capture}/*metrics.txt"))
        cli.ok(*import_to(store, *(f"{file}@{T + 150_000 * n}" for n, file in enumerate(scrapes))))
        viewer = Viewer(cli, store, T - 60_000, T + 240_000)
        chosen = viewer.open("serve")
        # A query that fails raises here.
        replies = {panel["title"]: viewer.replies(panel, chosen) for panel in panels("serve")}
        with_data = {title for title, panel in replies.items() if any(reply.rows for reply in panel)}
        if len(scrapes) == 1:
            assert with_data == {"Findings", "Peak KV cache", "Request Status", "Kvcache usage percent"}
        else:
            # There is no log, and Ray lists no counter of preemptions before the first.
            assert replies.keys() - with_data == {"Batch Size by Batch ID", "Warnings and errors", "Preemptions"}

    @pytest.mark.parametrize("named", [True, False])
    def test_a_ray_engine_has_one_prefill_speed(self, cli, shared, store, save, tmp_path, named):
        capture = shared / "serves/vllm/ray-short"
        with tarfile.open(capture / "scrapes.tar.gz") as archive:
            archive.extractall(tmp_path / "scrapes", filter="data")
        lines = gzip.decompress((capture / "serve.log.gz").read_bytes()).splitlines(keepends=True)
        log = save("log", b"".join(line for line in lines if named or b"Iteration(" in line))
        messages = cli.ok(*import_to(store, tmp_path / "scrapes", f"{log}@1798211797780")).stderr
        assert messages.count("warning") == 1
        name = "0/on61lzf4/e0" if named else "0/pid29891/e0"
        assert cli.query(store, "SELECT DISTINCT replica FROM scheduler_steps") == [{"replica": name}]
        viewer = Viewer(cli, store, 1_798_211_500_000, 1_798_211_900_000)
        speeds = viewer.look("serve", "prefill_generate_speed_latency").rows
        assert {row["labels"]["source"] for row in speeds} == {"steps"}

    def test_a_server_stores_the_same_rows_as_a_directory(self, cli, shared, finelog, store, save):
        captures = sorted(shared.glob("real/*/*metrics.txt"))
        files = [f"{file}@{T + 60_000 * n}" for n, file in enumerate(captures)]
        files.append(save("serve.log", step_lines(range(12_000))))
        cli.ok(*import_to(store, *files))
        cli.ok(*import_to(finelog.address, *files))
        rows = stored_rows(store)
        wait_for(lambda: finelog.count() >= len(rows), "the rows")
        assert_same_values(finelog.query(f'SELECT * FROM "{TABLE}"'), rows)
        assert finelog.count() == len(rows)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(cli, save, store, form):
    scrape, log = save("a", SAVED_AS[form](SCRAPE)), save("b", SAVED_AS[form](step_lines(range(3))))
    assert "warning" not in cli.ok(*import_to(store, f"{scrape}@{T}", f"{log}@{T}")).stderr
    rows = stored_rows(store)
    assert values(rows, "generation_tokens_total", model_name='mödel "a\\b"\n') == [1500]
    assert values(rows, "request_queue_time_seconds_bucket", le="+Inf") == [3]
    assert values(rows, "request_queue_time_seconds_sum") == [1.25]
    steps = [row for row in rows if row["kind"] == "event"]
    assert [(row["timestamp_ms"], json.loads(row["body_json"])) for row in steps] == [
        (MARCH_14_AT_9, {"prefill_requests": 1, "prefill_tokens": 384, "decode_requests": 12, "elapsed_ms": 41.5} | n)
        for n in [{"index": index, "decode_tokens": index} for index in range(3)]
    ]


def test_values_that_are_not_finite_change_nothing(cli, save, tmp_path):
    for name, text in {"clean": SCRAPE, "odd": f"vllm:a NaN\n{SCRAPE}vllm:b +Inf\nvllm:c -Inf\n"}.items():
        cli.ok(*import_to(tmp_path / name, f"{save('scrape', text)}@{T}"))
    assert stored_rows(tmp_path / "odd") == stored_rows(tmp_path / "clean")


def test_a_later_call_continues_the_series(cli, save, store):
    first, second = save("user@host", SCRAPE), save("other", SCRAPE.replace("1500.0", f"1600.0 {T + 15_000}"))
    os.utime(first, ns=(0, T * 1_000_000))
    cli.ok(*import_to(store, first))
    cli.ok(*import_to(store, second))
    cli.ok(*import_to(store, "--replica", "1", f"{first}@{T + 30_000}"))
    assert instant(cli, store, "generation_tokens_total", "increase") == 100
    assert instant(cli, store, "generation_tokens_total", "lifetime") == 1600 + 1500


@pytest.mark.parametrize("destination", ["directory", "server"])
def test_a_step_counts_once_when_its_log_is_renamed_gzipped_or_longer(cli, save, store, request, destination):
    server = request.getfixturevalue("finelog") if destination == "server" else None
    to = server.address if server else store
    before, after_a_restart = step_lines(range(120)), step_lines(range(70), first_second=60)
    cli.ok(*import_to(to, save("serve.log", step_lines(range(110)))))
    cli.ok(*import_to(to, save("old.gz", gzip.compress(before.encode()))))
    cli.ok(*import_to(to, save("serve.log", before + after_a_restart), save("copy", before)))
    if server:
        wait_for(lambda: server.count() >= 110 + 120 + 190, "the steps")
        server.compact()
    else:
        assert step_indexes(stored_rows(store)) == [*range(120), *range(70)]
    sql = "SELECT COUNT(*) AS steps, SUM(decode_tokens) AS tokens FROM scheduler_steps"
    expected = {"steps": 190, "tokens": sum(range(120)) + sum(range(70))}
    assert cli.query(server.directory if server else store, sql) == [expected]


def tokens(count, labels="", timestamp=""):
    return f"vllm:generation_tokens_total{{{labels}}} {count} {timestamp}\n"


def token_times(store):
    return [row["timestamp_ms"] for row in stored_rows(store) if row["name"] == "generation_tokens_total"]


@pytest.mark.parametrize("epoch", [T // 1000, f"{T // 1000}.000", T, T * 1000, T * 1_000_000])
@pytest.mark.parametrize("place", ["argument", "page", "OpenMetrics page", "name"])
def test_an_epoch_is_read_in_its_own_unit(cli, save, store, epoch, place):
    file = {
        "argument": f"{save('a', tokens(1))}@{epoch}",
        "page": save("b", tokens(1, timestamp=epoch)),
        "OpenMetrics page": save("c", tokens(1, timestamp=epoch) + "# EOF\n"),
        "name": save(f"metrics-{epoch}.prom", tokens(1)),
    }[place]
    assert "warning" not in cli.ok(*import_to(store, file)).stderr
    assert token_times(store) == [T]


def test_a_given_time_beats_the_pages_own_which_beats_the_names(cli, save, store):
    given, own = (save(f"{name}-{T}", tokens(1, timestamp=T + 1000)) for name in ["given", "own"])
    named = save("2026-07-29_01-10-03.txt", tokens(1))
    cli.ok(*import_to(store, f"{given}@2026-07-28 16:10:02", own, named), env={"TZ": "JST-9"})
    assert token_times(store) == [T + 1000, T + 2000, T + 3000]


def test_times_before_2001_get_one_warning(cli, save, store):
    messages = cli.ok(*import_to(store, f"{save('a', tokens(0))}@0", f"{save('b', tokens(9))}@60000")).stderr
    assert messages.count("before 2001") == 1
    log = save("log", step_lines(range(200)))
    os.utime(log, (400_000_000, 400_000_000))
    assert cli.ok(*import_to(store, log)).stderr.count("before 2001") == 1


def test_rows_that_were_stored_in_1970_can_still_be_read(cli, save, store):
    cli.ok(*import_to(store, f"{save('a', tokens(0))}@1970-01-21", f"{save('b', tokens(9))}@1970-01-21 00:01"))
    assert cli.query(store, "SELECT SUM(delta) AS n FROM telemetry_deltas($__timeFrom, $__timeTo)") == [{"n": 9}]


def test_a_querys_times_are_read_in_their_own_unit_or_refused(cli, save, store):
    cli.ok(*import_to(store, *(save(f"{T + n * 60_000}.txt", tokens(n)) for n in range(3))))
    count = "SELECT COUNT(*) AS n FROM telemetry_deltas{} WHERE name = 'generation_tokens_total'"
    for start, rows in [(0, 3), ("2026-07-28", 3), ("2026-07-28 16:11", 2), (T // 1000 + 61, 1), ("2026-07-29", 0)]:
        assert cli.query(store, count.format(""), "--from", start) == [{"n": rows}]
    for everything in [10**15, 10**16 - 1, 2**63 - 1]:
        assert cli.query(store, count.format(f"(0, {everything})")) == [{"n": 3}]
    for view, unit in [(f"telemetry_deltas({T // 1000}, {T})", "seconds"), (f"scheduler_steps(0, {T}000)", "micro")]:
        assert f"looks like epoch {unit}" in cli.error("query", "--source", store, f"SELECT * FROM {view}")


def test_a_directory_is_imported_with_one_warning_for_each_kind_of_trouble(cli, save, store, tmp_path):
    (tmp_path / "in/other replica").mkdir(parents=True)
    for n in range(8):
        save(f"in/{T + n * 5000}.txt", "# TYPE up gauge\nup 1\n" + (tokens(n * 10) if n >= 5 else ""))
    save("in/.hidden", tokens(9999))
    save("in/old.zip", b"PK\x03\x04")
    for n in range(3):
        save(f"in/serve.log.{n}", step_lines([n]) + "Iteration(4): 1 cont\n")
    *warnings, total, _ = cli.ok(*import_to(store, tmp_path / "in")).stderr.splitlines()
    assert [warning.removeprefix(f"warning: {tmp_path}/in/") for warning in warnings] == [
        "other replica: skipped, since it is not a plain file: name it to import it",
        f"{T}.txt: the scrape has none of vLLM's metrics (likewise 4 more files)",
        "old.zip: skipped, since this is a zip archive: unpack it first",
        "serve.log.0: line 2: cannot read the step at `1 cont`; skipped (1 so far) (likewise 2 more files)",
    ]
    assert total == "warning: skipped 3 malformed steps in all"
    assert values(stored_rows(store), "generation_tokens_total") == [0, 50, 60, 70]
    assert "a directory takes no time" in cli.error(*import_to(store, f"{tmp_path}/in@{T}"))


def test_a_changing_label_invents_no_work(cli, save, store):
    files = [save(f"{T + n * 15_000}", tokens(1000 * n, f'snapshot="{n}"')) for n in range(1, 5)]
    assert cli.ok(*import_to(store, *files)).stderr.count("the label `snapshot` changed") == 1
    assert values(stored_rows(store), "generation_tokens_total") == [1000, 2000, 3000, 4000]


def test_a_pod_that_joins_a_federated_file_invents_no_work(cli, save, store):
    samples = [("p", 10, 0), ("p", 20, 15), ("q", 90_000, 17), ("p", 30, 30), ("q", 90_005, 32)]
    page = "".join(tokens(count, f'pod="{pod}"', T + second * 1000) for pod, count, second in samples)
    cli.ok(*import_to(store, save("federated", page)))
    assert instant(cli, store, "generation_tokens_total", "increase") == 25


def test_the_rust_frontend_is_no_replica(cli, save, store):
    cli.ok(*import_to(store, save("log", step_lines([0]).replace("EngineCore", "RustFrontend"))))
    assert cli.query(store, "SELECT replica FROM scheduler_steps") == [{"replica": "0/e0"}]


def test_a_rotated_ray_log_names_its_replica_in_every_file(cli, save, store):
    actor = "(ServeReplica:llm:LLM pid=7, ip=10.0.0.2) "
    naming = f"{actor}INFO 2026-03-14 08:59:00,129 llm_LLM ab12cd34 -- Started\n"
    newer, older = save("log", actor + step_lines([1])), save("log.1", naming + actor + step_lines([0]))
    cli.ok(*import_to(store, newer, older))
    cli.ok(*import_to(store, newer))
    assert cli.query(store, "SELECT replica FROM scheduler_steps") == [{"replica": "0/ab12cd34/e0"}] * 2


def test_imported_labels_stay_text_in_a_spreadsheet_and_numbers_stay_numbers(cli, save, store):
    formulas, others = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "+Inf"], ["-1", "-1.5e3", "a=b"]
    page = "".join(f'vllm:num_requests_running{{model_name="{name}"}} -2\n' for name in formulas + others)
    cli.ok(*import_to(store, save("scrape", page)))
    by_model = {"metric": "num_requests_running", "groupBy": ["model_name"], "instant": True}
    sql = """SELECT json_get(attributes_json, 'model_name') AS "=x", value FROM telemetry_deltas WHERE value < 0"""
    for asked, title in [(["--query", json.dumps(by_model)], "model_name"), ([sql], "'=x")]:
        header, *rows = csv.reader(io.StringIO(cli.ok("query", "--source", store, "--format", "csv", *asked).stdout))
        assert header == [title, "value"]
        assert dict(rows) == dict.fromkeys([f"'{name}" for name in formulas] + others, "-2.0")


def test_a_logs_times_are_in_the_local_zone(cli, save, store):
    cli.ok(*import_to(store, f"{save('log', step_lines([0]))}@{T}"), env={"TZ": "JST-9"})
    assert [row["timestamp_ms"] for row in stored_rows(store)] == [MARCH_14_AT_9 - 9 * 3_600_000]


def test_a_log_that_also_holds_metrics_is_a_log(cli, save, store):
    assert "read as a log" in cli.ok(*import_to(store, save("log", SCRAPE + step_lines(range(2))))).stderr
    assert step_indexes(stored_rows(store)) == [0, 1]


def test_a_torn_step_is_reported_with_its_line_and_the_rest_is_kept(cli, save, store):
    log = save("log", step_lines([0]) + step_lines([1])[:100] + "\n" + step_lines([2]))
    assert f"{log}: line 2: cannot read the step" in cli.ok(*import_to(store, log)).stderr
    assert step_indexes(stored_rows(store)) == [0, 2]


@pytest.mark.parametrize(
    ("content", "time", "message"),
    [
        (SCRAPE.replace("1.25", "1,25"), "", "bad: line 8: expected a value, but found `1,25`"),
        ("vllm:a{b=c} 1\n", "", "bad: line 1: expected a value in double quotes"),
        (SCRAPE + SCRAPE.replace("1500", "1600"), "", "line 11 gives the series of line 3 another value"),
        (SCRAPE.replace("1500", "1600"), f"@{T}", "different scrapes with the same time"),
        (SCRAPE, "@yesterday", "`yesterday` is not a time"),
        ("<html>\n<body>404</body>", "", "a web page (HTML)"),
        (gzip.compress(SCRAPE.encode())[:-20], "", "cut short or damaged"),
        (SCRAPE, "@2200-01-01", "over a year ahead"),
        (b"PAR1\x15\x04", "", "a Parquet file"),
    ],
    ids=["value", "label", "two in one", "tie", "time", "html", "gzip", "future", "parquet"],
)
def test_a_bad_scrape_stops_the_import_before_it_writes(cli, save, store, content, time, message):
    assert message in cli.error(*import_to(store, f"{save('good', SCRAPE)}@{T}", f"{save('bad', content)}{time}"))
    assert not store.exists()


@pytest.mark.parametrize("content", ["", "INFO 03-14 09:00:00 Started\n", "# TYPE up gauge\nup 1\n"])
def test_files_without_anything_of_vllm_are_an_error(cli, save, store, content):
    assert "nothing to import" in cli.error(*import_to(store, save("file", content)))


def test_a_cut_gzip_log_is_an_error_that_says_what_was_imported(cli, save, store):
    log = save("log.gz", gzip.compress(step_lines(range(5000)).encode())[:-2000])
    message = cli.error(*import_to(store, log))
    indexes = step_indexes(stored_rows(store))
    assert f"imported the {len(indexes):,} steps before that" in message
    assert indexes == list(range(len(indexes)))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("", 401), "check FINELOG_TOKEN"),
        (Reply("<html>Sign in</html>"), "not as a Finelog server does"),
        (Reply('{"error": {"message": "too many"}}', 413), "`too many`"),
    ],
)
def test_a_server_that_will_never_accept_is_not_asked_again(cli, save, reply, message):
    with StubServer(lambda _: reply) as server:
        assert message in cli.error(*import_to(f"{server.address}/base/", save("scrape", SCRAPE)))
    assert [request.path for request in server.requests] == ["/base/v1/telemetry"]


@pytest.mark.parametrize("path", ["", "missing.pem"])
def test_a_directory_needs_no_certificate(cli, save, store, path):
    cli.ok("import", "--to", store, "--job", "j", save("a", SCRAPE), env={"FINELOG_TLS_CA_CERT": path})
    assert cli.query(store, "SELECT MAX(value) AS most FROM telemetry_v1") == [{"most": 1500}]


def test_a_server_behind_a_private_authority_gets_the_token_and_no_message_shows_it(cli, finelog, save, tmp_path):
    certificate = localhost_certificate(tmp_path)
    with Proxy(finelog.address, certificate) as proxy:
        line = ["import", "--to", proxy.address, "--tls-ca-cert", certificate[0], "--job", "j", save("a", SCRAPE)]
        cli.ok(*line, env={"FINELOG_TOKEN": "Bearer secret"})
        assert {request.headers["authorization"] for request in proxy.requests} == {"Bearer secret"}
        proxy.handle = lambda _: ProxyReply(401, json.dumps({"error": {"message": "secret is wrong"}}).encode())
        assert "[secret] is wrong" in cli.error(*line, env={"FINELOG_TOKEN": "secret"})
