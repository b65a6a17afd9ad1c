"""From the late steps to estimates whose errors cover sampling and every kind of noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.studies.glm.query import Answer, Parts

_CURVATURE = 0.15
"""A score's error from being taken away from the fit, over that distance's information."""
_MEAT_DOUBT = 0.4
"""How far a term's sandwich may be from a multiple of the model's own variance, as a share."""
_COHERENCE = 3
"""Such errors point one way, so averaging does not shrink them as it does noise."""
_PASSES = 3


class Errors(NamedTuple):
    """Each has an entry for each term."""

    sampling: Float64
    """A variance."""
    noise: Float64
    """A variance."""
    degrees: Float64
    """Of freedom, as the variances are themselves noisy."""
    support: Float64
    """The information that the term rests on, over the noise in that information."""


def floored_inverse(matrix: Float64, floor: float) -> Float64:
    roots, axes = np.linalg.eigh(matrix)
    return np.asarray(axes / np.maximum(roots, floor) @ axes.T)


def _seen_bends(answers: Sequence[Answer], gaps: Float64) -> Float64:
    """A far row can bend the score much more than is usual. The information then shows it."""
    last = answers[-1]
    changes = np.array(
        [(a.information - last.information) @ gap for a, gap in zip(answers, gaps, strict=True)]
    )
    noise = np.array([a.variances.information + last.variances.information for a in answers])
    explained = noise * np.vecdot(gaps, gaps) * (gaps.shape[1] + 3)
    return np.asarray(np.sqrt(np.maximum(np.vecdot(changes, changes) - explained, 0)) / 2)


@dataclass(frozen=True, eq=False)
class Pooled:
    """The mean of the steps' one-step estimates. Matrices are in the steps' basis."""

    basis: Float64
    coefficients: Float64
    information: Float64
    """With what the early steps said of it."""
    measured: Float64
    """The information, from the late steps alone."""
    inverse: Float64
    meat: Float64
    variances: Parts
    """Of the noise in the mean score, in `measured` and in `meat`."""
    doubt: float
    """The variance of an entry on the diagonal of `information`."""
    distance: float
    """Squared, from the mean of the steps' points to the estimate."""

    @classmethod
    def of(cls, answers: Sequence[Answer], earlier: Float64, doubt: float, is_curved: bool) -> Self:
        basis = answers[0].query.whole_basis
        points = np.linalg.solve(basis, np.array([a.query.coefficients for a in answers]).T).T
        noises = np.array([answer.variances for answer in answers])
        estimate, bends = points[-1], np.zeros(len(answers))
        information = answers[-1].information
        for _ in range(_PASSES):
            # A step far from the estimate says less, as the score is not quite linear.
            gaps = points - estimate
            bends = is_curved * _CURVATURE * np.abs(np.vecdot(gaps @ information, gaps))
            bends = np.maximum(bends, _seen_bends(answers, gaps))
            weights = 1 / (noises[:, 0] + _COHERENCE * bends**2)
            weights /= weights.sum()
            variances = Parts(*(weights**2 @ noises))
            measured = np.tensordot(weights, [a.information for a in answers], 1)
            gain = doubt / (doubt + variances.information)
            information = earlier + gain * (measured - earlier)
            floor = math.sqrt(gain * variances.information * len(basis) / 2)
            inverse = floored_inverse(information, floor)
            step = inverse @ (weights @ np.array([answer.score for answer in answers]))
            estimate = weights @ points + step
        return cls(
            basis,
            basis @ estimate,
            information,
            measured,
            inverse,
            np.tensordot(weights, [answer.meat for answer in answers], 1),
            variances._replace(score=variances.score + (weights @ bends) ** 2),
            gain * variances.information,
            float(step @ step),
        )

    def errors(self, contrasts: Float64) -> Errors:
        """Of each row of `contrasts` times the coefficients."""
        own = contrasts @ self.basis
        loadings = own @ self.inverse
        sizes, model = np.vecdot(loadings, loadings), np.vecdot(loadings, own)

        # The sandwich is noisy, so it leans on the model's variance times a dispersion.
        meat_noise = math.sqrt(self.variances.meat)
        total = max(float(np.trace(self.meat)), meat_noise * math.sqrt(len(self.meat)))
        dispersion = total / np.trace(np.linalg.inv(self.inverse))
        usual, doubts = dispersion * model, meat_noise * sizes
        gains = 1 / (1 + (doubts / (_MEAT_DOUBT * usual)) ** 2)
        sandwich = np.vecdot(loadings @ self.meat, loadings)
        sampling = np.maximum(usual + gains * (sandwich - usual), usual / 10)
        unsure = gains * doubts**2 + ((1 - gains) * usual * meat_noise / total) ** 2 * len(own.T)

        # Noise in the information tilts the step from the steps' mean point to the truth.
        noise = (self.variances.score + self.doubt / 2 * self.distance) * sizes
        support = np.vecdot(loadings @ self.measured, loadings) / sizes
        return Errors(
            sampling,
            noise,
            2 * (sampling + noise) ** 2 / unsure,
            support / math.sqrt(self.variances.information),
        )
