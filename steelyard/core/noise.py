"""How much noise each member adds, what that costs, and where the noise comes from.

`noise` always means the standard deviation, at radius 1, of the noise that is still in a pool's
weighted sum after the colluders have taken theirs out.
"""

import secrets

import numpy as np

from steelyard.core.arrays import Float64, Indices
from steelyard.core.pool import Pool


def honest_count(members: int, colluders: int) -> int:
    """The fewest honest members that a roster can have, given that this silo is honest."""
    return max(1, members - colluders)


def share_sigma(noise: float, members: int, colluders: int) -> float:
    """What each member adds, so that the honest members' shares alone add up to `noise`."""
    return float(noise / honest_count(members, colluders) ** 0.5)


def charges(pool: Pool, roster: Indices, noise: float) -> Float64:
    """Each member's cost in mu. `noise` must be positive."""
    return pool.sensitivities[roster] / noise


def secure_generator() -> "np.random.Generator":
    """AES in counter mode under a new key from the operating system. Nothing can seed it."""
    from randomgen import AESCounter  # here, since it would cost every aggregator 8 MB

    return np.random.Generator(AESCounter(key=secrets.randbits(128)))
