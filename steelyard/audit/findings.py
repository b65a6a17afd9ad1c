"""What an attack found, against what the silo was promised."""

from dataclasses import dataclass

import numpy as np

from steelyard.config import Federation


@dataclass(frozen=True)
class Finding:
    pool: str
    silo: str
    view: str
    test: str
    epsilon_claimed: float
    """What the silo's ledger charged for that view, or the file's budget if that is less."""
    epsilon_lower_bound: float

    @property
    def exceeds(self) -> bool:
        return self.epsilon_lower_bound > self.epsilon_claimed

    @property
    def tightness(self) -> float:
        if self.epsilon_claimed:
            return self.epsilon_lower_bound / self.epsilon_claimed
        return np.inf if self.exceeds else 0.0


def promised(federation: Federation, silo: str) -> float:
    """Straight from the file, since a broken build may have derived another budget from it."""
    lifetime = federation.silos[silo].epsilon or federation.privacy.epsilon
    return min(lifetime, federation.study.epsilon) if federation.study else lifetime


@np.errstate(divide="ignore")
def epsilon_of(mu: float, federation: Federation) -> float:
    """By the library itself, and not through the accounting that is being audited."""
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(1 / mu, federation.privacy.delta)) if mu else 0.0


@np.errstate(divide="ignore")
def mu_of(epsilon: float, federation: Federation) -> float:
    from dp_accounting import get_sigma_gaussian

    return 1 / float(get_sigma_gaussian(epsilon, federation.privacy.delta))
