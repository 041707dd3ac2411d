"""The commands that answer a simple question without JSON: `summary`, and `query --metric`."""

import json
import tarfile

import pytest

from scripted_serves import Engine, write_store

FIRST_TOKEN = "time_to_first_token_seconds"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def serve(job, task, tokens, first_token):
        engine = Engine(job, task).gauge("num_requests_running", [2] * 5).counter("request_success_total", [10] * 4)
        return engine.counter("generation_tokens_total", [tokens] * 4).histogram(
            FIRST_TOKEN, [1, 5], [[first_token] * 10] * 4
        )

    engines = [serve("/eval/main", 0, 15_000, 0.5), serve("/eval/main", 1, 3_000, 0.5), serve("/eval/old", 0, 9_000, 2)]
    return write_store(tmp_path_factory.mktemp("serves"), *engines)


def cells(text):
    """A printed table's rows, by their first cell."""
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines() if line.startswith("|")]
    return {row[0]: row[1:] for row in rows}


def test_a_serve_is_rounded_for_reading_with_units_and_bounds(cli, store):
    rows = cells(cli.ok("summary", "--source", store, "--job", "/eval/main").stdout)
    assert rows["Measure"] == ["/eval/main"]
    # 72,000 tokens. The families of a scrape are stamped 20 ms apart, so the serve lasts a little over a minute.
    assert (rows["Duration"], rows["Requests"], rows["Output throughput"]) == (["1m"], ["80"], ["1,199 tokens/s"])
    assert rows["First token, p99"] == ["990 ms (up to 1 s)"]
    assert "Preemptions" not in rows


def test_a_baseline_stands_beside_it(cli, store):
    rows = cells(cli.ok("summary", "--source", store, "--job", "/eval/main", "--baseline", "/eval/old").stdout)
    assert rows["Measure"] == ["/eval/main", "/eval/old (baseline)", "Change"]
    assert rows["Generated tokens"] == ["72,000", "36,000", "+100%"]
    assert rows["First token, mean"] == ["500 ms", "2 s", "-75%"]


def test_without_a_job_the_serves_are_listed(cli, store):
    assert set(cells(cli.ok("summary", "--source", store).stdout)) == {"Serve", "/eval/main", "/eval/old"}
    rows = json.loads(cli.ok("summary", "--source", store, "--format", "json").stdout)
    assert {row["job_id"]: row["generated_tokens"] for row in rows} == {"/eval/main": 72_000, "/eval/old": 36_000}


def test_a_mistyped_job_suggests_near_ones(cli, store):
    for flags in [["--job", "/eval/mian"], ["--job", "/eval/old", "--baseline", "main"]]:
        assert "did you mean /eval/main" in cli.error("summary", "--source", store, *flags)
    assert "did you mean /eval/main" in cli.ok("diagnose", "--source", store, "--job", "eval/main").stderr


@pytest.mark.parametrize("run", ["kv-small", "restart"])
def test_a_real_serve_agrees_with_its_client(cli, shared, tmp_path, run):
    with tarfile.open(shared / "serves/vllm" / run / "scrapes.tar.gz") as archive:
        archive.extractall(tmp_path / "scrapes", filter="data")
    cli.ok("import", "--to", tmp_path / "store", "--job", "j", *(tmp_path / "scrapes").rglob("*.txt"))
    (row,) = json.loads(cli.ok("summary", "--source", tmp_path / "store", "--job", "j", "--format", "json").stdout)
    assert row["requests"] == {"kv-small": 330, "restart": 163}[run]


def test_flags_spell_a_metric_query(cli, store):
    def ask(*flags):
        return cli.ok("query", "--source", store, "--instant", *flags).stdout

    total = ["--metric", "generation_tokens_total", "--function", "total", "--by", "replica"]
    rows = cells(ask(*total, "--where", "job_id=/eval/main", "--where", "task_id!~.*/1", "--where", "attempt<1"))
    assert rows == {"replica": ["value (tokens)"], "0/e0": ["60000.0"]}
    quantile = ["--metric", FIRST_TOKEN, "--quantile", "0.5", "--where", "job_id=/eval/old", "--format", "json"]
    assert json.loads(ask(*quantile)) == [{"labels": {"quantile": "0.5"}, "value": 3, "lower": 1, "upper": 5}]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--where", "job_id"], "write KEY=VALUE"),
        (["--function", "sum"], "`sum`"),
        (["--where", "attempt<x"], "numbers"),
    ],
)
def test_a_wrong_flag_is_named(cli, store, flags, cause):
    assert cause in cli.error("query", "--source", store, "--metric", "generation_tokens_total", *flags)


@pytest.mark.parametrize("other", [["--promql", "up"], ["--query", '{"queryType":"summary"}'], ["SELECT 1"]])
@pytest.mark.parametrize("flag", [["--where", "job_id=/eval/main"], ["--by", "replica"], ["--function", "rate"]])
def test_a_flag_for_metrics_is_refused_beside_another_kind_of_query(cli, store, other, flag):
    result = cli.run("query", "--source", store, *other, *flag)
    assert (result.returncode, result.stdout) == (2, "")
    assert flag[0] in result.stderr.splitlines()[0]


def test_a_serve_that_takes_in_its_baseline_is_warned_of(cli, store):
    def messages(*filters):
        query = {"queryType": "summary", "baseline": "/eval/old", "filters": filters}
        return cli.ok("query", "--source", store, "--query", json.dumps(query)).stderr

    assert "include those of its baseline /eval/old" in messages()
    assert "its baseline" not in messages({"key": "job_id", "operator": "=", "value": "/eval/main"})
