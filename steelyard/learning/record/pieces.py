"""Parts of a batch of per-row gradients, with the three operations that clipping needs.

All arithmetic is in float64, so that rounding does not let one row move what the others add.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from steelyard.arrays import Float64


def widen(values: Tensor) -> Tensor:
    """One flat row of float64 for each row. Through float32, so that squares cannot underflow."""
    return values.detach().float().double().reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class Dense:
    """One parameter's gradient, written out for every row."""

    span: slice
    """The parameter's place in the flat vector."""
    gradients: Tensor

    def squares(self) -> Float64:
        return _row_dots(self.gradients, self.gradients)

    def dots(self, vector: Tensor) -> Float64:
        return (self.gradients @ vector[self.span]).numpy()

    def weighted_sum(self, factors: Tensor) -> Tensor:
        return factors @ self.gradients

    def erase(self, rows: Tensor) -> None:
        self.gradients[rows] = 0


@dataclass(frozen=True, eq=False)
class Outer:
    """A linear layer's weight gradients. Each row's is an outer product, which is never formed."""

    span: slice
    slopes: Tensor
    """The loss's gradient by the layer's output."""
    inputs: Tensor

    def squares(self) -> Float64:
        return _row_dots(self.slopes, self.slopes) * _row_dots(self.inputs, self.inputs)

    def dots(self, vector: Tensor) -> Float64:
        matrix = vector[self.span].view(self.slopes.shape[1], -1)
        return _row_dots((matrix @ self.inputs.T).T, self.slopes)

    def weighted_sum(self, factors: Tensor) -> Tensor:
        slopes, inputs = self.slopes * factors[:, None], self.inputs
        # A product is up to 5 times quicker with its longer side last.
        total = slopes.T @ inputs if slopes.shape[1] <= inputs.shape[1] else (inputs.T @ slopes).T
        return total.reshape(-1)

    def erase(self, rows: Tensor) -> None:
        self.slopes[rows] = 0
        self.inputs[rows] = 0


Piece = Dense | Outer


class Gradients(NamedTuple):
    pieces: list[Piece]
    error_lengths: Tensor
    """Of each row, under a `CalibratedLoss`. Under any other loss they mean nothing."""


def _row_dots(ones: Tensor, others: Tensor) -> Float64:
    """`vecdot` suits long rows that lie together in memory, and `einsum` all others."""
    long = ones.shape[1] >= 64 and ones.is_contiguous()
    dot = np.vecdot if long else partial(np.einsum, "ij,ij->i")
    dots: Float64 = dot(ones.numpy(), others.numpy())
    return dots
