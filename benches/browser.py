"""An HTTP client that asks a server on loopback as a browser does.

The timed requests go over plain sockets from one thread. With `http.client` and a thread for each connection, a page
took several milliseconds of the cores that the server was being measured on.
"""

import re
import select
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection

from page import CONNECTIONS

LAST_CHUNK = b"\r\n0\r\n\r\n"


class Browser:
    """`name` is what messages call the server."""

    def __init__(self, name: str, port: int) -> None:
        self.name = name
        self._port = port
        # A browser keeps its connections open, and so does the plugin's channel.
        self._idle: list[socket.socket] = []

    def get_all(self, paths: Sequence[str]) -> list[bytes]:
        """The bodies of the replies, which must be JSON. A request waits if all connections are busy."""
        waiting, bodies = deque(enumerate(paths)), [b""] * len(paths)
        busy: dict[socket.socket, tuple[int, bytearray]] = {}
        while waiting or busy:
            while waiting and len(busy) < CONNECTIONS:
                nth, path = waiting.popleft()
                busy[self._send(path)] = nth, bytearray()
            for connection in select.select(list(busy), [], [])[0]:
                nth, reply = busy[connection]
                received = connection.recv(1 << 18)
                if not received:
                    raise SystemExit(f"{self.name} closed the connection during {paths[nth]}")
                reply += received
                if (body := _whole_body(reply)) is None:
                    continue
                if not reply.startswith(b"HTTP/1.1 200"):
                    raise SystemExit(f"{self.name} refused {paths[nth]}: {body.decode(errors='replace')}")
                bodies[nth] = body
                del busy[connection]
                if _header(reply, b"connection") == b"close":
                    connection.close()
                else:
                    self._idle.append(connection)
        return bodies

    def call(self, path: str, body: bytes | None = None) -> bytes:
        """One request that is not timed. With a body it is a POST."""
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            reply = response.read()
        if response.status >= 300:
            raise SystemExit(f"{self.name} refused {path}: {reply.decode(errors='replace')}")
        return reply

    def _send(self, path: str) -> socket.socket:
        # An idle connection is readable only if the server has closed it.
        for closed in select.select(self._idle, [], [], 0)[0]:
            self._idle.remove(closed)
            closed.close()
        connection = self._idle.pop() if self._idle else socket.create_connection(("127.0.0.1", self._port))
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\n\r\n".encode())
        return connection


def _header(reply: bytearray, name: bytes) -> bytes | None:
    found = re.search(rb"\r\n" + name + rb": *([^\r]*)", reply[: reply.find(b"\r\n\r\n")].lower())
    return bytes(found[1]) if found else None


def _whole_body(reply: bytearray) -> bytes | None:
    """The reply's body, if all of it has arrived."""
    _, has_head, body = bytes(reply).partition(b"\r\n\r\n")
    if not has_head:
        return None
    if length := _header(reply, b"content-length"):
        return body if len(body) == int(length) else None
    # These servers' JSON has no carriage return, so the lines are a chunk's size and its content in turn.
    return b"".join(body.split(b"\r\n")[1::2]) if body.endswith(LAST_CHUNK) else None
