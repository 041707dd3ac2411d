"""The queries of public dashboards, through `serve`, on a real capture. tests/prometheus/ checks their numbers."""

import re
from contextlib import contextmanager

from captures import unpack_scrapes
from public_queries import public_queries
from serving import Server

RAY_REQUESTS = "ray_serve_deployment_request_counter_total"


@contextmanager
def served(cli, shared, capture, directory):
    """A server of the capture, and the parameters that select all its time."""
    pages = unpack_scrapes(shared, capture, directory / "pages")
    cli.ok("import", "--to", directory / "store", "--job", "serve", *pages)
    with Server(cli, directory / "store") as server:
        yield server, {"start": int(pages[0].stem) / 1000, "end": int(pages[-1].stem) / 1000}


def answer(server, span, query):
    if query.label:
        response = server.request(
            "GET", f"/api/v1/label/{query.label}/values", params=span | {"match[]": query.text or []}
        )
    else:
        response = server.call("query_range", span | {"query": query.text, "step": 15})
    assert response.status_code == 200, f"{query}: {response.text}"
    return response.json()["data"] if query.label else response.json()["data"]["result"]


def test_every_public_query_runs(cli, shared, tmp_path):
    queries = public_queries(shared, {"job": "serve", "model_name": "tiny"})
    with served(cli, shared, "kv-small", tmp_path) as (server, span):
        with_data = [query for query in queries if answer(server, span, query)]
    assert len(queries) >= 428
    assert len(with_data) >= 275


def test_the_joins_of_rays_dashboard_have_data(cli, shared, tmp_path):
    joins = [query for query in public_queries(shared, {}) if RAY_REQUESTS in query.text and "group_left" in query.text]
    with served(cli, shared, "ray-short", tmp_path) as (server, span):
        answers = {query.text: answer(server, span, query) for query in joins}
    assert len(joins) == 45
    # That serve had no KV connector, and Ray lists no counter before its first event.
    unexported = re.compile("nixl|kv_offload|prefix_cache_hits|swapped")
    assert sum(not unexported.search(text) for text in answers) == 24
    for text, lines in answers.items():
        joined = [(line["metric"]["deployment"], line["metric"]["replica"]) for line in lines]
        assert joined == ([] if unexported.search(text) else [("LLMServer:tiny", "on61lzf4")]), text
