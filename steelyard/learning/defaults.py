"""Learning rates from public values alone: the noise, the rounds and the model's size.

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

TOLERANCE = {"classification": 0.6, "regression": 0.15}
STRIDE = {"classification": 2.5, "regression": 0.5}
RECORD_STRIDE = {"classification": 1.5, "regression": 0.5}
LOCAL_SHARE = 0.6
PLAIN_LOCAL_RATE = 0.5
MOMENTUM = 0.8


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


def objective(federation: Federation) -> str:
    return federation.task.objective if federation.task else "classification"


def noise_limit(federation: Federation, parameters: int, sigma: float) -> float:
    """The largest server rate at which a whole run's noise leaves the model's outputs usable.

    A run leaves rate * sigma * sqrt(rounds) in each weight, and an output sums over a layer's
    width, for which sqrt(parameters) stands in.
    """
    left = sigma * federation.training.rounds**0.5 * parameters**0.25
    return TOLERANCE[objective(federation)] / left if left else math.inf


def first_rate(federation: Federation) -> float:
    """The server rate to start from where noise sets no limit."""
    if federation.privacy.unit == "record":
        constant = federation.privacy.schedule == "constant"
        # Gradients are about 1 long, unless a smaller radius cuts them.
        length = min(1, federation.training.clip) if constant else 1
        return RECORD_STRIDE[objective(federation)] / length
    if Clipping.of(federation).fill:
        return STRIDE[objective(federation)] / federation.training.clip
    return 1.0


def greatest_momentum(federation: Federation) -> float:
    """Single gradient steps need momentum to get anywhere. Several local steps do not."""
    if federation.privacy.unit == "silo":
        return 0.0
    return MOMENTUM


def local_rate(federation: Federation, parameters: int, sigma: float) -> float:
    """Where a silo's own rate starts. `sigma` is the noise in the global mean at radius 1."""
    if not Clipping.of(federation).fill:
        return PLAIN_LOCAL_RATE
    # Only the direction is sent. When noise keeps the server's steps short, so should the silos'
    # be: the further they go, the less they agree.
    stride = min(STRIDE[objective(federation)], noise_limit(federation, parameters, sigma))
    return LOCAL_SHARE * stride


@lru_cache(maxsize=4)
def expected_sigma(federation: Federation) -> float:
    """The noise in each coordinate of a round's global mean, at radius 1."""
    return math.sqrt(mean_variance(forecast(Topology(federation))))
