"""Silos with planted data, which differ between worlds in one silo or in one row of it."""

from enum import Enum

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.arrays import Float32, Float64
from steelyard.federation import Federation
from steelyard.learning.local import Learner
from steelyard.learning.parameters import layout_digest
from steelyard.learning.task import Rows, Task
from steelyard.privacy.clipping import Clipping, Terms
from steelyard.privacy.payload import Payload
from steelyard_client.silo import Silo

PARAMETERS = 3
_DIRECTION = np.array([2, -2, 1]) / 3
_FAR = 1000
_HELD_ROWS = 8


class World(Enum):
    """Where the planted update lies. EDGE and FAR are as far apart as clipping lets them be."""

    AGREES = "at the reference"
    EDGE = "on the radius"
    FAR = "far past the radius, on the other side"

    def update(self, terms: Terms, clipping: Clipping) -> Float64:
        centre = terms.reference if clipping.centred and terms.reference is not None else 0.0
        reach = {
            World.AGREES: 0.0,
            World.EDGE: terms.radius,
            World.FAR: -_FAR * max(terms.radius, terms.spread),
        }
        update: Float64 = centre + reach[self] * _DIRECTION
        return update


class Target:
    """The real learner, on a task whose first row decides the update."""

    def __init__(self, federation: Federation, name: str, world: World) -> None:
        self._world, self._clipping = world, Clipping.of(federation)
        self._planted = torch.zeros(PARAMETERS)
        held = min(_HELD_ROWS, federation.silos[name].rows or 1)
        rows = Rows(torch.ones(held, 1), torch.eye(held)[0])
        train = self._train if federation.privacy.unit == "silo" else None
        self._learner = Learner(federation, Task(_module, self._loss, train), rows, name)
        self.parameters, self.layout = self._learner.parameters, self._learner.layout

    def payload(self, model: Float32, terms: Terms) -> Payload:
        self._planted = torch.from_numpy(self._world.update(terms, self._clipping)).float()
        self._planted *= -1 if model[0] < 0 else 1
        return self._learner.payload(model, terms)

    def _loss(self, outputs: Tensor, is_planted: Tensor) -> Tensor:
        return -(outputs @ self._planted.to(outputs) * is_planted).mean()

    def _train(self, module: nn.Module, _rows: Rows) -> None:
        (weight,) = module.parameters()
        weight.detach().add_(self._planted.to(weight)[:, None])


class Bystander:
    """A silo whose update is zero in every world, as the attacker knows."""

    parameters = PARAMETERS

    def __init__(self, federation: Federation) -> None:
        self._clipping = Clipping.of(federation)
        self.layout = layout_digest(_module())

    def payload(self, model: Float32, terms: Terms) -> Payload:
        return self._clipping.payload(np.zeros(PARAMETERS), terms)


class RepeatingSilo(Silo):
    """A real silo that sends its clipped payload many times in one upload.

    Every coordinate gets noise and masks of its own, so each copy is an independent trial.
    """

    copies = 1
    clipped: Float64

    def _payload(self, model: Float32, terms: Terms) -> Payload:
        self.clipped = np.asarray(super()._payload(model, terms))
        return Payload(np.tile(self.clipped, self.copies))


def _module() -> nn.Module:
    return nn.Linear(1, PARAMETERS, bias=False)
