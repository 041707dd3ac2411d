"""What Prometheus must hold to answer as a store does, worked out from the saved pages alone.

Every way in which a store differs from a plain scrape is stated here, so that the comparison need forgive nothing.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

Labels = frozenset[tuple[str, str]]
# Each series' values by time. None marks it as stale.
Samples = dict[Labels, dict[int, float | None]]

# The value of `--keep`. Among its families are counters, gauges, histograms and summaries.
KEEP = "http_.*|process_.*|ray_node_network_receive_speed|ray_serve_http_request_latency_ms.*"
_ALWAYS_KEPT = "ray_serve_deployment_request_counter_total"

_LOOKBACK_MS = 300_000

_PREFIX = re.compile(r"(ray_)?vllm[:_]")
_RENAMED = {
    "gpu_cache_usage_perc": "kv_cache_usage_perc",
    "gpu_prefix_cache_": "prefix_cache_",
    "time_per_output_token_seconds": "inter_token_latency_seconds",
}
_SAMPLE = re.compile(r"([\w:]+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


def listed_name(spelling: str) -> str:
    """The name under which listings give a metric."""
    prefix = _PREFIX.match(spelling)
    if not prefix:
        return spelling
    name = spelling[prefix.end() :]
    for old, new in _RENAMED.items():
        name = re.sub(f"^{old}", new, name)
    return f"vllm:{name}"


def scraped(pages: list[Path], job: str, replica: str) -> Samples:
    """The series of one replica, under their listed names."""
    task = f"{job}/{replica}"
    stored = {"job_id": job, "run_id": job, "task_id": task, "metric_source": "vllm"}
    derived = {"job": job, "instance": task, "cluster": "local"}
    samples: Samples = defaultdict(dict)
    previous_ms, previous = None, set[Labels]()
    times_ms = [int(page.stem) for page in pages]
    for page, time_ms, next_ms in zip(pages, times_ms, [*times_ms[1:], math.inf], strict=True):
        shown = set[Labels]()
        read = list(_read(page))
        for labels, value, is_cumulative in [*read, *_health(read)]:
            series = frozenset({**derived, **labels, **stored}.items())
            # The collector gives a counter that it has not seen before a zero at the scrape before.
            if is_cumulative and series not in samples and previous_ms is not None:
                samples[series][previous_ms] = 0.0
            samples[series][time_ms] = value
            shown.add(series)
        for series in previous - shown:
            samples[series][time_ms] = None
        # Saved pages show no scrape that failed. Only a silence longer than the lookback counts as one, from when the
        # next scrape was due.
        if next_ms - time_ms > _LOOKBACK_MS and previous_ms is not None:
            for series in shown:
                samples[series][2 * time_ms - previous_ms] = None
        previous_ms, previous = time_ms, shown
    return samples


def respelt(samples: Samples, spellings: Iterable[str]) -> Samples:
    """A copy of each series under every one of `spellings` that means its metric."""
    others = defaultdict(set)
    for spelling in spellings:
        others[listed_name(spelling)].add(spelling)
    return {
        frozenset({**labels, "__name__": spelling}.items()): values
        for series, values in samples.items()
        for labels in [dict(series)]
        for spelling in others[labels["__name__"]]
    }


_Sample = tuple[dict[str, str], float, bool]


def _read(page: Path) -> Iterator[_Sample]:
    """The labels and the value of each sample that is stored, and whether it counts up from zero."""
    family_type = ""
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.startswith("# TYPE "):
            family_type = line.split()[-1]
        elif sample := _SAMPLE.fullmatch(line):
            name, value = sample[1], float(sample[3])
            if math.isfinite(value) and (_PREFIX.match(name) or re.fullmatch(f"{KEEP}|{_ALWAYS_KEPT}", name)):
                labels = {key: json.loads(text) for key, text in _LABEL.findall(sample[2] or "") if text != '""'}
                is_cumulative = family_type in ("counter", "histogram", "summary") and "quantile" not in labels
                yield {**labels, "__name__": listed_name(name)}, value, is_cumulative


def _health(read: list[_Sample]) -> Iterator[_Sample]:
    """What the collector says of a scrape that succeeded."""
    of_vllm = sum(labels["__name__"].startswith("vllm:") for labels, _, _ in read)
    yield {"__name__": "up"}, 1, False
    yield {"__name__": "prometheus_enqueued_samples"}, of_vllm, False
    for stage in ["scrape", "process", "publish"]:
        yield {"__name__": "prometheus_stage_failures", "stage": stage}, 0, False
    for reason in ["sample_limit", "telemetry_loss"]:
        yield {"__name__": "prometheus_dropped_samples", "drop_reason": reason}, 0, False
