"""How far silos lie from the reference, estimated from released values alone.

Each estimate is a mean squared distance over the released silos, by their weights. It is unbiased,
so noise can carry it below zero.
"""

import math
from collections.abc import Sequence

import numpy as np

from steelyard.core.clipping import Clipping, Terms
from steelyard.studies.release import Estimate, Release

_DRIFT = 0.1
"""How far the true value is taken to move in a round, as a share of its range."""


def weighted_mean(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """The mean of estimates whose errors are independent."""
    total = sum(weights)
    parts = [e.scaled(weight / total) for e, weight in zip(estimates, weights, strict=True)]
    return Estimate(sum(p.value for p in parts), math.hypot(*(p.stderr for p in parts)))


def paid_disagreement(release: Release, clipping: Clipping, terms: Terms) -> Estimate:
    """The mean of min(D^2, d^2), from the release's last coordinate. d is taken before clipping."""
    span = clipping.disagreement_scale * release.weight
    measured = Estimate(float(release.total[-1]) / span, release.sigma / span)
    return measured.scaled(terms.spread**2)


def free_disagreement(release: Release, terms: Terms, reference_norm: float) -> Estimate:
    """The mean of d^2 for updates that fill the radius: R^2 + |m|^2 - 2 <mean z, m>."""
    along = 0.0 if terms.reference is None else float(np.dot(release.total, terms.reference))
    scale = 2 * terms.radius / release.weight
    value = terms.radius**2 + reference_norm**2 - scale * along
    return Estimate(value, scale * release.sigma * reference_norm)


def smooth(before: Estimate | None, measured: Estimate, spread: float) -> Estimate:
    """A running mean of paid estimates, whose memory is long only where they are noisy.

    Its standard error is that of the noise: it covers the same running mean of the true values.
    """
    if before is None:
        return measured
    doubt = before.stderr**2 + (_DRIFT * spread**2) ** 2
    return weighted_mean([before, measured], [measured.stderr**2, doubt])
