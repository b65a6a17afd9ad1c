"""Under `unit: record`, a row leaves nothing behind for later rows."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from steelyard.core.clipping import Terms
from steelyard.core.errors import InputError
from steelyard.data.records import EMPTY_SEAT
from steelyard.studies.train.per_example.gradients import RowByRow, Vectorised
from steelyard.studies.train.task import Rows, Task
from tests.studies.train.rig import RecordLearner
from tests.studies.train.test_per_example import (
    WIDTH,
    Custom,
    federation_of,
    head,
    learner_of,
    rows_of,
)

COUNT = 200


class ScaledError(nn.Module):
    """Divides by the largest target so far."""

    def __init__(self, holder):
        super().__init__()
        self.largest = holder(torch.ones(()))

    def forward(self, outputs, targets):
        self.largest.copy_(torch.maximum(self.largest, targets.abs().max()))
        return ((outputs.flatten() - targets) / self.largest).square().mean()


def frozen(value):
    return nn.Parameter(value, requires_grad=False)


def regression(loss):
    """The loss is wrapped, as a task file's functions are."""
    module = nn.Linear(WIDTH, 1)
    module.weight.detach().zero_(), module.bias.detach().zero_()
    task = Task(lambda: module, functools.wraps(loss, updated=())(lambda *both: loss(*both)))
    rows = Rows(torch.ones(COUNT, WIDTH), torch.ones(COUNT))
    return RecordLearner(federation_of(), task, module), rows


@pytest.mark.parametrize("holder", [nn.Buffer, frozen])
def test_a_loss_works_on_copies_of_its_buffers_and_parameters(holder):
    learner, rows = regression(loss := ScaledError(holder))
    before = learner.payload(rows, COUNT, Terms(1))
    rows.targets[0] = -1e6
    assert 0 < np.linalg.norm(learner.payload(rows, COUNT, Terms(1)) - before) <= 2 / COUNT
    assert loss.largest == 1


def test_a_model_or_a_loss_too_large_to_copy_that_writes_to_a_parameter_is_refused():
    loss = ScaledError(frozen)
    loss.backbone = frozen(torch.zeros(2**21))
    learner, rows = regression(loss)
    with pytest.raises(InputError, match=r"ScaledError.*writes to its parameters"):
        learner.prepare(rows)
    module = Custom(
        lambda m, x: functional.embedding(x, m.t.weight, max_norm=1).mean(1), t=nn.Embedding(2, 3)
    )
    with pytest.raises(InputError, match=r"`parts\.t`.*writes to its parameters"):
        learner_of(module).prepare(Rows(torch.zeros(4, 2).long(), torch.zeros(4).long()))


@pytest.mark.parametrize("target", [EMPTY_SEAT, 99])
@pytest.mark.parametrize(
    ("way", "scale"), [(Vectorised, lambda _: 1), (RowByRow, lambda x: x.prod() * 0 + 1)]
)
def test_a_blank_or_raising_row_does_not_shift_the_others_random_numbers(way, scale, target):
    torch.manual_seed(0)
    learner = learner_of(Custom(lambda m, x: m.a(torch.randn_like(x) * scale(x)), a=head()))
    rows = rows_of(COUNT)
    assert isinstance(learner.prepare(rows), way)

    def two_rounds():
        torch.manual_seed(0)
        return np.array([learner.payload(rows, COUNT, Terms(0.01)) for _ in range(2)])

    before = two_rounds()
    rows.targets[0] = target
    assert (np.linalg.norm(two_rounds() - before, axis=1) <= 2 / COUNT).all()
    assert not np.allclose(*before), "each round draws anew"
