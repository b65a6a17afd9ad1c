import json

import numpy as np
import pytest
import torch

import steelyard
from steelyard.config import render_federation
from steelyard.core.errors import InputError
from steelyard.studies.train.kind import Training
from tests.helpers import command, federation, rows_by_silo, write_blobs

IMPORTS = "import numpy as np\nimport torch\nfrom torch import nn\n"
LINEAR = "def build(): return nn.Linear(6, 2)\n"
ARRAYS = "[torch.tensor(np.load(path)[name]) for name in ('train_x', 'train_y')]"

AWKWARD = """
class Awkward(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.norm = nn.BatchNorm1d(inputs)
        self.norm.running_var.fill_(1.5)
        self.first, self.second = nn.Linear(inputs, inputs), nn.Linear(inputs, inputs)
        self.second.weight = self.first.weight
        self.frozen = nn.Linear(inputs, inputs).requires_grad_(False)
        self.head = nn.Linear(inputs, outputs)
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("order", torch.arange(inputs).flip(0))

    def forward(self, x):
        x = self.norm(x)[:, self.order]
        return self.gain * self.head(x + self.frozen(self.second(self.first(x).tanh())))

def half(inputs, outputs): return Awkward(inputs, outputs).half()
def bfloat(inputs, outputs): return Awkward(inputs, outputs).bfloat16()
"""


@pytest.fixture
def coded(tmp_path):
    def write(source, privacy=None, regions=None, **task):
        write_blobs(tmp_path / "blobs.npz")
        (tmp_path / "task.py").write_text(IMPORTS + source)
        task = {"data": "blobs.npz", "model": "task.py:build"} | task
        path = tmp_path / "federation.yaml"
        path.write_text(render_federation(federation(regions, privacy, **task)))
        return path

    return write


@pytest.mark.parametrize("unit", ["silo", "record"])
@pytest.mark.parametrize("build", ["Awkward", "half", "bfloat"])
def test_real_models_learn(coded, unit, build):
    path = coded(AWKWARD, {"unit": unit, "epsilon": 100}, model=f"task.py:{build}")
    assert steelyard.simulate(path, seeds=1).accuracy > 0.95


@pytest.mark.parametrize(
    "result",
    [
        "x, y",
        "x.numpy(), y.tolist()",
        "x.bfloat16(), y.int()",
        "torch.utils.data.TensorDataset(x, y)",
        "torch.utils.data.DataLoader(list(zip(x, y)), batch_size=7)",
    ],
)
def test_a_loader_may_give_tensors_arrays_or_a_dataset(coded, tmp_path, result):
    source = f"{LINEAR}def load(path):\n    x, y = {ARRAYS}\n    return {result}"
    path = coded(source, regions={"a": [{"name": "s", "data": "blobs.npz"}]}, loader="task.py:load")
    rows = rows_by_silo(steelyard.load_federation(path), tmp_path)["s"]
    assert (rows.inputs.dtype, rows.targets.dtype) == (np.float32, np.int64)
    np.testing.assert_allclose(rows.inputs, np.load(tmp_path / "blobs.npz")["train_x"], rtol=0.01)


@pytest.mark.parametrize(
    ("source", "task", "words"),
    [
        ("def biuld(): ...", {}, "task.py has no function `build`. Did you mean `biuld`?"),
        ("def build(:", {}, "SyntaxError"),
        ("import no_such_package", {}, "line 4: ModuleNotFoundError"),
        ("def build():\n    return 1 / 0", {}, "task.py, line 5: ZeroDivisionError"),
        ("def build(): return 3", {}, "gave a int. Return a module"),
        ("def build(width): ...", {}, "def build(inputs, outputs)"),
        ("", {"model": "absent.py:build"}, "absent.py cannot be read"),
        (LINEAR + "def load(path): ...", {"loader": "task.py:load"}, "return inputs, targets"),
        (LINEAR + "def load(path): return [1], []", {"loader": "task.py:load"}, "count rows"),
        ("def build(): return nn.Linear(5, 2)", {}, "cannot be multiplied"),
        ("def build(): return nn.Sequential(nn.BatchNorm1d(6))", {}, "layer `0` is a BatchNorm1d"),
        (LINEAR + "def step(m, rows): rows.x", {"train": "task.py:step"}, "no attribute 'x'"),
        (LINEAR + "def step(m, rows): ...", {"train": "task.py:step"}, "left the model as it was"),
    ],
)
def test_check_names_what_is_wrong_with_the_code(coded, capsys, source, task, words):
    found = json.loads(command(capsys, "check", coded(source, **task), "--json", code=2).out)
    assert not found["ok"]
    assert words in found["checks"][-1]["detail"]


def test_models_that_differ_in_shape_or_order_have_other_layouts(coded, tmp_path):
    layouts = set()
    for layers in "a=nn.Linear(6, 2), b=nn.Linear(2, 2)", "b=nn.Linear(2, 2), a=nn.Linear(6, 2)":
        for bias in "", ", bias=False":
            source = f"def build(): return nn.ModuleDict(dict({layers[:-1]}{bias})))"
            parsed = steelyard.load_federation(coded(source))
            rows = rows_by_silo(parsed, tmp_path)["main-1"]
            layouts.add(Training(parsed, tmp_path).contribution("main-1", rows).layout)
    assert len(layouts) == 4


def test_a_function_of_the_notebook_cannot_go_to_other_processes(coded, tmp_path, monkeypatch):
    monkeypatch.setattr("__main__.build", lambda: torch.nn.Linear(6, 2), raising=False)
    path = coded("", model="__main__:build")
    assert steelyard.simulate(path, seeds=1).accuracy is not None
    with pytest.raises(InputError, match="Save the function in a file"):
        steelyard.run(path, tmp_path / "run")


def test_real_processes_train_with_loader_workers_and_an_empty_silo(coded, tmp_path, capfd):
    (tmp_path / "layers.py").write_text(IMPORTS + AWKWARD)
    step = f"""
from layers import bfloat as build

class Pairs(torch.utils.data.Dataset):
    def __init__(self, rows): self.rows = rows
    def __len__(self): return len(self.rows)
    def __getitem__(self, row): return self.rows.inputs[row], self.rows.targets[row]

def step(module, rows):
    optimiser = torch.optim.SGD(module.parameters(), 0.1)
    for x, y in torch.utils.data.DataLoader(Pairs(rows), batch_size=100, num_workers=1):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimiser.step()
        with open({str(tmp_path / "steps")!r}, "a") as steps:
            steps.write(".")
"""
    np.savez(tmp_path / "none.npz", x=np.empty((0, 6)), y=np.empty(0))
    np.savez(tmp_path / "ones.npz", x=np.ones((1, 6)), y=np.ones(1))
    silos = ["a", {"name": "none", "data": "none.npz"}, {"name": "ones", "data": "ones.npz"}]
    path = coded(step, {"epsilon": 500}, {"main": silos}, train="task.py:step")
    parsed = steelyard.load_federation(path).changed(training={"rounds": 2})
    result = steelyard.run(parsed, tmp_path / "run", folder=tmp_path)
    assert "training failed" not in capfd.readouterr().err
    assert [entry["silos"] for entry in result.report["rounds"]] == [3, 3]
    assert (tmp_path / "steps").read_text() == "." * 3 * (12 + 1)  # the trial, and 2 rounds

    arrays = np.load(tmp_path / "blobs.npz")
    np.savez(tmp_path / "new.npz", x=arrays["test_x"])
    predicted = result.load_model().predict(tmp_path / "new.npz").values.astype(int)
    assert np.mean(predicted == arrays["test_y"]) == pytest.approx(result.accuracy)
    with pytest.raises(InputError, match="--federation"):
        steelyard.load_model(tmp_path / "run/model.safetensors")
