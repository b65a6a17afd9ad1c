"""The limits that `schedule: channel` keeps to, and the bound on privacy loss that they give."""

import math

import numpy as np

from steelyard.arrays import Float64
from steelyard.errors import InputError
from steelyard.federation.channel import Channel
from steelyard.federation.topology import Pool, Topology
from steelyard.privacy.accounting import epsilon_for
from steelyard.privacy.allocation import least_noise

# Silos refuse a round outside these ranges.
LEAST_RADIUS = 1e-9
GREATEST_RADIUS = 1e9
GREATEST_NOISE = 0.99e7
"""Over the roster's largest sensitivity."""


class ChannelLimits:
    """Known before round 1, from the federation file."""

    def __init__(self, topology: Topology) -> None:
        federation = topology.federation
        self.settings = federation.privacy.channel or Channel()
        self.first_radius = federation.training.clip
        # Under this radius, silos would refuse the floor as too much noise.
        sensitivity = min(float(pool.sensitivities.min()) for pool in topology.pools)
        drowned = self.settings.whole_floor / (GREATEST_NOISE * sensitivity)
        self.least_radius = max(LEAST_RADIUS, drowned)
        if self.first_radius < self.least_radius:
            raise InputError(
                "privacy.channel.floor: with tx and rx, it is about 10 million times what a silo "
                "can add to the sum, or more. Lower it, or raise `training.clip`."
            )
        self.rounds = federation.training.rounds
        """How many rounds the run takes: contraction ends it when no radius is left."""
        if rho := self.settings.contraction:
            lasts = math.floor(math.log(self.least_radius / self.first_radius, rho)) + 1
            self.rounds = min(self.rounds, lasts)
        whole = max(least_noise(pool, pool.everyone, pool.budgets) for pool in topology.pools)
        self.budget_noise = whole * math.sqrt(self.rounds)
        """What the budget alone asks of the neediest pool in a round, at radius 1."""

    def confine(self, radius: float, rounds_done: int) -> float:
        rho = self.settings.contraction
        greatest = self.first_radius * rho**rounds_done if rho else GREATEST_RADIUS
        return max(min(radius, greatest), self.least_radius)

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
        return np.minimum(pool.budgets, first * growth * (1 + 1e-9))


def epsilon_bound(topology: Topology) -> float:
    """The most epsilon that one run can cost any silo. Against a lying cloud, its budget holds."""
    limits = ChannelLimits(topology)
    mu = max(float(limits.mu_bounds(pool).max()) for pool in topology.pools)
    return epsilon_for(mu, topology.federation.privacy.delta)
