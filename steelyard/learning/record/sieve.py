"""Keeping a row that raises from changing anything about the rest of its batch.

Float32 rounding depends on a batch's size and on a row's seat in it, and a lying cloud can send
weights that make a gradient all rounding error. So a row is only ever run in its own seat, in a
batch whose size follows from public values. Seats that are left out hold a made-up row.

A model may draw random numbers from a seed that is known, so those follow from the seat too.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steelyard.learning.record.gradients import RowGradients
from steelyard.learning.record.pieces import Gradients
from steelyard.learning.record.probing import made_up
from steelyard.learning.task import Rows

Seats = NDArray[np.bool_]
Batch = tuple[Gradients | None, Seats]
"""Gradients, and which of their seats count. Rows that raised come with none."""


class Sieve:
    """For one round: what it learns holds only at the module's current weights."""

    def __init__(self, gradients: RowGradients, like: Rows) -> None:
        self._gradients = gradients
        self._filler = made_up(like, 1)
        self._usable = {1: True}
        self.error: BaseException | None = None
        """What the latest row to raise did raise."""

    def batches(self, rows: Rows, declared_rows: int) -> Iterator[Batch]:
        size = math.ceil(declared_rows / math.ceil(declared_rows / self._gradients.batch))
        held, self.error = np.append(rows.present.numpy(), np.zeros(size, bool)), None
        seed = int(torch.randint(2**62, ()))
        for start in range(0, len(rows), size):
            span = slice(start, start + size)
            batch, present = Rows(rows.inputs[span], rows.targets[span]), held[span]
            if not present.any():
                continue
            # Asked before any real row runs, so that no row decides whether its batch is lost.
            if size not in self._usable:
                self._usable[size] = bool(self._attempt(batch, present, range(0), seed)[0])
            if self._usable[size]:
                yield from self._sift(batch, present, range(size), seed + start)
            else:
                yield None, present

    def _sift(self, batch: Rows, present: Seats, seats: range, seed: int) -> Iterator[Batch]:
        gradients, taken = self._attempt(batch, present, seats, seed)
        if gradients or len(seats) == 1:
            yield gradients, taken
        else:
            yield from self._sift(batch, present, seats[: len(seats) // 2], seed)
            yield from self._sift(batch, present, seats[len(seats) // 2 :], seed)

    def _attempt(self, batch: Rows, present: Seats, seats: range, seed: int) -> Batch:
        taken = np.zeros_like(present)
        taken[seats.start : seats.stop] = present[seats.start : seats.stop]
        inputs = _seated(batch.inputs, taken, self._filler.inputs)
        targets = _seated(batch.targets, taken, self._filler.targets)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                return self._gradients(inputs, targets), taken
        except (Exception, SystemExit) as error:
            self.error = error
            return None, taken


def _seated(values: Tensor, taken: Seats, filler: Tensor) -> Tensor:
    """Always a copy: it is laid out alike every time, and the model may change it in place."""
    seated = values.new_empty(len(taken), *values.shape[1:])
    seated[: len(values)] = values
    if not taken.all():
        seated[torch.from_numpy(np.flatnonzero(~taken))] = filler
    return seated
