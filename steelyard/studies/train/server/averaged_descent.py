"""The server's step for an additive model: momentum, and the mean of the second half's models.

The model's features are scaled for gradient steps to learn broad shapes first. So how far they may
travel in all sets how smooth it is, and that follows from the noise and the count of rows.
"""

import math
from collections.abc import Mapping

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Floats
from steelyard.studies.train.defaults import residual_bound

_MOMENTUM = 0.75
_TRAVEL = 0.14
"""The sum of all steps' rates, with momentum, times the error in the run's mean gradient."""
_SAMPLING = 0.04
"""That error where there is no noise, times the root of the count of rows."""
_MOST_RATE = 3.5
_REGRESSION = 0.7
_SWINGING, _BRAKE = -0.5, 0.7
"""At this cosine between successive updates the rate is too high, and is cut by this factor."""


class AveragedDescent:
    def __init__(self, topology: Topology, model: Float32) -> None:
        federation, task = topology.federation, topology.federation.training_task
        self._rounds, self._radius = federation.rounds, federation.training.clip
        self._sampling = _SAMPLING / math.sqrt(topology.slots)
        regresses = task and task.objective == "regression"
        self._gain = _REGRESSION if regresses else 1
        self.model = self.result = model
        self.rate = _MOST_RATE * (residual_bound(federation) / 3 if regresses else 1) / self._radius
        self._most_rate, self._steps = self.rate, 0
        self._velocity = self._last = np.zeros_like(model)

    def apply(self, update: Floats, sigma: float) -> None:
        update = update.astype(np.float32)
        error = math.hypot(sigma / self._radius / math.sqrt(self._rounds), self._sampling)
        wanted = self._gain * _TRAVEL / error * (1 - _MOMENTUM) / self._rounds / self._radius
        if update @ self._last < _SWINGING * np.linalg.norm(update) * np.linalg.norm(self._last):
            self._most_rate = _BRAKE * self.rate
        self.rate, self._last, self._steps = min(wanted, self._most_rate), update, self._steps + 1
        self._velocity = _MOMENTUM * self._velocity + update
        self.model = self.model + self.rate * self._velocity
        averaged = max(1, self._steps - self._rounds // 2)
        self.result = self.result + (self.model - self.result) / averaged

    def state(self) -> dict[str, Floats]:
        return {
            "model": self.model,
            "average": self.result,
            "velocity": self._velocity,
            "last_update": self._last,
            "server": np.array([self.rate, self._most_rate, self._steps]),
        }

    def restore(self, state: Mapping[str, Floats]) -> None:
        vectors = (state[key] for key in ("model", "average", "velocity", "last_update"))
        self.model, self.result, self._velocity, self._last = (
            v.astype(np.float32) for v in vectors
        )
        self.rate, self._most_rate, steps = state["server"].tolist()
        self._steps = int(steps)
