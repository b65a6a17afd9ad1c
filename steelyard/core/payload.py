"""What a silo adds to the sum, before weight and noise. Only a unit makes one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steelyard.core.arrays import Float64, Floats

BLOCK = 1 << 14
"""This many float64 values stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Payload:
    """The float64 vector `factor * body`, and then `tail`.

    It is formed a block at a time: held whole, it would be twice the size of the model.
    """

    sensitivity: float
    """How far one unit of privacy can move this vector. The ledger charges it."""
    body: Floats
    factor: float = 1.0
    tail: tuple[float, ...] = ()
    bad_rows: int = 0
    """How many vectors were not finite. This is for the silo's own log, and is never sent."""

    def __len__(self) -> int:
        return len(self.body) + len(self.tail)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Float64:
        return np.concatenate(list(self.blocks()))

    def blocks(self, scale: float = 1.0) -> Iterator[Float64]:
        """Its values times `scale`, in new arrays."""
        for start in range(0, len(self.body), BLOCK):
            block = self.body[start : start + BLOCK].astype(np.float64)
            block *= self.factor * scale
            yield block
        if self.tail:
            yield np.multiply(self.tail, scale)
