"""How much a person's rows being alike widens an error that treats rows as independent."""

import math

import numpy as np

from steelyard.core.arrays import Flags, Float64

LENGTH = 6
SHARE = 0.1
"""Of a row's squared length, where a unit has several rows."""


def likeness_vectors(outcomes: Float64, held: Flags, seats: int) -> Float64:
    """At most 1 long, from each row's outcome, which runs from 0 to 1, and its slot's others."""
    there = held.reshape(-1, seats).astype(np.float64)
    own = np.where(held, outcomes, 0).reshape(-1, seats)
    others = (there.sum(1, keepdims=True) - 1) / (seats - 1)
    theirs = (own.sum(1, keepdims=True) - own) / (seats - 1)
    columns = there, own, own**2, there * others, own * others, own * theirs
    return np.asarray(np.stack(columns, axis=-1).reshape(-1, LENGTH) / math.sqrt(LENGTH))


def design_effect(sums: Float64, seats: int) -> float:
    """The variance of the outcomes' mean, over that for independent rows: from 1 to `seats`."""
    rows, total, squares, pairs, paired, products = sums.tolist()
    if rows <= 0 or (spread := squares - total**2 / rows) <= 0:
        return (1 + seats) / 2
    mean = total / rows
    together = (seats - 1) * (products - 2 * mean * paired + mean**2 * pairs)
    return float(np.clip(1 + together / spread, 1, seats))
