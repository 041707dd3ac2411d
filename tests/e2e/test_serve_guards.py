"""Who may call `serve`, how it starts and how it stops."""

import shutil
import signal
import socket

import pytest
import requests

from known_store import END_MS, TOKENS, write_directory_layout
from proxy import Proxy, localhost_certificate
from serving import Server

TOKEN = "a token: for tests"
WITH_TOKEN = {"FINELOG_SERVE_TOKEN": TOKEN}
WITHOUT_TOKEN = {"FINELOG_SERVE_TOKEN": ""}
TOTAL = {"query": "sum(vllm:generation_tokens_total)", "time": END_MS / 1000 - 60}
# The API, the probes, the viewer's page and backend, and a path that nothing serves.
PATHS = ["/api/v1/labels", "/-/ready", "/", "/api/ds/query", "/no/such/page.js"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    root = tmp_path_factory.mktemp("store")
    write_directory_layout(root)
    return root


@pytest.fixture(scope="module")
def server(cli, store):
    with Server(cli, store) as server:
        yield server


@pytest.fixture(scope="module")
def public(cli, store):
    with Server(cli, store, listen="0.0.0.0:0", env=WITH_TOKEN) as server:
        yield server


def total(server, **options):
    response = server.request("POST", "/api/v1/query", data=TOTAL, **options)
    assert response.status_code == 200, response.text
    return int(response.json()["data"]["result"][0]["value"][1])


def assert_all_refused(server, status, cause, method="GET", **options):
    for path in PATHS:
        response = server.request(method, path, **options)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), (path, response.text)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8080", "127.0.0.1", "127.0.0.2:9464", "[::1]", "[::1]:9464"])
def test_loopback_answers_under_its_own_names(server, host):
    assert total(server, headers={"Host": host}) == TOKENS


@pytest.mark.parametrize(
    "host", ["example.test", "localhost.example.test", "127.0.0.1.example.test:80", "localhost:80@example.test", ""]
)
def test_loopback_refuses_any_other_name(server, host):
    assert_all_refused(server, 403, "Host header", headers={"Host": host})


@pytest.mark.parametrize("token", ["", " \n"])
def test_another_address_needs_a_token(cli, store, token):
    refusal = cli.error("serve", "--source", store, "--listen", "0.0.0.0:0", env={"FINELOG_SERVE_TOKEN": token})
    assert "needs a token: set FINELOG_SERVE_TOKEN" in refusal


def test_the_token_is_taken_as_a_bearers_or_as_a_password_under_any_name(public):
    assert total(public, headers={"Authorization": f"Bearer {TOKEN}", "Host": "finelog.example.test"}) == TOKENS
    assert total(public, headers={"Authorization": f"bearer {TOKEN}"}) == TOKENS
    assert [total(public, auth=(user, TOKEN)) for user in ["", "anyone"]] == [TOKENS, TOKENS]
    assert "unencrypted" in public.messages()
    assert TOKEN not in public.messages()


@pytest.mark.parametrize(
    "offer",
    [
        {},
        {"auth": ("anyone", "")},
        {"auth": (TOKEN, "guess")},
        {"params": {"token": TOKEN}},
        *(
            {"headers": {"Authorization": value}}
            for value in ["Bearer", TOKEN, f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}s", f"Digest {TOKEN}", "Basic !"]
        ),
    ],
)
def test_nothing_is_served_without_the_token(public, offer):
    assert_all_refused(public, 401, "wrong or missing token", **offer)


def test_a_browser_is_asked_for_the_password(public):
    assert public.request("GET", "/").headers["WWW-Authenticate"].startswith("Basic ")


def test_a_token_is_needed_on_loopback_too_if_there_is_one(cli, store):
    with Server(cli, store, env={"FINELOG_SERVE_TOKEN": f"{TOKEN}\n"}) as server:
        assert_all_refused(server, 401, "token")
        assert total(server, auth=("", TOKEN)) == TOKENS


@pytest.mark.parametrize(
    "headers",
    [
        *({"Origin": origin} for origin in ["https://example.test", "http://127.0.0.1:1", "null"]),
        *({"Sec-Fetch-Site": site} for site in ["cross-site", "same-site"]),
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "cross-site", "X-Forwarded-For": "127.0.0.1"},
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS"])
def test_another_sites_page_is_refused_even_after_a_login(server, public, method, headers):
    assert_all_refused(server, 403, "another origin", method, headers=headers)
    assert_all_refused(public, 403, "another origin", method, headers=headers, auth=("", TOKEN))


def test_our_own_pages_and_those_of_a_proxy_are_answered(server):
    assert total(server, headers={"Origin": server.url, "Sec-Fetch-Site": "same-origin"}) == TOKENS
    assert total(server, headers={"Origin": "http://perses.example.test", "X-Forwarded-For": "127.0.0.1"}) == TOKENS


def test_a_link_from_another_site_opens_a_page_but_runs_no_call(server):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}
    assert server.request("GET", "/", headers=link).text == server.request("GET", "/").text
    assert server.request("GET", "/api/v1/labels", headers=link).status_code == 403


def test_no_answer_can_be_framed_sniffed_or_shared(server, public):
    for headers in (each.request("GET", path).headers for each in [server, public] for path in PATHS):
        assert (headers["X-Frame-Options"], headers["X-Content-Type-Options"]) == ("DENY", "nosniff")
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert not [name for name in headers if name.lower().startswith("access-control-")]


def test_nothing_can_be_changed(server):
    for method in ["PUT", "PATCH", "DELETE"]:
        assert_all_refused(server, 405, "read-only", method)
    for path in ["write", "otlp/v1/metrics", "admin/tsdb/delete_series", "admin/tsdb/snapshot"]:
        response = server.call(path, {"match[]": '{job="/known"}'})
        assert (response.status_code, "read-only" in response.json()["error"]) == (403, True)
    assert [server.request("POST", path).status_code for path in ["/-/reload", "/-/quit"]] == [403, 403]
    assert total(server) == TOKENS


def test_tls_serves_those_who_trust_the_certificate(cli, store, tmp_path):
    certificate, key = localhost_certificate(tmp_path)
    with Server(cli, store, "--tls-cert", certificate, "--tls-key", key, listen="0.0.0.0:0", env=WITH_TOKEN) as server:
        with pytest.raises(requests.exceptions.SSLError):
            server.request("GET", "/-/ready")
        with pytest.raises(requests.ConnectionError):
            server.session.get(f"http://127.0.0.1:{server.port}/-/ready")
        assert_all_refused(server, 401, "token", verify=str(certificate))
        assert total(server, auth=("", TOKEN), verify=str(certificate)) == TOKENS
        assert "unencrypted" not in server.messages()


def test_an_unusable_certificate_is_refused_at_the_start(cli, store, tmp_path):
    certificate, key = localhost_certificate(tmp_path)
    (tmp_path / "other").mkdir()
    _, other_key = localhost_certificate(tmp_path / "other")
    for flags, cause in [
        (["--tls-cert", certificate], "--tls-key"),
        (["--tls-cert", key, "--tls-key", key], "no PEM certificate"),
        (["--tls-cert", certificate, "--tls-key", certificate], "PEM private key"),
        (["--tls-cert", certificate, "--tls-key", other_key], "cannot use the TLS certificate and key"),
        (["--tls-cert", tmp_path / "missing.pem", "--tls-key", key], "cannot read"),
    ]:
        assert cause in cli.error("serve", "--source", store, "--listen", "127.0.0.1:0", *flags)


def test_an_address_that_cannot_be_had_is_named(cli, store, server):
    for address in [f"127.0.0.1:{server.port}", "9464"]:
        assert f"cannot listen on `{address}`" in cli.error("serve", "--source", store, "--listen", address)


def test_a_source_that_cannot_be_read_stops_the_start(cli, tmp_path):
    def refusal(source):
        return cli.error("serve", "--source", source, "--listen", "127.0.0.1:0", env=WITHOUT_TOKEN)

    assert "does not exist" in refusal(tmp_path / "missing")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert "cannot open the source" in refusal(f"http://127.0.0.1:{not_listening.getsockname()[1]}")


def test_a_source_that_outlasts_the_time_limit_is_only_warned_of(cli):
    with Proxy("127.0.0.1:1") as slow:
        slow.handle = slow.stall
        with Server(cli, slow.address, "--limit", "timeoutSeconds=1") as server:
            assert server.request("GET", "/-/healthy").status_code == 200
            assert "warning: " in server.messages()


def test_a_directory_is_read_once_it_is_filled_and_is_an_error_when_it_is_gone(cli, tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    with Server(cli, store) as server:
        assert server.call("query", TOTAL).json()["status"] == "error"
        assert "warning: " in server.messages()
        write_directory_layout(store)
        assert total(server) == TOKENS
        shutil.rmtree(store)
        response = server.call("query", TOTAL)
        assert (response.status_code, response.json()["errorType"]) == (500, "internal")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly_though_a_client_is_connected(cli, store, number):
    with Server(cli, store) as server:
        assert total(server) == TOKENS
        server.process.send_signal(number)
        assert server.process.wait(timeout=90) == 0
