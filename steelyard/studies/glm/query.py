"""What the cloud sends for a step of the fit, and how the answer is laid out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.studies.glm import baseline
from steelyard.studies.release import Sum
from steelyard.studies.summing.steps import spans_of


class Parts(NamedTuple):
    """A figure for each of a step's three sums."""

    score: float
    information: float
    """The negative Hessian of the weighted log-likelihood."""
    meat: float
    """The sum of each unit's score times itself, for the sandwich."""


@dataclass(frozen=True, eq=False)
class Query:
    coefficients: Float64
    """Of the scaled terms, and then of the baseline's shapes."""
    basis: Float64
    """A row's terms times this are about uncorrelated, and of variance 1."""
    shapes: Float64
    """By piece of time. It has no columns but in a model of hazards."""
    bounds: Parts
    """How long a unit's part of each sum may be."""
    shares: Parts
    """Of the step's cost."""
    reach: float
    """The largest residual to allow for, in units of its spread."""
    slack: float
    """How many times its bound a row's information may be before its weight falls. It is then
    cut to the bound, which moves the steps and not the point that they lead to."""

    @property
    def gains(self) -> Parts:
        """What each sum is multiplied by, so that together they are at most 1 long."""
        return Parts(*(np.sqrt(self.shares) / np.array(self.bounds)))

    @property
    def whole_basis(self) -> Float64:
        """The shapes are their own."""
        whole, terms = np.eye(len(self.coefficients)), len(self.basis)
        whole[:terms, :terms] = self.basis
        return whole


@dataclass(frozen=True, eq=False)
class Answer:
    """In its query's basis."""

    query: Query
    score: Float64
    information: Float64
    meat: Float64
    variances: Parts
    """Of the noise in a coordinate. Off a matrix's diagonal it is half of this."""


class Layout:
    """It has room for the most shapes, as the cloud chooses how many to use."""

    def __init__(self, terms: int, has_baseline: bool) -> None:
        self.terms, self.shapes = terms, baseline.MOST_SHAPES * has_baseline
        self.size = terms + self.shapes
        self._inputs = spans_of([self.size, terms**2, baseline.PIECES * self.shapes, 8])
        self.inputs = self._inputs[-1].stop
        self.spans = spans_of([self.size, terms * self.size, self.shapes**2, self.size**2])
        """The score, the information's rows of terms, its block of shapes, and the meat."""

    def packed(self, query: Query) -> Float64:
        unused = 0, self.size - len(query.coefficients)
        coefficients = np.pad(query.coefficients, unused)
        shapes = np.pad(query.shapes, ((0, 0), unused))
        limits = query.bounds, query.shares, query.reach, query.slack
        return np.hstack([coefficients, query.basis.ravel(), shapes.ravel(), *limits])

    def unpacked(self, inputs: Float64) -> Query:
        coefficients, basis, shapes, limits = (inputs[span] for span in self._inputs)
        return Query(
            coefficients,
            basis.reshape(self.terms, self.terms),
            shapes.reshape(baseline.PIECES, self.shapes),
            Parts(*limits[:3]),
            Parts(*limits[3:6]),
            *limits[6:],
        )

    def read(self, query: Query, released: Sum) -> Answer:
        score, rows, block, meat = (released.values[span] for span in self.spans)
        terms, used, gains = self.terms, len(query.coefficients), query.gains
        information = np.zeros((self.size, self.size))
        information[:terms] = rows.reshape(terms, self.size)
        information[:terms, terms:] *= math.sqrt(2)
        information[terms:, terms:] = block.reshape(self.shapes, self.shapes)
        meat = meat.reshape(self.size, self.size) if len(meat) else np.zeros_like(information)
        meat_gain = gains.meat or 1
        return Answer(
            query,
            score[:used] / gains.score,
            (information + information.T)[:used, :used] / (2 * gains.information),
            (meat + meat.T)[:used, :used] / (2 * meat_gain),
            Parts(*(released.variance / gain**2 for gain in (*gains[:2], meat_gain))),
        )

    def length(self, has_meat: bool) -> int:
        return int(self.spans[-1].stop if has_meat else self.spans[-1].start)
