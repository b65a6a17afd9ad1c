"""From released updates to the next model, radius and noise. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64, Floats, Indices
from steelyard.core.clipping import Terms
from steelyard.core.pool import Pool
from steelyard.planning.allocation import allocate
from steelyard.planning.forecast import planned_rounds
from steelyard.studies.coordinator import Coordinator, Outcome
from steelyard.studies.release import Estimate, Release
from steelyard.studies.train.defaults import Widths
from steelyard.studies.train.server.adam import Adam
from steelyard.studies.train.server.averaged_descent import AveragedDescent
from steelyard.studies.train.server.disagreement import smooth, weighted_mean
from steelyard.studies.train.server.merging import merge
from steelyard.studies.train.server.schedules import ChannelSchedule, ConstantSchedule
from steelyard.studies.train.server.server_step import ServerStep

_SCHEDULES: dict[str, type[ConstantSchedule | ChannelSchedule]] = {
    "constant": ConstantSchedule,
    "channel": ChannelSchedule,
}


class TrainingCoordinator(Coordinator):
    def __init__(
        self, topology: Topology, model: Float32, widths: Widths | None = None, layout: bytes = b""
    ) -> None:
        super().__init__(topology, layout, planned_rounds(topology))
        self.clipping = topology.federation.clipping
        task = topology.federation.training_task
        self.server: ServerStep | AveragedDescent | Adam
        if topology.federation.training.server_step == "adam":
            self.server = Adam(topology.federation, model)
        elif task and task.model == "additive" and topology.federation.calibrates:
            self.server = AveragedDescent(topology, model)
        else:
            self.server = ServerStep(topology, model, widths)
        self.schedule = _SCHEDULES[topology.federation.privacy.schedule](topology)
        self._smoothed: Estimate | None = None
        self.fixed: list[slice] = []
        """Weights that stay as they are."""

    @property
    def length(self) -> int:
        return len(self.server.model)

    @property
    def inputs(self) -> Float32:
        return self.server.model

    def terms(self, pool: Pool) -> Terms:
        return self.schedule.terms(pool)

    def noise(self, pool: Pool, roster: Indices, spent: Float64) -> float:
        allowances = self.schedule.allowances(pool, roster, spent, self.rounds_done)
        allocated = allocate(self.topology, pool, roster, allowances)
        return self.schedule.noise(pool, roster, allocated, self._smoothed)

    def advance(self, releases: Sequence[Release]) -> Outcome:
        outcome = self._take_in(releases) if releases else Outcome(self.schedule.radius)
        self.rounds_done += 1
        self.schedule.begin(self.rounds_done)
        return outcome

    def state(self) -> dict[str, Floats]:
        numbers = [self.rounds_done, *(astuple(self._smoothed) if self._smoothed else ())]
        own = {"steering": np.array(numbers, np.float64)}
        return self.server.state() | self.schedule.state() | own

    def restore(self, state: Mapping[str, Floats]) -> None:
        self.server.restore(state)
        self.schedule.restore(state)
        rounds_done, *smoothed = state["steering"].tolist()
        self.rounds_done = int(rounds_done)
        self._smoothed = Estimate(*smoothed) if smoothed else None
        self.schedule.begin(self.rounds_done)

    def _take_in(self, releases: Sequence[Release]) -> Outcome:
        schedule = self.schedule
        by_pool = {r.pool.name: found for r in releases if (found := schedule.disagreement(r))}
        measured = None
        if by_pool:
            measured = weighted_mean(list(by_pool.values()), [r.weight for r in releases])
            # A free estimate is sharp, and its reference differs from round to round.
            before = self._smoothed if self.clipping.share else None
            self._smoothed = smooth(before, measured, schedule.spread)

        merged = merge(releases, [self.terms(r.pool) for r in releases], self.clipping)
        trust = schedule.follow(releases, merged, measured)
        update = merged.update if trust == 1 else merged.update * trust
        for span in self.fixed:
            update[span] = 0
        self.server.apply(update, merged.sigma * trust)

        unit = (2 * self.topology.federation.training.clip) ** -2
        return Outcome(
            schedule.radius,
            merged.sigma,
            measured and measured.scaled(unit),
            self._smoothed and self._smoothed.scaled(unit),
            {name: found.scaled(unit) for name, found in by_pool.items()},
            merged.between_pools and merged.between_pools.scaled(unit),
        )
