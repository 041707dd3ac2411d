"""The queries of public vLLM dashboards, alerts and autoscalers, as Grafana would send them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_VARIABLE = r"\$(?:\w+|\{\w+\})"
_MATCHER = re.compile(rf'(\w+)\s*(=~?)\s*"{_VARIABLE}"')
_LABEL_VALUES = re.compile(r"label_values\((?:(.*),)?\s*(\w+)\)", re.DOTALL)
_QUERY_RESULT = re.compile(r"query_result\((.*)\)", re.DOTALL)
_DURATIONS = {"$__rate_interval": "20s", "$__interval": "15s", "$interval": "30s", "$__range": "600s"}


@dataclass(frozen=True)
class PublicQuery:
    source: str
    # For a variable that lists the values of `label`, this is a selector, or empty.
    text: str
    label: str | None = None


def public_queries(shared: Path, labels: Mapping[str, str]) -> list[PublicQuery]:
    """Every query, with its variables set to the values in `labels`. Any other variable selects all series."""
    lines = (shared / "promql/expressions.jsonl").read_text(encoding="utf-8").splitlines()
    return [_filled(entry["source"], entry["expr"], labels) for entry in map(json.loads, lines)]


def _filled(source: str, text: str, labels: Mapping[str, str]) -> PublicQuery:
    def matcher(found: re.Match[str]) -> str:
        key, operator = found.groups()
        if operator == "=":
            return f"{key}={json.dumps(labels.get(key, ''))}"
        return f"{key}=~{json.dumps(f'({re.escape(labels[key])}|other)' if key in labels else '.*')}"

    text = re.sub(_VARIABLE, lambda found: _DURATIONS.get(found[0], found[0]), _MATCHER.sub(matcher, text))
    if listing := _LABEL_VALUES.fullmatch(text):
        return PublicQuery(source, listing[1] or "", listing[2])
    result = _QUERY_RESULT.fullmatch(text)
    return PublicQuery(source, result[1] if result else text)
