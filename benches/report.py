"""The figures of a run, and the Markdown table that shows them."""

from dataclasses import dataclass

# A figure is marked when it exceeds the baseline's by more than this share. Less is better for every figure.
WORSE = 0.10


@dataclass(frozen=True)
class Measured:
    """The plugin's value, and the baseline's if one was measured beside it."""

    plugin: float
    baseline: float | None = None


@dataclass(frozen=True)
class Figure:
    """A row of the report: what was measured, and a value to compare the plugin's with."""

    what: str
    measured: Measured
    unit: str = "s"
    rival: str = ""
    theirs: float | None = None
    # The target: the least that `theirs / plugin` may be, or the most that `plugin / theirs` may be.
    faster: float | None = None
    at_most: float | None = None


def table_head(has_baseline: bool) -> str:
    columns = {"Measure": "---", "Plugin": "--:", "Compared with": "---", "Ratio": "--:", "Target": "---"}
    if has_baseline:
        columns |= {"Baseline": "--:", "Change": "--:"}
    return f"| {' | '.join(columns)} |\n|{'|'.join(columns.values())}|"


def table_row(figure: Figure, has_baseline: bool) -> str:
    cells = [figure.what, _amount(figure.measured.plugin, figure.unit), *_rival_cells(figure)]
    if has_baseline:
        cells += _baseline_cells(figure)
    return f"| {' | '.join(cells)} |"


def _amount(value: float, unit: str) -> str:
    return f"{value * 1000:,.1f} ms" if unit == "s" else f"{value:.0f} {unit}"


def _rival_cells(figure: Figure) -> list[str]:
    if figure.theirs is None:
        return ["", "", ""]
    share = figure.measured.plugin / figure.theirs
    if figure.at_most is not None:
        ratio = f"{share:.2f}x as much"
        target = f"at most {figure.at_most:g}x: {_verdict(share <= figure.at_most)}"
    else:
        ratio = f"{1 / share:.1f}x faster" if share <= 1 else f"{share:.1f}x slower"
        target = "" if figure.faster is None else f"{figure.faster:g}x faster: {_verdict(1 / share >= figure.faster)}"
    return [f"{figure.rival}: {_amount(figure.theirs, figure.unit)}", ratio, target]


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _baseline_cells(figure: Figure) -> list[str]:
    plugin, baseline = figure.measured.plugin, figure.measured.baseline
    if baseline is None:
        return ["", ""]
    mark = " WORSE" if plugin > baseline * (1 + WORSE) else ""
    return [_amount(baseline, figure.unit), f"{plugin / baseline - 1:+.1%}{mark}"]
