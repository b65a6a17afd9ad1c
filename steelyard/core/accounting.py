"""Exact accounting of Gaussian releases, in Gaussian differential privacy.

A release costs mu = sensitivity / sigma, and costs add as mu^2, also when each is chosen from
earlier releases (Smith and Thakurta 2022). The curve between mu and (epsilon, delta) is the
analytic Gaussian mechanism's (Balle and Wang 2018, theorem 8), from `dp_accounting`.
"""

from decimal import ROUND_CEILING, Decimal
from functools import lru_cache

import numpy as np

PLANNING_MARGIN = 1 - 1e-9
"""Plans spend this share of a budget, so that rounding never refuses the last round."""

# The library's solver may stop on either side of the root. These steps dwarf its tolerance, and
# the larger one keeps epsilon_for(mu_for(epsilon)) at or under epsilon.
_SOLVER_TOLERANCE = 1e-15
_EPSILON_STEP = 1e-9
_MU_STEP = 4e-9


@lru_cache(maxsize=4096)
@np.errstate(divide="ignore")  # the solver tries points where delta underflows
def mu_for(epsilon: float, delta: float) -> float:
    """The largest mu that is (epsilon, delta)-private, rounded down. Both must be positive."""
    # Imported late: it takes about a second, and an aggregator never needs it.
    from dp_accounting import get_sigma_gaussian

    sigma = get_sigma_gaussian(epsilon * (1 - _MU_STEP), delta, _SOLVER_TOLERANCE)
    return (1 - _MU_STEP) / float(sigma)


@lru_cache(maxsize=4096)
@np.errstate(divide="ignore")  # the solver tries points where delta underflows
def epsilon_for(mu: float, delta: float) -> float:
    """The smallest epsilon that a cost of mu satisfies at delta, rounded up. Zero gives zero."""
    from dp_accounting import get_epsilon_gaussian

    if mu == 0:
        return 0.0
    sigma = 1 / (mu * (1 + _EPSILON_STEP))
    return float(get_epsilon_gaussian(sigma, delta, _SOLVER_TOLERANCE)) * (1 + _EPSILON_STEP)


def format_epsilon(epsilon: float, decimals: int = 3) -> str:
    """For people to read, rounded up."""
    step = Decimal(10) ** -decimals
    return f"{Decimal(repr(float(epsilon))).quantize(step, ROUND_CEILING):f}"
