"""The disk cache never changes an answer, stays within its bound, and serves only those who could read the store."""

import json
import os
import random
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import known_store
from acceptance import STORES
from known_store import METRIC, RANGE, TOKENS, VIEW_SQL, assert_right
from missing_parts import stop_without
from proxy import Proxy, Reply
from real_minio import running_minio
from segments import TABLE

LAYOUTS = [known_store.write_directory_layout, known_store.write_object_layout]
LATENCY_SECONDS = 0.05


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "var/cache"


@pytest.fixture
def store(tmp_path):
    known_store.write_directory_layout(tmp_path / "store")
    return tmp_path / "store"


def entries(cache):
    return sorted(cache.glob("*/*.entry"))


def ask(cli, source, cache, *flags, query=METRIC, env=None):
    return cli.run("query", "--source", source, "--format", "json", "--cache-dir", cache, *flags, *query, env=env)


def value(result):
    assert result.returncode == 0, result.stderr
    (answer,) = json.loads(result.stdout)
    return answer["value"]


def is_of_data(request):
    """Listings, the head of a catalog and the byte that checks access are asked afresh."""
    is_check = {name.lower(): value for name, value in request.headers.items()}.get("range") == "bytes=0-0"
    is_listing = "list-type" in request.path or request.path.endswith("HEAD.json")
    return request.method == "GET" and not is_check and not is_listing


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


def become_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "a bit flipped": flip_a_bit,
    "cut in half": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "swapped": lambda path: path.write_bytes(min(path.parent.glob("*.entry")).read_bytes()),
    "a pipe": become_a_pipe,
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("write", LAYOUTS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_changes_no_answer(cli, tmp_path, cache, write, damage):
    store = tmp_path / "store"
    write(store)
    assert_right(cli, store, "--cache-dir", cache)
    assert len(entries(cache)) > 1
    for path in list(cache.glob("*/*")):
        DAMAGE[damage](path)
    for _ in range(2):
        assert_right(cli, store, "--cache-dir", cache)


@pytest.mark.parametrize("name", STORES)
def test_an_empty_a_filled_and_a_deleted_cache_answer_as_none_does(cli, shared, cache, name):
    source = shared / "acceptance/stores" / name
    for query in [
        {"queryType": "summary"},
        "SELECT name, COUNT(*) AS n, MAX(delta) AS most FROM telemetry_deltas GROUP BY 1 ORDER BY 1",
        "DESCRIBE telemetry_v1",
    ]:
        expected = cli.query(source, query)
        assert expected
        for _ in range(2):
            assert cli.query(source, query, "--cache-dir", cache) == expected
    shutil.rmtree(cache)
    assert cli.query(source, query, "--cache-dir", cache) == expected


def test_steps_and_requests_come_from_the_cache_as_they_were(cli, tmp_path, cache):
    def event(index, name, body):
        return known_store.row(index, kind="event", name=name, value=None, attributes_json="{}"), json.dumps(body)

    rows, bodies = zip(
        event(0, "iteration", {"index": 4, "decode_tokens": 8}),
        event(1, "request", {"id": "é", "latency_seconds": 1.5, "output_tokens": 7}),
        event(2, "request", {"id": "b", "error": "refused"}),
        strict=True,
    )
    (tmp_path / "store" / TABLE).mkdir(parents=True)
    path = tmp_path / "store" / TABLE / "seg_L0_1.parquet"
    pq.write_table(known_store.table(list(rows)).append_column("body_json", [bodies]), path)
    for view, count in [("scheduler_steps", 1), ("requests", 2)]:
        query = f"SELECT * FROM {view} ORDER BY timestamp_ms"
        expected = cli.query(tmp_path / "store", query)
        assert len(expected) == count
        for _ in range(2):
            assert cli.query(tmp_path / "store", query, "--cache-dir", cache) == expected


def test_a_file_rewritten_with_its_old_size_and_time_is_read_again(cli, store, cache):
    path = max((store / TABLE).iterdir())
    answers, sizes = [], set()
    for last in [10_000, 20_000]:
        rows = [known_store.row(index) for index in range(40, 59)] + [known_store.row(59, value=last)]
        pq.write_table(known_store.table(rows), path, compression="none")
        os.utime(path, (1_700_000_000, 1_700_000_000))
        sizes.add(path.stat().st_size)
        answers.append(value(ask(cli, store, cache)))
    assert (answers, len(sizes)) == ([10_000, 20_000], 1)


def test_new_and_removed_files_show_at_once(cli, store, cache):
    assert value(ask(cli, store, cache)) == TOKENS
    added = store / TABLE / "seg_L0_61.parquet"
    pq.write_table(known_store.segment_rows(3), added)
    assert value(ask(cli, store, cache)) == TOKENS + 2000
    added.unlink()
    assert value(ask(cli, store, cache)) == TOKENS


def test_two_sources_with_the_same_names_and_sizes_share_nothing(cli, tmp_path, cache):
    answers, sizes = [], set()
    for last in [10_000, 20_000]:
        root = tmp_path / str(last)
        path = known_store.write_object_layout(root)[2]
        old_size = path.stat().st_size
        rows = [known_store.row(index) for index in range(40, 59)] + [known_store.row(59, value=last)]
        pq.write_table(known_store.table(rows), path, compression="none")
        catalog = root / known_store.OBJECT_TABLE / "catalogs/2.json"
        catalog.write_text(catalog.read_text().replace(f'"{old_size}"', f'"{path.stat().st_size}"'))
        sizes.add(path.stat().st_size)
        answers.append(value(ask(cli, root, cache)))
    assert (answers, len(sizes)) == ([10_000, 20_000], 1)


def test_processes_share_a_cache_while_it_is_being_deleted(cli, store, cache):
    def visit(number):
        if number % 5 == 4:
            shutil.rmtree(cache, ignore_errors=True)
        return value(ask(cli, store, cache, query=[METRIC, VIEW_SQL][number % 2]))

    with ThreadPoolExecutor(4) as processes:
        assert list(processes.map(visit, range(24))) == [TOKENS] * 24


def test_processes_together_keep_to_the_bound(cli, tmp_path, cache):
    noise = random.Random(1)
    rows = [known_store.row(index, value=index * 100 + noise.random()) for index in range(10_000)]
    increase = rows[-1]["value"] - rows[0]["value"]
    sources = [tmp_path / f"{number}.parquet" for number in range(24)]
    for source in sources:
        pq.write_table(known_store.table(rows), source)

    def fill(cache, *flags):
        with ThreadPoolExecutor(3) as processes:
            for result in processes.map(lambda source: ask(cli, source, cache, *flags), sources):
                assert value(result) == pytest.approx(increase)
        return sum(path.stat().st_size for path in entries(cache))

    cache.mkdir(parents=True)
    (cache / "notes.txt").write_text("not the cache's")
    assert 0 < fill(cache, "--cache-dir-mib", 1) <= 2**20 < fill(tmp_path / "unbounded")
    assert (cache / "notes.txt").exists()


def test_only_its_owner_can_read_it(cli, store, cache):
    before = os.umask(0)
    try:
        assert value(ask(cli, store, cache)) == TOKENS
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [cache, *cache.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}
    folder = entries(cache)[0].parent
    folder.chmod(0o777)
    assert value(ask(cli, store, cache)) == TOKENS
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("folder", [".", "finelog-cache"])
def test_a_folder_of_another_user_is_not_used(cli, store, cache, folder):
    if os.geteuid() != 0:
        stop_without("chroot", "only root can give a folder to another user")
    (cache / folder).mkdir(parents=True)
    os.chown(cache / folder, 12345, 12345)
    result = ask(cli, store, cache)
    assert value(result) == TOKENS
    assert result.stderr.count("belongs to another user") == 1
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_directory_that_cannot_be_made_gives_one_warning(cli, store, tmp_path):
    (tmp_path / "file").touch()
    result = ask(cli, store, tmp_path / "file/cache")
    assert value(result) == TOKENS
    assert result.stderr.count("cannot use the disk cache") == 1


@pytest.mark.parametrize("write", LAYOUTS)
@pytest.mark.parametrize("samples", [20, 10_000])
def test_a_new_process_fetches_nothing_that_it_had(cli, minio, tmp_path, cache, monkeypatch, write, samples):
    """Small files and large ones are cached in different ways."""
    monkeypatch.setattr(known_store, "SAMPLES_PER_SEGMENT", samples)
    write(tmp_path / "store")
    source = f"s3://{minio.upload(tmp_path / 'store')}"
    with Proxy(minio.address) as proxy:

        def delay(request):
            time.sleep(LATENCY_SECONDS)
            return proxy.forward(request)

        def fetched():
            proxy.requests.clear()
            for query in [METRIC, VIEW_SQL]:
                result = ask(cli, source, cache, query=query, env=minio.environment(proxy.address))
                assert value(result) == (known_store.SEGMENTS * samples - 1) * known_store.TOKENS_PER_SAMPLE
            return [request.path for request in proxy.requests if is_of_data(request)]

        proxy.handle = delay
        assert len(set(fetched())) >= known_store.SEGMENTS
        assert fetched() == []


def test_a_new_process_fetches_only_the_new_file(cli, minio, cache, monkeypatch, tmp_path):
    monkeypatch.setattr(known_store, "SAMPLES_PER_SEGMENT", 10_000)
    paths = known_store.write_directory_layout(tmp_path / "large")
    last = paths[-1].read_bytes()
    paths[-1].unlink()
    root = minio.upload(tmp_path / "large")
    with Proxy(minio.address) as proxy:
        assert value(ask(cli, f"s3://{root}", cache, env=minio.environment(proxy.address))) == 19_999 * 100
        minio.send("PUT", f"{root}/{TABLE}/{paths[-1].name}", last)
        proxy.requests.clear()
        assert value(ask(cli, f"s3://{root}", cache, env=minio.environment(proxy.address))) == 29_999 * 100
        assert {each.path.rpartition("/")[2] for each in proxy.requests if is_of_data(each)} == {paths[-1].name}


@pytest.mark.parametrize("write", LAYOUTS)
def test_a_source_that_cannot_read_the_store_gets_nothing_from_the_cache(cli, minio, tmp_path, cache, write):
    write(tmp_path / "store")
    source = f"s3://{minio.upload(tmp_path / 'store')}"
    with Proxy(minio.address) as proxy:
        right = minio.environment(proxy.address)

        def assert_refused(env):
            result = ask(cli, source, cache, *RANGE, env=env)
            assert (result.returncode, result.stdout) == (1, "")
            assert "access was refused" in result.stderr

        assert value(ask(cli, source, cache, *RANGE, env=right)) == TOKENS
        assert_refused(right | {"AWS_SECRET_ACCESS_KEY": "mistyped-key"})

        # The same keys may now list the bucket and read its catalog, but not read its rows.
        denied = Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        proxy.handle = lambda request: denied if request.path.endswith(".parquet") else proxy.forward(request)
        assert_refused(right)
        proxy.handle = proxy.forward
        assert value(ask(cli, source, cache, *RANGE, env=right)) == TOKENS
