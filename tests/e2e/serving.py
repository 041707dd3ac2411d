"""Starts the real `serve` command on a free port, and calls it through loopback."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import requests

from command import Cli
from waiting import PATIENCE_SECONDS, wait_for

_LISTENING = re.compile(r"listening on (https?)://\S+:(\d+)\n")


class Server:
    """Use it in a `with`, or call `stop`. `flags` are those of `serve`, and `env` is added to the environment."""

    def __init__(
        self, cli: Cli, source: object, *flags: object, listen: str = "127.0.0.1:0", env: dict[str, str] | None = None
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "serve.log"
        line = [str(cli.binary), "serve", "--source", str(source), "--listen", listen, *map(str, flags)]
        environment = {**os.environ, "FINELOG_SERVE_TOKEN": "", **(env or {})}
        with self._log.open("wb") as messages:
            self.process = subprocess.Popen(line, stderr=messages, env=environment)
        self.session = requests.Session()
        self.session.trust_env = False
        try:
            wait_for(lambda: _LISTENING.search(self.messages()) or self.process.poll() is not None, "it to listen")
            listening = _LISTENING.search(self.messages())
            assert listening, self.messages()
        except BaseException:
            self.stop()
            raise
        self.port = int(listening[2])
        # A certificate is for a name.
        self.url = f"https://localhost:{self.port}" if listening[1] == "https" else f"http://127.0.0.1:{self.port}"

    def messages(self) -> str:
        """What it has written to standard error."""
        return self._log.read_text()

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        return self.session.request(method, self.url + path, timeout=PATIENCE_SECONDS, **options)

    def call(self, name: str, parameters: dict[str, Any] | None = None) -> requests.Response:
        """Posts a form to /api/v1/`name`."""
        return self.request("POST", f"/api/v1/{name}", data=parameters)

    def data(self, name: str, parameters: dict[str, Any] | None = None) -> Any:
        """The `data` of a call that must succeed."""
        response = self.call(name, parameters)
        assert response.status_code == 200, response.text
        return response.json()["data"]

    def stop(self) -> None:
        self.session.close()
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
