"""Everything that the cloud decides from released values. The simulator steers with it too."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property

import numpy as np

from steelyard.arrays import Float32, Float64, Floats, Indices
from steelyard.federation.topology import Pool, Topology
from steelyard.learning.defaults import Widths
from steelyard.learning.merging import merge
from steelyard.learning.schedules import ChannelSchedule, ConstantSchedule
from steelyard.learning.server_step import ServerStep
from steelyard.privacy.allocation import allocate
from steelyard.privacy.channel import epsilon_bound
from steelyard.privacy.clipping import Clipping, Terms
from steelyard.privacy.disagreement import Estimate, smooth, weighted_mean
from steelyard.privacy.release import Release

_SCHEDULES: dict[str, type[ConstantSchedule | ChannelSchedule]] = {
    "constant": ConstantSchedule,
    "channel": ChannelSchedule,
}


@dataclass(frozen=True)
class Outcome:
    """What a round showed. None stands for what is not known.

    All but `radius` and `sigma` are mean squared distances over (2 `training.clip`)^2: 0 when
    all agree, and 1 from one side of that ball to the other.
    """

    radius: float
    sigma: float | None = None
    """The noise in each coordinate of the global update."""
    measured: Estimate | None = None
    """The silos' disagreement with the reference, in this round alone."""
    smoothed: Estimate | None = None
    """The same, averaged over recent rounds where single ones are noisy."""
    by_pool: Mapping[str, Estimate] = field(default_factory=dict)
    between_pools: Estimate | None = None

    @property
    def disagreement(self) -> float | None:
        return None if self.measured is None else self.measured.value

    @property
    def disagreement_stderr(self) -> float | None:
        return None if self.measured is None else self.measured.stderr


class Steering:
    """A round calls `terms` and `noise` for each pool, which change nothing, then `advance`."""

    def __init__(self, topology: Topology, model: Float32, widths: Widths | None = None) -> None:
        self.topology = topology
        self.clipping = Clipping.of(topology.federation)
        self.server = ServerStep(topology, model, widths)
        self.schedule = _SCHEDULES[topology.federation.privacy.schedule](topology)
        self.rounds_done = 0
        self._smoothed: Estimate | None = None

    @property
    def rounds_left(self) -> int:
        return self.schedule.rounds - self.rounds_done

    @property
    def finished(self) -> bool:
        return self.rounds_left <= 0

    @cached_property
    def epsilon_bound(self) -> float:
        """The most that this run can cost any silo."""
        return epsilon_bound(self.topology)

    def terms(self, pool: Pool) -> Terms:
        return self.schedule.terms(pool)

    def noise(self, pool: Pool, roster: Indices, spent: Float64) -> float:
        """sqrt(S) / R for this roster. `spent` is the mu^2 of every silo of the pool."""
        allowances = self.schedule.allowances(pool, roster, spent, self.rounds_done)
        allocated = allocate(self.topology, pool, roster, allowances)
        return self.schedule.noise(pool, roster, allocated, self._smoothed)

    def advance(self, releases: Sequence[Release]) -> Outcome:
        """End the round, in which every pool may have sat out."""
        outcome = self._take_in(releases) if releases else Outcome(self.schedule.radius)
        self.rounds_done += 1
        self.schedule.begin(self.rounds_done)
        return outcome

    def state(self) -> dict[str, Floats]:
        """All that `restore` needs to carry on after a restart."""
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
