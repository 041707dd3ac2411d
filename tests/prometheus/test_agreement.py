"""`serve` and a real Prometheus 3 are given the same scrapes, and must give the same answers."""

import os
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

import pytest

import real_prometheus
from answers import Pair
from captures import CAPTURES, unpack_scrapes
from grammar import Grammar
from public_queries import public_queries
from scraped import KEEP, Samples, respelt, scraped
from serving import Server

JOB = "/eval/main"
SEEDS = int(os.environ.get("FINELOG_SEEDS", "4"))
QUERIES_PER_SEED = 100

# Each capture has one engine. Joined as the pods of one job, three of them give aggregations and joins more to do.
# They begin and end at different times. One has its own `instance` and `job`, which must win over the derived ones.
FLEET = {
    "kv-small": (0, 'pod="vllm-prefill-0"'),
    "restart": (1_300, 'pod="vllm-decode-0"'),
    "slow-client": (62_700, 'pod="vllm-decode-1",instance="10.0.0.7:8000",job="pods"'),
}
OF_FLEET = 'namespace="llm",service="vllm-main"'
# One pod leaves these families out of some scrapes, and another is silent for longer than the lookback.
MISSING = "vllm:num_requests_|vllm:prompt_tokens_total|vllm:e2e_request_latency_seconds"
MISSED_SCRAPES = [1, 12, 20, 21, 22, 39]
OUTAGE_MS = 320_000

# The least number of the public queries that must have data.
FLOORS = {"ray-short": 260, "fleet": 295}
FLOOR = 275


@dataclass(frozen=True)
class Serve:
    name: str
    port: int
    samples: Samples
    times_ms: list[int]

    @contextmanager
    def beside_prometheus(self, tmp_path, samples):
        with real_prometheus.running(tmp_path / "prometheus") as server:
            server.write((dict(series), sorted(samples[series].items())) for series in sorted(samples, key=sorted))
            yield Pair(self.port, server.port)


def fleet_pages(shared, directory):
    start_ms = None
    for capture, (delay_ms, labels) in FLEET.items():
        pages = unpack_scrapes(shared, capture, directory / "captured" / capture)
        start_ms = start_ms or int(pages[0].stem)
        (directory / capture).mkdir()
        for nth, page in enumerate(pages):
            text = re.sub(r"^([\w:]+) ", r"\1{} ", page.read_text(), flags=re.MULTILINE)
            text = re.sub(r"^([\w:]+)\{", rf"\1{{{labels},{OF_FLEET},", text, flags=re.MULTILINE)
            time_ms = int(page.stem) - int(pages[0].stem) + start_ms + delay_ms
            if capture == "kv-small" and nth in MISSED_SCRAPES:
                text = re.sub(rf"^(?:{MISSING}).*\n", "", text, flags=re.MULTILINE)
            if capture == "slow-client" and nth >= 30:
                time_ms += OUTAGE_MS
            (directory / capture / f"{time_ms}.txt").write_text(text)
        yield capture, sorted((directory / capture).iterdir())


@pytest.fixture(scope="module", params=[*CAPTURES, "fleet"])
def serve(request, cli, shared, tmp_path_factory):
    name, directory = request.param, tmp_path_factory.mktemp(request.param)
    if name == "fleet":
        replicas = dict(fleet_pages(shared, directory))
    else:
        replicas = {"0": unpack_scrapes(shared, name, directory / "pages")}
    samples = {}
    for replica, pages in replicas.items():
        cli.ok("import", "--to", directory / "store", "--job", JOB, "--replica", replica, "--keep", KEEP, *pages)
        samples |= scraped(pages, JOB, replica)
    times_ms = sorted(int(page.stem) for pages in replicas.values() for page in pages)
    with Server(cli, directory / "store") as server:
        yield Serve(name, server.port, samples, times_ms)


def assert_none(differences):
    shortest = sorted(set(differences), key=len)
    if shortest:
        pytest.fail(f"{len(shortest)} answers differ:\n" + "\n".join(shortest[:50]), pytrace=False)


def test_public_queries(serve, shared, tmp_path):
    of_tokens = next(dict(series) for series in serve.samples if ("__name__", "vllm:generation_tokens_total") in series)
    keys = ["job", "model_name", "namespace", "service", "WorkerId", "SessionName"]
    queries = public_queries(shared, {key: of_tokens[key] for key in keys if key in of_tokens})
    spellings = {name for query in queries for name in re.findall(r"[\w:]*vllm[:_][\w:]+", query.text)}
    first, last = serve.times_ms[0] / 1000, serve.times_ms[-1] / 1000
    # The first range is on whole steps, as Grafana's are. The second has points at the very times of scrapes.
    ranges = [{"start": first // 15 * 15 - 30, "end": last + 330, "step": 15}, {"start": first, "end": last, "step": 5}]
    outcomes, differences = {}, []
    with serve.beside_prometheus(tmp_path, serve.samples | respelt(serve.samples, spellings)) as pair:
        for text, label in dict.fromkeys((query.text, query.label) for query in queries):
            if label:
                calls = [(f"label/{label}/values", {"match[]": text or [], "start": first, "end": last})]
            else:
                calls = [("query_range", {"query": text, **span}) for span in ranges]
                calls += [("query", {"query": text, "time": time}) for time in [last - 21.5, last]]
            compared = [pair.compare(path, form) for path, form in calls]
            outcomes[text, label] = min(outcome.kind for outcome in compared)
            differences += [
                f"{call}: {own.difference}" for call, own in zip(calls, compared, strict=True) if own.difference
            ][:1]
    counts = Counter(outcomes[query.text, query.label] for query in queries)
    print(f"\n{serve.name}: {counts['data']} of {len(queries)} public queries have data")
    assert_none(differences)
    assert counts["error"] == 0
    assert counts["data"] >= FLOORS.get(serve.name, FLOOR)


def test_corners(serve, tmp_path):
    lines = Path(__file__).with_name("corners.promql").read_text(encoding="utf-8").splitlines()
    last = serve.times_ms[-1] / 1000
    calls = [("query", {"time": last - 11}), ("query_range", {"start": last - 120, "end": last, "step": 7})]
    differences = []
    with serve.beside_prometheus(tmp_path, serve.samples) as pair:
        for text in (line for line in lines if line and not line.startswith("#")):
            found = (pair.compare(path, {"query": text, **form}).difference for path, form in calls)
            differences += [f"{text}: {difference}" for difference in found if difference][:1]
    assert_none(differences)


def random_call(random, times_ms):
    """An instant or a range, which often lies on a scrape or a millisecond beside one."""

    def moment(among):
        return (random.choice(among) + random.choice([0, 0, 0, 1, -1, 1700, -20_000, 40_000, 297_000])) / 1000

    if random.random() < 0.5:
        return "query", {"time": moment(times_ms[-len(times_ms) // random.choice([1, 5]) :])}
    start, step = moment(times_ms), random.choice([1, 2.5, 5, 7, 15, 60])
    return "query_range", {"start": start, "end": round(start + step * random.uniform(0, 40), 3), "step": step}


def smallest_difference(pair, path, form, query):
    """The outcome of `query`, and a description of its smallest part that differs."""
    outcome = pair.compare(path, {"query": query.text, **form}, is_sorted=query.text.startswith("sort"))
    if not outcome.difference:
        return outcome, None
    of_parts = (smallest_difference(pair, path, form, part)[1] for part in query.parts)
    return outcome, next(filter(None, of_parts), f"{query.text} {form}: {outcome.difference}")


def test_random_queries(serve, tmp_path):
    counts, differences = Counter(), []
    # Ray is scraped for minutes before vLLM starts.
    of_vllm = (values for series, values in serve.samples.items() if dict(series)["__name__"].startswith("vllm:"))
    started_ms = min(map(min, of_vllm))
    times_ms = [time_ms for time_ms in serve.times_ms if time_ms >= started_ms]
    with serve.beside_prometheus(tmp_path, serve.samples) as pair:
        for seed in range(SEEDS):
            random = Random(f"{serve.name} {seed}")
            grammar = Grammar(random.getrandbits(64), serve.samples, times_ms)
            for query in (grammar.query() for _ in range(QUERIES_PER_SEED)):
                outcome, difference = smallest_difference(pair, *random_call(random, times_ms), query)
                counts[outcome.kind] += 1
                differences += filter(None, [difference])
    print(f"\n{serve.name}: of {counts.total()} random queries, {counts['data']} have data and {counts['error']} fail")
    assert_none(differences)
    assert counts["data"] >= 0.4 * counts.total()
    assert 0 < counts["error"] <= 0.2 * counts.total()


def test_listings(serve, tmp_path):
    # Prometheus lists by block and chunk, not by sample, so only a range that has all samples or none can be compared.
    first, last = serve.times_ms[0] / 1000, serve.times_ms[-1] / 1000
    whole, before = {"start": first, "end": last}, {"start": first - 7200, "end": first - 3600}
    grammar, keys = Grammar(0, serve.samples, serve.times_ms), {key for series in serve.samples for key, _ in series}
    calls = [(f"label/{key}/values", whole) for key in [*sorted(keys), "missing", "source_kind"]]
    for span in [whole, before, {}]:
        calls += [("labels", span), ("label/__name__/values", span), ("series", {"match[]": '{__name__!=""}', **span})]
    for nth in range(20 * SEEDS):
        form = {"match[]": [grammar.selector() for _ in range(1 + nth % 2)], **whole}
        calls += [("series", form), ("labels", form), (f"label/{grammar.label()}/values", form)]
    with serve.beside_prometheus(tmp_path, serve.samples) as pair:
        outcomes = [pair.compare(path, form) for path, form in calls]
    with_data = sum(outcome.kind == "data" for outcome in outcomes)
    print(f"\n{serve.name}: {with_data} of {len(calls)} listings have data")
    assert_none(f"{call}: {own.difference}" for call, own in zip(calls, outcomes, strict=True) if own.difference)
    assert with_data >= len(calls) / 2
