"""Random queries from all of stable PromQL for float samples.

Two correct engines can differ in the last bit of a sum or a logarithm, and `floor` or `==` would make a large
difference of that. So such an operation asks for an *exact* operand, which is built only from operations
whose results IEEE 754 fixes to the bit.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random

from scraped import Labels

EXACT_FUNCTIONS = ["abs", "ceil", "floor", "round", "sgn", "sqrt", "timestamp"]
ROUNDING_FUNCTIONS = [
    *["exp", "ln", "log2", "log10", "deg", "rad", "sin", "cos", "tan", "asin", "acos", "atan"],
    *["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"],
]
DATE_FUNCTIONS = ["minute", "hour", "day_of_week", "day_of_month", "day_of_year", "days_in_month", "month", "year"]
EXACT_OVER_TIME = [
    *["changes", "resets", "idelta", "absent_over_time", "count_over_time", "present_over_time"],
    *["first_over_time", "last_over_time", "min_over_time", "max_over_time"],
]
ROUNDING_OVER_TIME = [
    *["rate", "irate", "increase", "delta", "deriv"],
    *["avg_over_time", "sum_over_time", "stddev_over_time", "stdvar_over_time"],
]
EXACT_AGGREGATIONS = ["min", "max", "count", "group"]
ROUNDING_AGGREGATIONS = ["sum", "avg", "stddev", "stdvar"]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "0.99", "10", "60", "1e3", "2.5e-2", "0x10", "1m", "Inf", "-Inf", "NaN"]
QUANTILES = ["0", "0.25", "0.5", "0.9", "0.99", "1", "-1", "2", "NaN"]
WINDOWS = ["1s", "5s", "7500ms", "10s", "15s", "30s", "45", "1m", "1m30s", "5m", "1h"]
OFFSETS = ["5s", "12s", "1m", "2m30s", "1ms", "-5s", "-40s", "20"]


@dataclass(frozen=True)
class Query:
    text: str
    # Its operands, each of which is a query too.
    parts: tuple["Query", ...] = ()


def _made(template: str, *parts: Query) -> Query:
    """Puts the parts in place of the template's `§` signs."""
    texts = (part.text for part in parts)
    return Query(re.sub("§", lambda _: next(texts), template), parts)


class Grammar:
    def __init__(self, seed: int, series: Iterable[Labels], times_ms: Sequence[int]) -> None:
        self._random = Random(seed)
        self._times_ms = times_ms
        self._series = defaultdict[str, list[dict[str, str]]](list)
        for labels in sorted(map(sorted, series)):
            self._series[dict(labels)["__name__"]].append(dict(labels))
        self._names = sorted(self._series)
        # Most metrics hardly move, so the lively ones are drawn more often.
        lively = re.compile(
            r"tokens_total$|running|waiting$|usage|success_total|e2e.*(sum|count)|^up$|requests?_.*total"
        )
        self._names += 6 * list(filter(lively.search, self._names))
        self._histograms = [name for name in sorted(self._series) if name.endswith("_bucket")]

    def query(self) -> Query:
        depth = self._random.randint(1, 4)
        return self._one_of(
            (30, lambda: self._vector(depth, exact=False)),
            (2, lambda: self._scalar(depth)),
            (2, lambda: self._matrix(depth)),
            (2, lambda: _made(self._pick(["sort(§)", "sort_desc(§)"]), self._vector(depth, exact=False))),
            (0.1, lambda: Query(self._pick(['"text"', "'a\\tb'", "`a\\tb`"]))),
            (1, lambda: self._damaged(self._vector(depth, exact=True))),
        )

    def selector(self, name: str | None = None) -> str:
        name = name or self._pick(self._names)
        labels = self._random.choice(self._series[name])
        matchers = [self._matcher(labels) for _ in range(self._random.choice([0, 0, 0, 1, 1, 2]))]
        form = self._random.random()
        if form < 0.8:
            return f"{name}{{{', '.join(matchers)}}}" if matchers else name
        if form < 0.87:
            by_name = self._pick([f'__name__="{name}"', f'"{name}"'])
        else:
            pattern = self._pick([f"{name}|{self._pick(self._names)}", f"{name[:-3]}.*", f".*{name[6:]}|{name}"])
            by_name = f'__name__=~"{pattern}"'
        return f"{{{', '.join([by_name, *matchers])}}}"

    def label(self) -> str:
        if self._random.random() < 0.5:
            return self._pick(["instance", "job", "le", "finished_reason", "model_name", "pod", "missing", "__name__"])
        return self._pick(list(self._random.choice(self._series[self._pick(self._names)])))

    def _matcher(self, labels: dict[str, str]) -> str:
        telling = [key for key in ["le", "finished_reason", "instance", "pod", "handler", "route"] if key in labels]
        key = self._pick([*sorted(labels.keys() - {"__name__"}), *4 * telling, "missing"])
        value = labels.get(key, "")
        literal = re.escape(value)
        operator, text = self._random.choice(
            [
                *3 * [("=", value)],
                ("!=", value),
                ("!=", ""),
                ("=~", f"{literal}|other"),
                ("=~", f"{re.escape(value[:2])}.*"),
                ("=~", f"(?i){re.escape(value.upper())}"),
                ("=~", ".+"),
                ("=~", ".*"),
                ("=~", r"[a-z]*|\d+\.\d"),
                ("!~", f"{literal}|"),
                ("!~", re.escape(value[1:])),
            ]
        )
        return f"{key}{operator}{json.dumps(text)}"

    def _modifiers(self) -> str:
        time = self._random.choice(self._times_ms) + self._random.choice([0, 0, 1, -1, 2500])
        modifiers = [f" offset {self._pick(OFFSETS)}", f" @ {self._pick([str(time / 1000), 'start()', 'end()'])}"]
        self._random.shuffle(modifiers)
        return "".join(modifier for modifier in modifiers if self._random.random() < 0.12)

    def _scalar(self, depth: int) -> Query:
        """It is always exact."""
        if depth <= 0 or self._random.random() < 0.6:
            return Query(self._pick([*NUMBERS, "time()", "pi()"]))
        operator = self._pick(["+", "-", "*", "/", "%", *(f"{comparison} bool" for comparison in COMPARISONS)])
        return self._one_of(
            (2, lambda: _made("scalar(§)", self._vector(depth - 1, exact=True))),
            (2, lambda: _made(f"(§ {operator} §)", self._scalar(depth - 1), self._scalar(depth - 1))),
            (1, lambda: _made("(-§)", self._scalar(depth - 1))),
            (1, lambda: Query(self._pick(["(2 ^ 3 ^ 2)", "(-2 ^ 2)", "(1 + 2 * 3 - 4 / 8 % 3)", "(7 - 2 - 1)"]))),
        )

    def _matrix(self, depth: int, name: str | None = None) -> Query:
        """It is always exact."""
        window = self._pick(WINDOWS)
        if depth <= 0 or self._random.random() < 0.65:
            return Query(f"{self.selector(name)}[{window}]{self._modifiers()}")
        step = self._pick(["", "20s", "1m"] if window == "1h" else ["", "3s", "5s", "7s", "20s"])
        return _made(f"(§)[{window}:{step}]{self._modifiers()}", self._vector(depth - 1, True, name))

    def _vector(self, depth: int, exact: bool, name: str | None = None) -> Query:
        """`name` is the metric to build on, so that the two sides of an operator often match."""
        if depth <= 0:
            return Query(self.selector(name) + self._modifiers())
        return self._one_of(
            (5, lambda: self._over_time(depth, exact, name)),
            (5, lambda: self._aggregation(depth, exact, name)),
            (4, lambda: self._function(depth, exact, name)),
            (3, lambda: self._with_scalar(depth, exact, name)),
            (5, lambda: self._with_vector(depth, exact, name)),
            (2, lambda: self._relabelled(depth, exact, name)),
            (0 if exact else 2, self._of_buckets),
        )

    def _over_time(self, depth: int, exact: bool, name: str | None) -> Query:
        matrix = self._matrix(depth, name)
        if exact or self._random.random() < 0.3:
            return _made(f"{self._pick(EXACT_OVER_TIME)}(§)", matrix)
        return self._one_of(
            (9, lambda: _made(f"{self._pick(ROUNDING_OVER_TIME)}(§)", matrix)),
            (1, lambda: _made(f"quantile_over_time({self._pick(QUANTILES)}, §)", matrix)),
            (1, lambda: _made("predict_linear(§, §)", matrix, self._scalar(0))),
        )

    def _aggregation(self, depth: int, exact: bool, name: str | None) -> Query:
        grouping = self._pick(
            ["", f" by ({self._labels()})", f" by ({self._labels()})", f" without ({self._labels()})"]
        )

        def call(operator: str, parameter: str = "", of_exact: bool = exact) -> Query:
            template = self._pick([f"{operator}{grouping} ({parameter}§)", f"{operator}({parameter}§){grouping}"])
            return _made(template, self._vector(depth - 1, of_exact, name))

        def ranked() -> Query:
            chosen = call(self._pick(["topk", "bottomk"]), f"{self._pick(['1', '2', '3', '5', '0', '2.7'])}, ", True)
            # Which of two equal series wins is not defined, so only the winners' values are compared.
            return Query(f'count_values{grouping} ("value", {chosen.text})', chosen.parts)

        def ranked_without_ties() -> Query:
            return Query(f'{self._pick(["topk", "bottomk"])}{grouping} (3, {{__name__=~"vllm:.*_created"}})')

        rounding = 0 if exact else 1
        return self._one_of(
            (4, lambda: call(self._pick(EXACT_AGGREGATIONS))),
            (1, lambda: call("count_values", f'"{self._pick(["value", "le", "job"])}", ', True)),
            (2, ranked),
            (0.3, ranked_without_ties),
            (5 * rounding, lambda: call(self._pick(["sum", "avg"]))),
            (2 * rounding, lambda: call(self._pick(ROUNDING_AGGREGATIONS), of_exact=True)),
            (rounding, lambda: call("quantile", f"{self._pick(QUANTILES)}, ")),
        )

    def _function(self, depth: int, exact: bool, name: str | None) -> Query:
        def operand(of_exact: bool = True) -> Query:
            return self._vector(depth - 1, of_exact, name)

        def date() -> Query:
            function = self._pick(DATE_FUNCTIONS)
            # A date of NaN or of a huge number depends on the processor.
            within_range = _made(f"{function}(((§ >= 0) < 1e10) * {self._pick(['1', '86400 % 4e9'])})", operand())
            return self._random.choice([Query(f"{function}()"), within_range, within_range])

        return self._one_of(
            (6, lambda: _made(f"{self._pick(EXACT_FUNCTIONS)}(§)", operand())),
            (0 if exact else 9, lambda: _made(f"{self._pick(ROUNDING_FUNCTIONS)}(§)", operand())),
            (2, date),
            (1, lambda: _made("round(§, §)", operand(), self._scalar(0))),
            (1, lambda: _made("clamp(§, §, §)", operand(exact), self._scalar(depth - 1), self._scalar(depth - 1))),
            (2, lambda: _made(self._pick(["clamp_min(§, §)", "clamp_max(§, §)"]), operand(exact), self._scalar(1))),
            (1, lambda: _made("absent(§)", operand(exact))),
            (1, lambda: _made("vector(§)", self._scalar(depth))),
            (1, lambda: _made(self._pick(["(-§)", "(+§)", "(§)"]), operand(exact))),
        )

    def _operator(self, exact: bool) -> tuple[str, bool]:
        """An operator, and whether its operands must be exact."""
        comparison = self._pick(COMPARISONS) + self._pick(["", "", " bool"])
        operator = self._pick(["+", "-", "*", "/", "%", comparison, comparison, *([] if exact else ["^", "atan2"])])
        return operator, exact or operator not in ("*", "/")

    def _with_scalar(self, depth: int, exact: bool, name: str | None) -> Query:
        operator, of_exact = self._operator(exact)
        sides = [self._vector(depth - 1, of_exact, name), self._scalar(depth - 1)]
        self._random.shuffle(sides)
        return _made(f"(§ {operator} §)", *sides)

    def _with_vector(self, depth: int, exact: bool, name: str | None) -> Query:
        name = name or self._pick(self._names)
        is_set = self._random.random() < 0.35
        operator, of_exact = (self._pick(["and", "or", "unless"]), exact) if is_set else self._operator(exact)
        left = self._vector(depth - 1, of_exact, name)
        right = self._vector(self._random.randrange(depth), of_exact, self._random.choice([name, name, None]))
        if is_set or self._random.random() < 0.6:
            matching = self._pick(["", "", f" on ({self._labels()})", f" ignoring ({self._labels()})"])
            return _made(f"(§ {operator}{matching} §)", left, right)
        keys, copied = self._labels(), self._pick(["", "", self.label()])
        one = _made(f"max by ({', '.join(filter(None, [keys, copied]))}) (§)", right)
        matching = self._pick([*4 * [f"on ({keys})"], f"ignoring ({keys})"])
        if self._random.random() < 0.5:
            return _made(f"(§ {operator} {matching} group_left ({copied}) §)", left, one)
        return _made(f"(§ {operator} {matching} group_right ({copied}) §)", one, left)

    def _relabelled(self, depth: int, exact: bool, name: str | None) -> Query:
        target = self._pick(["new", "new", self.label()])
        if self._random.random() < 0.35:
            arguments = [target, self._pick(["-", ""]), *(self.label() for _ in range(self._random.randrange(4)))]
            template = f"label_join(§, {', '.join(map(json.dumps, arguments))})"
        else:
            replacement = self._pick(["$1", "x${1}y", "$2-$1", "$first", "$1x", "$$", "fixed", ""])
            pattern = self._pick(["(.*)", "(.)(.*)", "(?P<first>[a-z]+).*", r"(\d+)\.(\d+)", "", "(.*?)[_/:](.*)"])
            template = f"label_replace(§, {', '.join(map(json.dumps, [target, replacement, self.label(), pattern]))})"
        return _made(template, self._vector(depth - 1, exact, name))

    def _of_buckets(self) -> Query:
        name, window = self._pick(self._histograms), self._pick(WINDOWS)
        selector = self.selector(name)
        counts = self._pick([selector, f"rate({selector}[{window}])", f"increase({selector}[{window}])"])
        buckets = Query(self._pick([counts, f"sum by (le) ({counts})", f"sum without (instance, pod) ({counts})"]))
        if self._random.random() < 0.7:
            return _made(f"histogram_quantile({self._pick(QUANTILES)}, §)", buckets)
        return _made("histogram_fraction(§, §, §)", self._scalar(0), self._scalar(0), buckets)

    def _damaged(self, query: Query) -> Query:
        """A mistake that a user could make."""
        mistakes = ["rate(§)", "§ and 1", "(§)[5m]", "sum(§", "(§) offset 1m", "abs(§, 1)", "nothing(§)", "topk(§)"]
        mistakes += ["1 > 2 + scalar(§)", "§ + bool 1", "§ or on () group_left up", '§ + {a=~".*"}', '§ + up{a=~"("}']
        mistakes += ['§ + up{a="1" or b="2"}', '§ + up{__name__="up"}', "§ + rate(up[0s])", 'count_values("", §)']
        return _made(self._pick(mistakes), query)

    def _labels(self) -> str:
        return ", ".join(dict.fromkeys(self.label() for _ in range(self._random.randrange(4))))

    def _pick(self, texts: Sequence[str]) -> str:
        return self._random.choice(texts)

    def _one_of(self, *weighted: tuple[float, Callable[[], Query]]) -> Query:
        weights, makers = zip(*weighted, strict=True)
        make: Callable[[], Query] = self._random.choices(makers, weights)[0]
        return make()
