"""Private scores: what a row says of a model, as a vector at most 1 long and nowhere negative.

Early steps find where the model's outputs lie, and set the bins of the steps that count.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from steelyard.core.arrays import Flags, Float64
from steelyard.core.units import Unit
from steelyard.core.vectors import Batch, Dense, Part
from steelyard.studies.scoring.findings import Scores
from steelyard.studies.summing import likeness


class Verdicts(NamedTuple):
    """What a model makes of each row."""

    output: Float64
    """A number, or log-odds: of the later of two classes, or of the likeliest of more."""
    outcome: Float64
    """The number that was to be predicted, or whether that class is the row's own."""
    loss: Float64
    label: Float64


class Scorecard(ABC):
    """`sharpness` is the count of rows over the noise in a cell, both from public values."""

    first_inputs: Float64
    _own_length: int

    def __init__(self, unit: Unit, sharpness: float) -> None:
        self._unit, self._sharpness = unit, sharpness
        self._room = math.sqrt(1 - likeness.SHARE * (unit.seats > 1))

    @property
    def length(self) -> int:
        return self._own_length + likeness.LENGTH * (self._unit.seats > 1)

    @np.errstate(all="ignore")
    def batch(self, start: int, inputs: Float64, verdicts: Verdicts, held: Flags) -> Batch:
        """At the coordinates from `start`. Every row of a person gets 1 / seats of the radius."""
        seats, held = self._unit.seats, held & np.isfinite(verdicts).all(axis=0)
        parts, misses = self._parts(start, inputs, Verdicts(*np.where(held, verdicts, 0)))
        shares = np.full(len(held), 1 / seats)
        if seats > 1:
            alike = likeness.likeness_vectors(misses, held, seats) * likeness.SHARE**0.5
            parts.append(Dense(slice(start + self._own_length, start + self.length), alike))
            if not self._unit.clipping.nonnegative:  # the unit will take the mean of its rows
                shares *= held.reshape(-1, seats).sum(axis=1).repeat(seats)
        norms = np.sqrt(sum((part.squares() for part in parts), np.zeros(len(held))))
        return Batch(parts, held, norms * shares, referenced=False)

    def refined(self, inputs: Float64, sums: Float64, variance: float) -> Float64:
        """Better inputs, from sums over rows that these gave."""
        own = sums[: self._own_length] / self._room
        return self._refined(inputs, own, variance / self._room**2)

    def scores(self, inputs: Float64, sums: Float64, variance: float) -> Scores:
        own, alike = np.split(sums, [self._own_length])
        effect = likeness.design_effect(alike, self._unit.seats) if len(alike) else 1
        with np.errstate(all="ignore"):
            return self._scores(inputs, own / self._room, variance / self._room**2, effect)

    @abstractmethod
    def errors(self, rows: float, sigma: float) -> dict[str, float]:
        """Half the width of the intervals to expect, where a cell has this much noise."""

    @abstractmethod
    def _parts(self, start: int, inputs: Float64, rows: Verdicts) -> tuple[list[Part], Float64]:
        """They are `_room` long at most. With them, how far off each row is, from 0 to 1."""

    @abstractmethod
    def _refined(self, inputs: Float64, sums: Float64, variance: float) -> Float64: ...

    @abstractmethod
    def _scores(self, inputs: Float64, sums: Float64, variance: float, effect: float) -> Scores:
        """`effect` multiplies every variance of sampling."""
