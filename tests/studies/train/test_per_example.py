import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.clipping import Terms
from steelyard.core.errors import InputError
from steelyard.core.units import WholeSilo
from steelyard.core.vectors import Outer
from steelyard.data.records import EMPTY_SEAT
from steelyard.studies.train.model.parameters import count_parameters, read_parameters, trainable
from steelyard.studies.train.per_example.gradients import RowByRow, Vectorised
from steelyard.studies.train.task import Rows, Task
from tests.studies.train.rig import Learner, RecordLearner

ROWS, WIDTH = 12, 6
SCHEDULES = ["constant", "channel"]


def federation_of(schedule="constant", rows=ROWS, **privacy):
    privacy = {"epsilon": 1, "unit": "record", "schedule": schedule} | privacy
    return Federation(regions={"r": [{"name": "a", "rows": rows}]}, privacy=privacy)


class Custom(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run, self.parts = forward, nn.ModuleDict(parts)

    def forward(self, inputs):
        return self.run(self.parts, inputs)


class Remembers(nn.Module):
    """Adds the previous row to this one, if it is let."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(WIDTH, 3)
        self.register_buffer("previous", torch.zeros(1, WIDTH))

    def forward(self, inputs):
        outputs = self.head(inputs + self.previous)
        self.previous.copy_(inputs[:1])
        return outputs


def head():
    return nn.Linear(WIDTH, 3)


def square():
    return nn.Linear(WIDTH, WIDTH)


def tied():
    module = nn.Sequential(square(), nn.Tanh(), square(), head())
    module[2].weight = module[0].weight
    return module


def fussy(parts, inputs):
    if inputs.abs().max() > 1e6:
        raise SystemExit("too large")
    return parts.a(inputs)


MODELS = {
    "linear": head,
    "mlp": lambda: nn.Sequential(square(), nn.ReLU(inplace=True), nn.Dropout(), head()),
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (1, WIDTH)), nn.Conv1d(1, 2, 4), nn.GroupNorm(1, 2), nn.Flatten(), head()
    ),
    "tied": tied,
    "called twice": lambda: Custom(lambda m, x: m.b(m.a(m.a(x))), a=square(), b=head()),
    "weight reused": lambda: Custom(lambda m, x: m.b(m.a(x) @ m.a.weight), a=square(), b=head()),
    "unused layer": lambda: Custom(lambda m, x: m.b(x), a=square(), b=head()),
    "attention": lambda: Custom(
        lambda m, x: m.b(m.a(x.view(-1, 3, 2)).flatten(1)),
        a=nn.TransformerEncoderLayer(2, 1, 4, batch_first=True),
        b=head(),
    ),
    "lstm": lambda: Custom(
        lambda m, x: m.a(x[:, :, None])[0][:, -1], a=nn.LSTM(1, 3, batch_first=True)
    ),
    "branching": lambda: Custom(fussy, a=head()),
    "remembering": Remembers,
}


def built(name):
    torch.manual_seed(0)
    return MODELS[name]()


def rows_of(count=ROWS):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, WIDTH, generator=generator)
    return Rows(inputs, torch.randint(3, (count,), generator=generator))


def learner_of(module, federation=None):
    return RecordLearner(federation or federation_of(), Task(lambda: module), module)


def terms_for(module, radius=0.7):
    reference = np.random.default_rng(2).standard_normal(count_parameters(module), np.float32)
    return Terms(radius, reference * 0.03, 2.0)


def row_updates(module, rows):
    """By plain autograd, one row at a time."""
    updates = []
    for inputs, target in zip(rows.inputs.split(1), rows.targets.split(1), strict=True):
        loss = nn.functional.cross_entropy(module(inputs), target)
        parts = torch.autograd.grad(loss, list(trainable(module).values()), materialize_grads=True)
        updates.append(-torch.cat([part.flatten() for part in parts]))
    return torch.stack(updates).numpy()


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", [name for name in MODELS if name != "remembering"])
def test_the_payload_is_the_mean_of_each_rows_clipped_gradient(name, schedule):
    module, federation, rows = built(name), federation_of(schedule), rows_of()
    terms = terms_for(module)
    payload = learner_of(module, federation).payload(rows, ROWS, terms)
    expected = WholeSilo(federation.clipping).clip_each(row_updates(module, rows), terms).mean(0)
    np.testing.assert_allclose(payload, expected, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", MODELS)
def test_one_row_moves_the_whole_payload_by_no_more_than_is_charged(name, schedule):
    module, federation, rows = built(name), federation_of(schedule), rows_of()
    charged = Topology(federation).pools[0].sensitivities[0]
    learner, terms = learner_of(module, federation), terms_for(module, radius=0.01)
    before = learner.payload(rows, ROWS, terms)
    assert np.linalg.norm(before[:-1]) > 0

    @settings(max_examples=12)
    @given(st.lists(st.floats(width=32), min_size=WIDTH, max_size=WIDTH), st.integers(0, 2))
    def check_any(values, label):
        check(values, label)

    def check(values, label):
        other = Rows(rows.inputs.clone(), rows.targets.clone())
        other.inputs[3], other.targets[3] = torch.tensor(values), label
        assert np.linalg.norm(learner.payload(other, ROWS, terms) - before) <= charged

    for value in math.nan, math.inf, -3e38, 1e-44, 1e19:
        check(value, 0)
    for label in -100, -1, 99:
        check(1.0, label)
    check_any()
    np.testing.assert_array_equal(learner.payload(rows, ROWS, terms), before)


def test_the_charge_is_all_but_reached():
    module = nn.Linear(WIDTH, 2)
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    learner = learner_of(module, federation_of(disagreement_share=0))
    inputs, labels = rows_of().inputs, torch.zeros(ROWS, dtype=torch.long)
    before = learner.payload(Rows(inputs, labels), ROWS, Terms(0.01))
    labels[0] = 1
    moved = np.linalg.norm(learner.payload(Rows(inputs, labels), ROWS, Terms(0.01)) - before)
    assert 0.999 < moved / (2 / ROWS) < 1


def test_a_reference_chosen_to_cancel_the_gradients_gains_nothing():
    module, count = built("linear"), 3000
    one = rows_of(1)
    rows = Rows(1e4 * one.inputs.repeat(count, 1), module(one.inputs).argmin(1).repeat(count))
    terms = Terms(1e-9, row_updates(module, Rows(rows.inputs[:1], rows.targets[:1]))[0], 1e-9)
    learner = learner_of(module, federation_of("channel", count))
    before = learner.payload(rows, count, terms)
    rows.inputs[0] *= -1
    assert np.linalg.norm(before) < 1
    assert np.linalg.norm(learner.payload(rows, count, terms) - before) <= 2 / count


@pytest.mark.parametrize("name", ["mlp", "branching"])
def test_bad_rows_count_as_zero_and_are_counted(name):
    module, rows = built(name), rows_of()
    learner = learner_of(module)
    good = learner.payload(Rows(rows.inputs[3:], rows.targets[3:]), ROWS, Terms(1))
    rows.inputs[0], rows.targets[1:3] = math.nan, 7
    np.testing.assert_allclose(learner.payload(rows, ROWS, Terms(1)), good, atol=1e-7)
    assert learner.bad_rows == 3


def test_a_batch_that_raises_with_no_row_to_blame_loses_no_row():
    module, rows = built("tied"), rows_of()
    learner = learner_of(module)
    expected, failures = learner.payload(rows, ROWS, Terms(1)), [True, False, True]

    def flaky(*_):
        if failures and failures.pop(0):
            raise MemoryError

    module.register_forward_pre_hook(flaky)
    np.testing.assert_allclose(learner.payload(rows, ROWS, Terms(1)), expected, atol=1e-7)
    assert not failures


class Rounding(nn.Module):
    """Stands for weights that make a gradient all rounding error, which depends on the seat."""

    def __init__(self, gradients):
        super().__init__()
        self.gradients, self.batch = gradients, gradients.batch

    def forward(self, inputs, targets):
        seats = torch.arange(len(inputs))[:, None] + len(inputs) * torch.arange(WIDTH)
        return self.gradients(inputs * torch.cos(seats), targets)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("flaky", [False, True])
def test_no_row_changes_its_seat_or_batch_size_whatever_fails(schedule, flaky, monkeypatch):
    module, count = built("linear"), 100
    rows, learner = rows_of(count), learner_of(module, federation_of(schedule, count))
    gradients, terms = Rounding(learner.prepare(rows)), terms_for(module, 0.01)
    monkeypatch.setattr(learner, "prepare", lambda _: gradients)
    before = learner.payload(rows, count, terms)
    rows.targets[37], calls = 99, iter(range(10**6))

    def fail_now_and_then(*_):
        if flaky and next(calls) in (2, 3):
            raise MemoryError

    gradients.register_forward_pre_hook(fail_now_and_then)
    assert np.linalg.norm(learner.payload(rows, count, terms) - before) <= 2 / count


@pytest.mark.parametrize("width", [21, 23])
def test_weights_whose_outputs_are_rounding_error_gain_nothing(width):
    count, generator = 203, torch.Generator().manual_seed(0)
    module = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2))
    with torch.no_grad():
        module[0].weight.copy_(1e10 * torch.rand(width, generator=generator).expand(width, -1))
        signs = torch.randn(2, width, generator=generator)
        module[2].weight.copy_(signs - signs.mean(1, keepdim=True))
    rows = Rows(torch.rand(count, width, generator=generator), torch.arange(count) % 2)
    learner = learner_of(module, federation_of(rows=count))
    before = learner.payload(rows, count, Terms(1))
    for value, label in (math.nan, 0), (1.0, 99):
        rows.inputs[5], rows.targets[5] = value, label
        assert np.linalg.norm(learner.payload(rows, count, Terms(1)) - before) <= 2 / count


def test_weights_at_which_the_filler_raises_lose_the_batch_whatever_the_rows():
    module = Custom(lambda m, x: m.b(m.a(x).relu()[:, 0].long()), a=head(), b=nn.Embedding(1, 3))
    nn.init.zeros_(module.parts.a.weight)
    rows, learner = Rows(-rows_of().inputs.abs(), rows_of().targets), learner_of(module)
    assert learner.payload(rows, ROWS, Terms(1))[:-1].any()
    nn.init.constant_(module.parts.a.weight, 100)
    assert not learner.payload(rows, ROWS, Terms(1))[:-1].any()


def test_a_model_that_changes_its_input_leaves_the_rows_alone():
    rows = rows_of()
    learner_of(nn.Sequential(nn.ReLU(inplace=True), head())).payload(rows, ROWS, Terms(1))
    assert torch.equal(rows.inputs, rows_of().inputs)


@pytest.mark.parametrize("name", ["mlp", "branching"])
def test_empty_seats_add_nothing_and_do_not_count_as_rows(name, caplog):
    module, federation, seated = built(name), federation_of("channel", 2 * ROWS), rows_of(2 * ROWS)
    task, terms, model = Task(lambda: module), terms_for(module), read_parameters(module)
    packed = Rows(seated.inputs[::2].clone(), seated.targets[::2].clone())
    seated.inputs[1::2], seated.targets[1::2] = math.nan, EMPTY_SEAT
    learner = Learner(federation, task, seated, "a")
    before = learner.payload(model, terms)
    full = Learner(federation_of("channel"), task, packed, "a").payload(model, terms)
    np.testing.assert_allclose(2 * np.asarray(before), full, atol=1e-7)
    seated.targets[0] = EMPTY_SEAT
    after = Learner(federation, task, seated, "a").payload(model, terms)
    assert 0 < np.linalg.norm(np.subtract(after, before)) <= 2 / len(seated)
    assert not (caplog.text or before.bad_rows or after.bad_rows)


def test_a_silo_with_no_rows_sends_no_update_and_no_disagreement():
    payload = learner_of(built("mlp")).payload(rows_of(0), ROWS, Terms(1))
    assert len(payload) == count_parameters(built("mlp")) + 1
    assert not payload.any()


def test_linear_layers_never_form_per_row_gradients():
    rows = rows_of()
    pieces = learner_of(built("mlp")).prepare(rows)(rows.inputs, rows.targets).pieces
    assert [type(piece.descent()) for piece in pieces].count(Outer) == 2
    assert isinstance(learner_of(built("attention")).prepare(rows), Vectorised)
    assert isinstance(learner_of(built("branching")).prepare(rows), RowByRow)


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (nn.BatchNorm1d(WIDTH, track_running_stats=False), r"`1` \(BatchNorm1d\)"),
        (nn.BatchNorm1d(WIDTH), "`1` is a BatchNorm1d"),
        (nn.Softmax(dim=0), r"`1` \(Softmax\) mixes rows"),
        (Custom(lambda _, x: x - x.mean(0)), r"`1` \(Custom\) mixes rows"),
        (nn.Embedding(2, 2, max_norm=1), "max_norm"),
    ],
)
def test_a_layer_that_mixes_rows_is_refused_by_name_at_start_up(layer, named):
    task = Task(lambda: nn.Sequential(square(), layer, head()))
    with pytest.raises(InputError, match=named):
        Learner(federation_of(), task, rows_of(), "a")


def test_a_task_with_its_own_training_step_is_refused():
    with pytest.raises(InputError, match="own training step"):
        Learner(federation_of(), Task(head, train=lambda *_: None), rows_of(), "a")


@pytest.mark.parametrize(
    ("mask", "way"),
    [(lambda ids: ids != 0, RowByRow), (lambda ids: (ids != 0)[:, None, None], Vectorised)],
)
def test_lora_on_a_transformer(mask, way):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=50, num_attention_heads=2, **sizes)
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    bert = peft.get_peft_model(transformers.BertForSequenceClassification(config), lora)
    module = Custom(lambda m, x: m.a(input_ids=x, attention_mask=mask(x)).logits, a=bert)
    rows = Rows(torch.randint(1, 50, (ROWS, 8)), torch.randint(2, (ROWS,)))
    rows.inputs[::2, 5:] = 0
    learner, terms, weights = learner_of(module), terms_for(module, 0.1), read_parameters(module)
    payload = learner.payload(rows, ROWS, terms)

    assert isinstance(learner.prepare(rows), way)
    expected = (
        WholeSilo(federation_of().clipping).clip_each(row_updates(module, rows), terms).mean(0)
    )
    np.testing.assert_allclose(payload, expected, rtol=2e-4, atol=1e-6)
    rows.inputs[0, 0] = 10**6
    assert 0 < np.linalg.norm(learner.payload(rows, ROWS, terms) - payload) <= 2 / ROWS
    np.testing.assert_array_equal(read_parameters(module), weights)
