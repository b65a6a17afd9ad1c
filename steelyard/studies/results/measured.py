"""Arithmetic on noisy sums that carries their errors along, by the delta method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.studies.results.intervals import Interval


@dataclass(frozen=True, eq=False)
class Measured:
    """An array whose error is a known mix of independent standard normal draws.

    Values can be combined only if one call of `independent` gave rise to them.
    """

    value: Float64
    loadings: Float64
    """It has one more axis than `value`, the last, with an entry for each draw."""

    __array_ufunc__ = None  # so that `array * measured` comes here

    @classmethod
    def independent(cls, *parts: tuple[Any, Any]) -> list[Self]:
        """One for each part, which is an array and its variance."""
        values = [np.asarray(value, np.float64) for value, _ in parts]
        ends, found = np.cumsum([value.size for value in values]), []
        for value, (_, variance), end in zip(values, parts, ends, strict=True):
            loadings = np.eye(value.size, ends[-1], end - value.size).reshape(*value.shape, -1)
            found.append(cls(value, loadings * np.sqrt(variance)[..., None]))
        return found

    @classmethod
    def stack(cls, parts: Sequence["Measured"]) -> Self:
        return cls(np.stack([p.value for p in parts]), np.stack([p.loadings for p in parts]))

    @classmethod
    def apart(cls, parts: Sequence["Measured"]) -> Self:
        """Like `stack`, for parts of one shape whose errors are independent of each other."""
        whole = cls.stack(parts)
        own = np.eye(len(parts)).reshape(len(parts), *[1] * (whole.value.ndim - 1), -1, 1)
        return cls(
            whole.value, (own * whole.loadings[..., None, :]).reshape(*whole.value.shape, -1)
        )

    @property
    def variance(self) -> Float64:
        return np.asarray(np.vecdot(self.loadings, self.loadings))

    @property
    def stderr(self) -> Float64:
        return np.sqrt(self.variance)

    @property
    def covariance(self) -> Float64:
        """Of a vector."""
        return self.loadings @ self.loadings.T

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> "Measured":
        return Measured(self.value[index], self.loadings[index])

    def __add__(self, other: Any) -> "Measured":
        if isinstance(other, Measured):
            return Measured(self.value + other.value, self.loadings + other.loadings)
        value = np.asarray(self.value + other)
        return Measured(value, self.loadings + np.zeros((*value.shape, 1)))

    def __mul__(self, other: Any) -> "Measured":
        if isinstance(other, Measured):
            by_other = self.value[..., None] * other.loadings
            product = self * other.value
            return Measured(product.value, product.loadings + by_other)
        return Measured(self.value * other, self.loadings * np.asarray(other)[..., None])

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Measured":
        return self.__add__(other * -1)

    def __rsub__(self, other: Any) -> "Measured":
        return (self * -1).__add__(other)

    @np.errstate(divide="ignore", invalid="ignore")
    def __truediv__(self, other: Any) -> "Measured":
        if isinstance(other, Measured):
            inverse = 1 / other.value
            return self * Measured(inverse, other.loadings * -(inverse**2)[..., None])
        return self.__mul__(1 / np.asarray(other))

    def sum(self, axis: int = 0) -> "Measured":
        return Measured(self.value.sum(axis), self.loadings.sum(axis))

    def cumsum(self) -> "Measured":
        return Measured(self.value.cumsum(0), self.loadings.cumsum(0))

    def cumprod(self) -> "Measured":
        """No value may be zero."""
        value, relative = self.value.cumprod(0), self.loadings / self.value[..., None]
        return Measured(value, relative.cumsum(0) * value[..., None])

    def given(self, zeros: "Measured") -> "Measured":
        """The best linear estimate, where the vector `zeros` is known to be zero but for noise."""
        gains = (self.loadings @ zeros.loadings.T) @ np.linalg.pinv(zeros.covariance, 1e-10, True)
        return Measured(self.value - gains @ zeros.value, self.loadings - gains @ zeros.loadings)

    def interval(self, *bounds: float, sampling: float = 0) -> Interval:
        """Of one number. `sampling` is a variance to add, and `bounds` go to `Interval.around`."""
        stderr = float(np.sqrt(self.variance + max(sampling, 0)))
        return Interval.around(float(self.value), stderr, *bounds)
