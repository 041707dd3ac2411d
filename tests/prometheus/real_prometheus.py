"""A real Prometheus 3 on loopback, which is filled by remote write. The benchmark uses it too."""

import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import pyarrow as pa

# The NaN with which Prometheus marks a series as stale.
_STALE = struct.pack("<Q", 0x7FF0000000000002)
_PATIENCE_SECONDS = 300

# A series' labels, and its times and values in time order. A value of None marks it as stale.
Written = tuple[Mapping[str, str], Iterable[tuple[int, float | None]]]


@dataclass(frozen=True)
class Prometheus:
    port: int

    def write(self, series: Iterable[Written]) -> None:
        """No sample may be more than an hour older than the newest that was written before."""
        request = b"".join(_field(1, _time_series(labels, samples)) for labels, samples in series)
        headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
        self.call("/api/v1/write", pa.compress(request, codec="snappy", asbytes=True), headers)

    def call(self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> bytes:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE_SECONDS)) as connection:
            connection.request("GET" if body is None else "POST", path, body, dict(headers or {}))
            response = connection.getresponse()
            reply = response.read()
        if response.status >= 300:
            raise ConnectionError(f"Prometheus refused {path}: {reply.decode(errors='replace')}")
        return reply


@cache
def program() -> Path:
    """The server, which is built at the first use."""
    return Path(subprocess.check_output([Path(__file__).with_name("install")], text=True).strip())


@contextmanager
def running(data: Path) -> Iterator[Prometheus]:
    """A server with the default settings, which scrapes nothing and keeps its samples in `data`."""
    binary = program()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Prometheus(probe.getsockname()[1])
    with tempfile.NamedTemporaryFile(suffix=".yml") as empty:
        flags = [
            f"--config.file={empty.name}",
            f"--storage.tsdb.path={data}",
            "--storage.tsdb.retention.time=100y",
            f"--web.listen-address=127.0.0.1:{server.port}",
            "--web.enable-remote-write-receiver",
            "--log.level=error",
        ]
        with subprocess.Popen([binary, *flags]) as process:
            try:
                _wait_until_ready(server, process)
                yield server
            finally:
                process.terminate()


def _wait_until_ready(server: Prometheus, process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            server.call("/-/ready")
            return
        except ConnectionError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _time_series(labels: Mapping[str, str], samples: Iterable[tuple[int, float | None]]) -> bytes:
    """The protobuf message `prometheus.TimeSeries`."""
    fields = [_field(1, _field(1, key.encode()) + _field(2, value.encode())) for key, value in sorted(labels.items())]
    for time_ms, value in samples:
        number = _STALE if value is None else struct.pack("<d", value)
        fields.append(_field(2, b"\x09" + number + b"\x10" + _varint(time_ms)))
    return b"".join(fields)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


@cache
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
