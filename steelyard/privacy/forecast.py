"""The noise of a round in which every silo takes part and spends evenly, at radius 1."""

from dataclasses import dataclass

import numpy as np

from steelyard.federation.topology import Pool, Topology
from steelyard.privacy.allocation import allocate, share_sigma
from steelyard.privacy.clipping import Clipping
from steelyard.privacy.pacing import even_allowances


@dataclass(frozen=True)
class PoolNoise:
    pool: Pool
    noise: float
    """sqrt(S) / R, which prices the round."""
    share: float
    """What each silo adds to its weighted update, once disagreement has been paid for."""

    @property
    def variance(self) -> float:
        """Of each coordinate of the pool's weighted sum."""
        return len(self.pool.silos) * self.share**2


def forecast(topology: Topology) -> list[PoolNoise]:
    rounds = topology.federation.training.rounds
    # An update fills only the part of the payload that disagreement leaves it.
    stretch = (1 - Clipping.of(topology.federation).share) ** -0.5
    found = []
    for pool in topology.pools:
        members = len(pool.silos)
        allowances = even_allowances(pool, np.zeros(members), rounds)
        noise = allocate(topology, pool, pool.everyone, allowances)
        share = stretch * share_sigma(noise, members, topology.colluders)
        found.append(PoolNoise(pool, noise, share))
    return found


def mean_variance(pools: list[PoolNoise]) -> float:
    """Of each coordinate of the global weighted mean. The weights add up to the silos' count."""
    return sum(p.variance for p in pools) / sum(len(p.pool.silos) for p in pools) ** 2
