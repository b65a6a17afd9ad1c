"""The adaptive radius: following the silos' distance from the reference through noisy readings.

A reading is the released mean of min(1, d^2 / D^2). The cloud looks for the spread D at which
it is `_TARGET`, where it says most. It holds a log-normal belief about that spread and updates it
by Bayes' rule, so a sharp reading corrects a bad start in one round and a noisy one moves little.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steelyard.core.arrays import Float32, Floats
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


def signal_share(norm: float, sigma: float, parameters: int) -> float:
    """The James-Stein factor, with three standard deviations added to the noise's square."""
    noise_square = sigma**2 * (parameters + 3 * math.sqrt(2 * parameters))
    return 1 - noise_square / norm**2 if norm**2 > noise_square else 0.0


class CatchUp:
    """Lengthens earlier steps when the radius grows, so that noisy rounds count alike.

    Where noise keeps the radius under the silos' distance, a round's signal and noise both scale
    with it. A round at a small radius then says as much as any other, but would be swamped.
    """

    def __init__(self, noise_norm: float, decay: float) -> None:
        """`noise_norm` is as for `radius_share`, and `decay` is the model's own."""
        # A round covers this share of the silos' way, and so corrects as much of earlier steps.
        self._memory = (1 - radius_share(noise_norm)) * (1 - decay)
        self._steps: Float32 | None = None
        """The sum of earlier steps, less what was surely signal and what has been corrected."""
        self._stride = 0.0
        """The noise in each coordinate of one of those steps."""
        self._variance = self._covariance = 0.0
        """Of the noise in that sum: its own, and with the model's."""

    def lengthened(self, step: Float32, noise: float, signal: float) -> tuple[Float32, float]:
        """The step with what earlier ones lack beside it, and the variance that this adds.

        `noise` is that in each coordinate of `step`, and `signal` the share that is surely signal.
        """
        memory, doubt = self._memory, 1 - signal
        earlier = self._steps if self._steps is not None else np.zeros_like(step)
        # A radius also falls as training converges, so earlier steps are never taken back.
        extra = max(0.0, noise / self._stride - 1) if self._stride else 0.0
        added = extra * (extra * self._variance + 2 * self._covariance)
        covariance = (1 + extra) * (self._covariance + extra * self._variance)
        self._covariance = memory * (covariance + doubt * noise**2)
        self._variance = memory**2 * ((1 + extra) ** 2 * self._variance + (doubt * noise) ** 2)
        self._stride = max(noise, memory * self._stride + (1 - memory) * noise)
        self._steps = np.asarray(memory * ((1 + extra) * earlier + doubt * step), np.float32)
        return step + extra * earlier, added

    def state(self) -> dict[str, Floats]:
        if self._steps is None:
            return {}
        numbers = np.array([self._stride, self._variance, self._covariance])
        return {"catch_up": numbers, "catch_up_steps": self._steps}

    def restore(self, state: Mapping[str, Floats]) -> None:
        if "catch_up" in state:
            self._stride, self._variance, self._covariance = state["catch_up"].tolist()
            self._steps = state["catch_up_steps"].astype(np.float32, copy=False)
