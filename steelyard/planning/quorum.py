"""Who is in a pool's roster, and whether enough of the federation is there to pay for a round."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steelyard.config import Federation
from steelyard.core.arrays import Float64, Indices
from steelyard.core.pool import Pool
from steelyard.planning.pacing import pace

_EXHAUSTED = 1e-4
_LAGGING = 0.64


class Attendance(NamedTuple):
    """A pool's weight: that which is there for the round, of that which can pay for it."""

    present: float
    able: float


@dataclass(frozen=True, eq=False)
class Lineup:
    roster: Indices
    exhausted: Indices
    lagging: Indices
    """They have far less left than their peers, and would set everyone's noise. They sit out until
    what they have covers the rounds that remain."""
    quorum: int
    attendance: Attendance

    @property
    def has_quorum(self) -> bool:
        return len(self.roster) >= self.quorum


def line_up(
    federation: Federation,
    pool: Pool,
    ready: Indices,
    spent: Float64,
    rounds_left: int,
    broke: Collection[int] = (),
    kept: Indices | None = None,
) -> Lineup:
    """`broke` holds the positions of silos that have said that they cannot pay.

    `kept` is the roster of a study that keeps one. All of it must be there, and nobody else.
    """
    paces = pace(pool, spent, rounds_left, federation.rounds)
    exhausted = paces < _EXHAUSTED
    exhausted[list(broke)] = True
    ready = ready[~exhausted[ready]]
    if kept is not None:
        roster, weight = np.intersect1d(ready, kept), float(pool.weights[kept].sum())
        attendance = Attendance(weight if len(roster) == len(kept) else 0.0, weight)
        return Lineup(roster, np.flatnonzero(exhausted), kept[:0], max(1, len(kept)), attendance)
    usual = min(1.0, _kept_by_half(paces[ready], pool.weights[ready])) if len(ready) else 0.0
    keeps_pace = paces[ready] >= _LAGGING * usual
    roster, lagging = ready[keeps_pace], ready[~keeps_pace]
    able = ~exhausted
    able[lagging] = False
    quorum = federation.training.least_roster(int(able.sum()))
    present = float(pool.weights[roster].sum()) if len(roster) >= quorum else 0.0
    attendance = Attendance(present, float(pool.weights[able].sum()))
    return Lineup(roster, np.flatnonzero(exhausted), lagging, quorum, attendance)


def _kept_by_half(paces: Float64, weights: Float64) -> float:
    """The highest pace that half of the weight can keep, so that most of it never sits out."""
    order = np.argsort(-paces)
    heavier = weights[order].cumsum()
    return float(paces[order[np.searchsorted(heavier, heavier[-1] / 2)]])


def is_enough(federation: Federation, pools: Sequence[Attendance], needs_all: bool = False) -> bool:
    """With less, a few silos would spend their budgets on a model of their own rows alone."""
    present, able = map(sum, zip(*pools, strict=True))
    share = 1 if needs_all else min(0.5, federation.training.quorum)
    return bool(present >= share * able * (1 - 1e-9))
