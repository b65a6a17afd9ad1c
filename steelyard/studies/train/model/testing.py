"""Running a module on public rows, and scoring what it gives."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from steelyard.data.user_code import blaming
from steelyard.studies.results.intervals import Interval
from steelyard.studies.scoring.exact import class_scores, quantity_scores
from steelyard.studies.scoring.findings import Scores
from steelyard.studies.train.model.outputs import UNKNOWN, Reading, read
from steelyard.studies.train.task import Rows, Task
from steelyard.text import printable

_BATCH_VALUES, _LEAST_BATCH = 2**20, 64


def evaluate(task: Task, module: nn.Module, rows: Rows | None) -> Scores | None:
    """None where there is nothing to score: no rows, or outputs that do not fit their labels."""
    if rows is None or not len(rows):
        return None
    outputs = outputs_of(module, rows.inputs)
    if not are_finite(outputs):
        return None
    usual = _usual_scores(reading_of(task, outputs, rows.targets))
    if task.score is None:
        return usual
    with blaming("score", task.score.__name__):
        found = task.score(outputs, rows.targets.clone())
        named = found if isinstance(found, Mapping) else {task.score.__name__: found}
        own = {printable(str(k), 60): Interval.of(*[float(v)] * 3) for k, v in named.items()}
    usual = usual or Scores()
    guess = {name: value for name, value in usual.guess.items() if name not in own}
    return Scores(scores=own | usual.scores | own, guess=guess)


def why_unscored(task: Task) -> str:
    return "its outputs do not fit the test labels" if task.outputs else UNKNOWN


def reading_of(task: Task, outputs: Any, targets: Tensor) -> Reading | None:
    targets = targets.float() if targets.is_floating_point() else targets
    if task.outputs:
        return read(task.outputs, task.loss, outputs, targets)
    with torch.no_grad(), blaming("loss", getattr(task.loss, "__name__", "loss")):
        found, zero, one = (
            read(None, task.loss, tree_map_only(Tensor, Tensor.clone, outputs), own)
            for own in (targets, torch.zeros_like(targets), torch.ones_like(targets))
        )
    # A loss with a margin hands on outputs that already know the label.
    knows = zero and one and not torch.equal(zero.outputs, one.outputs)
    return None if knows else found


def are_finite(outputs: Any) -> bool:
    return all(own.isfinite().all() for own in tree_leaves(outputs) if isinstance(own, Tensor))


def outputs_of(module: nn.Module, inputs: Tensor) -> Any:
    """What the module makes of `inputs` in evaluation mode, on the CPU, in its tuple or dict."""
    weights = next(module.parameters())
    dtype = weights.dtype if inputs.is_floating_point() else inputs.dtype
    small = isinstance(module, nn.Linear | nn.Sequential) and inputs.is_floating_point()
    widest = max([inputs[0].numel(), *(len(p) for p in module.parameters() if p.ndim)])
    batch = max(_LEAST_BATCH, _BATCH_VALUES // widest if small else 0)
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad(), blaming("model", type(module).__name__):
            outputs = [
                module(part.to(weights.device, dtype)) for part in torch.split(inputs, batch)
            ]
    finally:
        for part, training in modes.items():
            part.training = training
    return tree_map(_joined, *outputs)


def _joined(*parts: Any) -> Any:
    if not isinstance(parts[0], Tensor):
        return parts[0]
    whole = torch.cat([part if part.ndim else part[None] for part in parts]).cpu()
    return whole.float() if whole.is_floating_point() else whole


def _usual_scores(reading: Reading | None) -> Scores | None:
    if reading is None:
        return None
    scores = quantity_scores if reading.are_values else class_scores
    return scores(reading.outputs.double().numpy(), reading.targets.double().numpy())
