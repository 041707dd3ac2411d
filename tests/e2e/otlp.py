"""Sends OTLP exports to a collector, by HTTP and by gRPC."""

import re

import grpc
import requests

from collecting import Collector

METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def address_of(collector: Collector) -> str:
    collector.wait_until_it_says("listening on")
    (address,) = re.findall(r"listening on (\S+)", collector.messages())
    return str(address)


def by_http(address: str, body: bytes, **headers: str) -> requests.Response:
    headers = {"Content-Type": "application/x-protobuf"} | {key.replace("_", "-"): own for key, own in headers.items()}
    return requests.post(f"http://{address}/v1/traces", data=body, headers=headers, timeout=60)


def by_grpc(address: str, body: bytes, gzipped: bool = False) -> tuple[str, str]:
    """The status's name, and its message."""
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(METHOD)(body, timeout=60, compression=grpc.Compression.Gzip if gzipped else None)
        except grpc.RpcError as error:
            return error.code().name, error.details()
    return "OK", ""
