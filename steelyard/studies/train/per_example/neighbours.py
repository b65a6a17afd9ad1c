"""Refusing a model or loss through which one row changes the others, by trying extreme rows.

Copies keep a row from leaving anything in the module. This looks for state that lies elsewhere,
as in a global. It finds the usual mistakes, and cannot prove a model right.
"""

import math

import numpy as np
import torch

from steelyard.core.arrays import Float32, Float64
from steelyard.core.errors import InputError
from steelyard.studies.train.per_example.contribution import PerExampleModel
from steelyard.studies.train.task import Rows

_ROWS = 8
_EXTREMES = 1e3, -1e3, 1e6, -1e6, 1e30, -1e30, 0, math.nan


def refuse_shared_state(model: PerExampleModel, rows: Rows, weights: Float32) -> None:
    """The first of some real rows turns extreme. The others' gradients must stay as they were."""
    held = rows.present.nonzero()[:, 0]
    if len(held) == 0:
        return
    seats = held[torch.arange(-(-_ROWS // model.unit.seats) * model.unit.seats) % len(held)]
    sample, rng = Rows(rows.inputs[seats], rows.targets[seats]), np.random.default_rng(0)
    # A layer that starts at zero would hide all that happens before it.
    weights = weights + rng.normal(0, 0.01, len(weights)).astype(np.float32)
    direction = rng.standard_normal(len(weights))
    before = _others(model, sample, weights, direction)
    for other in (
        sample,
        *(own for value in _EXTREMES for own in _with_first(sample, value)),
        sample,
    ):
        if not np.allclose(_others(model, other, weights, direction), before, 1e-5, 0, True):
            raise InputError(
                "task: the model or its loss lets one row change the gradients of others, so no "
                "row would be hidden at the printed epsilon. Have it keep nothing from one call to "
                "the next, in a global, another object or a frozen weight, and draw random numbers "
                "only from torch. Or set `privacy.unit: silo`."
            )


def _with_first(rows: Rows, value: float) -> list[Rows]:
    found = []
    for part in range(2):
        parts = [rows.inputs.clone(), rows.targets.clone()]
        if parts[part].is_floating_point():
            parts[part][0] = value
        elif abs(value) < 2**31:
            parts[part][0] = int(value)
        found.append(Rows(*parts))
    return found


@np.errstate(all="ignore")
def _others(model: PerExampleModel, rows: Rows, weights: Float32, direction: Float64) -> Float64:
    """A number for each row but the first, which changes if its gradient does."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        batches = list(model.on(rows, augments=False).batches(weights))
    found = [
        np.where(b.held, sum((part.dots(direction) for part in b.parts), 0.0), 0) for b in batches
    ]
    return np.concatenate(found)[1:]
