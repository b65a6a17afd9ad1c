"""Spectral normalisation, whose divisor is otherwise found only in training mode.

Its vectors are buffers, which never travel. So each member finds them from the weights alone.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

_ITERATIONS = 50


@torch.no_grad()
def settle_spectral_norms(module: nn.Module) -> None:
    for matrix, left, right in _normalised(module):
        found = torch.arange(len(left), device=left.device).cos().to(left)
        for _ in range(_ITERATIONS):
            found = normalize(matrix @ right.copy_(normalize(found @ matrix, dim=0)), dim=0)
        left.copy_(found)


def spectral_vectors(module: nn.Module) -> set[int]:
    """The `id` of each."""
    return {id(vector) for _, *vectors in _normalised(module) for vector in vectors}


def _normalised(module: nn.Module) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each weight as a matrix, and its vectors. Torch has two forms of the layer."""
    for layer in module.modules():
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, SpectralNorm):
                weight, *vectors = (getattr(layer, f"{hook.name}_{n}") for n in ("orig", "u", "v"))
                yield hook.reshape_weight_to_matrix(weight), vectors[0], vectors[1]
        is_list = isinstance(layer, nn.utils.parametrize.ParametrizationList)
        if (
            is_list
            and isinstance(norm := next(layer.children()), _SpectralNorm)
            and hasattr(norm, "_u")
        ):
            matrix = norm._reshape_weight_to_matrix(layer.get_parameter("original"))
            yield matrix, norm.get_buffer("_u"), norm.get_buffer("_v")
