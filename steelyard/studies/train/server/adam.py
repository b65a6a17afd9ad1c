"""Adam as the server's step, for networks whose layers' gradients differ widely in size."""

from collections.abc import Mapping

import numpy as np

from steelyard.config import Federation
from steelyard.core.arrays import Float32, Floats

_FIRST, _SECOND = 0.8, 0.99
"""The share of each running moment that a round keeps."""
_RATE = 0.03


class Adam:
    def __init__(self, federation: Federation, model: Float32) -> None:
        self.model = model
        self.rate, self._steps = federation.training.server_rate or _RATE, 0
        self._mean = self._square = np.zeros_like(model)

    @property
    def result(self) -> Float32:
        return self.model

    def apply(self, update: Floats, sigma: float) -> None:
        update, self._steps = update.astype(np.float32), self._steps + 1
        self._mean = _FIRST * self._mean + (1 - _FIRST) * update
        self._square = _SECOND * self._square + (1 - _SECOND) * update**2
        mean = self._mean / (1 - _FIRST**self._steps)
        size = np.sqrt(self._square / (1 - _SECOND**self._steps))
        self.model = self.model + self.rate * mean / (size + 1e-12)

    def state(self) -> dict[str, Floats]:
        numbers = np.array([self._steps], np.float64)
        return {"model": self.model, "mean": self._mean, "square": self._square, "server": numbers}

    def restore(self, state: Mapping[str, Floats]) -> None:
        vectors = (state[key].astype(np.float32) for key in ("model", "mean", "square"))
        self.model, self._mean, self._square = vectors
        self._steps = int(state["server"][0])
