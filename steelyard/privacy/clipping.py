"""From a private update to a payload: a vector whose norm is under 1, whatever the update.

Two payloads are less than 2 apart, which is the sensitivity that `Pool` declares. When
disagreement is paid for, a share of that room goes to one more coordinate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steelyard.arrays import Float32, Float64, Floats
from steelyard.federation import Federation
from steelyard.privacy.payload import BLOCK, Payload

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
        # A calibrated row may need the whole radius, so a reference would only take room from it.
        centred = privacy.schedule == "channel" and not federation.calibrates
        fill = federation.training.fill and privacy.unit == "silo" and not centred
        # Updates that fill the radius give their disagreement away in the released mean.
        return cls(fill, centred, 0.0 if fill else privacy.disagreement_share)

    @property
    def disagreement_scale(self) -> float:
        """The last coordinate runs from minus this, at the reference, to plus this."""
        return float(UNIT_NORM * self.share**0.5)

    def payload_size(self, parameters: int) -> int:
        return parameters + (self.share > 0)

    def payload(self, update: Floats, terms: Terms) -> Payload:
        """An update that is not finite counts as a zero update."""
        bodies, factors, tails, broken = self._parts(update[None], terms)
        return Payload(bodies[0], float(factors[0]), tuple(tails[0]), zeroed=bool(broken[0]))

    def payloads(self, updates: Floats, terms: Terms) -> Float64:
        """The values of `payload` for each row of `updates`."""
        bodies, factors, tails, _ = self._parts(updates, terms)
        payloads = np.empty((len(bodies), self.payload_size(bodies.shape[1])))
        np.multiply(bodies, factors[:, None], out=payloads[:, : bodies.shape[1]])
        payloads[:, bodies.shape[1] :] = tails
        return payloads

    @np.errstate(all="ignore")
    def _parts(
        self, updates: Floats, terms: Terms
    ) -> tuple[Floats, Float64, Float64, NDArray[np.bool_]]:
        norms = _norms(updates)
        if (broken := ~np.isfinite(norms)).any():
            updates, norms[broken] = np.where(broken[:, None], 0, updates), 0
        distances = norms
        if terms.reference is not None and self.centred:
            updates = np.subtract(updates, terms.reference, dtype=np.float64)
            distances = norms = _norms(updates)
        elif terms.reference is not None and self.share:
            distances = _norms(updates, terms.reference)
        tails = self.disagreement_coordinates(distances, terms)[:, None]
        return updates, self.body_factors(norms, terms), tails[:, : self.payload_size(0)], broken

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


def _norms(rows: Floats, origin: Floats | None = None) -> Float64:
    """In float64, whatever the rows' own type."""
    squares = np.zeros(len(rows))
    for start in range(0, rows.shape[1], BLOCK):
        block = rows[:, start : start + BLOCK].astype(np.float64, copy=False)
        if origin is not None:
            block = block - origin[start : start + BLOCK]
        squares += np.vecdot(block, block)
    return np.sqrt(squares)
