"""Spreading what is left of each budget over the rounds that are left."""

import numpy as np

from steelyard.arrays import Float64, Indices
from steelyard.federation.topology import Pool
from steelyard.privacy.accounting import PLANNING_MARGIN

_EXHAUSTED = 1e-4
_LAGGING = 0.64


def remaining(pool: Pool, spent: Float64) -> Float64:
    """The mu^2 that may still be planned for each silo, given the mu^2 that each has spent."""
    return np.maximum(0, (pool.budgets * PLANNING_MARGIN) ** 2 - spent)


def even_allowances(pool: Pool, spent: Float64, rounds_left: int) -> Float64:
    """The mu that each silo may spend in this round and in every later one."""
    return np.sqrt(remaining(pool, spent) / rounds_left)


def solvent(pool: Pool, ready: Indices, spent: Float64, rounds_left: int, rounds: int) -> Indices:
    """Those of `ready` that can keep the pool's pace.

    The poorest member sets everyone's noise. So one with far less left than its peers sits out,
    and comes back when what it has covers the rounds that remain.
    """
    pace = (remaining(pool, spent) / rounds_left / (pool.budgets**2 / rounds))[ready]
    usual = min(1.0, float(np.median(pace))) if len(ready) else 1.0
    return ready[pace >= max(_EXHAUSTED, _LAGGING * usual)]
