"""Keeping a row that raises from changing anything about the rest of its batch.

Float32 rounding depends on a batch's size and on a row's seat in it, and a lying cloud can send
weights that make a gradient all rounding error. So a row is only ever run in its own seat, in a
batch of its own batch's size. Seats that are left out hold a made-up row.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from steelyard.learning.record.gradients import RowGradients
from steelyard.learning.record.pieces import Piece
from steelyard.learning.record.probing import made_up
from steelyard.learning.task import Rows

Batch = tuple[list[Piece], Tensor]
"""Gradients, and which of their seats count. Rows that raised come with no pieces."""


class Sieve:
    """For one round: what it learns holds only at the module's current weights."""

    def __init__(self, gradients: RowGradients, rows: Rows) -> None:
        self._gradients, self._rows = gradients, rows
        self._filler = made_up(rows, 1)
        self._usable = {1: True}
        self.error: str | None = None
        """What the latest row to raise said."""

    def batches(self) -> Iterator[Batch]:
        rows, size = self._rows, self._gradients.batch
        for start in range(0, len(rows), size):
            batch = Rows(rows.inputs[start:][:size], rows.targets[start:][:size])
            count = len(batch)
            if not batch.count:
                continue
            # Asked before any real row runs, so that no row decides whether its batch is lost.
            if count not in self._usable:
                self._usable[count] = bool(self._attempt(batch, range(0)))
            if self._usable[count]:
                yield from self._sift(batch, range(count))
            else:
                yield [], batch.present

    def _sift(self, batch: Rows, seats: range) -> Iterator[Batch]:
        if pieces := self._attempt(batch, seats):
            counted = torch.zeros(len(batch), dtype=torch.bool)
            counted[seats.start : seats.stop] = True
            yield pieces, counted & batch.present
        elif len(seats) == 1:
            yield [], batch.present[seats.start : seats.stop]
        else:
            yield from self._sift(batch, seats[: len(seats) // 2])
            yield from self._sift(batch, seats[len(seats) // 2 :])

    def _attempt(self, batch: Rows, seats: range) -> list[Piece]:
        inputs = _seated(batch.inputs, seats, self._filler.inputs)
        targets = _seated(batch.targets, seats, self._filler.targets)
        empty = ~batch.present
        inputs[empty], targets[empty] = self._filler.inputs, self._filler.targets
        try:
            return self._gradients(inputs, targets)
        except (Exception, SystemExit) as error:
            self.error = f"{type(error).__name__}: {error}"
            return []


def _seated(values: Tensor, seats: range, filler: Tensor) -> Tensor:
    """Always a copy: it is laid out alike every time, and the model may change it in place."""
    seated = values.clone(memory_format=torch.contiguous_format)
    seated[: seats.start] = filler
    seated[seats.stop :] = filler
    return seated
