"""The geometry of a line chart over rounds. The template draws it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

WIDTH, HEIGHT = 440, 220
LEFT, RIGHT, TOP, BOTTOM = 52, 424, 18, 182
_MOST_DOTS = 40


@dataclass(frozen=True)
class Point:
    round: int
    value: float | None
    error: float = 0


@dataclass(frozen=True)
class Chart:
    line: str
    band: str
    """Two standard errors either side of the line."""
    dots: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    limit: float | None


def line_chart(
    points: Sequence[Point],
    rounds: int,
    label: Callable[[float], str] = "{:g}".format,
    limit: float | None = None,
) -> Chart | None:
    """None where no round has a value. `limit` is a level to mark, on an axis from zero."""
    runs = [
        [(p.round, p.value, 2 * p.error) for p in run if p.value is not None]
        for known, run in groupby(points, lambda point: point.value is not None)
        if known
    ]
    if not runs:
        return None
    reach = [value + side * error for run in runs for _, value, error in run for side in (-1, 1)]
    reach += [] if limit is None else [0, limit]
    levels = _round_steps(min(reach), max(reach), 4)
    last = max(rounds, points[-1].round, 2)

    def x(number: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (number - 1) / (last - 1), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    def trace(run: Sequence[tuple[int, float, float]], side: int) -> str:
        return " ".join(f"{x(number)},{y(value + side * error)}" for number, value, error in run)

    dotted = runs if len(points) <= _MOST_DOTS else [run for run in runs if len(run) == 1]
    marks = {1, *(int(n) for n in _round_steps(0, last, 5) if 1 <= n <= last and n == int(n))}
    return Chart(
        line="".join(f"M{trace(run, 0)}" for run in runs),
        band="".join(
            f"M{trace(run, 1)} {trace(run[::-1], -1)}Z"
            for run in runs
            if any(error for _, _, error in run)
        ),
        dots=[(x(number), y(value)) for run in dotted for number, value, _ in run],
        x_ticks=[(x(number), f"{number:,}") for number in sorted(marks)],
        y_ticks=[(y(level), label(level)) for level in levels],
        limit=None if limit is None else y(limit),
    )


def _round_steps(low: float, high: float, about: int) -> list[float]:
    """Evenly spaced round numbers that enclose the range."""
    if high - low <= 1e-3 * abs(high):
        low, high = low - (0.01 * abs(low) or 0), high + (0.01 * abs(high) or 1)
    rough = (high - low) / about
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 1.25 >= rough)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [float(f"{count * step:.12g}") for count in range(first, last + 1)]
