"""Dealing one data set out to the silos of a testbed. No row goes to two silos."""

import numpy as np

from steelyard.arrays import Float64, Indices
from steelyard.errors import InputError
from steelyard.federation.schema import Federation
from steelyard.learning.tasks.records import Array

_LEANINGS = (0.05, 0.95)
_NATURAL_SHARES = (0.3, 0.7)


class Dealer:
    """Under skew the labels form a lower and an upper half, of the classes or about the median.

    Where the halves are equally common, a silo's share of the upper one is
    `(1 - skew) U(0.3, 0.7) + skew t`, with t = 0.05 and 0.95 in alternate regions.
    """

    def __init__(self, federation: Federation, skew: float, targets: Array) -> None:
        silos = federation.silos
        dealt_to = [
            (name, _LEANINGS[position % 2])
            for position, region in enumerate(federation.regions)
            for name in federation.silo_names(region)
            if silos[name].data is None
        ]
        self.names = [name for name, _ in dealt_to]
        self._leanings = np.array([leaning for _, leaning in dealt_to])
        self._skew = skew
        self._upper = _upper_half(targets) if skew else np.zeros(len(targets), bool)
        self.counts = self._count(np.array([silos[name].rows or 0 for name in self.names]))
        """Rows for each of `names`, whatever the seed."""

    def deal(self, rng: np.random.Generator) -> Indices:
        """Positions in the data set: the first silo's `counts[0]`, then the second's, and so on."""
        order = rng.permutation(len(self._upper))
        if not self._skew:
            return order[: self.counts.sum()]
        shares = self._shares(rng.uniform(*_NATURAL_SHARES, len(self.counts)))
        wanted = np.floor(shares * self.counts + rng.random(len(shares)))
        seats = np.arange(self.counts.sum()) - np.repeat(self.starts, self.counts)
        takes_upper = seats < np.repeat(wanted, self.counts)
        dealt = np.empty(len(seats), np.intp)
        halves = {half: order[self._upper[order] == half] for half in (False, True)}
        for half, rows in halves.items():
            # When a half runs out, seats chosen at random take from the other.
            asking = np.flatnonzero(takes_upper == half)
            takes_upper[rng.permutation(asking)[len(rows) :]] = not half
        for half, rows in halves.items():
            dealt[takes_upper == half] = rows[: (takes_upper == half).sum()]
        return dealt

    @property
    def starts(self) -> Indices:
        return np.asarray(np.cumsum(self.counts) - self.counts)

    def _shares(self, natural: Float64 | float) -> Float64:
        share = (1 - self._skew) * natural + self._skew * self._leanings
        # As odds times the data set's own, so that a rare label stays rare.
        common = self._upper.mean()
        return np.asarray(share * common / (share * common + (1 - share) * (1 - common)))

    def _count(self, declared: Indices) -> Indices:
        rows, open_seats = len(self._upper), declared == 0
        spare = rows - declared.sum()
        if spare < open_seats.sum():
            raise InputError(
                f"task.data: the silos need at least {declared.sum() + open_seats.sum():,} rows, "
                f"but {rows:,} are there to deal. Use fewer silos, or declare fewer `rows`."
            )
        if not open_seats.any():
            return declared
        if self._skew and 0 < self._upper.sum() < rows:
            # Regions of unequal size want more of one half than there is: deal fewer rows.
            asked, held = self._shares(0.5)[open_seats].mean(), self._upper.mean()
            spare = max(open_seats.sum(), int(spare * min(held / asked, (1 - held) / (1 - asked))))
        each, extra = divmod(spare, open_seats.sum())
        return np.where(open_seats, each + (np.cumsum(open_seats) <= extra), declared)


def _upper_half(targets: Array) -> Array:
    if targets.ndim != 1:
        raise InputError("task.skew: this needs one label a row. Remove `skew`.")
    if targets.dtype.kind == "f":
        return np.asarray(targets > np.median(targets))
    return np.asarray(targets > targets.max(initial=0) / 2)
