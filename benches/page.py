"""The page of six panels that every engine draws, and the test that their drawings agree."""

from dataclasses import dataclass
from statistics import fmean
from typing import Literal

JOB = "/bench/main"
QUANTILES = (0.5, 0.9, 0.99)

# A browser opens this many connections to one host.
CONNECTIONS = 6

# The share of steps left out of a comparison. The other engines split a scrape whose rows straddle a step's
# edge, which ruins their quantiles on both sides of it.
SPLIT_STEPS = 0.02

# A panel's lines by quantile ("" for a single line), each a map from a step's start to its value.
Lines = dict[str, dict[int, float]]


@dataclass(frozen=True)
class Panel:
    metric: str
    function: Literal["rate", "sum", "avg", "quantile"]
    # How far two engines' lines may lie apart on average, as a share of the line's mean. Each engine has
    # its own rule for a sample that straddles two steps, which matters most for a gauge that spikes.
    tolerance: float

    @property
    def line_names(self) -> list[str]:
        return list(map(str, QUANTILES)) if self.function == "quantile" else [""]


PANELS = (
    Panel("generation_tokens_total", "rate", 0.04),
    Panel("num_requests_running", "sum", 0.04),
    Panel("num_requests_waiting", "sum", 0.12),
    Panel("kv_cache_usage_perc", "avg", 0.04),
    Panel("time_to_first_token_seconds", "quantile", 0.01),
    Panel("e2e_request_latency_seconds", "quantile", 0.01),
)


@dataclass(frozen=True)
class View:
    """The range `[start, end)` and the step of one load of the page, in milliseconds."""

    start: int
    end: int
    step: int

    def moved(self, by: int) -> "View":
        return View(self.start + by, self.end + by, self.step)

    def restepped(self, step: int) -> "View":
        """Nearly the same range, in whole steps of another width."""
        return View(-(-self.start // step) * step, self.end // step * step, step)


@dataclass(frozen=True)
class Load:
    """One load of the page: the time until its last answer arrived, and what each panel got."""

    view: View
    seconds: float
    panels: list[Lines]
    # The CPU time that the client itself took of that, where it was measured.
    client_seconds: float = 0


def check_complete(engine: str, load: Load) -> None:
    """Stops the run unless every line has a point in every step, so that no short answer is ever timed."""
    steps = set(range(load.view.start, load.view.end, load.view.step))
    for panel, lines in zip(PANELS, load.panels, strict=True):
        for name in panel.line_names:
            drawn = len(steps & lines.get(name, {}).keys())
            if drawn < len(steps):
                raise SystemExit(f"{engine} drew {drawn} of {len(steps)} steps of {panel.metric} {name} in {load.view}")


def check_agreement(engine: str, theirs: Load, ours: Load, tolerance: float | None = None) -> None:
    """Stops the run unless another engine's lines follow the plugin's, within `tolerance` or else each panel's own."""
    # The store begins within the first step, and the engines differ on what came before a first sample.
    steps = range(ours.view.start + ours.view.step, ours.view.end, ours.view.step)
    for panel, their_lines, our_lines in zip(PANELS, theirs.panels, ours.panels, strict=True):
        for name, line in our_lines.items():
            distances = sorted(abs(their_lines[name][step] - line[step]) for step in steps)
            distance = fmean(distances[: -max(2, round(SPLIT_STEPS * len(steps)))])
            level = fmean(line[step] for step in steps)
            if not distance <= (tolerance or panel.tolerance) * level:
                raise SystemExit(
                    f"{engine} and the plugin disagree on {panel.metric} {name} in {ours.view}: "
                    f"{distance:.4g} apart on average, at a level of {level:.4g}"
                )
