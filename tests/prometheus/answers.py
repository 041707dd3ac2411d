"""Asks two servers the same thing over Prometheus's API, and says how their answers differ."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

RELATIVE_ERROR = 1e-9
# A result that is zero but for rounding has no relative error to speak of.
ABSOLUTE_ERROR = 1e-12

Form = Mapping[str, str | float | Sequence[str]]


@dataclass(frozen=True)
class Outcome:
    """Whether Prometheus's answer was `data`, `empty` or an `error`, and how ours differs, if it does."""

    kind: str
    difference: str | None


@dataclass(frozen=True)
class Pair:
    """The ports of `gpx_finelog serve` and of Prometheus."""

    ours: int
    theirs: int

    def compare(self, path: str, form: Form, is_sorted: bool = False) -> Outcome:
        """`is_sorted` says that the query puts its series in order of their values."""
        ours, theirs = (_ask(port, path, form) for port in [self.ours, self.theirs])
        if theirs["status"] == "error":
            is_refused = ours.get("errorType") in ("bad_data", "execution")
            return Outcome("error", None if is_refused else f"ours {_brief(ours)}, theirs {theirs['error']}")
        data = theirs["data"]
        kind = "data" if (data["result"] if isinstance(data, dict) else data) else "empty"
        if ours["status"] == "error":
            return Outcome(kind, f"ours {ours['error']}, theirs {_brief(data)}")
        if isinstance(data, dict):
            return Outcome(kind, _result_difference(ours["data"], data, is_sorted))
        return Outcome(kind, _listing_difference(ours["data"], data))


def _ask(port: int, path: str, form: Form) -> Any:
    with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("GET", f"/api/v1/{path}?{urlencode(form, doseq=True)}")
        return json.load(connection.getresponse())


def _listing_difference(ours: list[Any], theirs: list[Any]) -> str | None:
    own, other = ([json.dumps(entry, sort_keys=True) for entry in side] for side in [ours, theirs])
    if set(own) != set(other):
        return f"only ours {_brief(sorted({*own} - {*other}))}, only theirs {_brief(sorted({*other} - {*own}))}"
    if len(own) != len(other):
        return f"ours has {len(own)} entries, theirs {len(other)}"
    # Prometheus promises an order for names and values, and none for series.
    return "another order" if theirs and isinstance(theirs[0], str) and ours != theirs else None


def _result_difference(ours: Any, theirs: Any, is_sorted: bool) -> str | None:
    result_type = theirs["resultType"]
    if ours["resultType"] != result_type:
        return f"ours is a {ours['resultType']}, theirs a {result_type}"
    own, other = ours["result"], theirs["result"]
    if result_type == "string":
        return None if own == other else f"ours {own}, theirs {other}"
    if result_type == "scalar":
        return _points_difference([own], [other])
    if difference := _listing_difference([line["metric"] for line in own], [line["metric"] for line in other]):
        return difference
    if is_sorted and result_type == "vector" and _points_difference(*([x["value"] for x in s] for s in [own, other])):
        return "another order"
    for our_line, their_line in zip(*(sorted(side, key=_labels) for side in [own, other]), strict=True):
        if difference := _points_difference(_points(our_line), _points(their_line)):
            return f"{difference}, in {_brief(their_line['metric'])}"
    return None


def _labels(line: Any) -> list[tuple[str, str]]:
    return sorted(line["metric"].items())


def _points(line: Any) -> Any:
    return line["values"] if "values" in line else [line["value"]]


def _points_difference(ours: list[Any], theirs: list[Any]) -> str | None:
    own, other = ([time for time, _ in side] for side in [ours, theirs])
    if own != other:
        return f"times: only ours {_brief(sorted({*own} - {*other}))}, only theirs {_brief(sorted({*other} - {*own}))}"
    for (time, our_value), (_, their_value) in zip(ours, theirs, strict=True):
        is_close = math.isclose(float(our_value), float(their_value), rel_tol=RELATIVE_ERROR, abs_tol=ABSOLUTE_ERROR)
        if our_value != their_value and not is_close:
            return f"at {time}: ours {our_value}, theirs {their_value}"
    return None


def _brief(value: object) -> str:
    text = str(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
