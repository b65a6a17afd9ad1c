"""What a row adds for one column: a vector at most 1 long, in its own group's cells."""

import math

import numpy as np

from steelyard.core.arrays import Float64, Indices
from steelyard.core.vectors import Part, Sparse

MOMENTS = 3
MOMENT_WEIGHT = math.sqrt(0.4)
BIN_WEIGHT = math.sqrt(1 - MOMENT_WEIGHT**2)
MIDDLE_GAIN = math.sqrt(14)
"""The most for which ((1 - u)^2, gain u (1 - u), u^2) is at most 1 long, for u from 0 to 1."""


def category_cells(values: Float64, count: int) -> Indices:
    """The last one is for missing values."""
    return np.where(np.isnan(values), count, values).astype(np.intp)


def histogram_cells(positions: Float64, bins: int) -> Indices:
    """Below the range, each bin, above the range, and missing. The range runs from 0 to 1."""
    inside = np.minimum(np.floor(positions * bins + 1e-9), bins - 1) + 1
    found = np.where(positions < 0, 0, np.where(positions > 1, bins + 1, inside))
    return category_cells(found, bins + 2)


def bracket_cells(positions: Float64, edges: Float64) -> Indices:
    """How many of its own edges, which lie along the first axis, a row is not below."""
    found = (np.clip(positions, 0, 1) >= edges).sum(axis=0)
    return np.where(np.isnan(positions), len(edges) + 1, found)


def one_hot(
    start: int, groups: Indices, count: int, cells: Indices, width: int, values: Float64 | float
) -> Part:
    """`count` groups of `width` cells each."""
    return Sparse(slice(start, start + count * width), groups * width + cells, values)


def moments(positions: Float64) -> list[Float64]:
    """Their sums give the exact mean and variance. All are zero for a missing value."""
    there = MOMENT_WEIGHT * ~np.isnan(positions)
    upper = np.fmin(np.fmax(positions, 0), 1)
    lower = 1 - upper
    return [there * lower**2, there * MIDDLE_GAIN * lower * upper, there * upper**2]
