"""The cloud's part of a study: from releases to the next query, and at last to the result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64, Floats, Indices
from steelyard.core.clipping import Terms
from steelyard.core.pool import Pool
from steelyard.planning.allocation import allocate
from steelyard.planning.channel_limits import epsilon_bound
from steelyard.planning.pacing import even_allowances
from steelyard.studies.release import Estimate, Release
from steelyard.studies.results.findings import Findings

FIRST_FORMAT = "format 1"
"""A key of the state of a run that has not been saved since it was migrated."""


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


class Coordinator(ABC):
    """It sees public and released values only. The cloud and the simulator run the same one.

    A round calls `terms` and `noise` for each pool, which change nothing, and then `advance`.
    """

    public_rows = 0
    """How many private rows the study made public."""
    has_roster = False
    """Whether its roster has been fixed, so that a round needs all of that."""

    def __init__(self, topology: Topology, layout: bytes, rounds: int) -> None:
        self.topology, self.layout = topology, layout
        self.rounds, self.rounds_done = rounds, 0

    @property
    @abstractmethod
    def length(self) -> int:
        """Of an answer to the next query."""

    @property
    def costs(self) -> Sequence[float]:
        """What each round may spend of mu^2, relative to the others."""
        return [1] * self.rounds

    @property
    def rounds_left(self) -> int:
        return self.rounds - self.rounds_done

    @property
    def finished(self) -> bool:
        return self.rounds_left <= 0

    @cached_property
    def epsilon_bound(self) -> float:
        """The most that this run can cost any silo."""
        return epsilon_bound(self.topology)

    @property
    def inputs(self) -> Float32:
        """Of the next query. They are replaced, and never changed in place."""
        return np.empty(0, np.float32)

    @abstractmethod
    def terms(self, pool: Pool) -> Terms: ...

    def roster_of(self, pool: Pool) -> Indices | None:
        """Who must be in the next round, and nobody else. With None, whoever is ready."""
        return None

    def noise(self, pool: Pool, roster: Indices, spent: Float64) -> float:
        """For this roster, at radius 1. `spent` is the mu^2 that each silo of the pool has used."""
        ahead = self.costs[self.rounds_done :]
        allowances = even_allowances(pool, spent, sum(ahead) / ahead[0])[roster]
        return allocate(self.topology, pool, roster, allowances)

    @abstractmethod
    def advance(self, releases: Sequence[Release]) -> Outcome:
        """End the round, in which every pool may have sat out."""

    @abstractmethod
    def state(self) -> dict[str, Floats]:
        """All that `restore` needs to carry on after a restart."""

    @abstractmethod
    def restore(self, state: Mapping[str, Floats]) -> None: ...

    def figures(self) -> dict[str, Any]:
        """What to add to the report's entry for the round that has just ended."""
        return {}

    def result(self) -> Findings | None:
        """`result` in the report, as things stand."""
        return None

    def save(self, out: Path) -> list[str]:
        """Write what goes beside the report, such as a model, and give the files' names."""
        return []
