"""A regression's private scores, from the moments of its labels and of its errors."""

import math

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.core.units import Unit
from steelyard.core.vectors import Dense, Part
from steelyard.studies.results.intervals import Interval, Z
from steelyard.studies.results.measured import Measured
from steelyard.studies.scoring.findings import Scores
from steelyard.studies.scoring.scorecard import Scorecard, Verdicts

_WEIGHTS = np.sqrt([0.08, 0.08, 0.08, 0.3, 0.36, 0.06, 0.06, 0.06])
"""Of 1, the label above and below its centre, its square, the squared error, and their products."""
_CLEAR = 3


class QuantityCard(Scorecard):
    """Its inputs are the label's centre, and where the label and the error are cut off."""

    def __init__(self, unit: Unit, sharpness: float) -> None:
        super().__init__(unit, sharpness)
        # Cutting off biases a heavy tail, so there is less of it as the noise falls.
        self._deviations = min(max(sharpness ** (1 / 3) / 2, 3), 15)
        self._own_length, self.first_inputs = len(_WEIGHTS), np.array([0, 6.0, 6.0])

    def errors(self, rows: float, sigma: float) -> dict[str, float]:
        noise = 2.5 * self._deviations**2 * sigma / (self._room * rows)
        return {"R², if it is near 0.5": Z * math.hypot(noise / 2, 0.7 / rows**0.5)}

    def _parts(self, start: int, inputs: Float64, rows: Verdicts) -> tuple[list[Part], Float64]:
        centre, label_bound, error_bound = inputs.tolist()
        label = np.clip((rows.outcome - centre) / label_bound, -1, 1)
        spread, error = label**2, np.minimum(((rows.output - rows.outcome) / error_bound) ** 2, 1)
        firsts = np.ones(len(label)), np.maximum(label, 0), np.maximum(-label, 0), spread, error
        values = np.column_stack([*firsts, spread**2, error**2, spread * error])
        span = slice(start, start + self._own_length)
        return [Dense(span, values * _WEIGHTS * self._room)], error

    def _refined(self, inputs: Float64, sums: Float64, variance: float) -> Float64:
        if (means := _means(sums, variance)) is None:
            return inputs
        mean, squares = means[1] - means[2], means[3:5]
        surely = np.maximum(squares.value - [mean.value**2, 0], 0) + squares.stderr
        bounds = inputs[1:] * self._deviations * np.sqrt(surely)
        return np.asarray(
            np.clip(np.r_[inputs[0] + inputs[1] * mean.value, bounds], [-1e9, 1e-6, 1e-6], 1e9)
        )

    def _scores(self, inputs: Float64, sums: Float64, variance: float, effect: float) -> Scores:
        scores = {"r_squared": Interval(), "rmse": Interval()}
        if (means := _means(sums, variance)) is None:
            return Scores(scores=scores)
        rows, mean, error = sums[0] / _WEIGHTS[0] / effect, means[1] - means[2], means[4]
        spread, (_, label_bound, error_bound) = means[3] - mean * mean, inputs.tolist()
        of_spread, of_error, of_both = _fourth_moments(means, spread, error)
        squared = error.interval(0, 1, sampling=(of_error - float(error.value) ** 2) / rows)
        scores["rmse"] = Interval.of(*np.sqrt(squared.numbers).tolist()).scaled(error_bound)
        if spread.value > _CLEAR * spread.stderr:
            ratio, gain = float(error.value / spread.value), (error_bound / label_bound) ** 2
            varying = (of_error - 2 * ratio * of_both + ratio**2 * of_spread) / spread.value**2
            left = (error / spread * gain).interval(
                0, math.inf, 1, sampling=varying * gain**2 / rows
            )
            value, low, high = left.numbers
            scores["r_squared"] = Interval.of(1 - value, 1 - high, 1 - low)
        guess = {"r_squared": 0.0, "rmse": label_bound * math.sqrt(max(0, float(spread.value)))}
        return Scores(scores=scores, guess=guess)


def in_label_units(scores: Scores, deviation: float) -> Scores:
    """Models are trained, and scored, on a label that is divided by this."""
    if "rmse" not in scores.scores:
        return scores
    guess = {
        name: value * deviation if name == "rmse" else value for name, value in scores.guess.items()
    }
    rmse = scores.scores["rmse"].scaled(deviation)
    return Scores(scores=scores.scores | {"rmse": rmse}, guess=guess)


def _means(sums: Float64, variance: float) -> Measured | None:
    (found,) = Measured.independent((sums / _WEIGHTS, variance / _WEIGHTS**2))
    return found / found[0] if found[0].value > _CLEAR * found[0].stderr else None


def _fourth_moments(means: Measured, spread: Measured, error: Measured) -> list[float]:
    """As measured where they stand clear of the noise, and else as for normal values."""
    a, b, measured = max(float(spread.value), 0), max(float(error.value), 0), means[5:]
    usual = np.array([3 * a * a, 3 * b * b, a * b * (1 + 2 * min(1, b / max(a, 1e-12)))])
    trust = usual**2 / (usual**2 + 4 * measured.variance + 1e-300)
    return list((usual + trust * (measured.value - usual)).tolist())
