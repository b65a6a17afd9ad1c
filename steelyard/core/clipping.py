"""The rule by which one unit's vector is bounded, and the sensitivity that follows from it.

With the radius as 1, a unit's vector has a body that is at most `sqrt(1 - share)` long. Where
disagreement is paid for, one more coordinate follows, from 0 to `sensitivity * sqrt(share)`. The
squares of how far the two parts can move then add up to the sensitivity's square.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from steelyard.core.arrays import Float32, Float64

Adjacency = Literal["replace", "add_remove"]

UNIT_NORM = 1 - 1e-9
"""Bodies are clipped to this, so that rounding cannot carry one past 1."""


@dataclass(frozen=True, eq=False)
class Terms:
    """The public values of one pool's round that clipping depends on."""

    radius: float
    reference: Float32 | None = None
    """None stands for zeros."""
    spread: float = 1.0
    """The distance from the reference at which paid disagreement saturates."""


@dataclass(frozen=True)
class Clipping:
    """It follows from the federation and the approved study, and no query can change it."""

    fill: bool = False
    """Short vectors are scaled up to the radius."""
    centred: bool = False
    """The reference is subtracted before clipping."""
    share: float = 0.0
    """The share of mu^2 that is paid to measure disagreement."""
    nonnegative: bool = False
    """Every coordinate is clamped at zero, as suits counts."""
    adjacency: Adjacency = "replace"

    def __post_init__(self) -> None:
        if self.nonnegative and self.centred:
            raise ValueError("subtracting a reference would undo the clamp at zero")

    @property
    def sensitivity(self) -> float:
        """How far one unit can move a sum of clipped vectors, at radius 1.

        Two vectors in the unit ball are at most 2 apart, or sqrt(2) if no coordinate of either is
        negative. An empty slot gives zero, which is at most 1 from either.
        """
        if self.adjacency == "add_remove":
            return 1.0
        return math.sqrt(2) if self.nonnegative else 2.0

    @property
    def disagreement_scale(self) -> float:
        """The last coordinate runs from zero, at the reference, to this."""
        return UNIT_NORM * self.sensitivity * math.sqrt(self.share)

    @property
    def longest(self) -> float:
        """The greatest norm of a clipped vector, with its last coordinate."""
        return math.sqrt(1 + (self.sensitivity**2 - 1) * self.share)

    def payload_size(self, length: int) -> int:
        return length + (self.share > 0)

    def body_factors(self, norms: Float64, terms: Terms) -> Float64:
        """What to multiply vectors of these norms by, to get their bodies.

        The norms must be finite. A zero vector stays zero, also where vectors are filled.
        """
        # Under the floor, squares underflow and a norm can no longer be trusted.
        least = 1e-100 if self.fill else terms.radius
        return UNIT_NORM * math.sqrt(1 - self.share) / np.maximum(norms, least)

    def disagreement_coordinates(self, distances: Float64, terms: Terms) -> Float64:
        """min(1, distance^2 / spread^2), scaled to its share. Infinity saturates it."""
        return self.disagreement_scale * np.minimum(1, (distances / terms.spread) ** 2)
