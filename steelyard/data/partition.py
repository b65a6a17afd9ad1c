"""Sharing one data set out among the silos of a testbed. No unit goes to two silos."""

import numpy as np

from steelyard.config.federation import Federation
from steelyard.core.arrays import Float64, Indices
from steelyard.core.errors import InputError
from steelyard.data.records import Array, log

_LEANINGS = (0.05, 0.95)
_NATURAL_SHARES = (0.3, 0.7)


class Partition:
    """Under skew the labels form a lower and an upper half, of the classes or about the median.

    Where the halves are equally common, a silo's share of the upper one is
    `(1 - skew) U(0.3, 0.7) + skew t`, with t = 0.05 and 0.95 in alternate regions.
    """

    def __init__(self, federation: Federation, skew: float, targets: Array) -> None:
        silos = federation.silos
        takers = [
            (name, _LEANINGS[position % 2])
            for position, region in enumerate(federation.regions)
            for name in federation.silo_names(region)
            if silos[name].data is None
        ]
        self.names = [name for name, _ in takers]
        self._leanings = np.array([leaning for _, leaning in takers])
        self._skew = skew
        self._upper = _upper_half(targets) if skew else np.zeros(len(targets), bool)
        self._key, self._has_slots = federation.privacy.count_key, not federation.unit.is_whole_silo
        self.counts = self._count(np.array([federation.declared(n) or 0 for n in self.names]))
        """Units for each of `names`, whatever the seed. Spare slots are counted too."""

    def draw(self, rng: np.random.Generator) -> list[Indices]:
        """Each silo's units. With no skew, that is one random placing over all silos' slots."""
        units, slots = len(self._upper), int(self.counts.sum())
        if self._skew:
            return np.split(self._skewed(rng), self._starts[1:])
        if slots <= units:
            return np.split(rng.permutation(units)[:slots], self._starts[1:])
        owners = np.searchsorted(self._starts, rng.choice(slots, units, replace=False), "right") - 1
        ends = np.bincount(owners, minlength=len(self.names)).cumsum()
        return np.split(np.argsort(owners, kind="stable"), ends[:-1])

    def _skewed(self, rng: np.random.Generator) -> Indices:
        order = rng.permutation(len(self._upper))
        shares = self._shares(rng.uniform(*_NATURAL_SHARES, len(self.counts)))
        wanted = np.floor(shares * self.counts + rng.random(len(shares)))
        seats = np.arange(self.counts.sum()) - np.repeat(self._starts, self.counts)
        takes_upper = seats < np.repeat(wanted, self.counts)
        drawn = np.empty(len(seats), np.intp)
        halves = {half: order[self._upper[order] == half] for half in (False, True)}
        for half, rows in halves.items():
            # When a half runs out, seats chosen at random take from the other.
            asking = np.flatnonzero(takes_upper == half)
            takes_upper[rng.permutation(asking)[len(rows) :]] = not half
        for half, rows in halves.items():
            drawn[takes_upper == half] = rows[: (takes_upper == half).sum()]
        return drawn

    @property
    def _starts(self) -> Indices:
        return np.asarray(np.cumsum(self.counts) - self.counts)

    def _shares(self, natural: Float64 | float) -> Float64:
        share = (1 - self._skew) * natural + self._skew * self._leanings
        # As odds times the data set's own, so that a rare label stays rare.
        common = self._upper.mean()
        return np.asarray(share * common / (share * common + (1 - share) * (1 - common)))

    def _count(self, declared: Indices) -> Indices:
        rows, open_seats = len(self._upper), declared == 0
        spare = rows - declared.sum()
        may_spare_slots = self._has_slots and not (self._skew or open_seats.any())
        if spare < open_seats.sum() and not may_spare_slots:
            raise InputError(
                f"task.data: the silos need at least {declared.sum() + open_seats.sum():,} "
                f"{self._key}, but {rows:,} are there to share out. Use fewer silos, or declare "
                f"fewer `{self._key}`."
            )
        if not open_seats.any():
            if spare > 0:
                log.warning(
                    "task.data: %s of its %s %s are in no silo, as the silos declare fewer.",
                    *(f"{spare:,}", f"{rows:,}", self._key),
                )
            return declared
        if self._skew and 0 < self._upper.sum() < rows:
            # Regions of unequal size want more of one half than there is: give out fewer rows.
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
