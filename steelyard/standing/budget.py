"""What is left of a silo's budget. Costs add as mu^2, so that is what shares are of."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from steelyard.config import Federation
from steelyard.core.accounting import mu_for
from steelyard.core.ledger_file import Statement
from steelyard.planning.pacing import ENOUGH, epsilon_that_fits
from steelyard.standing.states import OPEN
from steelyard.wire.v1.desk_pb2 import Standing


@dataclass(frozen=True)
class Budget:
    whole: float
    spent: float
    delta: float
    promised: float = 0
    """To studies that are approved, and have not ended."""

    @classmethod
    def of(cls, federation: Federation, silo: str, spent: float, most_mu: float = math.inf) -> Self:
        privacy = federation.privacy
        mu = mu_for(federation.silos[silo].epsilon or privacy.epsilon, privacy.delta)
        return cls(min(mu, most_mu) ** 2, spent, privacy.delta)

    @property
    def left(self) -> float:
        return max(0.0, self.whole - self.spent - self.promised)

    @property
    def share_left(self) -> float:
        return self.left / self.whole

    @property
    def epsilon_left(self) -> float:
        return epsilon_that_fits(self.left, self.delta)

    def cost_of(self, epsilon: float) -> float:
        return mu_for(epsilon, self.delta) ** 2

    def fits(self, epsilon: float) -> bool:
        return self.left >= ENOUGH * self.cost_of(epsilon)

    def promising(self, epsilon: float, paid: float = 0) -> Self:
        more = max(0.0, self.cost_of(epsilon) - paid)
        return type(self)(self.whole, self.spent, self.delta, self.promised + more)

    def with_promises(
        self, approved: Iterable[Standing], paid: Mapping[bytes | None, float]
    ) -> Self:
        """`paid` holds what studies have cost so far, by digest."""
        budget = self
        for own in approved:
            if own.state in OPEN:
                budget = budget.promising(own.epsilon, paid.get(own.submission.digest, 0))
        return budget

    def as_json(self) -> dict[str, float]:
        return {"epsilon": self.epsilon_left, "share": self.share_left}

    def __str__(self) -> str:
        return f"epsilon {self.epsilon_left:g} ({percent(self.share_left)})"


def percent(share: float) -> str:
    """Rounded down, as it is what is left."""
    return f"{math.floor(100 * share + 1e-3)}%"


def paid_by_study(statement: Statement) -> dict[bytes | None, float]:
    paid: dict[bytes | None, float] = {}
    for charge in statement.charges:
        paid[charge.study] = paid.get(charge.study, 0) + charge.mu**2
    return paid
