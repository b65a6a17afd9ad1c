"""Quartiles, from noisy counts of the values below some edges. Values run from 0 to 1 here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.studies.results.intervals import Interval

SHARES = 0.25, 0.5, 0.75
EDGES_EACH = 3
"""How many new edges a step puts around each quartile."""

_SURE = 2.4
"""Standard errors. Several edges lie near a quartile, and any of them could rule it out."""
_LIKELY = 1.5


@dataclass(frozen=True, eq=False)
class Ranks:
    """Of one group."""

    edges: Float64
    below: Float64
    """The share of the values under each edge."""
    variances: Float64
    values: float
    """How many there are."""

    def completed(self) -> tuple[Float64, Float64, Float64]:
        """In order, from an edge with nothing below to one with all."""
        order = np.argsort(self.edges, kind="stable")
        return (
            np.r_[0, self.edges[order], np.nextafter(1, 2)],
            np.r_[0, self.below[order], 1],
            np.r_[0, self.variances[order], 0],
        )


class Distribution:
    """Of one group, or of several together."""

    def __init__(self, groups: Sequence[Ranks]) -> None:
        from scipy.optimize import isotonic_regression

        completed = [group.completed() for group in groups]
        self._edges = at = np.unique(np.concatenate([edges for edges, _, _ in completed]))
        self._best, self._least, self._most = np.zeros(len(at)), *np.zeros((2, 2, len(at)))
        for group, (edges, below, variances) in zip(groups, completed, strict=True):
            weight = group.values / sum(own.values for own in groups)
            rising = isotonic_regression(below, weights=1 / (variances + 1e-18)).x
            self._best += weight * np.interp(at, edges, rising)
            # Between a group's own edges, only the ranks on either side are known.
            under, over = np.searchsorted(edges, at, "right") - 1, np.searchsorted(edges, at)
            self._least += weight * below[under], weight**2 * variances[under]
            self._most += weight * below[over], weight**2 * variances[over]

    def quartiles(self) -> list[Interval]:
        found = (Interval.of(self._point(share), *self._bracket(share, _SURE)) for share in SHARES)
        return list(found)

    def next_edges(self) -> Float64:
        cuts = np.arange(1, EDGES_EACH + 1) / (EDGES_EACH + 1)
        brackets = [self._bracket(share, _LIKELY) for share in SHARES]
        return np.sort([low + (high - low) * cut for low, high in brackets for cut in cuts])

    def _point(self, share: float) -> float:
        return min(1.0, float(np.interp(share, self._best, self._edges)))

    def _bracket(self, share: float, sureness: float) -> tuple[float, float]:
        (most, its_variance), (least, variance) = self._most, self._least
        edges, point = self._edges, self._point(share)
        too_low = (most + sureness * np.sqrt(its_variance) < share) & (edges <= point)
        too_high = (least - sureness * np.sqrt(variance) > share) & (edges >= point)
        return float(edges[too_low].max(initial=0)), float(edges[too_high].min(initial=1))
