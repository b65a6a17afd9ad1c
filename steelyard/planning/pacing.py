"""Spreading what is left of each budget over the rounds that are left."""

import math

import numpy as np

from steelyard.core.accounting import PLANNING_MARGIN, epsilon_for
from steelyard.core.arrays import Float64
from steelyard.core.pool import Pool

ENOUGH = 0.95
"""Of a study's mu^2. With that much left it runs, as epsilons are given in round numbers."""


def epsilon_that_fits(left: float, delta: float) -> float:
    """Of the largest study that this much mu^2 pays for, rounded down."""
    return math.floor(1000 * epsilon_for(math.sqrt(max(0.0, left)), delta) + 1e-3) / 1000


def used(pool: Pool, lifetime: Float64, on_study: Float64) -> Float64:
    """How much of `pool.budgets` is gone, in mu^2: to this study, or for lack of lifetime budget.

    This is what every other function here means by `spent`.
    """
    return np.maximum(on_study, lifetime - (pool.lifetime_budgets**2 - pool.budgets**2))


def remaining(pool: Pool, spent: Float64) -> Float64:
    """The mu^2 that may still be planned for each silo, given the mu^2 that each has spent."""
    return np.maximum(0, (pool.budgets * PLANNING_MARGIN) ** 2 - spent)


def even_allowances(pool: Pool, spent: Float64, rounds_left: float) -> Float64:
    """The mu that each silo may spend in this round and in every later one."""
    return np.sqrt(remaining(pool, spent) / rounds_left)


def pace(pool: Pool, spent: Float64, rounds_left: int, rounds: int) -> Float64:
    """What each silo can spend in a round, in mu^2, over an even share of its whole budget."""
    paces: Float64 = remaining(pool, spent) / rounds_left / (pool.budgets**2 / rounds)
    return paces
