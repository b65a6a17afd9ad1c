"""The noise of a round in which every silo takes part and spends evenly, at radius 1."""

from dataclasses import dataclass

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.noise import charges, share_sigma
from steelyard.core.pool import Pool
from steelyard.planning.allocation import allocate
from steelyard.planning.channel_limits import ChannelLimits
from steelyard.planning.pacing import even_allowances


@dataclass(frozen=True)
class PoolNoise:
    silos: int
    effective_size: float
    """How many silos like its most exposed member would hide that member as well."""
    sigma: float
    """The noise on the own update of a silo of the pool's mean weight."""
    variance: float
    """Of each coordinate of the pool's weighted sum."""
    mu: float
    """What the whole run costs the member that pays most."""


def planned_rounds(topology: Topology) -> int:
    """Contraction can end a run before `training.rounds`."""
    if topology.federation.privacy.channel:
        return ChannelLimits(topology).rounds
    return topology.federation.rounds


def forecast(topology: Topology) -> list[PoolNoise]:
    """One for each pool. The noise includes what is paid to measure disagreement."""
    rounds = planned_rounds(topology)
    # An update has only that part of the payload which disagreement leaves to it.
    room = (1 - topology.federation.clipping.share) ** 0.5
    found = [_pool_noise(topology, pool, rounds, room) for pool in topology.kinds]
    return [found[at] for at in topology.kind_of]


def mean_variance(pools: list[PoolNoise]) -> float:
    """Of each coordinate of the global weighted mean. The weights add up to the silos' count."""
    return sum(pool.variance for pool in pools) / sum(pool.silos for pool in pools) ** 2


def _pool_noise(topology: Topology, pool: Pool, rounds: int, room: float) -> PoolNoise:
    silos, squares = len(pool.silos), pool.sensitivities**2
    noise = allocate(topology, pool, pool.everyone, even_allowances(pool, np.zeros(silos), rounds))
    share = share_sigma(noise, silos, topology.colluders) / room
    return PoolNoise(
        silos,
        effective_size=float(squares.sum() / squares.max()),
        sigma=share / float(pool.weights.sum() / silos),
        variance=silos * share**2,
        mu=float(charges(pool, pool.everyone, noise).max()) * rounds**0.5,
    )
