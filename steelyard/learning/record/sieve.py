"""Keeping a row that raises from taking the rest of its batch with it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from steelyard.learning.record.gradients import RowGradients
from steelyard.learning.record.pieces import Piece
from steelyard.learning.task import Rows

Batch = tuple[list[Piece], Tensor]
"""Gradients, and which of their rows stand in for ones that raised."""


class Sieve:
    def __init__(self, gradients: RowGradients) -> None:
        self._gradients = gradients
        self.error: str | None = None
        """What the latest row to raise said."""

    def batches(self, rows: Rows) -> Iterator[Batch]:
        size = self._gradients.batch
        for start in range(0, len(rows), size):
            yield from self._sift(rows.inputs[start:][:size], rows.targets[start:][:size])

    def _sift(self, inputs: Tensor, targets: Tensor) -> Iterator[Batch]:
        count = len(targets)
        if pieces := self._attempt(inputs, targets):
            yield pieces, torch.zeros(count, dtype=torch.bool)
            return
        failed = self._culprits(inputs, targets)
        # A good row stands in for the bad ones, so that the batch keeps its shape and its rounding.
        order = torch.where(failed, failed.int().argmin(), torch.arange(count))
        if failed.all():
            yield [], failed
        elif pieces := self._attempt(inputs[order], targets[order]):
            yield pieces, failed
        else:  # some row raises only now and then
            for row in zip(inputs.chunk(count), targets.chunk(count), strict=True):
                yield from self._sift(*row)

    def _culprits(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Which rows are to blame in a batch that raised, by halving it."""
        if len(targets) == 1:
            return torch.ones(1, dtype=torch.bool)
        found = [
            torch.zeros(len(half[1]), dtype=torch.bool)
            if self._attempt(*half)
            else self._culprits(*half)
            for half in zip(inputs.chunk(2), targets.chunk(2), strict=True)
        ]
        return torch.cat(found)

    def _attempt(self, inputs: Tensor, targets: Tensor) -> list[Piece]:
        try:
            return self._gradients(inputs, targets)
        except (Exception, SystemExit) as error:
            self.error = f"{type(error).__name__}: {error}"
            return []
