"""What to expect of a regression, from public values alone."""

import math

from steelyard.config.analyses import FamilyName
from steelyard.config.topology import Topology
from steelyard.core.errors import InputError
from steelyard.studies.glm.bounds import Budget, Outcome
from steelyard.studies.results.intervals import Z

_SUPPOSED = {
    "linear": (Outcome("linear", 1, 1, 4), "an effect, in residual sd"),
    "logistic": (Outcome("logistic", 0.16), "a log odds ratio, if a fifth are positive"),
    "poisson": (Outcome("poisson", 1, 1, 3), "a log rate ratio, if the mean count is 1"),
    "hazards": (Outcome("hazards", 0.2), "a log hazard ratio, if a fifth have the event"),
}
_LEAST_SUPPORT = 2
"""With less information over its noise, at the very best, no term would be estimated."""


def forecast(
    family: FamilyName, terms: int, topology: Topology, variance: float
) -> dict[str, float]:
    """For independent columns. `variance` is that of the late steps' mean, at a radius of 1."""
    (outcome, name), units = _SUPPOSED[family], topology.slots
    budget = Budget(outcome, terms, units, variance)
    shares = budget.late_shares
    # The terms share out each unit's bound on the information.
    needed = _LEAST_SUPPORT * terms * math.sqrt(variance / shares.information)
    if units < needed:
        raise InputError(
            f"task: {terms} terms take at least {float(f'{needed:.2g}'):,.0f} "
            f"{topology.federation.privacy.count_key} at this budget, and the silos declare "
            f"{units:,.0f}. List fewer `columns`, or raise the budget."
        )
    information, weight = units * outcome.variance, 1 - 0.35 / budget.widening**2
    noise = budget.bounds().score ** 2 * variance / shares.score / weight**2
    stderr = math.sqrt(information + noise) / information
    return {
        f"{name}, for one sd of a column": Z * stderr,
        "the same with no privacy": Z / math.sqrt(information),
    }
