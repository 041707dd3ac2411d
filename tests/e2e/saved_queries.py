"""The queries of the committed dashboards and alert rules, with variables filled in as the frontend fills them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from command import Cli

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = ["serve", "fleet", "details", "compare", "requests"]
ALL = "$__all"

Json = dict[str, Any]
Variables = dict[str, list[str]]

_REFERENCE = re.compile(r"\$([a-z]\w*)")


def dashboard(page: str) -> Json:
    loaded: Json = json.loads((CHECKOUT / "dashboards" / f"{page}.json").read_text(encoding="utf-8"))
    return loaded


def panels(page: str) -> Iterator[Json]:
    for panel in dashboard(page)["panels"]:
        yield from panel["panels"] if panel["type"] == "row" else [panel]


def panel(page: str, title: str) -> Json:
    (found,) = [panel for panel in panels(page) if panel["title"] == title]
    return found


def variables(page: str) -> list[Json]:
    listed: list[Json] = dashboard(page)["templating"]["list"]
    return listed


def defaults(page: str) -> Variables:
    """The variables that are saved with a value. The others take their query's first row."""
    saved = {variable["name"]: variable["current"]["value"] for variable in variables(page) if "current" in variable}
    return {name: value if isinstance(value, list) else [value] for name, value in saved.items()}


def alert_rules() -> dict[str, Json]:
    (group,) = yaml.safe_load((CHECKOUT / "provisioning/alerting/vllm.yaml").read_text(encoding="utf-8"))["groups"]
    return {rule["uid"]: rule for rule in group["rules"]}


def interpolate(query: Json, values: Variables) -> Json:
    def expand(text: str) -> list[str]:
        return values[text[1:]] if _REFERENCE.fullmatch(text) else [text]

    def literals(reference: re.Match[str]) -> str:
        return ", ".join(text if text == ALL else "'" + text.replace("'", "''") + "'" for text in values[reference[1]])

    filled = dict(query)
    if "filters" in query:
        filled["filters"] = [
            {**each, "values": [value for text in each["values"] for value in expand(text)]}
            for each in query["filters"]
        ]
    for field in {"threshold", "baseline", "firstTokenLimit", "perTokenLimit"} & query.keys():
        (filled[field],) = expand(query[field])
    if "rawSql" in query:
        filled["rawSql"] = _REFERENCE.sub(literals, query["rawSql"])
    if "with" in query:
        filled["with"] = {name: interpolate(table, values) for name, table in query["with"].items()}
    return filled


@dataclass(frozen=True)
class Reply:
    rows: list[Json]
    notices: str


@dataclass(frozen=True)
class Viewer:
    """Someone who looks at a store's dashboards over one time range."""

    cli: Cli
    source: object
    from_ms: int
    to_ms: int
    step: str = "1m"

    def run(self, query: Json) -> Reply:
        span = ["--from", self.from_ms, "--to", self.to_ms, "--step", self.step]
        result = self.cli.ok("query", "--source", self.source, "--format", "json", *span, "--query", json.dumps(query))
        return Reply(json.loads(result.stdout), result.stderr)

    def options(self, variable: Json, values: Variables) -> list[str]:
        return [next(iter(row.values())) for row in self.run(interpolate(variable["query"], values)).rows]

    def open(self, page: str, **chosen: str | list[str]) -> Variables:
        """The variables on opening a dashboard. Each that isn't chosen or saved takes its first option."""
        values = defaults(page) | {name: [value] if isinstance(value, str) else value for name, value in chosen.items()}
        for variable in variables(page):
            if variable["type"] == "query" and variable["name"] not in values:
                values[variable["name"]] = self.options(variable, values)[:1] or [""]
        return values

    def replies(self, shown: Json, values: Variables) -> list[Reply]:
        return [self.run(interpolate(target, values)) for target in shown["targets"]]

    def look(self, page: str, title: str, **chosen: str | list[str]) -> Reply:
        """What a panel's queries answer, together."""
        replies = self.replies(panel(page, title), self.open(page, **chosen))
        return Reply([row for reply in replies for row in reply.rows], "".join(reply.notices for reply in replies))
