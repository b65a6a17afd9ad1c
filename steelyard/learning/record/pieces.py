"""Parts of a batch of per-row gradients, with the three operations that clipping needs.

All arithmetic is in float64, so that rounding does not let one row move what the others add.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.linalg import vecdot, vector_norm


def widen(values: Tensor) -> Tensor:
    """One flat row of float64 for each row. Through float32, so that squares cannot underflow."""
    return values.detach().float().double().reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class Dense:
    """One parameter's gradient, written out for every row."""

    span: slice
    """The parameter's place in the flat vector."""
    gradients: Tensor

    def squares(self) -> Tensor:
        squares: Tensor = vector_norm(self.gradients, dim=1) ** 2
        return squares

    def dots(self, vector: Tensor) -> Tensor:
        return self.gradients @ vector[self.span]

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

    def squares(self) -> Tensor:
        squares: Tensor = (vector_norm(self.slopes, dim=1) * vector_norm(self.inputs, dim=1)) ** 2
        return squares

    def dots(self, vector: Tensor) -> Tensor:
        matrix = vector[self.span].view(self.slopes.shape[1], -1)
        dots: Tensor = vecdot(self.inputs @ matrix.T, self.slopes)
        return dots

    def weighted_sum(self, factors: Tensor) -> Tensor:
        return ((self.slopes * factors[:, None]).T @ self.inputs).view(-1)

    def erase(self, rows: Tensor) -> None:
        self.slopes[rows] = 0
        self.inputs[rows] = 0


Piece = Dense | Outer
