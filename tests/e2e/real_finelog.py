"""Finelog's real server, on loopback."""

import base64
import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import requests
from finelog_server import EmbeddedServer

from segments import TABLE, live_segments
from waiting import wait_for

# Keeps a WriteRows call well under the server's limit on a message.
ROWS_PER_WRITE = 20_000


class Finelog:
    """A server with its own empty store. `address` is its base URL, and `directory` the store's root."""

    def __init__(self, home: Path, port: int = 0, auth_policy: str | None = None, token: str = "") -> None:
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.directory = home / "store"
        self.archive = home / "archive"
        self._server = EmbeddedServer(
            log_dir=str(self.directory),
            remote_log_dir=str(self.archive),
            host="127.0.0.1",
            port=port,
            debug_admin=True,
            auth_policy=auth_policy,
        )
        self.address = self._server.address
        # The server creates its tables a moment after it starts.
        wait_for(lambda: self._post("Query", sql=f'SELECT 1 FROM "{TABLE}" LIMIT 1').ok, f"the table {TABLE}")

    def stop(self) -> None:
        self._server.stop()

    def query(self, sql: str) -> list[dict[str, Any]]:
        reply = self._call("Query", sql=sql)
        rows: list[dict[str, Any]] = pa.ipc.open_stream(base64.b64decode(reply["arrowIpc"])).read_all().to_pylist()
        return rows

    def count(self, where: str = "TRUE", table: str = TABLE) -> int:
        return int(self.query(f'SELECT COUNT(*) AS n FROM "{table}" WHERE {where}')[0]["n"])

    def load(self, source: Path | pa.Table, table: str = TABLE) -> None:
        """Appends the rows of a table's folder, a Parquet file or an Arrow table, and waits until queries see them."""
        if isinstance(source, Path):
            files = live_segments(source) if source.is_dir() else [source]
            source = pa.concat_tables([pq.read_table(file) for file in files], promote_options="default")
        if "seq" in source.column_names:
            source = source.sort_by("seq").drop_columns("seq")
        expected = self.count(table=table) + source.num_rows
        for batch in source.combine_chunks().to_batches(ROWS_PER_WRITE):
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, batch.schema) as writer:
                writer.write_batch(batch)
            self._call("WriteRows", namespace=table, arrowIpc=base64.b64encode(stream.getvalue()).decode())
        wait_for(lambda: self.count(table=table) == expected, f"{expected} rows in {table}")

    def push_logs(self, key: str, lines: list[tuple[int, str]]) -> None:
        """Appends a task's lines with their times, all as info, as Marin does. It waits until queries see them."""
        expected = self.count(table="log") + len(lines)
        shared = {"source": "stderr", "level": "LOG_LEVEL_INFO"}
        entries: list[Any] = [{"timestamp": {"epochMs": ms}, "data": text, **shared} for ms, text in lines]
        url = f"{self.address}/finelog.logging.LogService/PushLogs"
        requests.post(url, json={"key": key, "entries": entries}, headers=self._headers, timeout=120).raise_for_status()
        wait_for(lambda: self.count(table="log") == expected, f"{expected} lines")

    def create(self, table: str, key: str, **columns: str) -> None:
        """Each column has one of Finelog's types, such as `STRING`."""
        listed = [{"name": name, "type": f"COLUMN_TYPE_{own}", "nullable": True} for name, own in columns.items()]
        self._call("RegisterTable", namespace=table, schema={"columns": listed, "keyColumn": key})

    def compact(self, table: str = TABLE) -> None:
        body: dict[str, Any] = {"namespace": table, "force_compact_l0": True}
        requests.post(f"{self.address}/debug/maintain", json=body, timeout=120).raise_for_status()

    def create_like_vllm(self, table: str) -> None:
        self._call("RegisterTable", namespace=table, schema=self._call("GetTableSchema", namespace=TABLE)["schema"])

    def make_object_backed(self) -> None:
        """Migrates vLLM's table to the object layout, and waits until the archive serves it."""
        schema = self._call("GetTableSchema", namespace=TABLE)["schema"]
        layout = {key: schema[key] for key in ["sortColumns", "maxRowGroupRows"] if key in schema}
        artifacts = {key: schema[key] for key in ["projections", "groupedExtrema"] if key in schema}
        indexed = [column for column in schema["columns"] if any(column.get("index", {}).values())]
        indexes = [{"column": column["name"], "index": column["index"]} for column in indexed]
        listed = next(table for table in self._call("ListNamespaces")["namespaces"] if table["namespace"] == TABLE)
        policy = listed.get("storagePolicy", {})
        operation = {"l0Mode": "L0_MODE_OBJECT_STORE", "localCache": policy, "remoteRetention": {"retainForever": True}}
        spec = {
            "version": "1",
            "logicalSchema": schema,
            "sourceLayout": layout,
            "artifactPolicy": {"revision": "1", "indexes": indexes, **artifacts},
            "operatingPolicy": {"rollbackWindowMs": "2000", "maxQueryTimeMs": "2000", **operation},
        }
        self._call("RegisterTable", namespace=TABLE, schema=schema, storagePolicy=policy, tableSpec=spec)
        head = self.archive / "_finelog/tables" / TABLE / "HEAD.json"

        def is_migrated() -> bool:
            self.compact()
            return head.exists() and json.loads(head.read_text()).get("activeTableSpecVersion") == "1"

        wait_for(is_migrated, "the migration")

    def _post(self, method: str, **fields: Any) -> requests.Response:
        url = f"{self.address}/finelog.stats.StatsService/{method}"
        return requests.post(url, json=fields, headers=self._headers, timeout=120)

    def _call(self, method: str, **fields: object) -> Any:
        reply = self._post(method, **fields)
        assert reply.ok, f"{method} failed: {reply.text}"
        return reply.json()
