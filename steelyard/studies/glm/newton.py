"""The cloud's side of the fit: Newton steps on noisy sums.

Early steps find a basis and come near the fit. Late ones keep that basis, and are averaged.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steelyard.config.analyses import FamilyName
from steelyard.core.arrays import Float64
from steelyard.studies.glm import baseline
from steelyard.studies.glm.bounds import EARLY_SHARES, Budget, Outcome
from steelyard.studies.glm.design import Design
from steelyard.studies.glm.inference import Pooled, floored_inverse
from steelyard.studies.glm.margins import Margins
from steelyard.studies.glm.query import Answer, Query
from steelyard.studies.release import Sum
from steelyard.studies.summing import magnitudes

_FIRST_DOUBT, _DRIFT = 0.3, 0.12
"""How far the information may be from the first guess, and move in a step, over its scale."""
_USUAL_WEIGHT = 0.7
_RARE = 3
"""A category is scaled as if it had at least one row in this many times the terms."""
_LEAST_CORRELATION_ROOT = 0.03
_LEAST_SPREAD = 0.02
"""Of a scaled number, for its basis."""
_LONGEST_STEP = 1.0
"""In the root mean square change of the linear predictor."""
_FIRST_REACH, _REACH_MARGIN = 3, 1.25
_FEWEST_SHAPES, _SHAPE_LENGTH = 2, 1.2


@dataclass(frozen=True, eq=False)
class Start:
    """What the margins say, with the columns taken to be independent."""

    margins: Margins
    moments: Float64
    """Of the scaled terms."""
    basis: Float64
    """It whitens those, term by term."""
    least_variances: Float64
    """By axis of that basis. Stretching a rare category would only lower its rows' weights."""
    late_variance: float
    """Of the noise in the late steps' mean, at a radius of 1."""

    @classmethod
    def of(cls, design: Design, margins: Margins, late_variance: float) -> Self:
        moments = design.products(margins.factor_moments(design))
        evened = design.products(margins.factor_moments(design, 1 / (_RARE * len(design))))
        least = {
            name: min(
                0.5,
                max(own.variance / 2 - own.stderr, _LEAST_SPREAD**2) / (own.variance + own.stderr),
            )
            for name, own in margins.numbers.items()
        }
        floors = [math.prod(least.get(name, 0.7) for name in term) for term in design.terms]
        basis = np.linalg.inv(np.linalg.cholesky(evened)).T
        return cls(margins, moments, basis, np.array(floors), late_variance)


@dataclass(frozen=True, eq=False)
class Fit:
    """All that is known after some steps."""

    start: Start
    outcome: Outcome
    coefficients: Float64
    basis: Float64
    shapes: Float64
    information: Float64
    """Of the scaled terms and the shapes, from the early steps."""
    doubt: float = _FIRST_DOUBT
    """The error in an entry of that, over its scale."""
    widest: float = 1
    """It holds the bounds in at first, or far rows would throw the steps off."""
    late: tuple[Answer, ...] = ()

    @classmethod
    def first(cls, family: FamilyName, start: Start, label_range: tuple[float, float]) -> Self:
        outcome, intercept = _first_outcome(family, start.margins, label_range)
        terms, shapes = len(start.basis), np.empty((baseline.PIECES, 0))
        moments = start.moments
        if family == "hazards":
            budget = Budget(outcome, terms, start.margins.units, start.late_variance)
            count = min(int(_FEWEST_SHAPES * budget.widening), baseline.MOST_SHAPES)
            shares = baseline.event_shares(start.margins.events)
            shapes = baseline.shapes(shares, count)
            shapes = _as_sent(shapes * _SHAPE_LENGTH / np.linalg.norm(shapes, axis=1).max())
            moments = np.pad(moments, (0, count))
            moments[terms:, terms:] = (shapes.T * np.diff(shares)) @ shapes
        coefficients = np.append(intercept, np.zeros(len(moments) - 1))
        information = _USUAL_WEIGHT * start.margins.units * outcome.variance * moments
        return cls(start, outcome, coefficients, start.basis, shapes, information)

    @property
    def query(self) -> Query:
        """Just as the silos get it."""
        budget = self._budget
        return Query(
            _as_sent(self.coefficients),
            _as_sent(self.basis),
            self.shapes,
            budget.bounds(self.widest),
            budget.late_shares if math.isinf(self.widest) else EARLY_SHARES,
            self.outcome.reach,
            budget.slack(self.widest),
        )

    @property
    def pooled(self) -> Pooled:
        """There must have been a late step."""
        basis = self.late[0].query.whole_basis
        earlier = basis.T @ self.information @ basis
        doubt = math.hypot(self.doubt, _DRIFT) * self._scale
        return Pooled.of(self.late, earlier, doubt**2, self.outcome.family != "linear")

    def after_early(self, answer: Answer, is_last: bool) -> Self:
        basis = answer.query.whole_basis
        earlier, doubt = basis.T @ self.information @ basis, math.hypot(self.doubt, _DRIFT)
        noise = answer.variances.information / self._scale**2
        gain = doubt**2 / (doubt**2 + noise)
        information = earlier + gain * (answer.information - earlier)
        doubt = math.sqrt(gain * noise)
        inverse = floored_inverse(information, doubt * self._scale * math.sqrt(2 * len(basis)))
        # James and Stein's factor: a score that is mostly noise is mostly not followed.
        signal = 1 - len(basis) * answer.variances.score / float(answer.score @ answer.score)
        step = self._within_reach(max(signal, 0.2) * inverse @ answer.score, information)
        back = np.linalg.inv(basis)
        moved = replace(
            self,
            coefficients=answer.query.coefficients + basis @ step,
            information=back.T @ information @ back,
            doubt=doubt,
            widest=math.inf if is_last else 3 * self.widest,
        )
        return moved._rescaled()._whitened()

    def after_late(self, answer: Answer) -> Self:
        fit = replace(self, late=(*self.late, answer))
        pooled, now = fit.pooled, answer.query.coefficients
        step = np.asarray(np.linalg.solve(pooled.basis, pooled.coefficients - now), np.float64)
        step = self._within_reach(step, pooled.information)
        return replace(fit, coefficients=now + pooled.basis @ step)

    def after_far_rows(self, released: Sum) -> Self:
        are_there = released.values[0] > max(2.5 * math.sqrt(released.variance), 0.5)
        return replace(self, outcome=self.outcome._replace(has_far_rows=bool(are_there)))

    def after_residuals(self, released: Sum) -> Self:
        """From a histogram of their squares."""
        counts = magnitudes.clear_of_noise(released.values, math.sqrt(released.variance))
        (cells,) = counts[magnitudes.ZERO :].nonzero()
        if not len(cells):
            return self
        squares = magnitudes.EDGES[magnitudes.ZERO + 1 + cells]
        outcome = self.outcome._replace(reach=_REACH_MARGIN * math.sqrt(squares[-1]))
        if outcome.family == "linear":
            mean = np.average(squares, weights=counts[magnitudes.ZERO + cells]) / math.sqrt(2)
            outcome = outcome._replace(dispersion=float(mean))
        else:
            outcome = outcome._replace(reach=max(outcome.reach, 2))  # a rare count may well be 2
        return replace(self, outcome=outcome)

    @property
    def _budget(self) -> Budget:
        size = len(self.basis) + _SHAPE_LENGTH**2 * bool(self.shapes.size)
        return Budget(self.outcome, size, self.start.margins.units, self.start.late_variance)

    @property
    def _scale(self) -> float:
        """About the information on each axis of the basis."""
        return _USUAL_WEIGHT * self.start.margins.units * self.outcome.variance

    def _within_reach(self, step: Float64, information: Float64) -> Float64:
        if self.outcome.family == "linear":
            return step
        change = max(step @ information @ step / self._scale, step @ step / 9)
        return step / max(1, math.sqrt(change) / _LONGEST_STEP)

    def _rescaled(self) -> Self:
        """A count's mean is known better from the fit than from margins on a wide range."""
        if self.outcome.family != "poisson":
            return self
        mean = self.start.moments[0] @ self.coefficients
        spread = self.coefficients @ self.start.moments @ self.coefficients - mean**2
        variance = math.exp(min(max(mean + min(spread, 1) / 2, -20), 40))
        information = self.information * variance / self.outcome.variance
        outcome = self.outcome._replace(variance=variance)
        return replace(self, outcome=outcome, information=information)

    def _whitened(self) -> Self:
        first, terms = self.start.basis, len(self.basis)
        moments = first.T @ self.information[:terms, :terms] @ first
        moments /= max(moments[0, 0], self._scale / 4)
        floors = self.start.least_variances / self._budget.widening
        spreads = np.sqrt(np.maximum(np.diag(moments), floors))
        correlations = moments / np.outer(spreads, spreads)
        np.fill_diagonal(correlations, 1)
        roots, axes = np.linalg.eigh(correlations)
        least = max(_LEAST_CORRELATION_ROOT, self.doubt * math.sqrt(terms))
        whitening = axes / np.sqrt(np.maximum(roots, min(least, 1))) @ axes.T
        return replace(self, basis=first / spreads @ whitening)


def _first_outcome(
    family: FamilyName, margins: Margins, label_range: tuple[float, float]
) -> tuple[Outcome, float]:
    """And the intercept of a model with no other term."""
    own, (low, high) = margins.outcome, label_range
    share, variance = (own.mean + 1) / 2, own.variance + own.stderr
    if family == "linear":
        return Outcome(family, 1, variance, _FIRST_REACH * math.sqrt(variance)), own.mean
    if family == "logistic":
        return Outcome(family, share * (1 - share)), math.log(share / (1 - share))
    if family == "poisson":
        mean = max(low + share * (high - low), own.stderr)
        spread = min((high - low) / 2 * math.sqrt(variance), 1 + mean) / math.sqrt(1 + mean)
        return Outcome(family, mean, 1, max(_FIRST_REACH * spread, 2)), math.log(mean)
    events = min(max(float(margins.events.sum()), 2 * margins.stderr) / margins.units, 1)
    return Outcome(family, events), math.log(events / share)


def _as_sent(values: Float64) -> Float64:
    return values.astype(np.float32).astype(np.float64)
