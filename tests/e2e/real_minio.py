"""MinIO, a real S3 server, on loopback."""

import hashlib
import hmac
import json
import os
import socket
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import requests

from missing_parts import stop_without
from waiting import wait_for

KEY_ID = "test-key-id"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"
NO_INSTALLER = 3


class Minio:
    def __init__(self, port: int) -> None:
        self.host = f"127.0.0.1:{port}"
        self.address = f"http://{self.host}"

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        """The variables that lead the program here, or to a proxy in front."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.address,
            "AWS_ENDPOINT_URL_S3": endpoint or self.address,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
        }

    def upload(self, folder: Path, prefix: str = "") -> str:
        """Copies a folder into a new bucket, and returns `bucket/prefix`."""
        bucket = f"store-{uuid.uuid4().hex[:12]}"
        self.send("PUT", bucket)
        root = f"{bucket}/{prefix}".rstrip("/")
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            self.send("PUT", f"{root}/{path.relative_to(folder)}", path.read_bytes())
        return root

    def publish(self, bucket: str) -> None:
        """Lets anyone list and read the bucket."""
        statement = {
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": ["s3:ListBucket", "s3:GetObject"],
            "Resource": [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"],
        }
        self.send("PUT", bucket, json.dumps({"Version": "2012-10-17", "Statement": [statement]}).encode(), "policy=")

    def send(self, method: str, key: str, body: bytes = b"", query: str = "") -> None:
        """Makes one request, signed with Signature Version 4."""
        now, path = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"), "/" + quote(key)
        digest = hashlib.sha256(body).hexdigest()
        headers = {"host": self.host, "x-amz-content-sha256": digest, "x-amz-date": now}
        names, lines = ";".join(headers), "".join(f"{name}:{value}\n" for name, value in headers.items())
        request = hashlib.sha256("\n".join([method, path, query, lines, names, digest]).encode()).hexdigest()
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        signature = f"AWS4{SECRET_KEY}".encode()
        for part in [*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", now, scope, request])]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        reply = requests.request(method, f"{self.address}{path}?{query}", data=body, headers=headers, timeout=120)
        assert reply.ok, reply.text

    def is_ready(self) -> bool:
        try:
            return requests.get(f"{self.address}/minio/health/cluster", timeout=10).ok
        except requests.RequestException:
            return False


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def running_minio(home: Path) -> Iterator[Minio]:
    found = subprocess.run([Path(__file__).with_name("install-minio")], capture_output=True, text=True)
    if found.returncode == NO_INSTALLER:
        stop_without("minio", found.stderr.strip())
    assert found.returncode == 0, found.stderr
    minio = Minio(free_port())
    settings = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        # Lets it keep its data on the machine's root disk.
        "MINIO_CI_CD": "on",
    }
    line = [found.stdout.strip(), "server", "--quiet", "--address", minio.host, str(home / "data")]
    with subprocess.Popen(line, env=settings) as process:
        try:
            wait_for(minio.is_ready, "MinIO")
            yield minio
        finally:
            process.kill()
