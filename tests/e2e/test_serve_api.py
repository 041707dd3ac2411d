"""`serve` answers Prometheus's read API in Prometheus's formats, on a store whose answers are known by construction."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from known_store import START_MS, row, table
from segments import TABLE
from serving import Server

START = START_MS // 1000
TOKENS, RUNNING = "vllm:generation_tokens_total", "vllm:num_requests_running"
AWKWARD = 'a "quoted" \\ line\nof 模型'
TRUNCATED = ["results truncated due to limit"]


@pytest.fixture(scope="module")
def server(cli, tmp_path_factory):
    """A scrape a minute for an hour. /known makes 100 tokens a minute, and its engine N runs N + 1 requests.

    /early has only the first minute, and labels that need escaping.
    """

    def running(minute, job, value, **labels):
        marks = {"source_kind": "gauge", "source_temporality": "current_snapshot"}
        texts = {"resource_attributes_json": json.dumps({"job_id": job}), "attributes_json": json.dumps(labels | marks)}
        return row(minute, name="num_requests_running", value=value, **texts)

    rows = [running(0, "/early", 9, **{"model_name": AWKWARD, "app.io/the_name": "chat"})]
    for minute in range(60):
        rows += [row(minute), *(running(minute, "/known", engine + 1, engine=str(engine)) for engine in range(3))]
    store = tmp_path_factory.mktemp("store")
    (store / TABLE).mkdir()
    numbered = [each | {"seq": index + 1, "record_index": index} for index, each in enumerate(rows)]
    pq.write_table(table(numbered), store / TABLE / f"seg_L0_{1:019}.parquet")
    with Server(cli, store) as server:
        yield server


def result(server, query, **parameters):
    return server.data("query", {"query": query, "time": START + 1800, **parameters})["result"]


def test_an_answer_is_the_same_bytes_by_get_and_by_post(server):
    asked = {"query": f"sum by (job) (increase({TOKENS}[10m]))", "time": START + 1800}
    expected = (
        '{"status":"success","data":{"resultType":"vector","result":'
        '[{"metric":{"job":"/known"},"value":[1785256200,"1000"]}]}}'
    )
    for response in [server.request("GET", "/api/v1/query", params=asked), server.call("query", asked)]:
        assert (response.text, response.headers["Content-Type"]) == (expected, "application/json")


def test_a_form_wins_over_the_url(server):
    response = server.request("POST", "/api/v1/query", params={"query": "1", "time": 4}, data={"query": "2"})
    assert response.json()["data"]["result"] == [4, "2"]


def test_each_type_of_value_has_its_shape(server):
    # This is Grafana's health check.
    assert server.data("query", {"query": "1+1", "time": 4}) == {"resultType": "scalar", "result": [4, "2"]}
    assert server.data("query", {"query": r'"a\"b"', "time": 4.5}) == {"resultType": "string", "result": [4.5, 'a"b']}
    assert server.data("query", {"query": "no_such_metric"}) == {"resultType": "vector", "result": []}
    matrix = server.data("query", {"query": f"{TOKENS}[2m]", "time": START + 300})
    ((series,), kind) = matrix["result"], matrix["resultType"]
    assert (kind, series["metric"]["__name__"]) == ("matrix", TOKENS)
    assert series["values"] == [[START + 240, "400"], [START + 300, "500"]]


@pytest.mark.parametrize("step", ["90", "90.0", "1m30s", "90000ms"])
def test_a_range_includes_both_ends(server, step):
    data = server.data("query_range", {"query": f"sum({TOKENS})", "start": START, "end": START + 180, "step": step})
    values = [[START, "0"], [START + 90, "100"], [START + 180, "300"]]
    assert data == {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}


def test_a_range_of_one_step_is_still_a_matrix(server):
    data = server.data("query_range", {"query": "7", "start": 4, "end": 4, "step": 60})
    assert data == {"resultType": "matrix", "result": [{"metric": {}, "values": [[4, "7"]]}]}


def test_a_range_may_have_11000_steps_between_its_ends(server):
    asked = {"query": f'{RUNNING}{{job="/known"}} * time()', "start": START, "step": 0.25}
    lines = server.data("query_range", asked | {"end": START + 2750})["result"]
    times = [START + index / 4 for index in range(11_001)]
    assert [[(time, float(value)) for time, value in line["values"]] for line in lines] == [
        [(time, time * requests) for time in times] for requests in [1, 2, 3]
    ]
    refused = server.call("query_range", asked | {"end": START + 2750.25})
    assert (refused.status_code, "11,000 points" in refused.json()["error"]) == (400, True)


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("1785254400", "1785254400"),
        ("1785254400.5", "1785254400.500"),
        ("1785254400.05", "1785254400.050"),
        ("1785254400.0006", "1785254400.001"),
        ("1.7852544e9", "1785254400"),
        ("-0.25", "-0.250"),
        ("2026-07-28T16:00:00Z", "1785254400"),
        ("2026-07-28T18:00:00.123456789+02:00", "1785254400.123"),
    ],
)
def test_a_time_is_read_and_written_to_the_millisecond(server, given, written):
    assert f'"value":[{written},"1"]' in server.call("query", {"query": "vector(1)", "time": given}).text


@pytest.mark.parametrize(
    "text",
    [
        *["0", "-0", "1", "-17", "0.1", "-1234.5", "0.30000000000000004", "NaN", "+Inf", "-Inf"],
        *["0.00001", "0.0000099", "0.000001", "9.9e-07", "-1e-07", "1.5e-10", "5e-324"],
        *["9007199254740991", "9007199254740992", "123456789012345680000", "1e+21", "-1.7976931348623157e+308"],
    ],
)
def test_a_number_is_written_as_prometheus_writes_it(server, text):
    assert result(server, f"vector({text})")[0]["value"][1] == text


def test_a_scalar_never_has_an_exponent(server):
    assert [result(server, text)[1] for text in ["1e21", "1e-7"]] == ["1" + "0" * 21, "0.0000001"]


def test_a_label_comes_back_as_it_was_stored(server):
    (sample,) = result(server, f'{RUNNING}{{job="/early"}}', time=START)
    assert (sample["metric"]["model_name"], sample["metric"]["app.io/the_name"]) == (AWKWARD, "chat")


def test_lookback_delta_replaces_the_lookback(server):
    def found(lookback):
        return len(result(server, TOKENS, time=START + 1830, lookback_delta=lookback))

    assert [found(lookback) for lookback in ["30s", "31", "0", ""]] == [0, 1, 1, 1]


def test_a_limit_that_cuts_an_answer_warns(server):
    known = f'{RUNNING}{{job="/known"}}'
    for name, asked in {
        "query": {"query": known, "time": START},
        "query_range": {"query": known, "start": START, "end": START + 60, "step": 60},
        "series": {"match[]": known},
        "label/engine/values": {},
    }.items():
        for limit, count, warnings in [(2, 2, TRUNCATED), (3, 3, None), (0, 3, None)]:
            answer = server.call(name, asked | {"limit": limit}).json()
            items = answer["data"]["result"] if "query" in asked else answer["data"]
            assert (len(items), answer.get("warnings")) == (count, warnings), (name, limit)


def test_notices_are_warnings_or_infos(server):
    def remarks(query):
        answer = server.call("query", {"query": query, "time": START + 1800}).json()
        return {kind: " ".join(answer[kind]) for kind in ["warnings", "infos"] if kind in answer}

    assert remarks(f"rate({TOKENS}[5m])") == {}
    assert list(warned := remarks(f"quantile(2, {RUNNING})")) == ["warnings"]
    assert "between 0 and 1" in warned["warnings"]
    assert list(informed := remarks(f"rate({RUNNING}[5m])")) == ["infos"]
    assert "counter" in informed["infos"]


def test_series_are_those_of_any_selector_once_each(server):
    series = server.data("series", {"match[]": ['{engine=~"0|1"}', f'{RUNNING}{{engine="1"}}', TOKENS]})
    found = [(labels["__name__"], labels.get("engine")) for labels in series]
    assert found == [(TOKENS, None), (RUNNING, "0"), (RUNNING, "1")]


def test_labels_and_their_values_are_narrowed_by_selectors(server):
    assert server.data("label/__name__/values") == [TOKENS, RUNNING]
    assert server.data("label/job/values", {"match[]": TOKENS}) == ["/known"]
    assert server.data("label/no_such_label/values") == []
    keys = server.data("labels")
    assert keys == sorted(keys)
    assert set(keys) - set(server.data("labels", {"match[]": TOKENS})) == {"app.io/the_name", "engine", "model_name"}


@pytest.mark.parametrize("selector", ['{__name__!=""}', '{__name__=~".+",__ignore_usage__="",}'])
def test_grafanas_selectors_of_everything_find_everything(server, selector):
    assert len(server.data("series", {"match[]": selector})) == 5


@pytest.mark.parametrize("name", ["U__app_2e_io_2f_the__name", "app.io%2Fthe_name"])
def test_a_labels_name_may_be_escaped(server, name):
    assert server.request("GET", f"/api/v1/label/{name}/values").json()["data"] == ["chat"]


@pytest.mark.parametrize(
    ("start", "end", "jobs"),
    [
        (START - 60, START, ["/early", "/known"]),
        (START + 1800, "", ["/known"]),
        ("", START - 3600, []),
        ("-292273086-05-16T16:47:06Z", "292277025-08-18T07:12:54.999999999Z", ["/early", "/known"]),
        ("-9223309901257974", "9223309901257974", ["/early", "/known"]),
        ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", ["/early", "/known"]),
        (START_MS, START_MS + 1, []),
    ],
)
def test_a_listing_covers_its_range(server, start, end, jobs):
    assert server.data("label/job/values", {"start": start, "end": end}) == jobs


def test_metadata_gives_each_familys_type(server):
    metadata = server.data("metadata")
    assert {name: entry["type"] for name, (entry,) in metadata.items()} == {TOKENS: "counter", RUNNING: "gauge"}
    assert set(metadata[TOKENS][0]) == {"type", "help", "unit"}
    assert server.data("metadata", {"metric": RUNNING}) == {RUNNING: metadata[RUNNING]}
    assert [len(server.data("metadata", {"limit": limit})) for limit in [-1, 0, 1]] == [2, 0, 1]


def test_the_probes_of_grafana_and_perses_succeed(server):
    assert server.data("query_exemplars", {"query": "test", "start": START_MS, "end": START_MS + 1_800_000}) == []
    assert (server.data("rules"), server.data("alerts")) == ({"groups": []}, {"alerts": []})
    build = server.data("status/buildinfo")
    assert (build["version"][:2], "features" in build) == ("3.", False)
    for method in ["GET", "HEAD"]:
        assert [server.request(method, path).status_code for path in ["/-/healthy", "/-/ready"]] == [200, 200]


def test_an_expression_is_formatted_and_parsed(server):
    assert server.data("format_query", {"query": "foo/bar # a ratio"}) == "foo / bar"
    tree = server.data("parse_query", {"query": "foo/bar"})
    assert (tree["type"], tree["op"]) == ("binaryExpr", "/")
    assert (tree["lhs"]["type"], tree["lhs"]["name"]) == ("vectorSelector", "foo")


RANGE = {"query": "1", "start": 0, "end": 60, "step": 15}


@pytest.mark.parametrize(
    ("name", "asked", "parameter"),
    [
        ("query", {}, "query"),
        ("query", {"query": "sum("}, "query"),
        ("query", {"query": "rate(up)"}, "query"),
        *(("query", {"query": "1", "time": time}, "time") for time in ["now", "NaN", "inf", "2026-07-28", START_MS]),
        *(("query", {"query": "1", "limit": limit}, "limit") for limit in ["-1", "1.5", "all"]),
        *(("query", {"query": "1", "timeout": timeout}, "timeout") for timeout in ["0", "-1", "soon"]),
        *(("query", {"query": "1", "lookback_delta": span}, "lookback_delta") for span in ["-5", "1e30", "5 m"]),
        *(("query_range", RANGE | {missing: ""}, missing) for missing in RANGE),
        *(("query_range", RANGE | {"step": step}, "step") for step in ["0", "-15", "0.0001", "1e300", "15x"]),
        ("query_range", RANGE | {"start": 61}, "end"),
        ("query_range", RANGE | {"query": "up[5m]"}, "query"),
        ("query_range", RANGE | {"query": '"text"'}, "query"),
        ("query_exemplars", {"query": "sum("}, "query"),
        ("format_query", {"query": "sum("}, "query"),
        ("parse_query", {"query": "sum("}, "query"),
        ("series", {}, "match[]"),
        ("series", {"match[]": "sum(up)"}, "match[]"),
        ("series", {"match[]": '{job=""}'}, "match[]"),
        ("series", {"match[]": ["up"] * 101}, "match[]"),
        ("labels", {"start": "yesterday"}, "start"),
        ("labels", {"start": 2, "end": 1}, "end"),
        ("label/%FF/values", {}, "name"),
        ("label//values", {}, "name"),
        ("metadata", {"limit": "few"}, "limit"),
    ],
)
def test_a_bad_parameter_is_named(server, name, asked, parameter):
    response = server.call(name, asked)
    answer = response.json()
    assert (response.status_code, answer["status"], answer["errorType"]) == (400, "error", "bad_data")
    assert answer["error"].startswith(f'invalid parameter "{parameter}": ')


def test_a_body_must_be_a_form(server):
    response = server.request("POST", "/api/v1/query", json={"query": "1"})
    assert (response.status_code, "x-www-form-urlencoded" in response.json()["error"]) == (400, True)


def test_a_failed_evaluation_is_unprocessable(server):
    response = server.call("query", {"query": f"{RUNNING} + on (job) {RUNNING}", "time": START + 1800})
    assert (response.status_code, response.json()["errorType"]) == (422, "execution")


@pytest.mark.parametrize("path", ["/api/v1/read", "/api/v1/status/tsdb", "/-/other"])
def test_any_other_call_is_not_found(server, path):
    response = server.request("GET", path)
    assert (response.status_code, response.json()["errorType"]) == (404, "not_found")


def test_the_provisioned_data_source_is_let_in_with_a_token_or_without(cli, tmp_path):
    provisioning = Path(__file__).resolve().parents[2] / "provisioning"
    (source,) = yaml.safe_load((provisioning / "serve/prometheus.yaml").read_text())["datasources"]
    assert (source["type"], source["jsonData"]["timeInterval"]) == ("prometheus", "60s")
    for token in ["", "secret"]:
        value = source["secureJsonData"]["httpHeaderValue1"].replace("$FINELOG_SERVE_TOKEN", token)
        with Server(cli, tmp_path, env={"FINELOG_SERVE_TOKEN": token}) as server:
            server.session.headers[source["jsonData"]["httpHeaderName1"]] = value
            assert server.data("query", {"query": "1+1", "time": 4})["result"] == [4, "2"]
