"""Local training of many silos at once, each on its own copy of the weights."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.arrays import Float32
from steelyard.learning.descent import draw_batches
from steelyard.learning.parameters import as_tensor, spans, trainable
from steelyard.learning.task import Rows, squared_error
from steelyard.learning.trainer import Trainer

Slopes = Callable[[Sequence[Tensor], Tensor, Tensor], Sequence[Tensor]]
"""From weights, inputs and targets to gradients. The first axis of each counts silos."""


def train_together(
    trainer: Trainer, model: Float32, silos: Sequence[Rows], rng: np.random.Generator
) -> Float32:
    """`Trainer.update` for each of `silos`, whose batches must be of one size."""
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


def _take(values: Tensor, batch: Tensor) -> Tensor:
    return values.index_select(0, batch.view(-1)).view(*batch.shape, *values.shape[1:])


def _mapped(trainer: Trainer) -> Slopes:
    names = list(trainable(trainer.module))

    def loss(weights: Sequence[Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        named = dict(zip(names, weights, strict=True))
        return trainer.task.loss(torch.func.functional_call(trainer.module, named, inputs), targets)

    mapped: Slopes = torch.vmap(torch.func.grad(loss), randomness="different")
    return mapped


def _closed_form(trainer: Trainer, rows: Rows) -> Slopes | None:
    """A linear head's gradient is two products, several times cheaper than autograd finds it."""
    module, loss = trainer.module, trainer.task.loss
    if type(module) is not nn.Linear or list(trainable(module)) != ["weight", "bias"]:
        return None
    if (rows.inputs.ndim, rows.targets.ndim) != (2, 1):
        return None
    if loss is squared_error and module.out_features == 1:
        return _linear(lambda outputs, targets: outputs.sub_(targets))
    # A negative label is one that the loss is told to ignore.
    if loss is nn.functional.cross_entropy and rows.targets.min() >= 0:
        return _linear(
            lambda outputs, labels: outputs.softmax(1).scatter_(1, labels, -1, reduce="add")
        )
    return None


def _linear(errors_of: Callable[[Tensor, Tensor], Tensor]) -> Slopes:
    def slopes(weights: Sequence[Tensor], inputs: Tensor, targets: Tensor) -> list[Tensor]:
        matrix, bias = weights
        errors = errors_of(torch.baddbmm(bias[:, :, None], matrix, inputs.mT), targets[:, None])
        errors /= inputs.shape[1]
        return [errors @ inputs, errors.sum(2)]

    return slopes
