"""Plain products in place of fused kernels, which `vmap` runs row by row or not at all."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from steelyard.studies.train.per_example.recurrence import Linear, unrolled

_LEAST_CONVOLVED = 2**17
"""In a row's multiplications. A smaller product does not repay a convolution's set-up."""


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `linear`. torch gives convolutions to oneDNN, which on AMD is twice as fast as MKL."""
    is_large = weight.ndim == 2 and inputs.numel() * len(weight) >= _LEAST_CONVOLVED
    if not is_large or weight.requires_grad or weight.dtype != torch.float32:
        return functional.linear(inputs, weight, bias)
    # Both have their channels last, so that neither pass has to lay its values out anew.
    image = inputs.reshape(1, -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)
    kernel = weight.reshape(len(weight), 1, 1, -1).permute(0, 3, 1, 2)
    image = functional.conv2d(image, kernel, bias)
    return image.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], len(weight))


@contextmanager
def mappable_kernels(linear: Linear = product) -> Iterator[None]:
    """`linear` is given the products of linear and recurrent layers, wherever those lie."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings(), _Rerouting(linear):
            # torch warns of each operation that it runs row by row. That is only slower.
            warnings.filterwarnings("ignore", "There is a performance drop")
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


class _Rerouting(TorchFunctionMode):
    def __init__(self, linear: Linear) -> None:
        self._linear = linear

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if kwargs:  # torch's own layers pass none
            return func(*args, **kwargs)
        if func is functional.linear:
            return self._linear(args[0], args[1], args[2] if len(args) > 2 else None)
        if steps := unrolled(func, args):
            return steps(self._linear, *args)
        return func(*args)
