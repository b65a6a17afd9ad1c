"""CPU time of one clipped sum of per-row gradients, against Opacus in the same run.

Opacus is no dependency: `pip install opacus` first. The LoRA cases need `transformers` and `peft`,
and the example's downloads MiniLM. Words on the command line pick the cases whose names hold one.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from runpy import run_path

import numpy as np
import torch
from opacus import GradSampleModule, layers
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import Tensor, nn

from steelyard.config import Federation
from steelyard.core.clipping import Terms
from steelyard.studies.train.model.parameters import read_parameters
from steelyard.studies.train.per_example.contribution import PerExampleModel
from steelyard.studies.train.task import Rows, Task

# Opacus is timed at each of these batch sizes, and its best one counts.
BATCHES = 32, 128, 512
TURNS = 3
Sum = Callable[[], np.ndarray]


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def convolutional() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 8, 2, 3), nn.Tanh(), nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(32 * 36, 32), nn.Tanh(), nn.Linear(32, 10)),
    )


class Lora(nn.Module):
    def __init__(self) -> None:
        import peft
        import transformers

        super().__init__()
        sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2}
        dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config = transformers.BertConfig(vocab_size=1000, num_attention_heads=2, **sizes, **dropout)
        bert = transformers.BertForSequenceClassification(config)
        self.bert = peft.get_peft_model(bert, peft.LoraConfig(r=4, init_lora_weights=False))

    def forward(self, ids: Tensor) -> Tensor:
        return self.bert(input_ids=ids, attention_mask=(ids != 0)[:, None, None]).logits


def lora_example() -> nn.Module:
    module = run_path(str(Path(__file__).parents[1] / "examples/lora/task.py"))["Classifier"]()
    for parameter in filter(lambda p: p.requires_grad, module.parameters()):
        nn.init.normal_(parameter, std=0.02)  # at its zeros, most of the sum would be zero too
    for layer in module.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0  # Opacus works only in training mode
    return module


class Recurrent(nn.Module):
    def __init__(self, kind: str, features: int, width: int, **options: int) -> None:
        super().__init__()
        self.is_cell = kind.endswith("Cell")
        options |= {"bias": True} if self.is_cell else {"batch_first": True}
        self.layer = getattr(nn, kind)(features, width, **options)
        self.head = nn.Linear(width * (1 + options.get("bidirectional", 0)), 2)
        self._theirs = partial(getattr(layers.dp_rnn, f"DP{kind}"), features, width, **options)

    def for_opacus(self) -> None:
        """It takes only its own recurrent layers."""
        weights, self.layer = self.layer.state_dict(), self._theirs()
        if self.is_cell:
            weights = {".".join(name.split("_")[::-1]): own for name, own in weights.items()}
        self.layer.load_state_dict(weights)

    def forward(self, series: Tensor) -> Tensor:
        if not self.is_cell:
            return self.head(self.layer(series)[0].mean(1))
        if hasattr(self.layer, "set_max_batch_length"):
            self.layer.set_max_batch_length(len(series))
        state = None
        for values in series.unbind(1):
            state = self.layer(values, state)
        return self.head(state[0] if isinstance(state, tuple) else state)


def ours(module: nn.Module, rows: Rows) -> Sum:
    """A silo's whole round, with the made-up batches that start it."""
    privacy = {"epsilon": 1, "unit": "record", "disagreement_share": 0}
    federation = Federation.model_validate({"regions": {"a": 1}, "privacy": privacy})
    own = PerExampleModel(federation, Task(lambda: module), module).on(rows)
    weights = read_parameters(module)
    return lambda: -len(rows) * federation.unit.bound(own, weights, Terms(1), len(rows)).body


def with_hooks(module: nn.Module, rows: Rows, batch: int) -> Sum:
    wrapped = GradSampleModule(module, loss_reduction="sum")
    optimizer = _optimizer(DPOptimizer, module)
    loss = nn.CrossEntropyLoss(reduction="sum")
    return lambda: _summed(wrapped, optimizer, loss, optimizer.clip_and_accumulate, rows, batch)


def with_ghost_norms(module: nn.Module, rows: Rows, batch: int) -> Sum:
    wrapped = GradSampleModuleFastGradientClipping(module, loss_reduction="sum", max_grad_norm=1)
    optimizer = _optimizer(DPOptimizerFastGradientClipping, module)
    plain = nn.CrossEntropyLoss(reduction="sum")
    loss = DPLossFastGradientClipping(wrapped, optimizer, plain, loss_reduction="sum")
    return lambda: _summed(wrapped, optimizer, loss, optimizer.accumulate, rows, batch)


def _optimizer(kind: type[DPOptimizer], module: nn.Module) -> DPOptimizer:
    plain = torch.optim.SGD([p for p in module.parameters() if p.requires_grad], 0)
    settings = {"noise_multiplier": 0, "max_grad_norm": 1, "expected_batch_size": 1}
    return kind(plain, loss_reduction="sum", **settings)


def _summed(
    module: nn.Module,
    optimizer: DPOptimizer,
    loss: Callable[[Tensor, Tensor], Tensor],
    accumulate: Callable[[], None],
    rows: Rows,
    batch: int,
) -> np.ndarray:
    total = torch.zeros(())
    for inputs, targets in zip(rows.inputs.split(batch), rows.targets.split(batch), strict=True):
        optimizer.zero_grad()
        loss(module(inputs), targets).backward()
        accumulate()
        total = total + torch.cat([p.summed_grad.flatten() for p in optimizer.params])
    return total.numpy()


def seconds(work: Sum) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(name: str, build: Callable[[], nn.Module], rows: Rows) -> None:
    def fresh(is_theirs: bool = True) -> nn.Module:
        torch.manual_seed(0)
        module = build()
        if is_theirs and isinstance(module, Recurrent):
            module.for_opacus()
        return module

    sizes = sorted({min(batch, len(rows)) for batch in BATCHES})
    columns = [[ours(fresh(is_theirs=False), rows)]]
    columns += [[way(fresh(), rows, n) for n in sizes] for way in (with_hooks, with_ghost_norms)]
    # Sorted, since its recurrent layers hold their parameters in another order.
    first, *others = [np.sort(work()) for column in columns for work in column]
    if np.linalg.norm(others - first, axis=1).max() > 1e-3 * np.linalg.norm(first):
        raise SystemExit(f"{name}: the sums differ from those of Opacus")
    turns = [[min(map(seconds, column)) for column in columns] for _ in range(TURNS)]
    whole, *theirs = np.min(turns, axis=0)
    cells = " | ".join(f"{taken:.3f} ({taken / whole:.2f}x)" for taken in theirs)
    print(f"| {name} | {len(rows):,} | {whole:.3f} | {cells} |", flush=True)


def recurrent(
    kind: str, rows: int, steps: int, features: int, width: int, **options: int
) -> tuple[str, Callable[[], nn.Module], Tensor]:
    name = f"{kind} of {width}, {steps} steps" + (", 2 layers both ways" if options else "")
    build = partial(Recurrent, kind, features, width, **options)
    return name, build, torch.randn(rows, steps, features)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    words = parser.parse_args().words
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook")
    print("| model | rows | Steelyard | Opacus, hooks | Opacus, ghost |")
    print("| --- | --- | --- | --- | --- |")
    for name, build, inputs in (
        ("784-64-10", mlp, torch.randn(6000, 784)),
        ("convolutional", convolutional, torch.randn(2048, 1, 28, 28)),
        recurrent("LSTM", 1024, 32, 16, 64),
        recurrent("LSTM", 96, 400, 8, 96),
        recurrent("GRU", 60, 8, 5, 8),
        recurrent("GRU", 48, 16, 128, 256),
        recurrent("GRU", 512, 24, 10, 48, num_layers=2, bidirectional=True),
        recurrent("RNN", 2000, 150, 3, 32),
        recurrent("LSTMCell", 1000, 30, 8, 40),
        ("LoRA, 2-layer BERT", Lora, torch.randint(1000, (512, 32))),
        ("LoRA, 2-layer BERT, 96 tokens", Lora, torch.randint(1000, (100, 96))),
        ("LoRA, `examples/lora`", lora_example, torch.randint(1000, (128, 32))),
    ):
        if any(word in name for word in words):
            compare(name, build, Rows(inputs, torch.randint(2, (len(inputs),))))


if __name__ == "__main__":
    main()
