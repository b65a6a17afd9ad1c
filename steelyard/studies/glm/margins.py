"""The first step: how many rows there are, and where each column lies, taken alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.studies.glm import baseline
from steelyard.studies.glm.design import Design, Ranges, scaled
from steelyard.studies.release import Sum
from steelyard.studies.summing.steps import spans_of

_WEIGHTS = np.array([0.9, 1, 0.43])
"""Of a scaled number, one less its square, and whether it is outside: at most 1 long together."""


class Moments(NamedTuple):
    """Of a scaled number."""

    mean: float
    variance: float
    stderr: float
    """Of each of those, roughly."""
    outside: float
    """The share that is surely outside the range."""


@dataclass(frozen=True)
class Margins:
    units: float
    """Rows, or people."""
    stderr: float
    """Of any count."""
    numbers: dict[str, Moments]
    counts: dict[str, Float64]
    """Of each category."""
    outcome: Moments
    """Of the label, or of the time followed."""
    events: Float64
    """By period, in a model of hazards."""

    def factor_moments(self, design: Design, least_share: float = 0) -> list[Float64]:
        """For each column, the mean product of each two of its factors. None is singular."""
        found = []
        for name in design.columns:
            if own := self.numbers.get(name):
                square = own.mean**2 + own.variance + own.stderr
                found.append(np.array([[1, own.mean], [own.mean, square]]))
                continue
            counts = np.maximum(self.counts[name], max(self.stderr, least_share * self.units))
            shares = counts / counts.sum()
            shares[0] = 1
            moments = np.diag(shares)
            moments[0] = moments[:, 0] = shares
            found.append(moments)
        return found


class MarginSums:
    def __init__(self, design: Design, has_events: bool) -> None:
        self._design, self._has_events = design, has_events
        widths = [len(column.categories or _WEIGHTS) for column in design.columns.values()]
        self._spans = spans_of([1, *widths, len(_WEIGHTS), baseline.PERIODS * has_events])
        self.length = self._spans[-1].stop
        self.radius = math.sqrt(len(widths) + 2 + has_events)

    def vectors(self, values: Float64, ranges: Ranges, outcome: Float64, died: Float64) -> Float64:
        """`outcome` is scaled: the label, or the time."""
        blocks = [np.ones((len(values), 1))]
        for (name, column), own in zip(self._design.columns.items(), values.T, strict=False):
            if column.categories:
                blocks.append(1.0 * (own[:, None] == np.arange(len(column.categories))))
            else:
                blocks.append(_moment_vectors(scaled(own, ranges[name], False)))
        blocks.append(_moment_vectors(outcome))
        if self._has_events:
            periods = baseline.period_of((outcome + 1) / 2)
            blocks.append(died[:, None] * (periods[:, None] == np.arange(baseline.PERIODS)))
        return np.hstack(blocks)

    def read(self, released: Sum) -> Margins:
        (total,), *blocks, outcome, events = (released.values[span] for span in self._spans)
        stderr, columns = math.sqrt(released.variance), self._design.columns
        by_name = dict(zip(columns, blocks, strict=True))
        counts = {name: own for name, own in by_name.items() if columns[name].categories}
        # Each column of categories counts the units once more.
        totals = [total, *(own.sum() for own in counts.values())]
        precisions = [1, *(1 / len(own) for own in counts.values())]
        units = max(float(np.average(totals, weights=precisions)), 1)

        def moments(sums: Float64) -> Moments:
            mean, rest, outside = (sums / _WEIGHTS / units).tolist()
            error = min(stderr / units, 0.5)
            mean = min(max(mean, error - 1), 1 - error)
            variance = min(max(1 - rest - mean**2, 0), 1)
            return Moments(mean, variance, error, outside - 3 * error / _WEIGHTS[-1])

        numbers = {name: moments(own) for name, own in by_name.items() if name not in counts}
        return Margins(units, stderr, numbers, counts, moments(outcome), events)


def _moment_vectors(values: Float64) -> Float64:
    inside = np.clip(values, -1, 1)
    return np.column_stack([inside, 1 - inside**2, np.abs(values) > 1 + 1e-9]) * _WEIGHTS
