"""Everything that the cloud decides from released values. The simulator steers with it too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Float32, Float64, Floats, Indices
from steelyard.federation.topology import Pool, Topology
from steelyard.learning.server_step import ServerStep
from steelyard.privacy.allocation import allocate
from steelyard.privacy.clipping import Clipping, Terms
from steelyard.privacy.pacing import even_allowances
from steelyard.privacy.release import Release


@dataclass(frozen=True)
class Outcome:
    disagreement: float | None = None
    disagreement_stderr: float | None = None


class Steering:
    """A round calls `terms` and `noise` for each pool, which change nothing, then `advance`."""

    def __init__(self, topology: Topology, model: Float32) -> None:
        self.topology = topology
        self.clipping = Clipping.of(topology.federation)
        self.server = ServerStep(topology, model)
        self.rounds_done = 0

    @property
    def rounds_left(self) -> int:
        return self.topology.federation.training.rounds - self.rounds_done

    @property
    def finished(self) -> bool:
        return self.rounds_left <= 0

    def terms(self, pool: Pool) -> Terms:
        radius = self.topology.federation.training.clip
        return Terms(radius, spread=2 * radius)

    def noise(self, pool: Pool, roster: Indices, spent: Float64) -> float:
        """sqrt(S) / R for this roster. `spent` is the mu^2 of every silo of the pool."""
        allowances = even_allowances(pool, spent, self.rounds_left)[roster]
        return allocate(self.topology, pool, roster, allowances)

    def advance(self, releases: Sequence[Release]) -> Outcome:
        """End the round, in which every pool may have sat out."""
        if releases:
            parameters = len(self.server.model)
            scale = self.topology.federation.training.clip / (1 - self.clipping.share) ** 0.5
            scale /= sum(release.weight for release in releases)
            update = scale * np.sum([r.total[:parameters] for r in releases], axis=0)
            self.server.apply(update, scale * float(np.linalg.norm([r.sigma for r in releases])))
        self.rounds_done += 1
        return Outcome()

    def state(self) -> dict[str, Floats]:
        """All that `restore` needs to carry on after a restart."""
        return self.server.state() | {"rounds_done": np.array([self.rounds_done], np.float64)}

    def restore(self, state: Mapping[str, Floats]) -> None:
        self.server.restore(state)
        self.rounds_done = int(state["rounds_done"][0])
