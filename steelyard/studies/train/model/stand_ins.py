"""Running a module with other tensors in place of some of its own."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


def call_with(module: nn.Module, stand_ins: Mapping[int, Tensor], *inputs: Tensor) -> Any:
    """`stand_ins` go by the `id` of the parameter or buffer that they replace.

    Each layer is named once. Given both names of a layer that the module holds twice, as its own
    search for tied weights would give, `functional_call` leaves the stand-ins in for good.
    """
    if isinstance(module, torch.jit.ScriptModule):
        module = nn.Sequential(module)  # `functional_call` takes it only inside a plain one
    named = {
        name: stand_ins[id(tensor)]
        for prefix, layer in module.named_modules()
        for members in (layer.named_parameters, layer.named_buffers)
        for name, tensor in members(prefix, recurse=False, remove_duplicate=False)
        if id(tensor) in stand_ins
    }
    return functional_call(module, named, inputs, tie_weights=False)
