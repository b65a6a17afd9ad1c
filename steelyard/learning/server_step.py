"""Moving the global model by a released update."""

from collections.abc import Mapping

import numpy as np

from steelyard.arrays import Float32, Floats
from steelyard.federation.topology import Topology


class ServerStep:
    def __init__(self, topology: Topology, model: Float32) -> None:
        self.model = model
        """What the silos train from next. It is replaced, never changed in place."""

    @property
    def result(self) -> Float32:
        """The model to evaluate and hand to the user."""
        return self.model

    def apply(self, update: Floats, sigma: float) -> None:
        """`sigma` is the known noise in each coordinate of `update`."""
        self.model = (self.model + 0.1 * update).astype(np.float32, copy=False)

    def state(self) -> dict[str, Floats]:
        return {"model": self.model}

    def restore(self, state: Mapping[str, Floats]) -> None:
        self.model = state["model"].astype(np.float32, copy=False)
