"""What the cloud learns from one pool in one round, and what is estimated from that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float64, Floats, Indices
from steelyard.core.clipping import UNIT_NORM
from steelyard.core.pool import Pool
from steelyard.core.units import SUM_MARGIN
from steelyard.planning.forecast import forecast


@dataclass(frozen=True, eq=False)
class Release:
    pool: Pool
    roster: Indices
    total: Floats
    """The roster's weighted payloads, summed, plus noise."""
    sigma: float
    """The standard deviation of all the noise in each coordinate of `total`."""

    @property
    def weight(self) -> float:
        return float(self.pool.weights[self.roster].sum())


@dataclass(frozen=True)
class Estimate:
    value: float
    stderr: float

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.stderr * factor)


@dataclass(frozen=True, eq=False)
class Sum:
    """Of the units' own vectors, with the release's scaling undone. So a count is one of rows."""

    by_pool: Mapping[str, tuple[Float64, float]]
    """The values, and the variance of the noise in each."""

    @classmethod
    def of(cls, releases: Sequence[Release], radius: float, span: slice = slice(None)) -> Self:
        scaled = {}
        for release in releases:
            scale = radius * _units_per_step(release.pool, release.roster)
            values = scale * release.total[span].astype(np.float64)
            scaled[release.pool.name] = values, (scale * release.sigma) ** 2
        return cls(scaled)

    @staticmethod
    def expected_variance(topology: Topology, radius: float, share: float) -> float:
        """Where all take part, and pay this share of the study's mu^2."""
        federation, variance = topology.federation, 0.0
        scales = [_units_per_step(pool, pool.everyone) for pool in topology.kinds]
        for noise, kind in zip(forecast(topology), topology.kind_of, strict=True):
            variance += noise.variance * (1 - federation.clipping.share) * scales[kind] ** 2
        return variance * radius**2 / (federation.rounds * share)

    @cached_property
    def values(self) -> Float64:
        return np.asarray(np.sum([values for values, _ in self.by_pool.values()], axis=0))

    @property
    def variance(self) -> float:
        return sum(variance for _, variance in self.by_pool.values())

    def of_pool(self, name: str) -> "Sum":
        return Sum({name: self.by_pool[name]})

    def packed(self) -> Float64:
        """A row for each pool, in the order of their names, with the variance last."""
        return np.array([np.append(*self.by_pool[name]) for name in sorted(self.by_pool)])

    @classmethod
    def unpacked(cls, names: Sequence[str], packed: Floats) -> Self:
        rows = dict(zip(sorted(names), packed.astype(np.float64), strict=True))
        return cls({name: (rows[name][:-1], float(rows[name][-1])) for name in names})


def _units_per_step(pool: Pool, roster: Indices) -> float:
    """What a change of 1 in a release stands for. It is exact where weights follow the counts."""
    room = UNIT_NORM * SUM_MARGIN * math.sqrt(1 - pool.unit.clipping.share)
    return float(pool.slots[roster].sum() / pool.weights[roster].sum()) / room
