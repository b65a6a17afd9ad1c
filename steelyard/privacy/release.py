"""What the cloud learns from one pool in one round."""

from dataclasses import dataclass

from steelyard.arrays import Floats, Indices
from steelyard.federation.topology import Pool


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
