"""The rounds of one simulated study, of any kind."""

from collections.abc import Mapping
from typing import Protocol, TypeAlias

import numpy as np

from steelyard.core.accounting import epsilon_for
from steelyard.core.arrays import Float64, Indices
from steelyard.core.errors import InputError
from steelyard.core.noise import charges, share_sigma
from steelyard.core.payload import Payload
from steelyard.core.pool import Pool
from steelyard.core.query import Contribution
from steelyard.planning.quorum import is_enough, line_up
from steelyard.studies.coordinator import Coordinator, Outcome
from steelyard.studies.release import Release

Rosters: TypeAlias = Mapping[Pool, Indices]


class Silos(Protocol):
    def totals(self, coordinator: Coordinator, rosters: Rosters) -> dict[Pool, Float64]:
        """Each pool's weighted sum of payloads, before noise."""


class Rounds:
    """Two runs with one seed share their dropouts and noise, whatever their rows.

    An experiment changes the mechanism by overriding `noise`, `totals` or `release`.
    """

    def __init__(
        self, coordinator: Coordinator, silos: Silos, seed: int, dropout: float = 0
    ) -> None:
        """`dropout` is the chance that a silo misses a round."""
        if not 0 <= dropout < 1:
            raise InputError(f"dropout: {dropout} is no chance. Give one from 0 to under 1.")
        self._coordinator, self._silos, self._dropout = coordinator, silos, dropout
        self.topology = coordinator.topology
        self.noise_rng, self._absence_rng = np.random.default_rng(seed).spawn(2)
        self.spent = {pool: np.zeros(len(pool.silos)) for pool in self.topology.pools}
        """Each silo's mu^2."""
        self.releases: list[Release] = []
        """Those of the latest round."""
        self.uploads = 0
        """How many payloads have been released so far."""

    @property
    def epsilon(self) -> float:
        """The worst silo's total so far."""
        mu = max(spent.max() for spent in self.spent.values()) ** 0.5
        return epsilon_for(float(mu), self.topology.federation.privacy.delta)

    def finish(self) -> list[Outcome]:
        outcomes = []
        while not self._coordinator.finished:
            outcomes.append(self.step())
        return outcomes

    def step(self) -> Outcome:
        rosters = self._rosters()
        totals = self.totals(rosters)
        self.releases = [self.release(pool, rosters[pool], totals[pool]) for pool in rosters]
        self.uploads += sum(map(len, rosters.values()))
        return self._coordinator.advance(self.releases)

    def totals(self, rosters: Rosters) -> dict[Pool, Float64]:
        return self._silos.totals(self._coordinator, rosters)

    def noise(self, pool: Pool, roster: Indices) -> float:
        return self._coordinator.noise(pool, roster, self.spent[pool])

    def release(self, pool: Pool, roster: Indices, total: Float64) -> Release:
        """Charge the roster, and add all its shares of the noise as one draw."""
        noise = self.noise(pool, roster)
        self.spent[pool][roster] += charges(pool, roster, noise) ** 2
        sigma = share_sigma(noise, len(roster), pool.colluders) * len(roster) ** 0.5
        return Release(pool, roster, self.noise_rng.normal(total, sigma), sigma)

    def _rosters(self) -> Rosters:
        """A round with too little of the federation waits, and meanwhile more silos come back."""
        federation, coordinator = self.topology.federation, self._coordinator
        present = {pool: np.zeros(len(pool.silos), bool) for pool in self.topology.pools}
        while True:
            lineups = {}
            for pool, there in present.items():
                there |= self._absence_rng.random(len(there)) >= self._dropout
                ready, kept = np.flatnonzero(there), coordinator.roster_of(pool)
                lineups[pool] = line_up(
                    federation, pool, ready, self.spent[pool], coordinator.rounds_left, kept=kept
                )
            attendance = [lineup.attendance for lineup in lineups.values()]
            if is_enough(federation, attendance, coordinator.has_roster):
                return {
                    pool: lineup.roster for pool, lineup in lineups.items() if lineup.has_quorum
                }


def zero_totals(coordinator: Coordinator, rosters: Rosters) -> dict[Pool, Float64]:
    size = coordinator.topology.federation.clipping.payload_size(coordinator.length)
    return {pool: np.zeros(size) for pool in rosters}


def add_rows(
    total: Float64, coordinator: Coordinator, pool: Pool, at: int, own: Contribution, seats: int
) -> Payload:
    """Add rows that weigh as those of the silo at `at`. Its empty slots need no work here."""
    slots = seats // pool.unit.seats
    own = own.at(coordinator.rounds_done + 1)
    payload = pool.unit.bound(own, coordinator.inputs, coordinator.terms(pool), slots)
    total += pool.weights[at] * slots / pool.slots[at] * payload.body
    return payload


def check_seeds(seeds: int | range) -> range:
    """A count starts from 0."""
    seeds = range(seeds) if isinstance(seeds, int) else seeds
    if not seeds or min(seeds[0], seeds[-1]) < 0:
        raise InputError("seeds: give at least one seed, and none below 0.")
    return seeds
