"""Finelog's real server as a source."""

import json
import time
from dataclasses import replace

import pytest

import known_store
from acceptance import assert_accepted
from known_store import METRIC, MINUTE_MS, RANGE, START_MS, assert_refused, assert_right, row
from proxy import Proxy, Reply, base64url, connect_error, localhost_certificate, openssl
from real_finelog import Finelog
from real_minio import free_port
from segments import TABLE

SERVICE = "/finelog.stats.StatsService"


@pytest.fixture(scope="module")
def known(module_finelog):
    module_finelog.load(known_store.table([row(index) for index in range(60)]))
    return module_finelog


@pytest.fixture
def proxy(known):
    with Proxy(known.address) as running:
        yield running


@pytest.fixture(scope="module")
def fleet(shared, tmp_path_factory):
    server = Finelog(tmp_path_factory.mktemp("fleet"))
    server.load(shared / "acceptance/stores/data-dir" / TABLE)
    yield server
    server.stop()


def refuse_wider_than(proxy, width_ms, code="resource_exhausted"):
    def handle(request):
        scanned = request.time_range()
        if scanned and scanned[1] - scanned[0] > width_ms:
            return connect_error(429 if code == "resource_exhausted" else 504, code, "past the limit")
        return proxy.forward(request)

    proxy.handle = handle


def slices(proxy):
    """The ranges whose samples were fetched to compute an answer in the plugin."""
    fetches = [request for request in proxy.requests if b"array_agg" in request.body]
    return [request.time_range() for request in fetches if not is_side_question(request.body)]


def is_side_question(body):
    """Whether it asks for the log's status lines, single requests, or the two counters that tell a replica's role."""
    return (
        b"log_num_requests_running" in body
        or (b"'request'" in body and b"AS events" in body)
        or (b"request_success_total" in body and b"generation_tokens" in body)
    )


def test_acceptance_in_plain_sql(cli, shared, fleet):
    with Proxy(fleet.address) as proxy:
        # Without its deadline, a slow machine cannot make a query fall back to slices.
        proxy.handle = lambda request: proxy.forward(
            replace(request, headers={k: v for k, v in request.headers.items() if k != "connect-timeout-ms"})
        )
        assert_accepted(cli, shared, proxy.address)
        assert slices(proxy) == []
        assert {request.path for request in proxy.requests} == {f"{SERVICE}/Query", f"{SERVICE}/ListNamespaces"}


def test_acceptance_in_slices(cli, shared, fleet):
    with Proxy(fleet.address) as proxy:
        refuse_wider_than(proxy, 200_000)
        assert_accepted(cli, shared, proxy.address)
        assert len(slices(proxy)) > 100


@pytest.mark.parametrize("code", ["resource_exhausted", "deadline_exceeded"])
def test_an_outage_that_spans_slices_changes_nothing(cli, finelog, code):
    finelog.load(known_store.table([row(index) for index in range(60) if not 10 < index < 50]))
    with Proxy(finelog.address) as proxy:
        refuse_wider_than(proxy, 5 * MINUTE_MS, code)
        rate = cli.query(proxy.address, {"metric": "generation_tokens_total"}, *RANGE)
        assert [point["value"] for point in rate] == pytest.approx([100 / 60] * 60)
        outage = range(START_MS + 11 * MINUTE_MS, START_MS + 50 * MINUTE_MS)
        assert any(start in outage and end in outage for start, end in slices(proxy))
        assert cli.query(proxy.address, *known_store.VIEW_SQL, *RANGE) == [{"value": known_store.TOKENS}]


@pytest.mark.parametrize("width_ms", [10**15, 7 * MINUTE_MS])
def test_deltas_and_observations_count_once_in_slices_too(cli, finelog, width_ms):
    def twice(kind, name):
        rows = [row(index, kind=kind, name=name, attributes_json="{}", value=index) for index in range(60)]
        return rows + [{**each, "record_index": 1} for each in rows]

    sent = twice("counter", "retries") + twice("histogram", "wait_seconds")
    finelog.load(known_store.table(sent + sent[::3]))
    with Proxy(finelog.address) as proxy:
        refuse_wider_than(proxy, width_ms)
        for metric, function, expected in [("retries", "increase", 59 * 60), ("wait_seconds", "mean", 29.5)]:
            (answer,) = cli.query(proxy.address, {"metric": metric, "function": function, "instant": True}, *RANGE)
            assert answer["value"] == expected


def test_sql_over_steps_and_deltas_is_finished_here_when_it_is_too_large(cli, finelog):
    step = {"kind": "event", "name": "iteration", "value": None, "attributes_json": "{}"}
    steps = known_store.table([row(index, **step) for index in range(5)])
    bodies = [json.dumps({"index": index, "decode_tokens": 7}) for index in range(5)]
    finelog.load(steps.append_column("body_json", [bodies]))
    finelog.load(known_store.table([row(index) for index in range(60)]))
    sql = f"SELECT value + (SELECT SUM(decode_tokens) FROM scheduler_steps) AS value FROM ({known_store.VIEW_SQL[0]})"
    with Proxy(finelog.address) as proxy:
        refusal = connect_error(504, "deadline_exceeded", "past the limit")
        proxy.handle = lambda request: refusal if b"deltas_judged" in request.body else proxy.forward(request)
        assert cli.query(proxy.address, sql, *RANGE) == [{"value": known_store.TOKENS + 5 * 7}]
        assert slices(proxy)


def test_lists_for_variables_come_in_slices_too(cli, proxy):
    refuse_wider_than(proxy, 10 * MINUTE_MS)
    assert cli.query(proxy.address, {"queryType": "label_values", "key": "job_id"}) == [{"value": "/known"}]
    assert cli.query(proxy.address, {"queryType": "metric_names"}) == [{"value": "generation_tokens_total"}]


def test_a_server_that_refuses_every_slice_gives_an_error(cli, proxy):
    refuse_wider_than(proxy, 0)
    assert "too large for the Finelog server" in cli.error("query", "--source", proxy.address, *RANGE, *METRIC)


def test_a_failure_in_a_later_slice_gives_no_smaller_number(cli, proxy):
    refuse_wider_than(proxy, 10 * MINUTE_MS)
    sliced = proxy.handle

    def fail_late(request):
        is_late = (request.time_range() or (0, 0))[0] > START_MS + 30 * MINUTE_MS
        return connect_error(500, "internal", "disk on fire") if is_late else sliced(request)

    proxy.handle = fail_late
    assert "disk on fire" in cli.error("query", "--source", proxy.address, *RANGE, *METRIC)


def test_free_sql_that_is_too_large_gets_the_refusal_explained(cli, known):
    message = cli.error("query", "--source", known.address, "SELECT repeat(name, 60000) FROM telemetry_v1")
    assert all(part in message for part in ["too large for the Finelog server", "exceeds", "narrow the time range"])


def test_a_table_is_cut_at_the_row_limit_with_a_warning(cli, known):
    flags = ["--format", "json", "--limit", "maxRows=7"]
    result = cli.ok("query", "--source", known.address, *flags, "SELECT seq FROM telemetry_v1")
    assert len(json.loads(result.stdout)) == 7
    assert "cut at the limit of 7 rows" in result.stderr


def test_sql_mixes_metric_queries_with_stored_rows(cli, known):
    tokens = {"tokens": json.loads(METRIC[1])}
    for sql, expected in [
        ("SELECT value FROM tokens", known_store.TOKENS),
        ("SELECT value + (SELECT COUNT(*) FROM telemetry_v1) AS value FROM tokens", known_store.TOKENS + 60),
    ]:
        assert cli.query(known.address, {"queryType": "sql", "with": tokens, "rawSql": sql}) == [{"value": expected}]


@pytest.mark.parametrize(("table", "column"), [("telemetry_v1", "batch_id"), ("telemetry_deltas", "delta")])
def test_describe(cli, known, table, column):
    assert column in [each["column_name"] for each in cli.query(known.address, f"DESCRIBE {table}")]


def test_explained_sql_runs_on_the_server_as_it_is(cli, known):
    for query in [METRIC, known_store.VIEW_SQL]:
        sql = cli.ok("query", "--source", known.address, "--explain", *RANGE, *query).stdout
        assert [answer["value"] for answer in known.query(sql)] == [known_store.TOKENS]


def test_a_write_is_never_sent(cli, proxy):
    assert "read-only" in cli.error("query", "--source", proxy.address, *RANGE, "DROP TABLE log")
    assert not any(b"DROP" in request.body for request in proxy.requests)


def test_mistakes_are_named(cli, known):
    def error(*arguments):
        return cli.error("query", "--source", known.address, *arguments)

    assert "no_such_column" in error("SELECT no_such_column FROM telemetry_v1")
    assert "no_such_table" in error("--table", "no_such_table", *METRIC)
    assert "did you mean generation_tokens_total" in error("--query", '{"metric": "generation_token_total"}')
    assert "remove the workers" in error("--workers", "127.0.0.1:1", *METRIC)
    assert_refused(cli, f"{known.address}/wrong", "check the address and its path")
    assert_refused(cli, f"http://127.0.0.1:{free_port()}", "cannot be reached")
    with_password = known.address.replace("//", "//me:hunter2@")
    assert "hunter2" not in assert_refused(cli, with_password, "password")


def test_the_real_server_checks_the_token(cli, tmp_path):
    key, message = tmp_path / "key.pem", tmp_path / "message"
    openssl("genpkey", "-algorithm", "ed25519", "-out", key)
    parts = [
        {"alg": "EdDSA", "typ": "JWT"},
        {"iss": "test", "sub": "test", "aud": "finelog", "exp": int(time.time()) + 3600},
    ]
    message.write_text(".".join(base64url(json.dumps(part).encode()) for part in parts))
    token = f"{message.read_text()}.{base64url(openssl('pkeyutl', '-sign', '-rawin', '-inkey', key, '-in', message))}"
    keys = [{"cluster": "test", "public_keys": [openssl("pkey", "-pubout", "-in", key).decode()]}]
    server = Finelog(tmp_path, auth_policy=json.dumps([{"type": "jwt", "keys": keys}]), token=token)
    try:
        server.load(known_store.table([row(index) for index in range(60)]))
        assert_refused(cli, server.address, "refused the login")
        assert_refused(cli, server.address, "refused the login", env={"FINELOG_TOKEN": token[:-4]})
        assert_right(cli, server.address, env={"FINELOG_TOKEN": token})
    finally:
        server.stop()


def test_behind_a_proxy_with_tls_a_base_path_and_its_own_token(cli, known, tmp_path):
    certificate = localhost_certificate(tmp_path)
    trust = {"FINELOG_TLS_CA_CERT": str(certificate[0])}
    tokens = {"FINELOG_TOKEN": "inner-secret", "FINELOG_PROXY_TOKEN": "outer-secret"}
    with Proxy(known.address, certificate) as proxy:

        def admit(request):
            sent = [request.headers.get(name) for name in ["authorization", "proxy-authorization"]]
            if sent != ["Bearer inner-secret", "Bearer outer-secret"] or not request.path.startswith("/proxy/logs/f"):
                return connect_error(401, "unauthenticated", f"bad tokens {sent}")
            return proxy.forward(replace(request, path=request.path.removeprefix("/proxy/logs")))

        proxy.handle, source = admit, f"{proxy.address}/proxy/logs/"
        assert_refused(cli, source, "certificate", env=tokens)
        assert proxy.requests == []
        messages = assert_refused(cli, source, "proxy token", env=trust | {"FINELOG_TOKEN": "inner-secret"})
        assert "inner-secret" not in messages
        assert_right(cli, source, env=trust | tokens)


def test_a_redirect_takes_no_token_elsewhere(cli, known, proxy):
    with Proxy(known.address) as elsewhere:
        proxy.handle = lambda request: Reply(307, headers={"location": elsewhere.address + request.path})
        assert_refused(cli, proxy.address, "redirects", env={"FINELOG_TOKEN": "one", "FINELOG_PROXY_TOKEN": "two"})
        assert elsewhere.requests == []


def test_a_login_page_is_not_an_empty_answer(cli, proxy):
    proxy.handle = lambda _: Reply(200, b"<html>Sign in</html>", {"content-type": "text/html"})
    assert_refused(cli, proxy.address, "does not answer as a Finelog server")


@pytest.mark.parametrize("kept", [0, 100, -2])
@pytest.mark.parametrize(("states_length", "cause"), [(True, "cut the connection"), (False, "cut short")])
def test_a_connection_cut_mid_reply(cli, proxy, kept, states_length, cause):
    def cut(request):
        reply = proxy.forward(request)
        return replace(reply, cut_at=kept, states_length=states_length) if request.path.endswith("Query") else reply

    proxy.handle = cut
    assert_refused(cli, proxy.address, cause)
    proxy.handle = proxy.forward
    assert_right(cli, proxy.address)


def test_a_stalled_server(cli, proxy):
    proxy.handle = proxy.stall
    assert "stalled: it sent nothing" in cli.error("query", "--source", proxy.address, *RANGE, *METRIC)
    hurried = cli.error("query", "--source", proxy.address, "--limit", "timeoutSeconds=1", *RANGE, *METRIC)
    assert f"{proxy.address} has not stalled" in hurried
    proxy.handle = proxy.forward
    assert_right(cli, proxy.address)
