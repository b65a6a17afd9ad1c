"""Whatever one row holds, the other rows of its batch keep every bit of their gradients."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from steelyard.core.clipping import Terms
from steelyard.studies.train.per_example.gradients import RowByRow, Vectorised, choose_gradients
from steelyard.studies.train.task import Rows
from tests.studies.train.test_per_example import Custom, learner_of

COUNT, WORDS, LENGTH = 19, 10, 6


def through(transform, width=WORDS):
    """A model that trains a table `t` and a head, with `transform(table, row)` between them."""
    return lambda: Custom(
        lambda m, x: m.h(transform(m.t.weight, x).flatten()[None, :width]),
        t=nn.Embedding(WORDS, LENGTH),
        h=nn.Linear(width, 3),
    )


def on_image(transform):
    """The same for a 4 by 4 image of 6 channels, which the row and the table make together."""
    return through(lambda t, x: transform((t.flatten()[:16] * x.T).view(1, LENGTH, 4, 4), t), 3)


ON_TOKENS = {
    "embedding": through(lambda t, x: functional.embedding(x, t)),
    "padding": through(lambda t, x: functional.embedding(x, t, 0, scale_grad_by_freq=True)),
    "index": through(lambda t, x: t[x]),
    "index_select": through(lambda t, x: t.index_select(0, x[0])),
    "gather": through(lambda t, x: t.gather(0, x), LENGTH),
    "gather from the row's own": through(lambda t, x: (t * x).gather(0, x), LENGTH),
    "index into the row's own": through(lambda t, x: (t * x)[x]),
    "select from the row's own": through(lambda t, x: (t * x).index_select(0, x[0])),
    "index_add": through(lambda t, x: t[:, 0].index_add(0, x[0], t[0])),
    "index_put": through(lambda t, x: t[:, 0].index_put((x[0],), t[0])),
    "scatter": through(lambda t, x: t[:, 0].scatter(0, x[0], 1.0)),
    "scatter_add": through(lambda t, x: t[:, 0].scatter_add(0, x[0], t[0])),
}
ON_NUMBERS = {
    "convolution": on_image(lambda x, t: functional.conv2d(x, t[:3].view(3, LENGTH, 1, 1))),
    "grouped": on_image(lambda x, t: functional.conv2d(x, t[:9].view(6, 1, 3, 3), groups=6)),
    "transposed": on_image(lambda x, t: functional.conv_transpose2d(x, t[:4].view(6, 1, 2, 2))),
    "group norm": on_image(lambda x, t: functional.group_norm(x, 2, t[0], t[1])),
    "instance norm": on_image(lambda x, t: functional.instance_norm(x, weight=t[0], bias=t[1])),
    "layer norm": on_image(lambda x, t: functional.layer_norm(x, [4], t[0, :4])),
    "attention": on_image(lambda x, _: functional.scaled_dot_product_attention(x, x, x)),
    "pools": on_image(lambda x, _: functional.max_pool2d(x, 2) + functional.avg_pool2d(x, 2)),
    "adaptive pools": on_image(
        lambda x, _: functional.adaptive_max_pool2d(x, 3) + functional.adaptive_avg_pool2d(x, 3)
    ),
    "resizing": on_image(
        lambda x, _: sum(functional.interpolate(x, 5, mode=m) for m in ("nearest", "bilinear"))
    ),
    "edges": on_image(
        lambda x, _: sum(functional.pad(x, [1] * 4, m) for m in ("reflect", "replicate"))
    ),
    "reductions": on_image(
        lambda x, _: x.max(1)[0] + x.amin(1) + x.std(1) + x.norm(dim=1) + x.cumsum(1).logsumexp(1)
    ),
    "gates": on_image(lambda x, _: functional.glu(x)),
    "activations": on_image(
        lambda x, t: functional.prelu(x, t[0]) + functional.logsigmoid(x) + functional.hardswish(x)
    ),
}
UNSAFE = {
    "index_fill": through(lambda t, x: t[:, 0].index_fill(0, x[0], 1.0)),
    "a table made from the row": through(lambda t, x: functional.embedding(x, t * x)),
    "prod": through(lambda t, x: (t * x).prod(1)),
}


def rows_for(name):
    torch.manual_seed(0)
    shape = COUNT, LENGTH
    inputs = torch.randn(shape) if name in ON_NUMBERS else torch.randint(WORDS, shape)
    return Rows(inputs, torch.randint(3, (COUNT,)))


@pytest.mark.parametrize("name", [*ON_TOKENS, *ON_NUMBERS])
def test_operations_that_run_in_batches_keep_rows_apart(name):
    rows, others = rows_for(name), torch.arange(COUNT) != 7
    way = choose_gradients((ON_TOKENS | ON_NUMBERS)[name](), functional.cross_entropy, rows)
    assert isinstance(way, Vectorised)

    def of_the_others():
        pieces = way(rows.inputs.clone(), rows.targets.clone()).pieces
        tensors = [t.reshape(len(t), -1) for piece in pieces for t in piece.factors]
        return torch.cat(tensors, dim=1)[others]

    before, compared = of_the_others(), 0
    values = [0, math.nan, math.inf, 3e38] if name in ON_NUMBERS else [0, WORDS, 25, -1, -12]
    for value, label in [*((value, 0) for value in values), (1, -1), (1, 3), (1, -100)]:
        rows.inputs[7], rows.targets[7] = value, label
        try:
            after = of_the_others()
        except (IndexError, RuntimeError):
            continue  # `Isolation` then finds the row
        assert torch.equal(after, before), (value, label)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", UNSAFE)
def test_other_operations_run_row_by_row(name):
    rows = rows_for(name)
    assert isinstance(choose_gradients(UNSAFE[name](), functional.cross_entropy, rows), RowByRow)


@pytest.mark.parametrize("name", ["embedding", "index_fill", "a table made from the row"])
def test_tokens_past_the_vocabulary_zero_only_their_own_row(name):
    rows = rows_for(name)
    learner = learner_of((ON_TOKENS | UNSAFE)[name]())
    rows.targets[0] = 99
    expected = learner.payload(rows, COUNT, Terms(1e-3))
    rows.inputs[0], rows.targets[0] = WORDS * torch.arange(1, LENGTH + 1), 0
    np.testing.assert_array_equal(learner.payload(rows, COUNT, Terms(1e-3)), expected)


def test_a_padding_token_gets_no_gradient():
    rows = rows_for("padding")
    rows.inputs[:, 0] = 0
    payload = learner_of(ON_TOKENS["padding"]()).payload(rows, COUNT, Terms(1))
    assert payload[LENGTH:].any() and not payload[:LENGTH].any()
