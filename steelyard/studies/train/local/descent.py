"""Local SGD, for one silo or for many at once: every tensor's first axis counts silos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steelyard.core.arrays import Indices

Gradients = Callable[[Tensor], Sequence[Tensor]]
"""From each silo's batch, as positions of rows, to the loss's gradient at the current weights."""


def draw_batches(counts: Indices, size: int, steps: int, rng: np.random.Generator) -> Tensor:
    """Positions by step, silo and seat, for silos whose rows lie one after another.

    Each silo shuffles its rows and goes round them. None may have fewer than `size`.
    """
    starts = np.cumsum(counts) - counts
    shuffled = np.argsort(np.repeat(np.arange(len(counts)), counts) + rng.random(counts.sum()))
    seats = np.arange(steps * size).reshape(steps, 1, size) % counts[:, None]
    return torch.from_numpy(shuffled[starts[:, None] + seats])


@dataclass(frozen=True)
class PlainDescent:
    rate: float

    def run(self, weights: Sequence[Tensor], gradients: Gradients, batches: Tensor) -> None:
        for batch in batches:
            for weight, gradient in zip(weights, gradients(batch), strict=True):
                weight.sub_(gradient, alpha=self.rate)


@dataclass(frozen=True)
class GuardedDescent:
    """SGD that suits any curvature: no step is longer than `rate`, and turning back slows it."""

    rate: float

    def run(self, weights: Sequence[Tensor], gradients: Gradients, batches: Tensor) -> None:
        rates = weights[0].new_full((len(weights[0]),), self.rate)
        cosines = torch.zeros_like(rates)
        last: tuple[Sequence[Tensor], Tensor] | None = None
        for batch in batches:
            slopes = gradients(batch)
            lengths = _dot(slopes, slopes).sqrt_().clamp_(min=1e-15)
            if last:
                # Growing again straight after a turn would keep the weights swinging for ever.
                most, cosines = 1 + cosines, _dot(slopes, last[0]) / (lengths * last[1])
                rates = (rates * cosines.minimum(most).exp2_()).clamp_(max=self.rate)
            last = slopes, lengths
            strides = rates / lengths.clamp(min=1)
            for weight, slope in zip(weights, slopes, strict=True):
                weight.addcmul_(slope, strides.view(-1, *[1] * (slope.ndim - 1)), value=-1)


def _dot(ones: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
    """Each silo's inner product, over all its tensors."""
    silos = len(ones[0])
    products = [
        one.reshape(silos, 1, -1) @ other.reshape(silos, -1, 1)
        for one, other in zip(ones, others, strict=True)
    ]
    return sum(products[1:], products[0]).view(silos)
