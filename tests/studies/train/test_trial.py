"""What would spend budget for nothing is refused first, by every command that could go on to it."""

import pytest

from tests.helpers import command, write_blobs, write_table

CODE = """
import torch
from torch import nn
from torch.nn.functional import cross_entropy

def build():
    return nn.Linear(6, 2)

class InAPair(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs), inputs

class NanWhenScored(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs) / self.training

def unscorable():
    return NanWhenScored(6, 2)

def of_nans():
    return nn.Linear(6, 2).apply(lambda layer: layer.bias.data.fill_(torch.nan))

def paired():
    return InAPair(6, 2)

def broken(module, rows):
    raise KeyError("no such column")

def diverging(module, rows):
    module.weight.data /= 0

def idle(module, rows):
    pass

def squeezed(outputs, targets):
    return nn.functional.binary_cross_entropy_with_logits(outputs[:, 1].squeeze(), targets.float())

def cox(outputs, events):
    risks = outputs[:, 1]
    return -((risks - (risks.exp().cumsum(0) + 1e-7).log()) * events).mean()

def exact_cox(outputs, events):
    return -((outputs[:, 1] - outputs[:, 1].logcumsumexp(0)) * events).mean()

def ranking(outputs, targets):
    gaps = outputs[:, 1, None] - outputs[:, 1]
    return (nn.functional.softplus(-gaps) * (targets[:, None] > targets)).mean()

def weighted(outputs, targets):
    return cross_entropy(outputs, targets, weight=torch.tensor([1.0, 50.0]))

def summed(outputs, targets):
    return cross_entropy(outputs, targets, reduction="sum")

def hinge(outputs, targets):
    return nn.functional.multi_margin_loss(outputs, targets)
"""


def federation_with(folder, unit, **code):
    (folder / "task.py").write_text(CODE)
    write_blobs(folder / "blobs.npz", rows=300)
    named = "".join(f", {key}: task.py:{name}" for key, name in ({"model": "build"} | code).items())
    file = folder / "federation.yaml"
    file.write_text(
        f"regions: {{a: 3}}\nprivacy: {{epsilon: 8, unit: {unit}}}\n"
        f"task: {{data: blobs.npz{named}}}"
    )
    return file


def refused_by_all(capsys, file, cause):
    out = file.parent / "out"
    for name, *options in (
        ["check"],
        ["simulate"],
        ["provision", "--out", out],
        ["up", "--out", out],
    ):
        printed = command(capsys, name, file, *options, code=2)
        assert cause in printed.out + printed.err
    assert not list(out.rglob("ledger.sqlite"))


@pytest.fixture(autouse=True)
def no_signal_handlers(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `up` would leave its own behind


@pytest.mark.parametrize(
    ("unit", "code", "cause"),
    [
        ("silo", {"train": "broken"}, "no such column"),
        ("silo", {"train": "diverging"}, "NaN or infinity"),
        ("silo", {"model": "of_nans"}, "NaN or infinity"),
        ("silo", {"model": "unscorable"}, "on the test rows"),
        ("silo", {"train": "idle"}, "left the model as it was"),
        ("silo", {"model": "paired"}, "none is called `logits`"),
        ("record", {"loss": "squeezed"}, "every row"),
        ("record", {"loss": "cox"}, "needs several rows"),
        ("record", {"loss": "exact_cox"}, "needs several rows"),
        ("record", {"loss": "ranking"}, "needs several rows"),
    ],
)
def test_a_task_that_cannot_learn_is_refused(tmp_path, capsys, unit, code, cause):
    refused_by_all(capsys, federation_with(tmp_path, unit, **code), cause)


def test_so_is_a_federation_without_one_usable_row(tmp_path, capsys):
    write_table(tmp_path / "site.csv", [])
    file = tmp_path / "federation.yaml"
    file.write_text(
        "regions: {a: [{name: x, data: site.csv}]}\nprivacy: {epsilon: 1}\n"
        "task: {label: outcome, classes: [no, yes], columns: {age: {range: [0, 99]}}}"
    )
    refused_by_all(capsys, file, "no silo has a usable row")


@pytest.mark.parametrize(
    ("unit", "loss"),
    [("record", "weighted"), ("record", "summed"), ("record", "hinge"), ("silo", "cox")],
)
def test_a_loss_that_can_learn_is_not(tmp_path, capsys, unit, loss):
    assert "Ready" in command(capsys, "check", federation_with(tmp_path, unit, loss=loss)).out
