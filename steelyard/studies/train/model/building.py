"""Building and scoring the model that a federation file names."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.config.federation import Federation
from steelyard.config.task import TrainingTask
from steelyard.core.errors import InputError
from steelyard.data.features.learned import Learned
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.user_code import blaming, find_function
from steelyard.studies.scoring.exact import class_scores, quantity_scores
from steelyard.studies.scoring.findings import Scores
from steelyard.studies.train.dataset import TrainingData, layer_widths
from steelyard.studies.train.defaults import Widths
from steelyard.studies.train.task import Rows, Task, squared_error

_BATCH_VALUES, _LEAST_BATCH = 2**20, 64


def open_task(federation: Federation, folder: Path) -> Task:
    """The same at every member, as it is made from public things only."""
    dataset = TrainingData(federation, folder)
    task = make_task(dataset.settings, dataset.shared.preprocessing, folder)
    return replace(task, holdout=dataset.holdout)


def public_test_rows(federation: Federation, folder: Path) -> Rows | None:
    test = TrainingData(federation, folder).shared.test
    return None if test is None else Rows.of(test)


def make_task(settings: TrainingTask, preprocessing: Preprocessing, folder: Path) -> Task:
    named = {key: name for key, name in settings.functions.items() if key != "loader"}
    own = {key: find_function(key, name, folder) for key, name in named.items()}
    if "model" in own:
        build = partial(_own_model, own["model"], settings.model, preprocessing)
    else:
        build = partial(build_head, layer_widths(settings, preprocessing))
    regression = settings.objective == "regression"
    return Task(
        build=partial(_seeded, build),
        loss=own.get("loss", squared_error if regression else nn.functional.cross_entropy),
        train=own.get("train"),
        score=quantity_scores if regression else class_scores,
        meaning=preprocessing.meaning,
        widths=Widths(preprocessing.active_width, preprocessing.labels.outputs),
        preprocessing=preprocessing,
    )


def build_head(widths: Sequence[int]) -> nn.Module:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    if len(layers) > 1:
        return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
    # Random starting weights would be one more noise for the few private rounds to undo.
    for tensor in layers[0].parameters():
        nn.init.zeros_(tensor)
    return layers[0]


def evaluate(task: Task, module: nn.Module, rows: Rows | None) -> Scores | None:
    """None where there is nothing to score: no rows, or outputs that do not fit their labels."""
    if rows is None or not len(rows):
        return None
    outputs = outputs_of(module, rows.inputs).double().numpy()
    if not np.isfinite(outputs).all():
        return None
    return task.score(outputs, rows.targets.double().numpy())


def with_learned(rows: Rows, learned: Learned) -> Rows:
    """As the model takes them."""
    return Rows.of(learned.examples(rows.examples)) if learned != Learned() else rows


def outputs_of(module: nn.Module, inputs: Tensor) -> Tensor:
    """What the module makes of `inputs` in evaluation mode, on the CPU."""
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
    if not isinstance(outputs[0], Tensor):
        raise InputError(
            f"task.model: the module gives a {type(outputs[0]).__name__}. Have `forward` return "
            "one tensor, for example `self.model(inputs).logits`."
        )
    return torch.cat(outputs).float().cpu()


def _seeded(build: Callable[[], nn.Module]) -> nn.Module:
    # Frozen weights never travel, so randomly initialised ones must be alike at every member.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build()


def _own_model(build: Callable[..., Any], name: str, preprocessing: Preprocessing) -> nn.Module:
    with blaming("model", name):
        needed = [p for p in inspect.signature(build).parameters.values() if p.default is p.empty]
        positional = [p for p in needed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if positional and (len(positional) != 2 or preprocessing.reader.kind == "loader"):
            raise InputError(
                f"task.model: `{name}` must take no arguments or, where Steelyard reads the data "
                "itself, the counts of features and outputs: `def build(inputs, outputs)`."
            )
        module = build(*(preprocessing.width, preprocessing.labels.outputs)[: len(positional)])
    if not isinstance(module, nn.Module):
        raise InputError(
            f"task.model: `{name}` gave a {type(module).__name__}. Return a module, "
            "as in `return torch.nn.Linear(20, 2)`."
        )
    return module
