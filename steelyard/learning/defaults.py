"""Learning rates from public values alone: the noise, the rounds and the kind and size of model.

The constants suit features of about unit variance, which the built-in tasks provide.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.federation.topology import Topology
from steelyard.privacy.clipping import Clipping
from steelyard.privacy.forecast import forecast, mean_variance


@dataclass(frozen=True)
class Scales:
    """The sizes that are natural to one kind of model."""

    stride: float
    """The length of the server's first step, where noise sets no limit."""
    tolerance: float
    """The noise that a whole run may leave in an output."""
    local_rate: float
    """The most that a silo's own rate may be."""


# By objective, and by whether the model is the built-in linear head, which cannot be thrown off.
SCALES = {
    ("classification", "linear"): Scales(stride=4, tolerance=1.15, local_rate=3),
    ("classification", "deep"): Scales(stride=2.5, tolerance=1.2, local_rate=1),
    ("regression", "linear"): Scales(stride=0.5, tolerance=0.35, local_rate=0.3),
    ("regression", "deep"): Scales(stride=0.5, tolerance=0.5, local_rate=0.3),
}
COOLING = 0.5
LOCAL_PACE = 0.035
PLAIN_LOCAL_RATE = 0.5
RECORD_RATE = {"classification": 2.0, "regression": 0.4}
RECORD_MOMENTUM = 0.7
SETTLING_STRIDES = 2.5
BOOST = 0


@dataclass(frozen=True)
class FixedRates:
    """The server step that the federation file spells out."""

    rate: float
    decay: float
    momentum: float


def fixed_rates(federation: Federation) -> FixedRates | None:
    training, channel = federation.training, federation.privacy.channel
    if channel and channel.beta:
        if training.server_rate:
            raise InputError(
                "training.server_rate: `privacy.channel.beta` sets the server's rate too. Keep one."
            )
        return FixedRates(channel.beta, channel.beta, 0)
    if training.server_rate:
        return FixedRates(training.server_rate, training.server_decay, training.server_momentum)
    return None


class Defaults:
    """In every method, `sigma` is the noise in each coordinate of one round's global mean."""

    def __init__(self, federation: Federation, parameters: int) -> None:
        self._federation, self._rounds = federation, federation.training.rounds
        self._fills = Clipping.of(federation).fill
        task = federation.task
        self._objective = objective = task.objective if task else "classification"
        linear = task is not None and task.model == "linear"
        self._scales = SCALES[objective, "linear" if linear else "deep"]
        self.components = task.components if task and linear and not task.functions else None
        """How many principal components the model reads, if it is the built-in linear head."""
        # How many weights feed one output. Where only their total is public, this is a guess.
        if self.components:
            self._width = self.components + 1.0
        elif linear:
            self._width = parameters / (4 if objective == "classification" else 1)
        else:
            self._width = parameters**0.5

    @property
    def first_rate(self) -> float:
        """The server's rate in round 1, where noise sets no limit."""
        privacy, radius = self._federation.privacy, self._federation.training.clip
        if privacy.unit == "record":
            # A row's gradient is about 1 long, unless a smaller radius cuts it for good.
            length = min(1, radius) if privacy.schedule == "constant" else 1
            return RECORD_RATE[self._objective] / length
        return self._scales.stride / radius if self._fills else 1.0

    @property
    def greatest_momentum(self) -> float:
        """Single gradient steps need momentum to get far. Several local steps do not."""
        return RECORD_MOMENTUM if self._federation.privacy.unit == "record" else 0.0

    def rate_limit(self, sigma: float) -> float:
        """A run leaves rate * sigma * sqrt(rounds) in each weight, and an output sums over many."""
        left = sigma * math.sqrt(self._rounds * self._width)
        limit = self._scales.tolerance / left if left else math.inf
        reach = limit * self._rounds / self.first_rate
        return limit * min(2, max(1, reach * BOOST))

    def cooling(self, steps_done: float) -> float:
        """A factor on the limit that falls from above 1 to below: early updates agree the most."""
        return 1 + COOLING * (1 - (2 * steps_done + 1) / self._rounds)

    def longest_average(self, sigma: float) -> float:
        """Over how many rounds to average the model, once it has stopped making headway.

        A run that noise keeps short never settles: every round adds to its signal.
        """
        settles = self.rate_limit(sigma) * self._rounds > SETTLING_STRIDES * self.first_rate
        return 1 + self._rounds / 4 if settles else 1

    def local_rate(self, sigma: float) -> float:
        """Where a silo's own rate starts. Here `sigma` is taken at radius 1."""
        if not self._fills:
            return min(self._scales.local_rate, PLAIN_LOCAL_RATE)
        # Only the direction is sent, and the further silos go the less they agree on it. Strong
        # noise calls for their agreement, weak noise for the finer detail that going far finds.
        wanted = LOCAL_PACE * math.sqrt(self._rounds) / sigma if sigma else math.inf
        return min(self._scales.local_rate, max(wanted, 1e-3))


@lru_cache(maxsize=4)
def expected_sigma(federation: Federation) -> float:
    """The noise in each coordinate of a round's global mean, at radius 1."""
    return math.sqrt(mean_variance(forecast(Topology(federation))))
