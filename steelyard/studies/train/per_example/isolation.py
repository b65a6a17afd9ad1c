"""Keeping a row that raises from changing anything about the rest of its batch.

Float32 rounding depends on a batch's size and on a row's seat in it, and a lying cloud can send
weights that make a gradient all rounding error. So a row is only ever run in its own seat, in a
batch whose size follows from public values. Seats that are empty, or left out, hold a made-up row.

A model may draw random numbers from a seed that is known, so those follow from the seat too.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from steelyard.core.arrays import Flags
from steelyard.core.units import MOST_SEATS
from steelyard.studies.train.per_example.gradients import ClosedForm, Gradients, Piece, Vectorised
from steelyard.studies.train.task import Rows


class RowWork(Protocol):
    batch: int

    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients: ...


class Found(NamedTuple):
    """The gradients of a batch, of which those at the seats `taken` count."""

    gradients: Gradients
    start: int
    taken: Flags


class Isolation:
    """For one round: what it learns holds only at the module's current weights."""

    def __init__(self, gradients: RowWork, filler: Rows) -> None:
        self._gradients, self._filler = gradients, filler
        self._seed = int(torch.randint(2**62, ()))
        self._usable: dict[int, bool] = {}
        self.error: BaseException | None = None
        """What the latest row to raise did raise."""

    def gradients(self, rows: Rows, held: Flags, seats: range) -> tuple[Gradients | None, Flags]:
        """Those of some seats, and at which of them a row is held and did not raise."""
        found: list[Found] = []
        self._seed += MOST_SEATS  # each call's rows get random numbers of their own
        for start in seats[:: self._gradients.batch]:
            span = slice(start, min(start + self._gradients.batch, seats.stop))
            batch = Rows(rows.inputs[span], rows.targets[span])
            if self._is_usable(batch):
                found += self._isolate(batch, held[span], range(len(batch)), start)
        taken = np.zeros(len(seats), bool)
        for _, start, own in found:
            taken[start - seats.start :][: len(own)] |= own
        if len(found) == 1 and len(found[0].taken) == len(seats):
            return found[0].gradients, taken
        return _joined(found, seats) if found else None, taken

    def _is_usable(self, batch: Rows) -> bool:
        """Asked of made-up rows, so that no real row decides whether its batch is lost."""
        way = self._gradients
        if len(batch) == 1 or (
            isinstance(way, ClosedForm | Vectorised) and not way.filler_can_raise
        ):
            return True
        if len(batch) not in self._usable:
            self._usable[len(batch)] = bool(self._attempt(batch, range(0), 0))
        return self._usable[len(batch)]

    def _isolate(self, batch: Rows, held: Flags, seats: range, start: int) -> Iterator[Found]:
        taken = np.zeros_like(held)
        taken[seats.start : seats.stop] = held[seats.start : seats.stop]
        if gradients := self._attempt(batch, seats, start):
            yield Found(gradients, start, taken)
        elif len(seats) > 1:
            yield from self._isolate(batch, held, seats[: len(seats) // 2], start)
            yield from self._isolate(batch, held, seats[len(seats) // 2 :], start)

    def _attempt(self, batch: Rows, seats: range, start: int) -> Gradients | None:
        inputs = _only(batch.inputs, seats, self._filler.inputs)
        targets = _only(batch.targets, seats, self._filler.targets)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self._seed + start)
                return self._gradients(inputs, targets)
        except (Exception, SystemExit) as error:
            self.error = error
            return None


def _only(values: Tensor, seats: range, filler: Tensor) -> Tensor:
    """Always a copy: it is laid out alike every time, and the model may change it in place."""
    copy = values.clone(memory_format=torch.contiguous_format)
    if len(seats) < len(values):
        copy[: seats.start], copy[seats.stop :] = filler, filler
    return copy


def _joined(found: list[Found], seats: range) -> Gradients:
    def gather(tensors: list[Tensor]) -> Tensor:
        whole = tensors[0].new_zeros(len(seats), *tensors[0].shape[1:])
        for tensor, (_, start, taken) in zip(tensors, found, strict=True):
            (rows,) = map(torch.from_numpy, taken.nonzero())
            whole[rows + start - seats.start] = tensor.detach()[rows]
        return whole

    pieces = [
        Piece(
            alike[0].span,
            tuple(map(gather, map(list, zip(*(p.factors for p in alike), strict=True)))),
        )
        for alike in zip(*(own.gradients.pieces for own in found), strict=True)
    ]
    return Gradients(pieces, gather([own.gradients.error_lengths for own in found]))
