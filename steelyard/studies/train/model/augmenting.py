"""`task.augment`: a fresh view of each row, made from that row alone."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from steelyard.core.errors import InputError
from steelyard.data.seeding import reseed, seeded
from steelyard.data.user_code import blaming

Augment = Callable[[Tensor], Tensor]

_EXTREMES = 1e3, -1e6, 0


def views_of(inputs: Tensor, augment: Augment | None) -> Tensor:
    """A row for which it fails stays as it is, and no other row notices."""
    if augment is None:
        return inputs
    views, first = inputs.clone(), int(torch.randint(2**62, ()))
    with seeded(first):
        for seat, row in enumerate(inputs):
            # How many numbers one row draws may depend on it, and must not shift the next one's.
            reseed(first + seat)
            with suppress(Exception, SystemExit):
                views[seat] = _view(row, augment)
    return views


def check_augment(augment: Augment, row: Tensor) -> None:
    """Offline. It must work, and keep nothing of one row for the next."""
    found = []
    for value in _EXTREMES:
        views_of(torch.full_like(row, value)[None], augment)
        with seeded(0), blaming("augment", augment.__name__):
            found.append(_view(row, augment))
    if not all(torch.equal(found[0], view) for view in found):
        raise InputError(
            "task.augment: with the same seed and row it gave two views, so one row could change "
            "the next. Have it keep nothing between calls, and draw random numbers only from the "
            "global generators of torch, NumPy or Python."
        )


def _view(row: Tensor, augment: Augment) -> Tensor:
    view = torch.as_tensor(augment(row.clone())).detach()
    if view.shape != row.shape:
        raise ValueError(f"it gave the shape {tuple(view.shape)}, and must keep {tuple(row.shape)}")
    return view
