"""Choosing a pool's roster from the silos that are ready, and have not let the round down."""

from dataclasses import dataclass

import numpy as np

from steelyard.core.pool import Pool
from steelyard.core.silo import REASONS, Reason
from steelyard.planning.quorum import Lineup, line_up
from steelyard.studies.coordinator import Coordinator
from steelyard.wire.v1.round_pb2 import Query
from steelyard_services.cloud.absences import Absences
from steelyard_services.cloud.directory import Directory, Presence

OUT_OF_BUDGET = REASONS[Reason.BUDGET]
KEEPING_PACE = "it has less budget left than its peers, and sits out until it can keep their pace"
UNFINISHED = "it keeps its budget for another run, which is unfinished (--afresh gives that up)"
CAME_LATE = "it missed the first round, and this study keeps to the same rows throughout"
OUTSIDE = "it has not approved the study, or has withdrawn"
PAID_BEFORE = REASONS[Reason.REPEAT]


@dataclass(frozen=True)
class Turnout:
    lineup: Lineup
    absences: Absences
    awaited: bool
    """Some silo may yet become ready in time."""


class RosterChoice:
    """One try at a round. A round that cannot go on starts a new one, which forgives everyone."""

    def __init__(
        self, pool: Pool, coordinator: Coordinator, directory: Directory, query: Query, now: float
    ) -> None:
        self._pool, self._coordinator, self._directory = pool, coordinator, directory
        self._digest, self._run, self._round = query.digest, query.run, query.round
        self._training = coordinator.topology.federation.training
        self._due = now + self._training.deadline
        self._dropped: dict[str, str] = {}
        self._lost_once: dict[str, float] = {}

    def take(self, now: float) -> Turnout:
        pool, causes, ready, awaited = self._pool, {}, [], False
        kept = self._coordinator.roster_of(pool)
        members = None if kept is None else set(kept.tolist())
        for position, silo in enumerate(self._directory.by_pool[pool]):
            if silo.name in self._directory.outside:
                causes[position] = OUTSIDE
            elif members is not None and position not in members:
                causes[position] = CAME_LATE
            elif cause := self._exclusion(silo):
                causes[position] = cause
            elif silo.online and silo.ready_for == self._digest:
                ready.append(position)
            else:
                causes[position] = self._directory.delay_of(silo, "still training")
                awaited |= now < self._due and not silo.is_gone(now, self._training.grace)
        lineup = line_up(
            self._coordinator.topology.federation,
            pool,
            np.array(ready, np.intp),
            self._directory.used(pool),
            self._coordinator.rounds_left,
            [position for position, cause in causes.items() if cause in (OUT_OF_BUDGET, OUTSIDE)],
            kept,
        )
        broke = (at for at in lineup.exhausted.tolist() if causes.get(at) != OUTSIDE)
        causes |= dict.fromkeys(broke, OUT_OF_BUDGET)
        causes |= dict.fromkeys(lineup.lagging.tolist(), KEEPING_PACE)
        absences = Absences()
        for position, cause in causes.items():
            absences.add(cause, pool.silos[position])
        return Turnout(lineup, absences, awaited)

    def upload_due(self, silo: Presence, due: float) -> float:
        """A second attempt gives the silo that spoiled the first one no more time."""
        return self._lost_once.get(silo.name, due)

    def lose(self, silo: Presence, due: float) -> None:
        """A silo that left during an upload may come back once."""
        if silo.name in self._lost_once:
            self.drop(silo, "lost twice while uploading")
        self._lost_once[silo.name] = due

    def drop(self, silo: Presence, cause: str) -> None:
        self._dropped[silo.name] = cause

    def _exclusion(self, silo: Presence) -> str | None:
        if silo.refused == self._digest:
            return silo.refusal
        if silo.unfinished_run not in (b"", self._run):  # it may have said so to another cloud
            return UNFINISHED
        if self._round <= silo.benched_until:
            return f"left out until round {silo.benched_until + 1}, as it spoiled paid rounds"
        return self._dropped.get(silo.name)
