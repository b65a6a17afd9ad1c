"""The mean and spread of features that were scaled by declared ranges alone.

Values seldom lie in the middle of their range. Gradient steps on such features swing about, and can
end worse than a constant guess.
"""

import math
from collections.abc import Sequence

import numpy as np

from steelyard.core.arrays import Flags, Float64
from steelyard.core.vectors import Batch, Dense
from steelyard.data.features.learned import Learned
from steelyard.data.records import Examples
from steelyard.data.scaling import Transform
from steelyard.data.tables.reader import TableReader
from steelyard.studies.release import Sum
from steelyard.studies.summing import magnitudes
from steelyard.studies.summing.steps import Step
from steelyard.studies.train.survey.stage import Stage

_EDGE = 2
"""The feature at either end of a range."""
_LEAST_VARIANCE = 0.01


class Centring(Stage):
    sought = None

    def __init__(self, reader: TableReader) -> None:
        columns = [own for own in reader.columns if own.kind != "text"]
        kinds = [own.kind == "number" for own in columns for _ in range(own.width)]
        self._is_number = np.array(kinds)
        self._scales, numbers = np.where(self._is_number, _EDGE, 1), sum(kinds)
        self.noise_factor = math.sqrt(1 + len(reader.columns) + numbers)
        self.steps = (Step(0, 1 + len(kinds) + numbers, self.noise_factor),)
        self.size = 2 * len(kinds)

    def batch(self, step: int, inputs: Float64, rows: Examples, held: Flags) -> Batch:
        values = np.clip(rows.inputs / self._scales, -1, 1)
        vectors = np.column_stack([np.ones(len(rows)), values, values[:, self._is_number] ** 2])
        part = Dense(slice(0, self.steps[0].length), vectors)
        return Batch([part], held, np.sqrt(part.squares()) / self.noise_factor, referenced=False)

    def inputs_after(self, sums: Sequence[Sum]) -> Float64:
        return np.empty(0)

    def has_failed(self, first: Sum) -> bool:
        return False

    def found(self, sums: Sequence[Sum]) -> Float64:
        """Features stay as they are where noise hides the count of rows."""
        (count,), totals, squares = np.split(sums[0].values, [1, 1 + len(self._scales)])
        sigma, gains = math.sqrt(sums[0].variance), np.ones(len(totals))
        if count <= max(magnitudes.ENOUGH / 2 * sigma, magnitudes.FEWEST_ROWS):
            return np.append(np.zeros(len(totals)), gains)
        means = np.clip(totals / count, -1, 1)
        variances = np.maximum(squares / count - means[self._is_number] ** 2, 0)
        # The variance may be this much larger, and too large a gain would upset the steps.
        variances += 2 * sigma / count + _LEAST_VARIANCE
        gains[self._is_number] = 1 / (_EDGE * np.sqrt(variances))
        return np.append(means * self._scales, gains)

    def added_to(self, learned: Learned, found: Float64) -> Learned:
        mean, gain = found.reshape(2, -1).tolist()
        return learned.model_copy(update={"components": Transform(mean=mean, gain=gain)})
