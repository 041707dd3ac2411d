"""s3:// sources on a real S3 server, and gs:// sources on the same server behind a stand-in for Google's login."""

import base64
import json
import random
import threading
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import known_store
from acceptance import STORES, assert_accepted
from known_store import METRIC, RANGE, assert_refused, assert_right
from proxy import Proxy, Reply, localhost_certificate, openssl
from real_minio import KEY_ID, SECRET_KEY, running_minio
from segments import TABLE
from serving import Server

ACCOUNT = "reader@project.example"
LAYOUTS = [known_store.write_directory_layout, known_store.write_object_layout]


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module")
def known(minio, tmp_path_factory):
    root = tmp_path_factory.mktemp("known")
    known_store.write_directory_layout(root)
    return f"s3://{minio.upload(root, 'logs')}"


@pytest.fixture
def proxy(minio):
    with Proxy(minio.address) as running:
        yield running


@pytest.fixture
def google(proxy, tmp_path):
    """The variables of a service account. The proxy admits only tokens that its key signed."""
    key = tmp_path / "account.pem"
    openssl("genpkey", "-algorithm", "RSA", "-out", key)
    verdicts = {}

    def is_signed(token):
        message, _, mark = token.rpartition(".")
        expected = openssl("dgst", "-sha256", "-sign", key, stdin=message.encode())
        return base64.urlsafe_b64decode(mark + "==") == expected

    def admit(request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in verdicts:
            verdicts[token] = is_signed(token)
        if not verdicts[token]:
            return Reply(401, b"<Error><Code>AuthenticationRequired</Code></Error>")
        # The GCS client escapes every sign in a bucket's name, and MinIO does not undo that.
        path = request.path.replace("%2D", "-")
        headers = {name: value for name, value in request.headers.items() if name != "authorization"}
        return proxy.forward(replace(request, path=path, headers=headers))

    proxy.handle = admit
    account = {"client_email": ACCOUNT, "private_key_id": "1", "private_key": key.read_text()}
    return {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_BASE_URL": proxy.address}


@pytest.mark.parametrize("store", STORES)
def test_acceptance_on_s3(cli, shared, minio, store):
    root = minio.upload(shared / "acceptance/stores" / store, "finelog/hub")
    assert_accepted(cli, shared, f"s3://{root}", minio.environment())


@pytest.mark.parametrize("store", ["mid-compaction", "object-store"])
def test_acceptance_with_the_gcs_client(cli, shared, minio, google, store):
    bucket = minio.upload(shared / "acceptance/stores" / store)
    minio.publish(bucket)
    assert_accepted(cli, shared, f"gs://{bucket}", google)


def test_gcs_refuses_another_key(cli, google):
    other = json.loads(google["GOOGLE_SERVICE_ACCOUNT_KEY"])
    other["private_key"] = openssl("genpkey", "-algorithm", "RSA").decode()
    env = google | {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(other)}
    assert_refused(cli, "gs://logs", "access was refused", "AuthenticationRequired", env=env)


@pytest.mark.parametrize("write", LAYOUTS)
@pytest.mark.parametrize("prefix", ["", "a b/ü+%20=x"])
def test_a_source_is_a_root_or_one_table_under_any_prefix(cli, minio, tmp_path, write, prefix):
    folder = write(tmp_path)[0].parent.relative_to(tmp_path)
    root = minio.upload(tmp_path, prefix)
    for source in [root, f"{root}/", f"{root}/{str(folder).removesuffix('/objects')}"]:
        assert_right(cli, f"s3://{source}", env=minio.environment())


def test_a_folder_of_exports(cli, minio, tmp_path):
    for day in range(known_store.SEGMENTS):
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(known_store.segment_rows(day), tmp_path / f"day={day}/part.parquet")
    assert_right(cli, f"s3://{minio.upload(tmp_path, 'exports')}", env=minio.environment())


def test_a_listing_of_several_pages(cli, minio, tmp_path):
    (tmp_path / TABLE).mkdir()
    for index in range(1100):
        pq.write_table(known_store.table([known_store.row(index)]), tmp_path / TABLE / f"seg_L0_{index + 1}.parquet")
    source = f"s3://{minio.upload(tmp_path)}"
    answer = cli.ok("query", "--source", source, "--format", "json", *METRIC, env=minio.environment())
    assert json.loads(answer.stdout)[0]["value"] == 1099 * known_store.TOKENS_PER_SAMPLE


def test_only_the_needed_columns_are_fetched_and_nothing_is_written(cli, minio, proxy, tmp_path):
    path = known_store.write_directory_layout(tmp_path)[1]
    noise = random.Random(1)
    bodies = [noise.randbytes(200_000).hex() for _ in range(known_store.SAMPLES_PER_SEGMENT)]
    pq.write_table(known_store.segment_rows(1).append_column("body_json", [bodies]), path)
    sizes = []

    def measure(request):
        reply = proxy.forward(request)
        sizes.append(len(reply.body))
        return reply

    proxy.handle = measure
    assert_right(cli, f"s3://{minio.upload(tmp_path)}", env=minio.environment(proxy.address))
    assert 0 < sum(sizes) < path.stat().st_size / 4
    assert {request.method for request in proxy.requests} == {"GET"}


def test_a_private_authority(cli, minio, known, tmp_path):
    certificate = localhost_certificate(tmp_path)
    with Proxy(minio.address, certificate) as proxy:
        assert_refused(cli, known, "certificate", env=minio.environment(proxy.address))
        assert_right(cli, known, "--tls-ca-cert", certificate[0], env=minio.environment(proxy.address))


def test_a_refused_login_is_named_without_the_keys(cli, minio, known):
    for wrong, code in [
        ("AWS_SECRET_ACCESS_KEY", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "InvalidAccessKeyId"),
    ]:
        env = minio.environment() | {wrong: "mistyped-key"}
        messages = assert_refused(cli, known, "access was refused", code, env=env)
        assert not any(secret in messages for secret in [KEY_ID, SECRET_KEY, "mistyped-key"])
    assert_right(cli, known, env=minio.environment())


def test_a_refusal_that_quotes_the_request_shows_no_token(cli, minio, known, proxy):
    proxy.handle = lambda request: Reply(400, json.dumps(request.headers).encode())
    env = minio.environment(proxy.address) | {"AWS_SESSION_TOKEN": "session-secret"}
    assert "session-secret" not in assert_refused(cli, known, "400", env=env)


def test_a_wrong_address_is_named(cli, minio, known):
    assert_refused(cli, "s3://absent/logs", "bucket does not exist", env=minio.environment())
    assert_refused(cli, f"{known}x", f"{known}x does not exist", env=minio.environment())
    assert "s3://bucket/folder" in cli.error("query", "--source", "s3://", "SELECT 1", env=minio.environment())


def test_a_redirect_is_not_followed(cli, minio, known, proxy):
    with Proxy(minio.address) as elsewhere:
        proxy.handle = lambda request: Reply(307, headers={"location": elsewhere.address + request.path})
        assert_refused(cli, known, "redirects", env=minio.environment(proxy.address))
        assert elsewhere.requests == []


@pytest.mark.parametrize("cut", [".parquet", "list-type"])
def test_a_connection_cut_mid_reply(cli, minio, known, proxy, cut):
    def forward(request):
        reply = proxy.forward(request)
        return replace(reply, cut_at=len(reply.body) // 2) if cut in request.path else reply

    proxy.handle = forward
    assert_refused(cli, known, "cut the connection", env=minio.environment(proxy.address))
    proxy.handle = proxy.forward
    assert_right(cli, known, env=minio.environment(proxy.address))


def test_a_passing_failure_is_retried(cli, minio, known, proxy):
    seen = set()

    def fail_once(request):
        is_new = request.path not in seen
        seen.add(request.path)
        return Reply(503, b"<Error><Code>SlowDown</Code></Error>") if is_new else proxy.forward(request)

    proxy.handle = fail_once
    assert_right(cli, known, env=minio.environment(proxy.address))


def test_a_stalled_bucket(cli, minio, known, proxy):
    proxy.handle = proxy.stall
    assert "stalled" in cli.error("query", "--source", known, *RANGE, *METRIC, env=minio.environment(proxy.address))
    proxy.handle = proxy.forward
    assert_right(cli, known, env=minio.environment(proxy.address))


@pytest.mark.parametrize("name", [f"{TABLE}/seg_L0_{{}}.parquet", "part-{}.parquet", "00000{}_0", "a catalog"])
def test_a_query_that_times_out_leaves_less_for_the_next(cli, minio, proxy, tmp_path, name):
    """Each query may read three files, and then the bucket stalls. None could succeed by itself."""
    store, placeholder = tmp_path / "store", tmp_path / "first/placeholder.parquet"
    if name == "a catalog":
        known_store.write_object_layout(store)
    else:
        (store / name).parent.mkdir(parents=True)
        for first in range(0, 60, 15):
            rows = known_store.table([known_store.row(index) for index in range(first, first + 15)])
            pq.write_table(rows, store / name.format(first + 1))
    reads = threading.Semaphore(0)

    def ration(request):
        is_free = "list-type" in request.path or request.path.endswith("HEAD.json")
        return proxy.forward(request) if is_free or reads.acquire(blocking=False) else proxy.stall(request)

    # A server reads its store as it starts, so the files come later.
    placeholder.parent.mkdir()
    pq.write_table(known_store.segment_rows(0), placeholder)
    root, env = minio.upload(placeholder.parent), minio.environment(proxy.address)
    count = {"query": 'count_over_time({job_id="/known"}[2h])', "time": known_store.END_MS / 1000}
    with Server(cli, f"s3://{root}", "--limit", "timeoutSeconds=2", env=env) as server:
        minio.send("DELETE", f"{root}/{placeholder.name}")
        for path in filter(Path.is_file, store.rglob("*")):
            minio.send("PUT", f"{root}/{path.relative_to(store)}", path.read_bytes())
        proxy.handle, replies = ration, []
        while len(replies) < 20 and not (replies and replies[-1].ok):
            reads = threading.Semaphore(3)
            replies.append(server.call("query", count))
    assert "limit of 2 s" in replies[0].text
    assert replies[-1].ok, replies[-1].text
    assert [line["value"][1] for line in replies[-1].json()["data"]["result"]] == ["60"]


@pytest.mark.parametrize("write", LAYOUTS)
def test_a_truncated_object(cli, minio, tmp_path, write):
    path = write(tmp_path)[1]
    root, whole = minio.upload(tmp_path), path.read_bytes()
    key = f"{root}/{path.relative_to(tmp_path)}"
    for size in [len(whole) // 2, 0]:
        minio.send("PUT", key, whole[:size])
        assert_refused(cli, f"s3://{root}", path.name, "truncated", env=minio.environment())
    minio.send("PUT", key, whole)
    assert_right(cli, f"s3://{root}", env=minio.environment())


@pytest.mark.parametrize("change", ["compacted", "re-encoded"])
def test_a_segment_that_changes_between_the_listing_and_the_read(cli, minio, proxy, tmp_path, change):
    path = known_store.write_directory_layout(tmp_path)[1]
    root = minio.upload(tmp_path)
    key = f"{root}/{TABLE}/{path.name}"
    pq.write_table(known_store.segment_rows(1), path, compression="none")
    pending = [change]

    def change_first(request):
        if path.name in request.path and pending and pending.pop():
            minio.send("PUT", key.replace("_L0_", "_L1_") if change == "compacted" else key, path.read_bytes())
            if change == "compacted":
                minio.send("DELETE", key)
        return proxy.forward(request)

    proxy.handle = change_first
    assert_right(cli, f"s3://{root}", env=minio.environment(proxy.address))
    assert not pending
