"""From a private update to a payload: a vector whose norm is under 1, whatever the update.

Two payloads are less than 2 apart, which is the sensitivity that `Pool` declares. When
disagreement is paid for, a share of that room goes to one more coordinate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steelyard.arrays import Float32, Float64, Floats
from steelyard.federation import Federation

UNIT_NORM = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class Terms:
    """The public values of one pool's round that a payload depends on."""

    radius: float
    reference: Float32 | None = None
    """None stands for zeros."""
    spread: float = 1.0
    """D: the distance from the reference at which paid disagreement saturates."""


@dataclass(frozen=True)
class Clipping:
    """How payloads are formed. It follows from the federation file alone."""

    fill: bool
    """Short updates are scaled up to the radius."""
    centred: bool
    """The reference is subtracted before clipping."""
    share: float
    """The share of mu^2 that is paid to measure disagreement."""

    @classmethod
    def of(cls, federation: Federation) -> Self:
        privacy = federation.privacy
        centred = privacy.schedule == "channel"
        fill = federation.training.fill and privacy.unit == "silo" and not centred
        # Updates that fill the radius give their disagreement away in the released mean.
        return cls(fill, centred, 0.0 if fill else privacy.disagreement_share)

    @property
    def disagreement_scale(self) -> float:
        """The last coordinate runs from minus this, at the reference, to plus this."""
        return float(UNIT_NORM * self.share**0.5)

    def payload_size(self, parameters: int) -> int:
        return parameters + (self.share > 0)

    def payloads(self, updates: Floats, terms: Terms) -> Float64:
        """One payload per row of `updates`. A row that is not finite counts as a zero update."""
        count, parameters = updates.shape
        payloads = np.empty((count, self.payload_size(parameters)))
        body = payloads[:, :parameters]
        with np.errstate(all="ignore"):
            body[:] = updates
            norms = _norms(body)
            broken = ~np.isfinite(norms)
            body[broken], norms[broken] = 0, 0
            distances = norms
            if terms.reference is not None and self.centred:
                body -= terms.reference
                distances = norms = _norms(body)
            elif terms.reference is not None and self.share:
                distances = _norms(body - terms.reference)
            body *= self.body_factors(norms, terms)[:, None]
            if self.share:
                payloads[:, -1] = self.disagreement_coordinates(distances, terms)
        return payloads

    def body_factors(self, norms: Float64, terms: Terms) -> Float64:
        """What to multiply vectors of these norms by to get their payloads' first part."""
        # Under the floor, squares underflow and a norm can no longer be trusted.
        least = 1e-100 if self.fill else terms.radius
        factors: Float64 = UNIT_NORM * (1 - self.share) ** 0.5 / np.maximum(norms, least)
        return factors

    def disagreement_coordinates(self, distances: Float64, terms: Terms) -> Float64:
        """min(1, d^2 / D^2), moved to the range -1 to 1 and scaled to its share."""
        measured = np.minimum(1, (distances / terms.spread) ** 2)
        coordinates: Float64 = self.disagreement_scale * (2 * measured - 1)
        return coordinates


def _norms(rows: Float64) -> Float64:
    norms: Float64 = np.sqrt(np.vecdot(rows, rows))
    return norms
