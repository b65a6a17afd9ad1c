"""Who adds the noise, and what each silo pays for it. Pure functions of public values.

`noise` always means sqrt(S) / R: the standard deviation, at radius 1, of the noise that is
still in a pool's weighted sum after the colluders have taken theirs out. The per-region
allocation is that of Rangwala, Sinnott and Buyya (arXiv 2506.19260).
"""

from functools import lru_cache

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float64, Indices
from steelyard.core.noise import honest_count
from steelyard.core.pool import Pool
from steelyard.planning.channel_limits import ChannelLimits


def least_noise(pool: Pool, roster: Indices, allowances: Float64) -> float:
    """The least noise that keeps each member within its allowance, a mu for this round."""
    return float((pool.sensitivities[roster] / allowances).max())


def allocate(topology: Topology, pool: Pool, roster: Indices, allowances: Float64) -> float:
    """The pool's noise for one round, under the federation's `allocation`."""
    noise = least_noise(pool, roster, allowances)
    if topology.federation.privacy.allocation == "optimal":
        return noise
    return max(noise, _uniform_sigma(topology) * _reach(pool, roster, topology.colluders))


def closed_form_saving(topology: Topology) -> float:
    """The share of variance that `optimal` saves over `uniform`, at one budget, no colluders."""
    squares = np.concatenate([pool.weights for pool in topology.kinds]) ** 2
    starts = np.cumsum([0, *(len(pool.silos) for pool in topology.kinds[:-1])])
    largest, total = np.maximum.reduceat(squares, starts), np.add.reduceat(squares, starts)
    pools = np.bincount(topology.kind_of)
    saving = 1 - (pools @ largest) / (pools @ total) / np.max(largest / total)
    return max(0.0, round(float(saving), 12))


@lru_cache(maxsize=8)
def _uniform_sigma(topology: Topology) -> float:
    """The one noise level, on each silo's own update, that is enough for the neediest pool."""
    rounds = ChannelLimits(topology).rounds
    return max(
        least_noise(pool, pool.everyone, pool.budgets / rounds**0.5)
        / _reach(pool, pool.everyone, topology.colluders)
        for pool in topology.kinds
    )


def _reach(pool: Pool, roster: Indices, colluders: int) -> float:
    """The pool's noise when each member adds a sigma of 1 to its own update."""
    mean_square = (pool.weights[roster] ** 2).sum() / len(roster)
    return float(np.sqrt(mean_square * honest_count(len(roster), colluders)))
