"""Plots as SVG that a page holds inline. Their colours follow the page's theme."""

import io
import re
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from steelyard.studies.results.findings import Plot, Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {
    "#0072b2": "var(--accent)",
    "#010101": "var(--soft)",
    "#020202": "var(--rule)",
    "#030303": "var(--limit)",
}
_ACCENT, _SOFT, _RULE, _LIMIT = _COLOURS
_SERIES = _ACCENT, "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#999999"
"""Okabe and Ito's, which colour-blind readers can tell apart."""
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name with dollar signs stays text
    "font.size": 9,
    "axes.edgecolor": _RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": _RULE,
    "legend.frameon": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.minor.size": 0,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _SOFT),
}
_WIDTH, _HEIGHT, _ROW = 5.2, 2.8, 0.22  # inches
_MOST_DOTS, _LONGEST_NAME = 48, 26


def draw(plot: Plot) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    is_forest = plot.form == "forest"
    height = 0.8 + _ROW * len(plot.series[0].positions) if is_forest else _HEIGHT
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
        figure, left = Figure((_WIDTH, height)), 0.38 if is_forest else 0.14
        axes = figure.add_axes((left, 0.5 / height, 0.97 - left, 1 - 0.6 / height))
        drawers = {"line": _line, "bars": _bars, "forest": _forest}
        handles = [
            drawers[plot.form](axes, series, _SERIES[at % len(_SERIES)], at / len(plot.series))
            for at, series in enumerate(plot.series)
        ]
        _frame(axes, plot)
        if len(handles) > 1:
            axes.legend(handles, [_short(series.name) for series in plot.series])
        figure.savefig(text := io.StringIO(), format="svg", transparent=True)
    return _inline(text.getvalue())


def _line(axes: "Axes", series: Series, colour: str, _shift: float) -> Any:
    (value, low, high), at = _numbers(series), np.array(series.positions, float)
    if (high > low).any():
        axes.fill_between(at, low, high, color=colour, alpha=0.2, linewidth=0, gid="band")
    marker = "." if len(at) <= _MOST_DOTS else ""
    return axes.plot(at, value, color=colour, marker=marker, gid="line")[0]


def _bars(axes: "Axes", series: Series, colour: str, shift: float) -> Any:
    (value, low, high), edges = _numbers(series), np.array(series.positions, float)
    middles = edges[:-1] + np.diff(edges) * (0.35 + 0.3 * shift + 0.15)
    axes.vlines(middles, low, high, color=colour, linewidth=1)
    axes.stairs(value, edges, color=colour, fill=True, alpha=0.15, linewidth=0)
    return axes.stairs(value, edges, color=colour, linewidth=1.5)


def _forest(axes: "Axes", series: Series, colour: str, shift: float) -> Any:
    (value, low, high), rows = _numbers(series), np.arange(len(series.positions))
    axes.hlines(rows + 0.5 * shift, low, high, color=colour)
    axes.set_yticks(rows, [_short(str(name)) for name in series.positions])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return axes.plot(value, rows + 0.5 * shift, "o", color=colour, markersize=4, gid="line")[0]


def _frame(axes: "Axes", plot: Plot) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    is_forest = plot.form == "forest"
    axes.set(xlabel=_short(plot.x_label, 60), ylabel=plot.y_label, axisbelow=True)
    axes.grid(axis="x" if is_forest else "y")
    if plot.is_logarithmic:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    if plot.level is not None:
        mark = axes.axvline if is_forest else axes.axhline
        mark(plot.level, color=_LIMIT, linestyle="--", linewidth=1, gid="level")
    if plot.has_diagonal:
        axes.axline((0, 0), slope=1, color=_LIMIT, linestyle="--", linewidth=1)


def _numbers(series: Series) -> np.ndarray:
    return np.array([estimate.numbers for estimate in series.estimates]).T


def _short(name: str, most: int = _LONGEST_NAME) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= most else f"{name[: most - 1]}…"


def _inline(svg: str) -> str:
    """Several plots share a page, so the names of their parts become classes."""
    svg = re.sub(
        r"<metadata>.*?</metadata>|<style .*?</style>", "", svg[svg.index("<svg") :], flags=re.S
    )
    for colour, variable in _COLOURS.items():
        svg = svg.replace(f": {colour}", f": {variable}")
    return svg.replace('<g id="', '<g class="')
