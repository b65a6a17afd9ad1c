"""Features of one number, from the share of all rows that lies near each of some points.

Each function gives its knots in the first row, and then a row for each feature.
"""

import numpy as np

from steelyard.core.arrays import Float64

_REACH = 5
"""Deviations from the mean at which a straight feature levels off."""
_CURVE_WHITENING, _INDICATOR_WHITENING = 0.6, 0.5
"""The power of its deviation that a feature is divided by. At 1 all would be alike."""
_RANK_POWER = 0.25
"""The walk's steps follow this power of the share of rows, so that a thin tail can bend too."""
_SIZE = 1.2
"""Of a column's features, beside the intercept's 1."""


def mean_and_deviation(points: Float64, shares: Float64) -> tuple[float, float]:
    if not len(points):
        return 0.0, 1.0
    mean = float(np.average(points, weights=shares))
    return mean, float(np.average((points - mean) ** 2, weights=shares)) ** 0.5 or abs(mean) or 1.0


def straight(points: Float64, shares: Float64, knots: int, width: int) -> Float64:
    """The number itself, at mean 0 and deviation 1."""
    mean, deviation = mean_and_deviation(points, shares)
    reach = np.array([-_REACH, _REACH])
    return np.array([mean + deviation * reach, reach * bool(len(points))])


def smooth(points: Float64, shares: Float64, knots: int, width: int) -> Float64:
    """The main ways in which a random walk with a trend varies over the column's ranks.

    They are centred and partly whitened, so that gradient steps learn broad shapes first, and fine
    ones as far as the noise lets them.
    """
    table = np.zeros((1 + width, knots))
    table[0] = np.r_[points, np.full(knots - len(points), points[-1] if len(points) else 0)]
    if len(points) < 2:
        return table
    weights = shares / shares.sum()
    gaps = (weights[1:] ** _RANK_POWER + weights[:-1] ** _RANK_POWER) / 2
    gaps /= gaps.sum()
    steps = np.tri(len(points), len(gaps), -1)
    prior = np.column_stack([steps * np.sqrt(gaps), steps @ gaps])
    prior -= weights @ prior
    _, sizes, axes = np.linalg.svd(prior * np.sqrt(weights)[:, None], full_matrices=False)
    count = min(width, len(points) - 1)
    features = (prior @ axes[:count].T * sizes[:count] ** -_CURVE_WHITENING).T
    table[1 : 1 + count] = _SIZE * np.pad(features, [(0, 0), (0, knots - len(points))], "edge")
    return table


def gain(share: float) -> float:
    """Of a category's indicator, beside smooth curves. A rare one is partly made up for."""
    return float(_SIZE * (4 * share * (1 - share) + 0.02) ** (-_INDICATOR_WHITENING / 2))
