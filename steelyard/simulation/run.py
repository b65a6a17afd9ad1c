"""One simulated run of training."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float64, Indices
from steelyard.core.pool import Pool
from steelyard.simulation.rounds import Rounds
from steelyard.simulation.training_silos import GradientSilos, UpdateSilos
from steelyard.studies.coordinator import Outcome
from steelyard.studies.release import Release
from steelyard.studies.train.defaults import expected_sigma
from steelyard.studies.train.local.trainer import Trainer
from steelyard.studies.train.model.modules import build_for_training, fit_rows, training_device
from steelyard.studies.train.model.parameters import read_parameters, write_parameters
from steelyard.studies.train.per_example.contribution import PerExampleModel
from steelyard.studies.train.server.coordinator import TrainingCoordinator
from steelyard.studies.train.task import Rows, Task

_SAMPLING_ERROR = 0.2
"""About the length of a row's payload near the optimum."""


class Run(Rounds):
    """Two runs with one seed also share their batches."""

    def __init__(
        self,
        topology: Topology,
        task: Task,
        rows: Mapping[str, Rows],
        seed: int,
        dropout: float = 0,
    ) -> None:
        self.topology, federation = topology, topology.federation
        *_, self._torch_rng, batch_rng = np.random.default_rng(seed).spawn(4)
        self._module = module = build_for_training(task, training_device(federation))
        self.coordinator = TrainingCoordinator(topology, read_parameters(module), task.widths)
        fitted = {name: fit_rows(own, module) for name, own in rows.items()}
        self.silos = (
            UpdateSilos(Trainer(federation, task, module, self.sigma), fitted, batch_rng)
            if federation.unit.is_whole_silo
            else GradientSilos(PerExampleModel(federation, task, module), fitted)
        )
        super().__init__(self.coordinator, self.silos, seed, dropout)

    @property
    def sigma(self) -> float:
        """The noise that silos expect in the global mean, which their default rate follows."""
        return expected_sigma(self.topology.federation)

    def result(self) -> nn.Module:
        """The model that the cloud would hand over now. The next round overwrites it."""
        write_parameters(self._module, self.coordinator.server.result)
        return self._module

    def step(self) -> Outcome:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self._torch_rng.integers(2**63)))
            return super().step()


class NoiselessRun(Run):
    """The same clipping and coordinator with no noise, and so no privacy."""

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
        rows = federation.declared(pool.silos[0]) or 1
        sigma = _SAMPLING_ERROR * math.sqrt(federation.rounds / rows / len(total))
        return Release(pool, roster, total, 0.0 if federation.unit.is_whole_silo else sigma)
