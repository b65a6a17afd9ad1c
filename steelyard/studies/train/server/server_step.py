"""Moving the global model by a released update. It sees released values only."""

from collections.abc import Mapping

import numpy as np

from steelyard.config import Federation
from steelyard.config.channel import Channel
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Floats
from steelyard.studies.train.defaults import Defaults, Widths, expected_sigma, fixed_rates
from steelyard.studies.train.server.denoising import denoise_head
from steelyard.studies.train.server.radius import CatchUp, signal_share

_MOST_GROWTH = 8
_MOST_SHRINKAGE = 1e-4
_HEADWAY = 0.25
"""The cosine between successive updates above which the model is still on its way."""
_SURE = 2  # standard deviations of the noise
_NUMBERS = "rate", "_steps", "_last_cosine", "_noise_variance", "_averaged"
_VECTORS = {"last_update", "velocity", "average"}


class ServerStep:
    """`model <- (1 - decay) model + rate * (update + momentum * earlier updates)`.

    Unless the file fixes the rate, it grows while successive updates point the same way, falls when
    they turn back, and never passes the limit that the noise sets.
    """

    def __init__(self, topology: Topology, model: Float32, widths: Widths | None = None) -> None:
        self.model = self._start = model
        """What the silos train from next. It is replaced, never changed in place."""
        federation = topology.federation
        self._defaults = Defaults(federation, len(model), expected_sigma(federation), widths)
        self._fixed = fixed_rates(federation)
        self.rate = self._fixed.rate if self._fixed else self._defaults.first_rate
        """The rate of the latest step."""
        self._paces = 1.0 if self._fixed else self._defaults.paces(len(model))
        self._catch_up = _catch_up_for(federation, len(model))
        self._steps = 0.0
        self._last_cosine = 0.0
        self._noise_variance = 0.0
        self._averaged = 1.0
        self._vectors: dict[str, Float32] = {}

    @property
    def result(self) -> Float32:
        """The model to evaluate and hand to the user."""
        components = self._defaults.components
        # A run that settles has corrected an unknown part of its noise.
        if components and self._noise_variance and not self._defaults.settles:
            # The filter takes the noise to be alike throughout.
            evened = (self.model - self._start) / self._paces
            moved = denoise_head(evened, components, self._noise_variance**0.5) * self._paces
            return self._start + moved
        return self._vectors.get("average", self.model)

    def apply(self, update: Floats, sigma: float) -> None:
        """`sigma` is the known noise in each coordinate of `update`, which is kept, not copied."""
        update = update.astype(np.float32, copy=False)
        if self._fixed:
            self._move(update, sigma, self._fixed.momentum, self._fixed.decay)
            return
        defaults, last = self._defaults, self._vectors.get("last_update")
        self._vectors["last_update"] = update
        cosine = 0.0 if last is None else _cosine(update, last)
        limit = defaults.rate_limit(sigma, self._steps)
        self._steps += 1
        least, most = defaults.first_rate * _MOST_SHRINKAGE, defaults.first_rate * _MOST_GROWTH
        # Growing again straight after a turn would keep the model swinging for ever.
        growth = min(cosine, 1 + self._last_cosine)
        self._last_cosine = cosine
        self.rate = min(max(self.rate * 2**growth, least), most, limit)
        self._noise_variance += (self.rate * sigma) ** 2
        before = self._vectors.pop("average", self.model)
        if defaults.calibrates:
            self._brake(update, sigma)
        # Momentum takes up the room that is left between the rate and its limit.
        self._move(update, sigma, min(defaults.greatest_momentum, 1 - self.rate / limit))

        # Near the optimum the model only circles it, and its recent average lies closer.
        circling = (defaults.settles or not sigma) and last is not None and cosine < _HEADWAY
        self._averaged = min(self._averaged + 1, defaults.longest_average) if circling else 1
        if self._averaged > 1:
            self._vectors["average"] = before + (self.model - before) / self._averaged

    def state(self) -> dict[str, Floats]:
        numbers = np.array([getattr(self, name) for name in _NUMBERS])
        own = {"model": self.model, "server": numbers, **self._vectors}
        return own | (self._catch_up.state() if self._catch_up else {})

    def restore(self, state: Mapping[str, Floats]) -> None:
        self.model = state["model"].astype(np.float32, copy=False)
        for name, number in zip(_NUMBERS, state["server"].tolist(), strict=True):
            setattr(self, name, number)
        kept = state.keys() & _VECTORS
        self._vectors = {key: state[key].astype(np.float32, copy=False) for key in kept}
        if self._catch_up:
            self._catch_up.restore(state)

    def _brake(self, update: Float32, sigma: float) -> None:
        """Drop the momentum once the model has surely passed its optimum.

        Past the optimum of a rare outcome's loss there is hardly any slope to turn it back.
        """
        velocity = self._vectors.get("velocity")
        if velocity is not None and update @ velocity < -_SURE * sigma * np.linalg.norm(velocity):
            del self._vectors["velocity"]

    def _move(self, update: Float32, sigma: float, momentum: float, decay: float = 0) -> None:
        velocity, released = self._vectors.pop("velocity", None), update
        if momentum:
            update = update if velocity is None else update + momentum * velocity
            self._vectors["velocity"] = update
        moved = update * (self.rate * self._paces)
        if self._catch_up:
            signal = signal_share(float(np.linalg.norm(released)), sigma, len(released))
            moved, variance = self._catch_up.lengthened(moved, self.rate * sigma, signal)
            self._noise_variance += 0 if self._fixed else variance
        moved += (1 - decay) * self.model if decay else self.model
        self.model = moved


def _catch_up_for(federation: Federation, parameters: int) -> CatchUp | None:
    """Only where the radius adapts. `beta` asks for the proposal's own step, which is left so."""
    clipping, channel = federation.clipping, federation.privacy.channel or Channel()
    if not (clipping.centred and clipping.share) or channel.radius == "fixed" or channel.beta:
        return None
    return CatchUp(expected_sigma(federation) * parameters**0.5, federation.training.server_decay)


def _cosine(one: Float32, other: Float32) -> float:
    lengths = float(np.linalg.norm(one)) * float(np.linalg.norm(other))
    return float(one @ other) / lengths if lengths else 0.0
