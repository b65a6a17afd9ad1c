"""Features that follow from a study's own first releases, where no public rows could give them."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator

from steelyard.core.arrays import Float32, Float64
from steelyard.data.records import Array, Examples, Fitted
from steelyard.data.scaling import Scale, Transform
from steelyard.data.tables.columns import NUMBER


class Curve(Fitted):
    """Features of one column's numbers. They are 0 where the cell holds none."""

    column: int
    knots: list[float]
    values: list[list[float]]
    """Each feature at each knot. It is straight between them, and level beyond."""

    @model_validator(mode="after")
    def _knots_ascend(self) -> Self:
        """`np.interp` starts from the row before, so other knots would let one row move others."""
        if not (len(self.knots) > 1 and np.all(np.diff(self.knots) >= 0)):
            raise ValueError("a curve's knots must ascend")
        return self

    def apply(self, numbers: Array) -> Float64:
        """Features lie along the first axis."""
        knots, values = self._arrays
        place = np.interp(numbers, knots, np.arange(len(knots)))
        below = np.clip(np.nan_to_num(place), 0, len(knots) - 2).astype(np.intp)
        return np.asarray(values[:, below] + np.diff(values)[:, below] * (place - below))

    @cached_property
    def _arrays(self) -> tuple[Float64, Float64]:
        return np.array(self.knots), np.array(self.values)


class Indicator(Fitted):
    """The feature `gain * ([the cell has this code] - share)`."""

    column: int
    code: int
    share: float
    gain: float


class ColumnMap(Fitted):
    """From each surveyed column's number and code to its curves, and then all indicators."""

    columns: int
    curves: list[Curve]
    indicators: list[Indicator]
    label: Scale | None = None

    def apply(self, raw: Array) -> Float32:
        """Whatever follows the surveyed columns, such as a text's features, stays last."""
        cells, rest = np.split(np.ascontiguousarray(raw.T), [2 * self.columns])
        numbers, codes = cells[::2], cells[1::2]
        parts = [c.apply(numbers[c.column]) * (codes[c.column] == NUMBER) for c in self.curves]
        parts += [[i.gain * ((codes[i.column] == i.code) - i.share)] for i in self.indicators]
        return np.ascontiguousarray(np.concatenate([*parts, rest], dtype=np.float32).T)


class Learned(Fitted):
    columns: ColumnMap | None = None
    components: Transform | None = None

    @np.errstate(all="ignore")
    def features(self, raw: Array) -> Array:
        for stage in filter(None, [self.columns, self.components]):
            raw = stage.apply(raw)
        return raw

    @np.errstate(all="ignore")
    def examples(self, raw: Examples) -> Examples:
        """An empty seat stays empty."""
        targets = raw.targets
        if self.columns and self.columns.label:
            targets = np.where(raw.held, self.columns.label.apply(targets), targets)
        return Examples(self.features(raw.inputs), targets)


class Survey(Fitted):
    """The shape of what is to be learned. It is public, so a model's size is known before."""

    knots: int = 0
    curve_width: int = 0
    """How many features a column's numbers give."""
    indicators: int = 0
    """How many there is room for. Those that are not needed are 0."""
    components: int | None = None
    width: int
    """Of a row, before any components are taken."""
