"""The adaptive radius: following the silos' distance from the reference through noisy readings.

A reading is the released mean of min(1, d^2 / D^2). The cloud looks for the spread D at which
it is `_TARGET`, where it says most. It holds a log-normal belief about that spread and updates it
by Bayes' rule, so a sharp reading corrects a bad start in one round and a noisy one moves little.
"""

import math
from dataclasses import dataclass

import numpy as np

from steelyard.studies.release import Estimate

_TARGET = 0.35
_FIRST_DOUBT = 1.2
_DRIFT = 0.1
"""How far the spread's logarithm is taken to move in a round."""
_LONGEST_STEP = math.log(10)
_GRID = np.linspace(-4, 4, 201)


@dataclass(frozen=True)
class SpreadBelief:
    spread: float
    doubt: float = _FIRST_DOUBT
    """The standard deviation of the spread's logarithm."""

    def updated(self, reading: Estimate) -> "SpreadBelief":
        steps = self.doubt * _GRID
        expected = 1 / (1 + (1 / _TARGET - 1) * np.exp(-2 * steps))
        # How distances scatter between silos is unknown, so that curve is only roughly right.
        variances = reading.stderr**2 + (0.02 + 0.3 * expected * (1 - expected)) ** 2
        surprise = _GRID**2 + (reading.value - expected) ** 2 / variances + np.log(variances)
        odds = np.exp((surprise.min() - surprise) / 2)
        step = float(odds @ steps / odds.sum())
        variance = float(odds @ (steps - step) ** 2 / odds.sum())
        spread = self.spread * math.exp(min(max(step, -_LONGEST_STEP), _LONGEST_STEP))
        # A long step may well be followed by another, as a reading of 0 or 1 gives no distance.
        doubt = math.hypot(math.sqrt(variance), _DRIFT, step / 2)
        return SpreadBelief(spread, min(doubt, _FIRST_DOUBT))


def radius_share(noise_norm: float) -> float:
    """The radius over the spread, given the length of the noise in the mean at radius 1.

    With little noise, hardly anything is clipped. With much, the error of the released mean is
    least when the radius falls as the share of signal in it, 1 / (1 + noise^2).
    """
    return 1 / (1 + noise_norm**2)
