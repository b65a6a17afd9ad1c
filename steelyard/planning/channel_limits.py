"""The limits that `schedule: channel` keeps to, and the bound on privacy loss that they give."""

import math

import numpy as np

from steelyard.config.channel import Channel
from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for
from steelyard.core.arrays import Float64, Indices
from steelyard.core.errors import InputError
from steelyard.core.pool import Pool
from steelyard.core.silo import MAX_NOISE, MAX_RADIUS, MIN_RADIUS
from steelyard.planning.pacing import even_allowances, remaining

GREATEST_NOISE = 0.99 * MAX_NOISE
"""Over the roster's largest sensitivity, and just inside what silos accept."""

_RESERVE = 0.01
"""The share of mu^2 that is never spent early, as a silo with next to nothing left sits out."""


class ChannelLimits:
    """Known before round 1, from the federation file."""

    def __init__(self, topology: Topology) -> None:
        federation = topology.federation
        self.settings = federation.privacy.channel or Channel()
        self.first_radius = federation.training.clip
        # Under this radius, silos would refuse the floor as too much noise.
        sensitivity = min(float(pool.sensitivities.min()) for pool in topology.kinds)
        drowned = self.settings.whole_floor / (GREATEST_NOISE * sensitivity)
        self.least_radius = max(MIN_RADIUS, drowned)
        if self.first_radius < self.least_radius:
            raise InputError(
                "privacy.channel.floor: with tx and rx, it is about 10 million times what a silo "
                "can add to the sum, or more. Lower it, or raise `training.clip`."
            )
        self.rounds = federation.rounds
        """How many rounds the run takes: contraction ends it when no radius is left."""
        if rho := self.settings.contraction:
            lasts = math.floor(math.log(self.least_radius / self.first_radius, rho)) + 1
            self.rounds = min(self.rounds, lasts)
        whole = max(float(np.max(pool.sensitivities / pool.budgets)) for pool in topology.kinds)
        self.budget_noise = whole * math.sqrt(self.rounds)
        """What the budget alone asks of the neediest pool in a round, at radius 1."""

    def confine(self, radius: float, rounds_done: int) -> float:
        rho = self.settings.contraction
        greatest = self.first_radius * rho**rounds_done if rho else MAX_RADIUS
        return max(min(radius, greatest), self.least_radius)

    def allowances(self, pool: Pool, roster: Indices, spent: Float64, rounds_done: int) -> Float64:
        """The mu that each member may spend in this round.

        Contraction with a floor makes late rounds cheap. What they cannot use goes to early ones.
        """
        left = self.rounds - rounds_done
        even = even_allowances(pool, spent, left)[roster]
        rho, floor = self.settings.contraction, self.settings.whole_floor
        if not (rho and floor):
            return even
        # Costs here are in mu^2 for a sensitivity of 1.
        sensitivities = pool.sensitivities[roster]
        usable = (remaining(pool, spent) - _RESERVE * pool.budgets**2)[roster]
        funds = np.min(usable / sensitivities**2)
        ceilings = (self.first_radius * rho ** np.arange(rounds_done, self.rounds) / floor) ** 2
        later = np.append(np.cumsum(ceilings[:0:-1])[::-1], 0)
        # The highest level at which the sum over rounds of min(level, ceiling) is within the funds.
        level = np.max((funds - later) / np.arange(1, left + 1))
        allowances: Float64 = np.maximum(even, sensitivities * math.sqrt(max(0, level)))
        return allowances

    def mu_bounds(self, pool: Pool) -> Float64:
        """The most that one run can cost each silo of the pool, if the cloud is honest.

        Round k costs at most mu_0 rho^k, where mu_0 = sensitivity R_0 / floor, and squares add.
        """
        settings = self.settings
        if settings.whole_floor and settings.contraction:
            growth = (1 - settings.contraction**2) ** -0.5
        elif settings.whole_floor and settings.radius == "fixed":
            growth = self.rounds**0.5
        else:
            return pool.budgets
        first = pool.sensitivities * self.first_radius / settings.whole_floor
        # The margin covers rounding in the sum of charges.
        bounds: Float64 = np.minimum(pool.budgets, first * growth * (1 + 1e-9))
        return bounds


def epsilon_bound(topology: Topology) -> float:
    """The most epsilon that one run can cost any silo. Against a lying cloud, its budget holds."""
    limits = ChannelLimits(topology)
    mu = max(float(limits.mu_bounds(pool).max()) for pool in topology.kinds)
    return epsilon_for(mu, topology.federation.privacy.delta)
