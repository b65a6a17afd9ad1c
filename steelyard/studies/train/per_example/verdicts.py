"""What a model makes of held-out rows. They are kept apart just as rows that are trained on are."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from steelyard.core.arrays import Float32
from steelyard.core.vectors import Batch
from steelyard.studies.scoring.class_card import ClassCard
from steelyard.studies.scoring.scorecard import Scorecard, Verdicts
from steelyard.studies.train.per_example.contribution import PerExampleModel, SeatedRows
from steelyard.studies.train.per_example.gradients import (
    ClosedForm,
    Gradients,
    Piece,
    RowGradients,
    Vectorised,
)
from steelyard.studies.train.per_example.isolation import Isolation
from steelyard.studies.train.per_example.kernels import mappable_kernels
from steelyard.studies.train.per_example.state import run_apart
from steelyard.studies.train.task import Rows

_WIDTH = len(Verdicts._fields)


class HeldOutRows:
    def __init__(self, model: PerExampleModel, rows: Rows, card: Scorecard) -> None:
        self._model, self._card, way = model, card, model.prepare(rows)
        self._seated = SeatedRows(rows, model.unit.seats, way.batch)
        self._forward = _Forward(model, way, card)
        self.error: BaseException | None = None

    def batches(self, weights: Float32, inputs: Float32, start: int) -> Iterator[Batch]:
        """The scorecard's coordinates begin at `start`."""
        self._model.load(weights)
        seated, self.error = self._seated, None
        isolation = Isolation(self._forward, seated.filler)
        for seats in seated.ranges:
            rows, held = seated.batch(seats)
            found, taken = isolation.gradients(rows, held, range(len(seats)))
            if (held & ~taken).any():
                self.error = isolation.error
            values = found.pieces[0].factors[0].numpy() if found else np.zeros((len(seats), _WIDTH))
            verdicts = Verdicts(*values.astype(np.float64).T)
            yield self._card.batch(start, inputs.astype(np.float64), verdicts, taken)


class _Forward:
    """Stands in for a way to find gradients, and runs the model in that way."""

    def __init__(self, model: PerExampleModel, way: RowGradients, card: Scorecard) -> None:
        self._module, self._read, self._way, self.batch = model.module, model.read, way, way.batch
        self._judge: Callable[[Tensor, Tensor], Tensor] = _of_numbers
        if isinstance(card, ClassCard):
            self._judge = partial(_of_classes, is_binary=card.is_binary)

    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        with torch.no_grad():
            if isinstance(self._way, ClosedForm):
                values = self._judge(*self._read(self._module(inputs), targets)[:2])
            elif isinstance(self._way, Vectorised):
                with mappable_kernels():
                    values = torch.vmap(self._of_row, randomness="different")(inputs, targets)
            else:
                values = self._of_row(inputs[0], targets[0])[None]
        return Gradients([Piece(slice(0, _WIDTH), (values,))], values[:, 0])

    def _of_row(self, row: Tensor, target: Tensor) -> Tensor:
        return self._judge(*self._read(run_apart(self._module, row[None]), target[None])[:2])[0]


def _of_numbers(outputs: Tensor, targets: Tensor) -> Tensor:
    outputs, targets = (own.reshape(len(targets)).float() for own in (outputs, targets))
    return torch.stack([outputs, targets, (outputs - targets) ** 2, targets], dim=1)


def _of_classes(outputs: Tensor, targets: Tensor, is_binary: bool) -> Tensor:
    """It indexes nothing by a label, so none can raise, or reach another row."""
    labels, logits = targets.reshape(-1), outputs.reshape(targets.numel(), -1).float()
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
    chances, places = logits.log_softmax(1), torch.arange(logits.shape[1])
    named = torch.ones_like(labels) if is_binary else chances.argmax(1)
    is_named = places == named[:, None]
    others = torch.where(is_named, -torch.inf, chances).logsumexp(1)
    odds = torch.where(is_named, chances, 0).sum(1) - others
    loss = -torch.where(places == labels[:, None], chances, 0).sum(1)
    return torch.stack([odds, (labels == named).float(), loss, labels.float()], dim=1)
