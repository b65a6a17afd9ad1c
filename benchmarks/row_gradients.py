"""CPU time of one clipped sum of per-row gradients, against Opacus in the same run.

Opacus is no dependency: `pip install opacus` first. The LoRA case needs `transformers` and `peft`.
"""

import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch
from opacus import GradSampleModule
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
    def fresh() -> nn.Module:
        torch.manual_seed(0)
        return build()

    columns = [[ours(fresh(), rows)]]
    columns += [[way(fresh(), rows, n) for n in BATCHES] for way in (with_hooks, with_ghost_norms)]
    first, *others = [work() for column in columns for work in column]
    if np.linalg.norm(others - first, axis=1).max() > 1e-3 * np.linalg.norm(first):
        raise SystemExit(f"{name}: the sums differ from those of Opacus")
    turns = [[min(map(seconds, column)) for column in columns] for _ in range(TURNS)]
    whole, *theirs = np.min(turns, axis=0)
    cells = " | ".join(f"{taken:.3f} ({taken / whole:.2f}x)" for taken in theirs)
    print(f"| {name} | {len(rows):,} | {whole:.3f} | {cells} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Full backward hook")
    print("| model | rows | Steelyard | Opacus, hooks | Opacus, ghost |")
    print("| --- | --- | --- | --- | --- |")
    labels = torch.randint(2, (6000,))
    compare("784-64-10", mlp, Rows(torch.randn(6000, 784), labels))
    compare("convolutional", convolutional, Rows(torch.randn(2048, 1, 28, 28), labels[:2048]))
    if find_spec("peft"):
        compare("LoRA, 2-layer BERT", Lora, Rows(torch.randint(1000, (512, 32)), labels[:512]))


if __name__ == "__main__":
    main()
