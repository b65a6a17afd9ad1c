"""How long a row's vectors may be. Short ones cost efficiency, and long ones cost noise."""

import math
from typing import NamedTuple

from steelyard.config.analyses import FamilyName
from steelyard.studies.glm.query import Parts

EARLY_SHARES = Parts(0.45, 0.55, 0)
_TIGHTEST = 0.7
"""The score's bound, over the length of a usual row with the largest residual."""
_NOISY = 0.5
"""The ratio of noise to sampling error below which the bounds widen."""
_SCORE_GROWTH, _MATRIX_GROWTH = 0.5, 1.2
_FAR_GROWTH, _FAR_HAZARD_GROWTH = 0.66, 0.76
"""With far rows, which a pooled fit would follow. It costs a little more noise."""
_SLACK_FROM = 8
_STRAINED = 0.08
"""The information's relative noise at which half of the changes below are made."""
_TIGHTENING = 0.6
_INFORMATION_SHARES, _MEAT_SHARE = (0.15, 0.55), 0.07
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
    has_far_rows: bool = False

    @property
    def high_variance(self) -> float:
        most = {"linear": 1, "logistic": 0.25, "hazards": 1}.get(self.family, math.inf)
        return min(_RISKY * self.variance, most)

    @property
    def largest_residual(self) -> float:
        return self.reach * math.sqrt(1 + self.variance * (self.family == "poisson"))


class Budget(NamedTuple):
    """What the late steps have to work with."""

    outcome: Outcome
    size: float
    """A usual row's squared length in the basis."""
    units: float
    variance: float
    """Of the noise in their mean, at a radius of 1."""

    @property
    def widening(self) -> float:
        """It grows without end as the noise falls, and so every row's weight tends to 1."""
        outcome = self.outcome
        sampling = self.units * outcome.variance * outcome.dispersion
        ratio = outcome.largest_residual * math.sqrt(self.size * self.variance / sampling)
        far = _FAR_HAZARD_GROWTH if outcome.family == "hazards" else _FAR_GROWTH
        return float(max(1, _NOISY / ratio) ** (far if outcome.has_far_rows else _SCORE_GROWTH))

    def slack(self, widest: float) -> float:
        """A bound that held the farthest row would add more noise than that row is worth."""
        return max(1, min(self.widening, widest) / _SLACK_FROM)

    @property
    def strain(self) -> float:
        """From 0 to 1: how far it is the information, and not the score, that noise threatens."""
        outcome = self.outcome
        bound = self.size * outcome.high_variance
        noise = bound * math.sqrt(self.size * self.variance) / (self.units * outcome.variance)
        return noise**2 / (noise**2 + _STRAINED**2)

    @property
    def late_shares(self) -> Parts:
        least, most = _INFORMATION_SHARES
        information = least + (most - least) * self.strain
        return Parts(1 - information - _MEAT_SHARE, information, _MEAT_SHARE)

    def bounds(self, widest: float = math.inf) -> Parts:
        wider = min(self.widening, widest)
        score = _TIGHTEST * math.sqrt(self.size) * self.outcome.largest_residual
        information = self.size * self.outcome.high_variance * (1 - _TIGHTENING * self.strain)
        growth = wider**_MATRIX_GROWTH
        return Parts(score * wider, information * growth, score**2 * growth)
