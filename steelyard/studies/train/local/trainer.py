"""A round of local training under `unit: silo`, on a module that keeps nothing between rounds."""

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.config import Federation
from steelyard.core.arrays import Float32
from steelyard.studies.train.defaults import Defaults
from steelyard.studies.train.local.descent import GuardedDescent, PlainDescent, draw_batches
from steelyard.studies.train.model.augmenting import views_of
from steelyard.studies.train.model.modules import Buffers
from steelyard.studies.train.model.parameters import (
    as_tensor,
    count_parameters,
    spans,
    trainable,
    write_parameters,
)
from steelyard.studies.train.task import Rows, Task


class Trainer:
    def __init__(self, federation: Federation, task: Task, module: nn.Module, sigma: float) -> None:
        """`sigma` is the noise to expect in the global mean, at radius 1."""
        self.task, self.module, self.training = task, module, federation.training
        self.buffers = Buffers(module)
        self.descent = (
            PlainDescent(self.training.local_rate)
            if self.training.local_rate
            else GuardedDescent(Defaults(federation, count_parameters(module), sigma).local_rate)
        )

    def update(
        self, model: Float32, rows: Rows, rng: np.random.Generator, steps: int | None = None
    ) -> Float32:
        """How far training moves the model. It raises what the task's own code raises."""
        self.buffers.restore()
        write_parameters(self.module, model)
        try:
            if self.task.train:
                self.task.train(
                    self.module, Rows(views_of(rows.inputs, self.task.augment), rows.targets)
                )
            elif len(rows):
                self._descend(rows, rng, steps or self.training.local_steps)
        finally:
            self.module.zero_grad()
        # NumPy's memory: torch aligns its own, which fragments the heap a little more each round.
        update, start = torch.from_numpy(np.empty_like(model)), as_tensor(model)
        for _, parameter, span in spans(self.module):
            torch.sub(parameter.detach().reshape(-1).cpu(), start[span], out=update[span])
        return update.numpy()

    def _descend(self, rows: Rows, rng: np.random.Generator, steps: int) -> None:
        parameters = list(trainable(self.module).values())

        def gradients(batch: Tensor) -> list[Tensor]:
            inputs = views_of(rows.inputs[batch[0]], self.task.augment)
            loss = self.task.loss(self.module(inputs), rows.targets[batch[0]])
            slopes = torch.autograd.grad(loss, parameters, materialize_grads=True)
            return [slope.to_dense()[None] for slope in slopes]

        size = min(len(rows), self.training.batch_size)
        # Only the rows that the round reads are shuffled, so that more rows take no more time.
        read = torch.from_numpy(rng.choice(len(rows), min(len(rows), size * steps), replace=False))
        batches = read[draw_batches(np.array([len(read)]), size, steps, rng)]
        self.descent.run([parameter.detach()[None] for parameter in parameters], gradients, batches)
