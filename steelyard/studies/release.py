"""What the cloud learns from one pool in one round, and what is estimated from that."""

from dataclasses import dataclass

from steelyard.core.arrays import Floats, Indices
from steelyard.core.pool import Pool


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
