"""One simulated run, round by round."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from steelyard.arrays import Float64, Indices
from steelyard.federation.topology import Pool, Topology
from steelyard.learning.defaults import expected_sigma
from steelyard.learning.modules import build_for_training, fit_rows, training_device
from steelyard.learning.parameters import read_parameters, write_parameters
from steelyard.learning.simulator.silos import RecordSilos, Rosters, UpdateSilos
from steelyard.learning.steering import Outcome, Steering
from steelyard.learning.task import Rows, Task
from steelyard.learning.trainer import Trainer
from steelyard.privacy.accounting import epsilon_for
from steelyard.privacy.allocation import charges, share_sigma
from steelyard.privacy.quorum import is_enough, line_up
from steelyard.privacy.release import Release

_SAMPLING_ERROR = 0.2
"""About the length of a row's payload near the optimum."""


class Run:
    """Two runs with one seed share their dropouts, batches and noise, whatever their rows.

    An experiment changes the mechanism by overriding `noise`, `totals` or `release`.
    """

    def __init__(
        self,
        topology: Topology,
        task: Task,
        rows: Mapping[str, Rows],
        seed: int,
        dropout: float = 0,
    ) -> None:
        """`dropout` is the chance that a silo misses a round."""
        self.topology, self._dropout = topology, dropout
        federation = topology.federation
        streams = np.random.default_rng(seed).spawn(4)
        self.noise_rng, self._absence_rng, self._torch_rng, batch_rng = streams
        self._module = module = build_for_training(task, training_device(federation))
        self.steering = Steering(topology, read_parameters(module), task.widths)
        self.spent = {pool: np.zeros(len(pool.silos)) for pool in topology.pools}
        """Each silo's mu^2."""
        self.releases: list[Release] = []
        """Those of the latest round."""
        self.uploads = 0
        """How many payloads have been released so far."""
        fitted = {name: fit_rows(own, module) for name, own in rows.items()}
        self.silos = (
            RecordSilos(federation, task, module, fitted)
            if federation.privacy.unit == "record"
            else UpdateSilos(Trainer(federation, task, module, self.sigma), fitted, batch_rng)
        )

    @property
    def sigma(self) -> float:
        """The noise that silos expect in the global mean, which their default rate follows."""
        return expected_sigma(self.topology.federation)

    @property
    def epsilon(self) -> float:
        """The worst silo's total so far."""
        mu = max(spent.max() for spent in self.spent.values()) ** 0.5
        return epsilon_for(float(mu), self.topology.federation.privacy.delta)

    def result(self) -> nn.Module:
        """The model that the cloud would hand over now. The next round overwrites it."""
        write_parameters(self._module, self.steering.server.result)
        return self._module

    def finish(self) -> list[Outcome]:
        return [self.step() for _ in range(self.steering.rounds_left)]

    def step(self) -> Outcome:
        rosters = self._rosters()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self._torch_rng.integers(2**63)))
            totals = self.totals(rosters)
        self.releases = [self.release(pool, rosters[pool], totals[pool]) for pool in rosters]
        self.uploads += sum(map(len, rosters.values()))
        return self.steering.advance(self.releases)

    def totals(self, rosters: Rosters) -> dict[Pool, Float64]:
        """Each pool's weighted sum of payloads, before noise."""
        return self.silos.totals(self.steering, rosters)

    def noise(self, pool: Pool, roster: Indices) -> float:
        return self.steering.noise(pool, roster, self.spent[pool])

    def release(self, pool: Pool, roster: Indices, total: Float64) -> Release:
        """Charge the roster, and add all its shares of the noise as one draw."""
        noise = self.noise(pool, roster)
        self.spent[pool][roster] += charges(pool, roster, noise) ** 2
        sigma = share_sigma(noise, len(roster), self.topology.colluders) * len(roster) ** 0.5
        return Release(pool, roster, self.noise_rng.normal(total, sigma), sigma)

    def _rosters(self) -> Rosters:
        """A round with too little of the federation waits, and meanwhile more silos come back."""
        federation, left = self.topology.federation, self.steering.rounds_left
        present = {pool: np.zeros(len(pool.silos), bool) for pool in self.topology.pools}
        while True:
            lineups = {}
            for pool, there in present.items():
                there |= self._absence_rng.random(len(there)) >= self._dropout
                lineups[pool] = line_up(
                    federation, pool, np.flatnonzero(there), self.spent[pool], left
                )
            if is_enough(federation, [lineup.attendance for lineup in lineups.values()]):
                return {
                    pool: lineup.roster for pool, lineup in lineups.items() if lineup.has_quorum
                }


class NoiselessRun(Run):
    """The same clipping and steering with no noise, and so no privacy."""

    @property
    def sigma(self) -> float:
        return 0.0

    @property
    def epsilon(self) -> float:
        return math.inf

    def release(self, pool: Pool, roster: Indices, total: Float64) -> Release:
        return Release(pool, roster, total, 0.0)


class LoneRun(NoiselessRun):
    """One silo on its own rows, which need no privacy from it."""

    def release(self, pool: Pool, roster: Indices, total: Float64) -> Release:
        """The server is told of sampling error as if it were noise, or few rows would overfit."""
        federation = self.topology.federation
        rows = federation.silos[pool.silos[0]].rows or 1
        sigma = _SAMPLING_ERROR * math.sqrt(federation.rounds / rows / len(total))
        return Release(pool, roster, total, sigma if federation.privacy.unit == "record" else 0.0)
