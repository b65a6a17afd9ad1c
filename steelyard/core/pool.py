"""A pool in one study: who is in it, what each weighs, and what each may spend."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.core.accounting import mu_for
from steelyard.core.arrays import Float64, Indices
from steelyard.core.units import Unit


@dataclass(frozen=True, eq=False)
class Pool:
    """Silos whose sum is the smallest thing that anyone sees. Arrays follow `silos`.

    Each member derives this from its own files, and never from a server's word. A roster is a
    sorted array of positions in `silos`.
    """

    name: str
    regions: tuple[str, ...]
    silos: tuple[str, ...]
    """Names, sorted."""
    unit: Unit
    colluders: int
    weights: Float64
    """Scaled so that their mean over the federation is 1."""
    slots: Float64
    """How many units each silo declares that it has at most. A whole silo is one."""
    epsilons: tuple[float, ...]
    """Lifetime budgets."""
    delta: float
    study_epsilon: float | None = None
    """The most that the study may cost. With none, it may spend what is left."""

    @cached_property
    def sensitivities(self) -> Float64:
        """How far one unit of each silo can move the pool's weighted sum, at radius 1."""
        return self.weights * (self.unit.clipping.sensitivity / self.slots)

    @cached_property
    def lifetime_budgets(self) -> Float64:
        """In mu. Found on demand, as the accounting library takes a second to import."""
        return np.array([mu_for(epsilon, self.delta) for epsilon in self.epsilons])

    @cached_property
    def cap(self) -> float | None:
        """`study_epsilon` in mu."""
        return self.study_epsilon and mu_for(self.study_epsilon, self.delta)

    @cached_property
    def budgets(self) -> Float64:
        """The mu that the study may cost each silo that has spent nothing yet."""
        return np.minimum(self.lifetime_budgets, self.cap or np.inf)

    @cached_property
    def everyone(self) -> Indices:
        return np.arange(len(self.silos))

    def position(self, silo: str) -> int:
        return bisect_left(self.silos, silo)
