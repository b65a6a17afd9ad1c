"""From the pools' releases to one global update, in a single pass over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.core.arrays import Float32, Float64
from steelyard.core.clipping import Clipping, Terms
from steelyard.studies.release import Estimate, Release

_BLOCK_VALUES = 2**17
"""A block of all pools' means stays in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Merged:
    update: Float32
    """The weighted mean of the released silos' updates, plus noise."""
    sigma: float
    """The noise in each coordinate of `update`."""
    norm: float
    between_pools: Estimate | None
    """The mean squared distance of pools' means from `update`, less what noise adds to it."""


def merge(releases: Sequence[Release], terms: Sequence[Terms], clipping: Clipping) -> Merged:
    """`terms` follow `releases`, and share one radius."""
    radius = terms[0].radius
    parameters = len(releases[0].total) - clipping.payload_size(0)
    weights = np.array([release.weight for release in releases])
    shares = weights / weights.sum()
    # Work in units of the radius, where float32 squares can neither overflow nor underflow.
    scales = 1 / (weights * (1 - clipping.share) ** 0.5)
    sigmas = scales * [release.sigma for release in releases]

    update = np.empty(parameters, np.float32)
    width = max(1024, _BLOCK_VALUES // len(releases))
    buffer = np.empty((len(releases), min(width, parameters)), np.float32)
    gaps, square = np.zeros(len(releases)), 0.0
    for start in range(0, parameters, width):
        block = slice(start, min(start + width, parameters))
        means = buffer[:, : block.stop - start]
        for mean, release, own, scale in zip(means, releases, terms, scales.tolist(), strict=True):
            np.multiply(release.total[block], scale, out=mean)
            if clipping.centred and own.reference is not None:
                mean += own.reference[block] / radius
        centre = np.dot(shares.astype(np.float32), means)
        square += float(centre @ centre)
        np.multiply(centre, radius, out=update[block])
        if len(releases) > 1:
            means -= centre
            gaps += np.vecdot(means, means)

    between = _between(gaps, shares, sigmas, parameters) if len(releases) > 1 else None
    return Merged(
        update,
        radius * float(np.linalg.norm(shares * sigmas)),
        radius * square**0.5,
        between and between.scaled(radius**2),
    )


def _between(gaps: Float64, shares: Float64, sigmas: Float64, parameters: int) -> Estimate:
    """`gaps` are each pool's squared distance from the weighted mean: a Gaussian quadratic form."""
    given = (shares * sigmas) ** 2
    true_gaps = gaps - parameters * (sigmas**2 * (1 - 2 * shares) + given.sum())
    noise_with_noise = 2 * parameters * (given @ (sigmas**2 * (1 - 2 * shares)) + given.sum() ** 2)
    noise_with_signal = 4 * max(0.0, float(given @ true_gaps))
    return Estimate(float(shares @ true_gaps), float(np.sqrt(noise_with_noise + noise_with_signal)))
