"""The histogram's contribution, and its coordinator."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Floats
from steelyard.core.clipping import UNIT_NORM, Terms
from steelyard.core.pool import Pool
from steelyard.core.units import MOST_SEATS, SUM_MARGIN
from steelyard.core.vectors import Batch, Sparse
from steelyard.data.records import Examples
from steelyard.studies.coordinator import Coordinator, Outcome
from steelyard.studies.histogram.bins import BinnedData
from steelyard.studies.kind import TimedContribution, least_seconds
from steelyard.studies.release import Release

_Z = 1.96
_TIMED_SEATS = 2**17


def radius_of(data: BinnedData) -> float:
    """A row has a 1 for each column, and no person is clipped whose rows fit their seats."""
    return data.federation.unit.seats * math.sqrt(len(data.columns))


def rows_per_step(data: BinnedData, pool: Pool) -> float:
    """How many rows a change of 1 in a release stands for. Weights follow the declared counts."""
    return radius_of(data) * float(pool.slots[0] / pool.weights[0]) / (UNIT_NORM * SUM_MARGIN)


class Counts(TimedContribution):
    inputs = 0

    def __init__(self, data: BinnedData, rows: Examples) -> None:
        self._data, self._bins, self._held = data, rows.inputs, rows.held
        self.layout, self.length = data.meaning, data.spans[-1].stop

    def batches(self, inputs: Float32) -> Iterator[Batch]:
        size = MOST_SEATS - MOST_SEATS % self._data.federation.unit.seats
        for start in range(0, len(self._held), size):
            bins = self._bins[start : start + size].T
            parts = [Sparse(span, own, 1) for span, own in zip(self._data.spans, bins, strict=True)]
            yield Batch(parts, self._held[start : start + size])

    def made_up_seconds(self) -> float:
        unit, seats = self._data.federation.unit, len(self._held)
        slots = min(seats, _TIMED_SEATS) // unit.seats
        zeros = np.zeros((slots * unit.seats, self._bins.shape[1]), self._bins.dtype)
        sample, nothing = Counts(self._data, Examples(zeros, zeros[:, 0])), np.empty(0, np.float32)
        return (
            least_seconds(lambda: unit.bound(sample, nothing, Terms(1), slots)) * seats / len(zeros)
        )


class HistogramCoordinator(Coordinator):
    def __init__(self, topology: Topology, data: BinnedData) -> None:
        super().__init__(topology, data.meaning, data.spans[-1].stop)
        self._data = data
        self._counts, self._variance = np.zeros(self.length), 0.0

    def terms(self, pool: Pool) -> Terms:
        return Terms(radius_of(self._data))

    def advance(self, releases: Sequence[Release]) -> Outcome:
        for release in releases:
            scale = rows_per_step(self._data, release.pool)
            self._counts = self._counts + scale * release.total.astype(np.float64)
            self._variance += (scale * release.sigma) ** 2
        self.rounds_done += 1
        return Outcome(radius_of(self._data))

    def state(self) -> dict[str, Floats]:
        return {"counts": self._counts, "numbers": np.array([self.rounds_done, self._variance])}

    def restore(self, state: Mapping[str, Floats]) -> None:
        self._counts = state["counts"].astype(np.float64)
        self.rounds_done, self._variance = int(state["numbers"][0]), float(state["numbers"][1])

    def result(self) -> dict[str, Any] | None:
        """Each count with its 95% interval, and none below zero."""
        if not self._variance:
            return None
        reach, columns = _Z * math.sqrt(self._variance), {}
        for bins, span in zip(self._data.columns, self._data.spans, strict=True):
            columns[bins.name] = [
                {
                    "bin": label,
                    "value": max(0.0, n),
                    "low": max(0.0, n - reach),
                    "high": max(0.0, n + reach),
                }
                for label, n in zip(bins.labels, self._counts[span].tolist(), strict=True)
            ]
        return {"columns": columns, "stderr": math.sqrt(self._variance)}
