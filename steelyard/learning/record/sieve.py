"""Keeping a row that raises from changing anything about the rest of its batch.

Float32 rounding depends on a batch's size and on a row's seat in it, and a lying cloud can send
weights that make a gradient all rounding error. So a row is only ever run in its own seat, in a
batch of its own batch's size. Seats that are left out hold a made-up row.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steelyard.arrays import Indices
from steelyard.learning.record.gradients import RowGradients
from steelyard.learning.record.pieces import Piece
from steelyard.learning.record.probing import made_up
from steelyard.learning.task import Rows

Seats = NDArray[np.bool_]
Batch = tuple[list[Piece], Seats]
"""Gradients, and which of their seats count. Rows that raised come with no pieces."""


class Sieve:
    """For one round: what it learns holds only at the module's current weights."""

    def __init__(self, gradients: RowGradients, like: Rows) -> None:
        self._gradients = gradients
        self._filler = made_up(like, 1)
        self._usable = {1: True}
        self.error: str | None = None
        """What the latest row to raise said."""

    def batches(self, rows: Rows) -> Iterator[Batch]:
        size, held, self.error = self._gradients.batch, rows.present.numpy(), None
        for start in range(0, len(held), size):
            span = slice(start, start + size)
            batch, present = Rows(rows.inputs[span], rows.targets[span]), held[span]
            count = len(present)
            if not present.any():
                continue
            # Asked before any real row runs, so that no row decides whether its batch is lost.
            if count not in self._usable:
                self._usable[count] = bool(self._attempt(batch, present, range(0)))
            if self._usable[count]:
                yield from self._sift(batch, present, range(count))
            else:
                yield [], present

    def _sift(self, batch: Rows, present: Seats, seats: range) -> Iterator[Batch]:
        span = slice(seats.start, seats.stop)
        if pieces := self._attempt(batch, present, seats):
            counted = np.zeros_like(present)
            counted[span] = present[span]
            yield pieces, counted
        elif len(seats) == 1:
            yield [], present[span]
        else:
            yield from self._sift(batch, present, seats[: len(seats) // 2])
            yield from self._sift(batch, present, seats[len(seats) // 2 :])

    def _attempt(self, batch: Rows, present: Seats, seats: range) -> list[Piece]:
        empty = np.flatnonzero(~present)
        inputs = _seated(batch.inputs, seats, empty, self._filler.inputs)
        targets = _seated(batch.targets, seats, empty, self._filler.targets)
        try:
            return self._gradients(inputs, targets)
        except (Exception, SystemExit) as error:
            self.error = f"{type(error).__name__}: {error}"
            return []


def _seated(values: Tensor, seats: range, empty: Indices, filler: Tensor) -> Tensor:
    """Always a copy: it is laid out alike every time, and the model may change it in place."""
    seated = values.clone(memory_format=torch.contiguous_format)
    if len(seats) < len(values):
        seated[: seats.start] = seated[seats.stop :] = filler
    if len(empty):
        seated[torch.from_numpy(empty)] = filler
    return seated
