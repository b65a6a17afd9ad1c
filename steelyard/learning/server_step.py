"""Moving the global model by a released update. It sees released values only."""

from collections.abc import Mapping

import numpy as np

from steelyard.arrays import Float32, Floats
from steelyard.federation.topology import Topology
from steelyard.learning import defaults
from steelyard.learning.denoising import denoise_head, head_components

_MOST_GROWTH = 8
_MOST_SHRINKAGE = 1e-4


class ServerStep:
    """`model <- (1 - decay) model + rate * (update + momentum * earlier updates)`.

    Unless the file fixes the rate, it grows while successive updates point the same way, falls when
    they turn back, and never passes the limit that the noise sets.
    """

    def __init__(self, topology: Topology, model: Float32) -> None:
        self.model = model
        """What the silos train from next. It is replaced, never changed in place."""
        self._federation = federation = topology.federation
        self._fixed = defaults.fixed_rates(federation)
        self.rate = self._fixed.rate if self._fixed else defaults.first_rate(federation)
        """The rate of the latest step."""
        self._noise_variance = 0.0
        self._memory: dict[str, Float32] = {}

    @property
    def result(self) -> Float32:
        """The model to evaluate and hand to the user."""
        components = head_components(self._federation)
        if components and self._noise_variance:
            return denoise_head(self.model, components, self._noise_variance**0.5)
        return self.model

    def apply(self, update: Floats, sigma: float) -> None:
        """`sigma` is the known noise in each coordinate of `update`, which must not change later."""
        update = update.astype(np.float32, copy=False)
        if self._fixed:
            step = np.multiply(self._with_momentum(update, self._fixed.momentum), self.rate)
            if self._fixed.decay:
                step -= self._fixed.decay * self.model
        else:
            step = self._tuned_step(update, sigma)
        step += self.model
        self.model = step

    def state(self) -> dict[str, Floats]:
        numbers = np.array([self.rate, self._noise_variance])
        return {"model": self.model, "server": numbers, **self._memory}

    def restore(self, state: Mapping[str, Floats]) -> None:
        self.model = state["model"].astype(np.float32, copy=False)
        self.rate, self._noise_variance = state["server"].tolist()
        kept = state.keys() & {"last_update", "velocity"}
        self._memory = {key: state[key].astype(np.float32, copy=False) for key in kept}

    def _tuned_step(self, update: Float32, sigma: float) -> Float32:
        first = defaults.first_rate(self._federation)
        limit = defaults.noise_limit(self._federation, len(update), sigma)
        last = self._memory.get("last_update")
        self._memory["last_update"] = update
        rate = self.rate * 2 ** (0 if last is None else _cosine(update, last))
        self.rate = min(max(rate, first * _MOST_SHRINKAGE), first * _MOST_GROWTH, limit)
        # Momentum takes up the room that is left between the rate and the limit.
        momentum = min(defaults.greatest_momentum(self._federation), 1 - self.rate / limit)
        self._noise_variance += (self.rate * sigma) ** 2
        return np.multiply(self._with_momentum(update, momentum), self.rate)

    def _with_momentum(self, update: Float32, momentum: float) -> Float32:
        velocity = self._memory.pop("velocity", None)
        if not momentum:
            return update
        self._memory["velocity"] = update if velocity is None else update + momentum * velocity
        return self._memory["velocity"]


def _cosine(one: Float32, other: Float32) -> float:
    lengths = float(np.linalg.norm(one)) * float(np.linalg.norm(other))
    return float(one @ other) / lengths if lengths else 0.0
