"""Principal components of wide features, from released first and second moments.

Only each row's direction is added up, as nothing public bounds its length. A histogram gives that.
"""

import math
from collections.abc import Sequence

import numpy as np

from steelyard.core.arrays import Flags, Float64
from steelyard.core.vectors import Batch, Dense, Outer, Sparse
from steelyard.data.features.learned import Learned
from steelyard.data.records import Examples
from steelyard.data.scaling import WHITENING, Transform
from steelyard.studies.release import Sum
from steelyard.studies.summing import magnitudes
from steelyard.studies.summing.steps import Step
from steelyard.studies.train.survey.stage import Stage

_LENGTH_WEIGHT = 0.3
_SECOND_COST = 5


class ComponentSurvey(Stage):
    def __init__(self, width: int, components: int) -> None:
        self._width, self._components = width, components
        radius, cells = math.hypot(1, _LENGTH_WEIGHT), magnitudes.CELLS
        self.steps = (
            Step(0, cells + width, radius),
            Step(width, cells + width**2, radius, _SECOND_COST),
        )
        self.size = width * (1 + components)
        # The noise in a matrix of second moments adds up along each of its rows.
        self.noise_factor = radius * max(1 / _LENGTH_WEIGHT, math.sqrt(2 * width / _SECOND_COST))
        self.sought = "principal components"

    def batch(self, step: int, inputs: Float64, rows: Examples, held: Flags) -> Batch:
        values = rows.inputs - inputs if step else rows.inputs.astype(np.float64)
        lengths = np.linalg.norm(values, axis=1)
        ways = values / np.maximum(lengths, 1e-30)[:, None]
        # Cubes put three cells in a doubling of the length.
        sizes = Sparse(slice(0, magnitudes.CELLS), magnitudes.cell_of(lengths**3), _LENGTH_WEIGHT)
        span = slice(magnitudes.CELLS, self.steps[step].length)
        moments = Outer(span, ways, ways) if step else Dense(span, ways)
        shares = np.sqrt(sizes.squares() + moments.squares()) / self.steps[step].radius
        return Batch([sizes, moments], held, shares, referenced=False)

    def inputs_after(self, sums: Sequence[Sum]) -> Float64:
        """The mean."""
        rows, length = _rows_and_length(sums[0])
        mean = sums[0].values[magnitudes.CELLS :] * length / max(rows, 1)
        return mean.astype(np.float32).astype(np.float64)

    def has_failed(self, first: Sum) -> bool:
        return not _rows_and_length(first)[0]

    def found(self, sums: Sequence[Sum]) -> Float64:
        rows, length = _rows_and_length(sums[1])
        moments = sums[1].values[magnitudes.CELLS :].reshape(self._width, -1) / max(rows, 1)
        sizes, axes = np.linalg.eigh((moments + moments.T) / 2)
        sizes, axes = sizes[::-1][: self._components], axes[:, ::-1][:, : self._components]
        # Noise alone gives eigenvalues up to `edge`, and lifts a true one, x, by edge^2 / 4x.
        edge = math.sqrt(2 * self._width * sums[1].variance) / max(rows, 1)
        true = (sizes + np.sqrt(np.maximum(sizes**2 - edge**2, 0))) / 2
        variances = length**2 * np.where(sizes > edge, true, min(1 / self._width, edge)) + 1e-30
        gains = variances**-WHITENING
        gains /= np.sqrt(np.mean(variances * gains**2))
        return np.asarray(np.r_[self.inputs_after(sums), (axes * gains).ravel()])

    def added_to(self, learned: Learned, found: Float64) -> Learned:
        mean, axes = found[: self._width], found[self._width :].reshape(self._width, -1)
        components = Transform(mean=mean.tolist(), gain=[1] * self._width, projection=axes.tolist())
        return learned.model_copy(update={"components": components})


def _rows_and_length(found: Sum) -> tuple[float, float]:
    """How many rows there are, and how long a usual one is."""
    sigma = math.sqrt(found.variance)
    counts = magnitudes.clear_of_noise(found.values[: magnitudes.CELLS], sigma)[
        magnitudes.ZERO + 1 :
    ]
    if not counts.any():
        return 0.0, 1.0
    cubes = np.log(magnitudes.EDGES[magnitudes.ZERO + 1 : -1] * math.sqrt(2))
    return float(counts.sum() / _LENGTH_WEIGHT), math.exp(np.average(cubes, weights=counts) / 3)
