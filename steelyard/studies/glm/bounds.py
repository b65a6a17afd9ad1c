"""How long a row's vectors may be. Short ones cost efficiency, and long ones cost noise."""

import math
from typing import NamedTuple

from steelyard.config.analyses import FamilyName
from steelyard.studies.glm.query import Parts

_TIGHTEST = 0.7
"""The score's bound, over the length of a usual row with the largest residual."""
_NOISY = 0.6
"""The ratio of noise to sampling error below which the bounds widen."""
_SCORE_GROWTH, _MATRIX_GROWTH = 0.6, 1.3
_INFORMATION = 1.0
_RISKY = 3
"""The rows that hold most of the information have this many times the mean variance."""


class Outcome(NamedTuple):
    """What is known of it so far."""

    family: FamilyName
    variance: float
    """The mean of the family's variance function. For hazards, the share with an event."""
    dispersion: float = 1
    reach: float = 1
    """The largest residual to allow for, in units of its spread."""

    @property
    def high_variance(self) -> float:
        most = {"linear": 1, "logistic": 0.25, "hazards": 1}.get(self.family, math.inf)
        return min(_RISKY * self.variance, most)

    @property
    def largest_residual(self) -> float:
        return self.reach * math.sqrt(1 + self.variance * (self.family == "poisson"))


def noise_ratio(outcome: Outcome, size: float, units: float, variance: float) -> float:
    """The score's noise over its sampling error, if the bound were a usual row's length.

    `variance` is the noise's at a bound of 1, and `size` a usual row's squared length.
    """
    sampling = units * outcome.variance * outcome.dispersion
    return outcome.largest_residual * math.sqrt(size * variance / sampling)


def widening(ratio: float) -> float:
    """It grows without end as the noise falls, and so every row's weight tends to 1."""
    return float(max(1, _NOISY / ratio) ** _SCORE_GROWTH)


def bounds(outcome: Outcome, size: float, wider: float) -> Parts:
    score, growth = _TIGHTEST * math.sqrt(size) * outcome.largest_residual, wider**_MATRIX_GROWTH
    information = _INFORMATION * size * outcome.high_variance
    return Parts(score * wider, information * growth, score**2 * growth)
