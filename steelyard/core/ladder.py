"""The times at which a silo may say that it is ready. Time is outside epsilon, so it is hidden."""

import math
from dataclasses import dataclass
from typing import Self

_LOWEST_RUNG = 2**-5
"""Shorter work is timed too roughly, and the machine's own pauses would overrun it."""
_ROOM = 2
"""The first rung is at least this many times the work, so that it is seldom overrun."""


@dataclass(frozen=True)
class Ladder:
    """Rungs that double, in seconds from when a query is taken up.

    Work that ends before the first rung shows nothing of its length. Work that overruns it shows
    which rung it reached. It is never cut short, as that would let one row change the whole sum.
    """

    first: float

    @classmethod
    def above(cls, seconds: float) -> Self:
        """For work that took this long on made-up rows. `seconds` may not come from real ones."""
        return cls(cls(_LOWEST_RUNG).rung_for(_ROOM * seconds))

    def rung_for(self, elapsed: float) -> float:
        """The first rung that has not passed. With no time elapsed, that is the first of all."""
        return math.ldexp(self.first, math.ceil(math.log2(max(1, elapsed / self.first))))
