"""Tests that tell two worlds apart, and the lower bound on mu that their errors give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri

from steelyard.audit.planting import World
from steelyard.core.arrays import Float32, Float64

COPIES_IN_A_NORM = 22
"""One trial of the attack by norm is a model of 66 parameters."""


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """What the attacker knows of a round, without knowing which world it is in."""

    payloads: Mapping[World, Float64]
    """What the target would add to the sum."""
    noise: float


class ByMean:
    """The likelihood-ratio test between two Gaussians of one variance."""

    name = "mean"
    worlds = World.FAR, World.EDGE

    @staticmethod
    def score(copies: Float32, halfway: Float64, gap: Float64) -> Float64:
        scores: Float64 = copies @ gap.astype(np.float32) - halfway @ gap
        return scores


class ByNorm:
    """Finds noise whose size depends on the data.

    It measures from halfway between the two worlds, so a shift of the mean alone scores nothing.
    """

    name = "norm"
    worlds = World.AGREES, World.FAR

    @staticmethod
    def score(copies: Float32, halfway: Float64, gap: Float64) -> Float64:
        trials = len(copies) // COPIES_IN_A_NORM
        grouped = copies[: trials * COPIES_IN_A_NORM].reshape(trials, -1)
        offsets = grouped - np.tile(halfway, COPIES_IN_A_NORM)
        squares: Float64 = np.vecdot(offsets, offsets)
        return squares


Test = type[ByMean] | type[ByNorm]


class Attack:
    """One test on one view. It adds up each trial's score over the rounds of a run."""

    def __init__(self, test: Test) -> None:
        self.test = test
        self._scores: dict[World, Float64] = {}

    def observe(self, views: Mapping[World, Float32], known: Hypotheses) -> None:
        one, other = (known.payloads[world] for world in self.test.worlds)
        for world in self.test.worlds:
            # The first copy steered the later rounds, so it is no independent trial.
            score = self.test.score(views[world][1:], (one + other) / 2, other - one)
            score /= known.noise**2
            self._scores[world] = score + self._scores.get(world, 0)

    def mu_lower_bound(self, risk: float) -> float:
        one, other = (self._scores[world] for world in self.test.worlds)
        return mu_lower_bound(one, other, risk)


def mu_lower_bound(one: Float64, other: Float64, risk: float) -> float:
    """From the scores of independent trials in two worlds. Too high with probability <= `risk`.

    A mu-GDP mechanism lets no test have error rates with Phi^-1(1 - a) - Phi^-1(b) > mu (Dong,
    Roth and Su 2022). The threshold comes from trials that are then set aside, and the two rates
    are bounded from above by Clopper-Pearson.
    """
    held = max(1, len(one) // 16)
    low, high = np.median(one[:held]), np.median(other[:held])
    sign, threshold = (1 if high >= low else -1), (low + high) / 2
    false_alarms = sign * (one[held:] - threshold) > 0
    misses = sign * (other[held:] - threshold) <= 0
    rates = [
        _rate_at_most(int(wrong.sum()), len(wrong), risk / 2) for wrong in (false_alarms, misses)
    ]
    return max(0.0, -float(ndtri(rates).sum()))


def _rate_at_most(errors: int, trials: int, risk: float) -> float:
    return 1.0 if errors == trials else float(betaincinv(errors + 1, trials - errors, 1 - risk))
