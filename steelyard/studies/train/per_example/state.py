"""Running a user's module so that a row leaves nothing in it for later rows.

What a function keeps in a global or a closure is out of reach here. The offline check looks for it.
"""

import copy
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

from steelyard.studies.train.model.stand_ins import call_with

_MOST_FROZEN_COPIED = 2**20
"""A larger frozen backbone is too slow to copy for every row. The offline check covers it."""
_CHANGEABLE = list, dict, set, deque, np.ndarray, bytearray
_HOOKS = {key for key in vars(nn.Module()) if "hook" in key}


def run_apart(module: nn.Module, *inputs: Tensor) -> Any:
    """The module's output, from copies of its parameters, buffers and attributes."""
    return run_on(module, copies_of(module, {}), *inputs)


def copies_of(module: nn.Module, parameters: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """By the `id` of a buffer or parameter. `parameters` are copied in place of its own."""
    held = list(module.parameters())
    frozen = sum(p.numel() for p in held if not p.requires_grad)
    copied = [p for p in held if p.requires_grad or frozen <= _MOST_FROZEN_COPIED]
    return {id(own): parameters.get(id(own), own).clone() for own in (*module.buffers(), *copied)}


def run_on(module: nn.Module, copies: Mapping[int, Tensor], *inputs: Tensor) -> Any:
    with _own_attributes(module):
        return call_with(module, copies, *inputs)


@contextmanager
def _own_attributes(module: nn.Module) -> Iterator[None]:
    saved = [(vars(layer), vars(layer).copy()) for layer in module.modules()]
    try:
        for attributes, before in saved:
            for key in before.keys() - _HOOKS:
                if isinstance(before[key], _CHANGEABLE):
                    attributes[key] = copy.copy(before[key])
                elif isinstance(before[key], Tensor):
                    attributes[key] = before[key].clone()
        yield
    finally:
        for attributes, before in saved:
            attributes.clear()
            attributes.update(before)
