"""The Serve dashboard in PromQL, as far as that can say it. It has no findings, no marks and no batch chart."""

import json
import time
from urllib.parse import urlencode

from dashboard import PANELS, Opening
from page import JOB, View
from victoria import Victoria

SELECTION = f'{{job_id="{JOB}"}}'


def _increase(name: str, by: str = "") -> str:
    return f"sum(increase({name}{SELECTION}[$window])) by ({by})"


def _rate(name: str, by: str = "") -> str:
    return f"sum(rate({name}{SELECTION}[$window])) by ({by})"


def _gauge(across: str, over: str, name: str) -> str:
    return f"{across}({over}_over_time({name}{SELECTION}[$window]))"


def _ratio(above: str, below: str) -> str:
    return f"{_increase(above)} / {_increase(below)}"


def _quantiles(name: str, quantiles: str) -> str:
    return f'histogram_quantiles("quantile", {quantiles}, {_increase(f"{name}_bucket", "le")})'


def _distribution(name: str, quantiles: str = "0.5, 0.9, 0.99") -> list[str]:
    return [_ratio(f"{name}_sum", f"{name}_count"), _quantiles(name, quantiles)]


TILES = {
    "Requests finished": _increase("request_success_total"),
    "Prompt tokens": _increase("prompt_tokens_total"),
    "Generated tokens": _increase("generation_tokens_total"),
    "First token p99": _quantiles("time_to_first_token_seconds", "0.99"),
    "Request p99": _quantiles("e2e_request_latency_seconds", "0.99"),
    "Peak KV cache": _gauge("max", "max", "kv_cache_usage_perc"),
}

CHARTS = {
    "Mean batch size": [_ratio("inter_token_latency_seconds_count", "iteration_tokens_total_count")],
    "Request Status": [_gauge("sum", "avg", f"num_requests_{state}") for state in ["running", "waiting"]],
    "Kvcache usage percent": [_gauge(way, way, "kv_cache_usage_perc") for way in ["avg", "max"]],
    "first_token_latency": _distribution("time_to_first_token_seconds"),
    "prefill_generate_speed_latency": [_ratio("request_prompt_tokens_sum", "request_prefill_time_seconds_sum")],
    "request_latency": _distribution("e2e_request_latency_seconds"),
    "decode_generate_speed_latency": [
        f"1 / ({query})" for query in _distribution("request_time_per_output_token_seconds", "0.5, 0.1, 0.01")
    ],
    "Token throughput": [_rate("prompt_tokens_total"), _rate("generation_tokens_total")],
    "Finishes by reason": [_rate("request_success_total", "finished_reason")],
    "Preemptions": [_rate("num_preemptions_total")],
}


def load(server: Victoria, view: View) -> Opening:
    """Without the result cache. The store has one cluster, so that variable is left out."""
    paths = {}
    for part in PANELS:
        step = view.end - view.start if part.title in TILES else part.view(view).step
        span = {"start": (view.start + step) / 1000, "end": view.end / 1000, "step": step / 1000, "nocache": 1}
        for query in [TILES[part.title]] if part.title in TILES else CHARTS.get(part.title, []):
            paths[query, part.title] = "/api/v1/query_range?" + urlencode(
                {"query": query.replace("$window", f"{step}ms"), **span}
            )
    if {title for _, title in paths} != TILES.keys() | CHARTS.keys():
        raise SystemExit("the Serve dashboard's panels have changed: bring dashboard_promql.py up to date")
    listed = urlencode({"match[]": "num_requests_running", "start": view.start / 1000, "end": view.end / 1000})

    started = time.perf_counter()
    for label in ["job_id", "model_name", "task_id"]:
        server.get_all([f"/api/v1/label/{label}/values?{listed}"])
    replies = server.get_all(list(paths.values()))
    seconds = time.perf_counter() - started

    results = {key: json.loads(reply)["data"]["result"] for key, reply in zip(paths, replies, strict=True)}
    if empty := [title for (_, title), result in results.items() if not result]:
        raise SystemExit(f"VictoriaMetrics has no data for {empty[0]}")
    return Opening(seconds, float(results[TILES["Generated tokens"], "Generated tokens"][0]["values"][-1][1]))
