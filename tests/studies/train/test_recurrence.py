"""Recurrent and large frozen layers run in batches, and give what a plain loop over rows gives."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrize import register_parametrization

from steelyard.core.clipping import Terms
from steelyard.studies.train.per_example.gradients import RowByRow, Vectorised, choose_gradients
from steelyard.studies.train.per_example.kernels import mappable_kernels
from steelyard.studies.train.per_example.state import run_apart
from steelyard.studies.train.task import Rows
from tests.studies.train.test_per_example import Custom, head, learner_of, row_updates, rows_of

COUNT, STEPS, FEATURES = 19, 5, 3

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def summary(*tensors):
    """Three logits for the one row, to which every value adds in its own way."""
    values = torch.cat([tensor.flatten() for tensor in tensors])
    return (values @ torch.arange(3.0 * len(values)).sin().view(-1, 3).to(values))[None]


def whole(layer):
    def forward(parts, rows):
        outputs, last = parts.a(rows if layer.batch_first else rows.transpose(0, 1))
        return summary(outputs, *(last if isinstance(last, tuple) else [last]))

    return Custom(forward, a=layer)


def stepped(cell):
    def forward(parts, rows):
        state = None
        for values in rows.unbind(1):
            state = parts.a(values, state)
        return summary(*(state if isinstance(state, tuple) else [state]))

    return Custom(forward, a=cell)


def partly_frozen():
    layer = nn.GRU(FEATURES, 4, 2)
    layer.weight_hh_l0.requires_grad_(False), layer.bias_ih_l1.requires_grad_(False)
    return whole(layer)


def encoder_and_decoder(parts, rows):
    _, state = parts.a(rows[0])
    return summary(parts.a(rows[0].flip(0), state)[0])


def wide_and_frozen():
    layers = nn.Linear(FEATURES, 200), nn.Linear(200, 150).requires_grad_(False)
    return Custom(lambda m, x: summary(m.b(m.a(x)).tanh()), a=layers[0], b=layers[1])


KINDS = {
    "LSTM": nn.LSTM,
    "GRU": nn.GRU,
    "RNN": nn.RNN,
    "relu": partial(nn.RNN, nonlinearity="relu"),
}
OPTIONS = {
    "plain": {},
    "deep": {"num_layers": 3, "bidirectional": True, "batch_first": True, "dropout": 0.5},
    "unbiased": {"num_layers": 2, "bidirectional": True, "bias": False},
}
MODELS = {
    f"{kind}, {name}": lambda layer=layer, options=options: whole(layer(FEATURES, 4, **options))
    for kind, layer in KINDS.items()
    for name, options in OPTIONS.items()
} | {
    "projected": lambda: whole(nn.LSTM(FEATURES, 4, proj_size=2, **OPTIONS["deep"])),
    "projected, unbiased": lambda: whole(nn.LSTM(FEATURES, 4, proj_size=2, bias=False)),
    "LSTMCell": lambda: stepped(nn.LSTMCell(FEATURES, 4)),
    "GRUCell": lambda: stepped(nn.GRUCell(FEATURES, 4)),
    "RNNCell": lambda: stepped(nn.RNNCell(FEATURES, 4, bias=False)),
    "relu cell": lambda: stepped(nn.RNNCell(FEATURES, 4, nonlinearity="relu")),
    "partly frozen": partly_frozen,
    "computed weight": lambda: whole(
        register_parametrization(nn.GRU(FEATURES, 4), "weight_hh_l0", nn.Tanh())
    ),
    "called twice": lambda: Custom(encoder_and_decoder, a=nn.LSTM(FEATURES, 4)),
    "wide": lambda: whole(nn.LSTM(FEATURES, 190)),
    "wide and frozen": wide_and_frozen,
}


def series():
    torch.manual_seed(0)
    return Rows(torch.randn(COUNT, STEPS, FEATURES), torch.randint(3, (COUNT,)))


def updates(way, rows):
    pieces = way(rows.inputs.clone(), rows.targets.clone()).pieces
    parts = [piece.descent() for piece in sorted(pieces, key=lambda piece: piece.span.start)]
    return np.hstack([part.values for part in parts])


@pytest.mark.parametrize("name", MODELS)
def test_each_row_gets_its_own_gradient_whatever_another_holds(name):
    rows, module = series(), nn.Sequential(MODELS[name]()).eval()
    way = choose_gradients(module, functional.cross_entropy, rows)
    assert isinstance(way, Vectorised)
    before = updates(way, rows)
    np.testing.assert_allclose(before, row_updates(module, rows), rtol=1e-3, atol=1e-4)
    for value in math.nan, math.inf, -3e38, 0:
        rows.inputs[7] = value
        np.testing.assert_array_equal(np.delete(updates(way, rows), 7, 0), np.delete(before, 7, 0))


def test_held_out_rows_run_through_recurrent_layers_in_batches():
    rows, module = series(), MODELS["projected"]().eval()
    with torch.no_grad():
        wanted = torch.stack([module(row[None]) for row in rows.inputs])
        with mappable_kernels():
            found = torch.vmap(lambda row: run_apart(module, row[None]))(rows.inputs)
    torch.testing.assert_close(found, wanted)


def test_a_packed_sequence_runs_row_by_row():
    def forward(parts, rows):
        lengths = (rows[:, :, 0] > -9).sum(1)
        return parts.a(nn.utils.rnn.pack_padded_sequence(rows, lengths, True))[1][0]

    module = Custom(forward, a=nn.GRU(FEATURES, 3))
    assert isinstance(choose_gradients(module, functional.cross_entropy, series()), RowByRow)


@pytest.mark.parametrize(
    ("forward", "can_raise"),
    [
        (lambda m, x: m.a(x).relu(), False),
        (lambda m, x: m.b(m.a(x).argmax(1)), True),
        (lambda m, x: m.b(m.a(x)[:, 0].long()), True),
        (
            lambda m, x: functional.binary_cross_entropy(
                m.a(x).sigmoid(), x[:, :3], reduction="none"
            ),
            True,
        ),
    ],
)
def test_a_made_up_batch_is_run_only_where_weights_could_make_it_raise(forward, can_raise):
    torch.manual_seed(0)
    module, rows, calls = Custom(forward, a=head(), b=nn.Embedding(3, 3)), rows_of(), []
    nn.init.zeros_(module.parts.a.weight)
    rows.inputs.clamp_(0, 1)
    learner = learner_of(module)
    way = learner.prepare(rows)
    module.register_forward_hook(lambda *_: calls.append(1))
    learner.payload(rows, len(rows), Terms(1))
    assert (way.filler_can_raise, len(calls)) == (can_raise, 1 + can_raise)
