"""Local training of many silos at once, each on its own copy of the weights."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from steelyard.core.arrays import Float32
from steelyard.studies.train.local.descent import draw_batches
from steelyard.studies.train.local.trainer import Trainer
from steelyard.studies.train.model.heads import as_head
from steelyard.studies.train.model.parameters import as_tensor, spans, trainable
from steelyard.studies.train.model.stand_ins import call_with
from steelyard.studies.train.task import Rows

Slopes = Callable[[Sequence[Tensor], Tensor, Tensor], Sequence[Tensor]]
"""From weights, inputs and targets to gradients. The first axis of each counts silos."""


def train_together(
    trainer: Trainer, model: Float32, silos: Sequence[Rows], rng: np.random.Generator
) -> Float32:
    """`Trainer.update` for each of `silos`, whose batches must be of one size."""
    needed = trainer.training.local_steps * trainer.training.batch_size
    silos = [_thinned(rows, needed, rng) for rows in silos]
    inputs = torch.cat([rows.inputs for rows in silos])
    targets = torch.cat([rows.targets for rows in silos])
    counts = np.array([len(rows) for rows in silos])
    size = min(int(counts.min()), trainer.training.batch_size)
    batches = draw_batches(counts, size, trainer.training.local_steps, rng).to(inputs.device)
    start = as_tensor(model).to(inputs.device)
    weights = [
        start[span].repeat(len(silos)).view(len(silos), *parameter.shape)
        for _, parameter, span in spans(trainer.module)
    ]
    slopes = _closed_form(trainer, Rows(inputs, targets)) or _mapped(trainer)

    def gradients(batch: Tensor) -> Sequence[Tensor]:
        return slopes(weights, _take(inputs, batch), _take(targets, batch))

    trainer.buffers.restore()
    trainer.descent.run(weights, gradients, batches)
    ends = torch.cat([weight.view(len(silos), -1) for weight in weights], dim=1)
    return ends.sub_(start).cpu().numpy()


def _thinned(rows: Rows, needed: int, rng: np.random.Generator) -> Rows:
    """Of a silo with far more rows than a round reads, only those are copied and shuffled."""
    count = rows.targets.shape[0]
    if count < 16 * needed:
        return rows
    chosen = torch.from_numpy(rng.choice(count, needed, replace=False))
    return Rows(rows.inputs[chosen], rows.targets[chosen])


def _take(values: Tensor, batch: Tensor) -> Tensor:
    return values.index_select(0, batch.view(-1)).view(*batch.shape, *values.shape[1:])


def _mapped(trainer: Trainer) -> Slopes:
    ids = list(map(id, trainable(trainer.module).values()))

    def loss(weights: Sequence[Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = call_with(trainer.module, dict(zip(ids, weights, strict=True)), inputs)
        return trainer.task.loss(outputs, targets)

    mapped: Slopes = torch.vmap(torch.func.grad(loss), randomness="different")
    return mapped


def _closed_form(trainer: Trainer, rows: Rows) -> Slopes | None:
    head = as_head(trainer.module, trainer.task.loss, rows)
    # A negative label is one that the loss is told to ignore.
    if head is None or (not rows.targets.is_floating_point() and rows.targets.min() < 0):
        return None

    def slopes(weights: Sequence[Tensor], inputs: Tensor, targets: Tensor) -> list[Tensor]:
        gradients = []
        for errors, seen in head.backpropagate(weights, inputs, targets):
            errors /= inputs.shape[1]
            gradients += [errors @ seen.mT, errors.sum(2)]
        return gradients

    return slopes
