"""The closed form for built-in heads, and the choice between the ways to find gradients."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from steelyard.core.clipping import Terms
from steelyard.core.units import _DISTANCE_SLACK, MOST_SEATS, SUM_MARGIN
from steelyard.data.records import EMPTY_SEAT
from steelyard.studies.train.model.parameters import read_parameters
from steelyard.studies.train.per_example import gradients
from steelyard.studies.train.per_example.gradients import ClosedForm, RowByRow, Vectorised
from steelyard.studies.train.task import Rows, Task, squared_error
from tests.studies.train import test_per_example as record
from tests.studies.train.rig import RecordLearner, padded
from tests.studies.train.test_per_example import (
    ROWS,
    SCHEDULES,
    WIDTH,
    Custom,
    federation_of,
    head,
    learner_of,
    rows_of,
    square,
    terms_for,
)


def stack(*hidden, outputs=3):
    torch.manual_seed(0)
    widths = [WIDTH, *hidden]
    layers = [(nn.Linear(i, o), nn.ReLU()) for i, o in zip(widths, hidden, strict=False)]
    return nn.Sequential(*sum(layers, ()), nn.Linear(widths[-1], outputs))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("hidden", [(), (70,), (9, 4)])
@pytest.mark.parametrize("loss", [nn.functional.cross_entropy, squared_error])
def test_the_closed_form_is_plain_autograd(loss, hidden, schedule, monkeypatch):
    module, rows = stack(*hidden, outputs=1 if loss is squared_error else 3), rows_of()
    if loss is squared_error:
        rows = Rows(rows.inputs, rows.targets.float())
    learner = RecordLearner(federation_of(schedule), Task(lambda: module, loss), module)
    assert isinstance(learner.prepare(rows), ClosedForm)
    payload = learner.payload(rows, ROWS, terms_for(module))
    monkeypatch.setattr(learner, "prepare", lambda _: RowByRow(module, loss))
    np.testing.assert_allclose(payload, learner.payload(rows, ROWS, terms_for(module)), atol=1e-6)


def hooked():
    module = head()
    module.register_forward_hook(lambda _layer, _inputs, output: 1.001 * output)
    return module


def reversed_by_a_hook():
    module = nn.Sequential(square(), nn.ReLU(), head())
    module[2].register_full_backward_hook(lambda _layer, slopes, _: (-slopes[0],))
    return module


@pytest.mark.parametrize(
    ("build", "way"),
    [
        (hooked, Vectorised),
        (lambda: nn.Linear(WIDTH, 3, bias=False), Vectorised),
        (lambda: nn.Sequential(square().requires_grad_(False), nn.ReLU(), head()), Vectorised),
        (lambda: nn.Sequential(*[square(), nn.ReLU()] * 2, head()), Vectorised),
        (lambda: Custom(lambda m, x: m.a(x + torch.randn_like(x)), a=head()), Vectorised),
        (reversed_by_a_hook, RowByRow),
    ],
)
def test_a_model_that_only_looks_like_a_head_gets_a_way_that_is_right_for_it(build, way):
    torch.manual_seed(0)
    assert isinstance(learner_of(build()).prepare(rows_of()), way)


@pytest.mark.parametrize("hidden", [(), (21,)])
@pytest.mark.parametrize("scale", [1, 1e10])
def test_no_row_changes_one_bit_of_anothers_gradient(hidden, scale):
    module, rows = stack(*hidden), rows_of(203)
    module[0].weight.detach().mul_(scale)
    way = learner_of(module).prepare(rows)

    def of_the_others():
        pieces = way(rows.inputs.clone(), rows.targets.clone()).pieces
        tensors = [t.reshape(len(t), -1) for piece in pieces for t in piece.factors]
        return torch.cat(tensors, dim=1)[torch.arange(203) != 5]

    before = of_the_others()
    for value in math.nan, math.inf, -3e38, 1e-44, 0:
        rows.inputs[5], rows.targets[5] = value, 2
        assert torch.equal(of_the_others(), before)


@pytest.mark.parametrize("way", [ClosedForm, Vectorised])
def test_a_batch_that_fails_by_chance_loses_no_row(way, monkeypatch):
    module, rows = stack() if way is ClosedForm else hooked(), rows_of()
    learner, call = learner_of(module), way.__call__
    failures = [True, False, True]
    expected = learner.payload(rows, ROWS, Terms(1))

    def flaky(*arguments):
        if failures and failures.pop(0):
            raise MemoryError
        return call(*arguments)

    monkeypatch.setattr(way, "__call__", flaky)
    np.testing.assert_allclose(learner.payload(rows, ROWS, Terms(1)), expected, atol=1e-7)
    assert not failures


class Accumulates(nn.Module):
    """Too little for the check on mixing to see, unless a row is huge."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, WIDTH))

    def forward(self, inputs):
        outputs = inputs + self.total
        self.total.add_(1e-8 * inputs[:1])
        return outputs


def test_a_layer_with_two_names_carries_nothing_from_row_to_row():
    layer, rows = Accumulates(), rows_of()
    learner = learner_of(nn.Sequential(layer, layer, stack()))
    before = learner.payload(rows, ROWS, Terms(0.01))
    rows.inputs[0] = 1e12
    assert 0 < np.linalg.norm(learner.payload(rows, ROWS, Terms(0.01)) - before) <= 2 / ROWS
    assert not layer.total.any()


def test_the_guards_against_rounding_hold_under_vmap_too(monkeypatch):
    monkeypatch.setattr(gradients, "as_head", lambda *_: None)
    record.test_the_charge_is_all_but_reached()
    record.test_a_reference_chosen_to_cancel_the_gradients_gains_nothing()
    for width in 21, 23:
        record.test_weights_whose_outputs_are_rounding_error_gain_nothing(width)


def test_the_margin_covers_the_worst_rounding_in_the_largest_batch():
    longest_term = (2 * _DISTANCE_SLACK) ** -0.5
    assert longest_term * MOST_SEATS**2 / 2**53 < 1 - SUM_MARGIN
    assert learner_of(head()).prepare(rows_of()).batch == MOST_SEATS


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_silos_that_share_a_model_get_their_own_payloads(schedule):
    module, federation, spoilt = stack(4), federation_of(schedule), rows_of()
    spoilt.targets[2] = 99
    silos, terms = (spoilt, rows_of(), rows_of(5)), terms_for(module)
    alone = [learner_of(module, federation).payload(rows, 20, terms) for rows in silos]
    shared, weights = learner_of(module, federation), read_parameters(module)
    contributions = [shared.on(padded(rows, 20)) for rows in silos]
    together = [federation.unit.bound(own, weights, terms, 20).body for own in contributions]
    np.testing.assert_array_equal(together, alone)


def test_the_built_in_heads_do_not_load_the_compiler():
    script = """
import sys, torch
from steelyard.studies.train.per_example.gradients import choose_gradients
from steelyard.studies.train.task import Rows
rows = Rows(torch.ones(3, 2), torch.zeros(3).long())
way = choose_gradients(torch.nn.Linear(2, 2), torch.nn.functional.cross_entropy, rows)
print(type(way).__name__, "torch._dynamo" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.split() == ["ClosedForm", "False"], printed.stderr


@pytest.mark.parametrize("count", [2, 12, 16, 33])
def test_what_an_empty_last_seat_holds_changes_no_bit_and_it_cannot_be_left_off(count):
    module, rows = nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, 23)), rows_of(count)
    # Equal, huge weights for every class leave only rounding error in the logits' differences.
    module[2].weight.detach().copy_(1e10 * torch.randn(64))
    learner, shorter = learner_of(module), Rows(rows.inputs[:-1], rows.targets[:-1])
    rows.targets[-1] = EMPTY_SEAT
    np.testing.assert_array_equal(*(learner.payload(r, count, Terms(1)) for r in (rows, shorter)))
    with pytest.raises(ValueError, match="one vector for each seat"):
        learner.unit.bound(learner.on(shorter), read_parameters(module), Terms(1), count)
