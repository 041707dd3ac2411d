"""Exports as DuckDB, pyarrow and Spark write them give one answer here, on workers and in a bucket."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import known_store
from known_store import RANGE, START_MS, assert_right, row
from real_minio import running_minio
from worker_processes import TOKEN, Worker, addresses

ROWS = known_store.table([row(index) for index in range(60)])


@pytest.fixture(scope="module")
def everywhere(cli, tmp_path_factory):
    """Checks the known answers of a source, here and on a worker."""
    worker = Worker(cli, tmp_path_factory.mktemp("worker") / "log")

    def check(source):
        assert_right(cli, source)
        assert_right(cli, source, "--workers", addresses(worker), env=TOKEN)

    yield check
    worker.stop()


def copy(select, target, options=""):
    with duckdb.connect() as connection:
        connection.register("stored", ROWS)
        connection.execute(f"COPY (SELECT {select} FROM stored) TO '{target}' (FORMAT parquet{options})")


@pytest.mark.parametrize(
    "column",
    [
        "attributes_json::JSON AS attributes_json",
        "NULL AS service",
        "epoch_ms(timestamp_ms) AS timestamp_ms",
        "timestamp_ms::DOUBLE AS timestamp_ms",
        "timestamp_ms::DECIMAL(18, 3) AS timestamp_ms",
    ],
)
def test_a_file_with_duckdbs_types_is_a_source(everywhere, tmp_path, column):
    copy(f"* REPLACE ({column})", tmp_path / "export.parquet")
    everywhere(tmp_path / "export.parquet")


def test_labels_of_the_json_type_tell_series_apart(cli, tmp_path):
    labels = """json_object('job_id', seq % 2) AS resource_attributes_json"""
    copy(f"* REPLACE ({labels})", tmp_path / "export.parquet")
    jobs = cli.query(tmp_path, {"queryType": "label_values", "key": "job_id"})
    assert jobs == [{"value": "0"}, {"value": "1"}]


def test_sparks_timestamps_are_milliseconds_in_sql(cli, everywhere, tmp_path):
    times = ROWS["timestamp_ms"].cast(pa.timestamp("ms"))
    rows = ROWS.drop_columns("timestamp_ms").append_column("timestamp_ms", times)
    pq.write_table(rows, tmp_path / "part-0.snappy.parquet", use_deprecated_int96_timestamps=True)
    everywhere(tmp_path)
    assert cli.query(tmp_path, "SELECT MIN(timestamp_ms) AS first FROM telemetry_v1") == [{"first": START_MS}]


def test_folders_hold_columns_and_may_differ_in_which(everywhere, tmp_path):
    pq.write_to_dataset(ROWS.slice(0, 20), tmp_path, partition_cols=["name", "resource_attributes_json"])
    pq.write_to_dataset(ROWS.slice(20, 20), tmp_path, partition_cols=["kind", "record_index"])
    pq.write_table(ROWS.slice(40), tmp_path / "rest.parquet.gzip", compression="gzip")
    everywhere(tmp_path)


def test_a_bucket_holds_partitions_and_single_files(cli, tmp_path):
    (tmp_path / "files").mkdir()
    copy("*", tmp_path / "files/parts", ", PARTITION_BY (name)")
    copy("*", tmp_path / "files/one.parquet")
    (tmp_path / "home").mkdir()
    with running_minio(tmp_path / "home") as minio:
        root = minio.upload(tmp_path / "files")
        for source in ["parts", "one.parquet"]:
            assert_right(cli, f"s3://{root}/{source}", env=minio.environment())


def test_a_command_warns_of_a_time_that_its_default_range_leaves_out(cli, tmp_path):
    pq.write_table(pa.concat_tables([ROWS, known_store.table([row(60, timestamp_ms=0)])]), tmp_path / "x.parquet")
    query = ["query", "--source", tmp_path, *known_store.METRIC]
    assert "Times count milliseconds" in cli.ok(*query).stderr
    assert cli.ok(*query, *RANGE).stderr == ""
