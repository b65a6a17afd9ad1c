"""Learning rates from public values alone: the noise, the rounds and the kind and size of model.

The constants suit features of about unit variance, which the built-in tasks provide.
`experiments/allocation/defaults.py` measures them.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64
from steelyard.planning.forecast import forecast, mean_variance

_BIAS_RANK = 2


@dataclass(frozen=True)
class Widths:
    """Of a task whose rows Steelyard reads itself."""

    inputs: int
    """Those of about unit size in one row, so a column's categories count as one."""
    outputs: int


@dataclass(frozen=True)
class _Scales:
    """The sizes that are natural to one kind of model."""

    stride: float
    """The length of the server's first step, where noise sets no limit."""
    record_rate: float
    """The server's first rate under `unit: record`, where an update is a gradient."""
    tolerance: float
    """The noise that a whole run may leave in an output."""
    local_rate: float
    """The most that a silo's own rate may be."""


_SCALES = {
    ("classification", "linear"): _Scales(stride=4, record_rate=2, tolerance=1.15, local_rate=3),
    ("classification", "deep"): _Scales(stride=2.5, record_rate=2, tolerance=1.2, local_rate=1),
    ("regression", "linear"): _Scales(stride=0.5, record_rate=0.4, tolerance=0.35, local_rate=0.3),
    ("regression", "deep"): _Scales(stride=0.5, record_rate=0.4, tolerance=0.5, local_rate=0.3),
}
# Calibrated gradients are shorter than clipped ones, and want other rates.
_CALIBRATED = {
    ("classification", "linear"): {"record_rate": 2, "tolerance": 0.52},
    ("classification", "deep"): {"record_rate": 2, "tolerance": 0.75},
    ("regression", "linear"): {"record_rate": 0.7, "tolerance": 0.25},
    ("regression", "deep"): {"record_rate": 0.7, "tolerance": 0.5},
}
_RESIDUAL_PACE = 0.06
_SETTLING_STRIDES = 2.5
_COOLING = 0.5
_LOCAL_PACE = 0.035
_UNFILLED_LOCAL_RATE = 0.5
_RECORD_MOMENTUM = 0.7
_WHITENED_TOLERANCE = 0.65
_TILT, _STEEPEST_TILT = 1.5, 0.5


@dataclass(frozen=True)
class FixedRates:
    """The server step that the federation file spells out."""

    rate: float
    decay: float
    momentum: float


def fixed_rates(federation: Federation) -> FixedRates | None:
    training, channel = federation.training, federation.privacy.channel
    if channel and channel.beta:
        return FixedRates(channel.beta, channel.beta, 0)
    if training.server_rate:
        return FixedRates(training.server_rate, training.server_decay, training.server_momentum)
    return None


@lru_cache(maxsize=4)
def expected_sigma(federation: Federation) -> float:
    """The noise in each coordinate of a round's global mean, at radius 1."""
    return math.sqrt(mean_variance(forecast(Topology(federation))))


def residual_bound(federation: Federation) -> float:
    """The residual that fills the radius in a calibrated regression, in the label's deviations.

    Larger ones are cut, which biases a skewed label. So the bound grows as the noise falls.
    """
    noise = expected_sigma(federation) / math.sqrt(federation.rounds)
    return min(max(_RESIDUAL_PACE / math.sqrt(noise), 1), 10)


class Defaults:
    def __init__(
        self, federation: Federation, parameters: int, sigma: float, widths: Widths | None = None
    ) -> None:
        """`sigma` is the noise to expect, as `expected_sigma` gives it."""
        self._federation, self._sigma = federation, sigma
        self._rounds = federation.rounds
        self._fills = federation.clipping.fill
        task = federation.training_task
        objective = task.objective if task else "classification"
        linear = task is not None and task.model == "linear"
        kind = objective, "linear" if linear else "deep"
        self._scales = _SCALES[kind]
        self.calibrates = federation.calibrates
        if self.calibrates:
            self._scales = replace(self._scales, **_CALIBRATED[kind])
        if self.calibrates and widths and widths.outputs > 2:
            # Logits lie further apart among more classes, and so bear more noise.
            tolerance = self._scales.tolerance * (widths.outputs / 2) ** (1 / 3)
            self._scales = replace(self._scales, tolerance=tolerance)
        self._regresses = objective == "regression"
        self.components = task.components if task and linear and not task.functions else None
        """How many principal components the model reads, if it is the built-in linear head."""
        # How many weights feed one output. Where only their total is known, this is a guess.
        if self.components:
            self._width = self.components + 1.0
        elif linear and self.calibrates and widths:
            self._width = widths.inputs + 1.0
        elif linear:
            self._width = parameters / (4 if objective == "classification" else 1)
        else:
            self._width = parameters**0.5
        travel = self._tolerable_rate(sigma) * self._rounds
        self._reach = travel / (_SETTLING_STRIDES * self._scales.stride)
        self._tilt = min(_STEEPEST_TILT, _TILT / self._reach)
        if self.components and not (federation.unit.is_whole_silo or self._regresses):
            # Whitening moves noise to faint components, where later rounds undo less of it.
            tolerance = self._scales.tolerance * _WHITENED_TOLERANCE
            self._scales = replace(self._scales, tolerance=tolerance)
            self._reach *= _WHITENED_TOLERANCE
        self.settles = self._reach > 1
        """Whether noise lets the model get near its optimum, where rounds correct earlier noise."""

    @property
    def first_rate(self) -> float:
        """The server's rate in round 1, where noise sets no limit."""
        privacy, radius = self._federation.privacy, self._federation.training.clip
        if self.calibrates:
            bound = residual_bound(self._federation) if self._regresses else 1
            return self._scales.record_rate * bound / radius
        if not privacy.hides_whole_silos:
            # A row's gradient is about 1 long, unless a smaller radius cuts it for good.
            length = min(1, radius) if privacy.schedule == "constant" else 1
            return self._scales.record_rate / length
        return self._scales.stride / radius if self._fills else 1.0

    @property
    def greatest_momentum(self) -> float:
        """Single gradient steps need momentum to get far. Several local steps do not."""
        return 0.0 if self._federation.unit.is_whole_silo else _RECORD_MOMENTUM

    def paces(self, parameters: int) -> Float32 | float:
        """Each parameter's share of the rate, in a built-in head on whitened components.

        Whitening slows the first components, which a run that noise cuts short needs the most.
        """
        task = self._federation.training_task
        if not (task and task.components and task.model in ("linear", "mlp")):
            return 1.0
        if task.functions or self._federation.unit.is_whole_silo:
            return 1.0
        by_rank = component_ranks(task.components) ** -self._tilt
        by_rank /= by_rank.mean()
        units = task.hidden[0] if task.model == "mlp" else parameters // len(by_rank)
        first_layer = np.append(np.tile(by_rank[:-1], units), np.repeat(by_rank[-1], units))
        paces = np.ones(parameters, np.float32)
        paces[: len(first_layer)] = first_layer
        return paces

    @property
    def longest_average(self) -> float:
        """In rounds. A calibrated model is still growing surer late in a run."""
        return 1 + self._rounds / (16 if self.calibrates else 4)

    @property
    def local_rate(self) -> float:
        """Where a silo's own rate starts."""
        if not self._fills:
            return min(self._scales.local_rate, _UNFILLED_LOCAL_RATE)
        # Only the direction is sent, and the further silos go the less they agree on it. Strong
        # noise calls for their agreement, weak noise for the finer detail that going far finds.
        wanted = _LOCAL_PACE * math.sqrt(self._rounds) / self._sigma if self._sigma else math.inf
        return min(self._scales.local_rate, max(wanted, 1e-3))

    def rate_limit(self, sigma: float, steps_done: float) -> float:
        """The most that the server's rate may be, for an update whose own noise is `sigma`."""
        # Early updates agree the most, so they count for more.
        cooling = 1 + _COOLING * (1 - min(2, (2 * steps_done + 1) / self._rounds))
        # Silos that train for several steps undo part of the noise in a run that settles.
        undone = min(2, max(1, self._reach)) if self._federation.unit.is_whole_silo else 1
        return self._tolerable_rate(sigma) * cooling * undone

    def _tolerable_rate(self, sigma: float) -> float:
        """A run leaves rate * sigma * sqrt(rounds) in each weight, and an output sums many."""
        left = sigma * math.sqrt(self._rounds * self._width)
        return self._scales.tolerance / left if left else math.inf


def component_ranks(components: int) -> Float64:
    """Of each component, and then of the bias."""
    return np.append(np.arange(1.0, components + 1), _BIAS_RANK)
