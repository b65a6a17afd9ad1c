"""All silos' local work in a round, up to each pool's weighted sum of payloads."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import nn

from steelyard.arrays import Float32, Float64, Indices
from steelyard.federation import Federation
from steelyard.federation.topology import Pool
from steelyard.learning.local import declared_rows
from steelyard.learning.modules import Buffers
from steelyard.learning.parameters import write_parameters
from steelyard.learning.record import RecordLearner
from steelyard.learning.simulator.batched import train_together
from steelyard.learning.steering import Steering
from steelyard.learning.task import Rows, Task
from steelyard.learning.trainer import Trainer

log = logging.getLogger(__name__)

Rosters: TypeAlias = Mapping[Pool, Indices]
Member: TypeAlias = tuple[Pool, int]

_GROUP_VALUES = 2**21
"""The weights and inputs of the silos that train at once. Larger groups fall out of the cache."""
_FEW_VALUES = 2**18
"""Silos with fewer in their rows are joined, as each call has a cost of its own."""


class UpdateSilos:
    """Under `unit: silo`."""

    def __init__(
        self, trainer: Trainer, rows: Mapping[str, Rows], rng: np.random.Generator
    ) -> None:
        self._trainer, self._rows, self._rng = trainer, rows, rng
        self._batching = trainer.task.train is None
        self.failures: list[str] = []
        """Why each update that counted as zero did so."""

    def totals(self, steering: Steering, rosters: Rosters) -> dict[Pool, Float64]:
        model, clipping = steering.server.model, steering.clipping
        totals = _zeros(steering, rosters)
        for pool, members, updates in self.updates(model, rosters):
            totals[pool] += pool.weights[members] @ clipping.payloads(updates, steering.terms(pool))
        return totals

    def updates(self, model: Float32, rosters: Rosters) -> Iterator[tuple[Pool, Indices, Float32]]:
        """Members of a pool with their unclipped updates. A pool may come in several pieces."""
        for group in self._groups(len(model), rosters):
            updates = self._train(model, [self._rows[pool.silos[at]] for pool, at in group])
            broken = np.count_nonzero(~np.isfinite(updates).all(axis=1))
            self.failures += ["it gave NaN or infinity"] * broken
            places: dict[Pool, list[int]] = defaultdict(list)
            for place, (pool, _) in enumerate(group):
                places[pool].append(place)
            for pool, own in places.items():
                yield pool, np.array([group[place][1] for place in own]), updates[own]

    def _groups(self, parameters: int, rosters: Rosters) -> Iterator[list[Member]]:
        """Silos whose batches have one shape, as many as are worth training at once."""
        alike: dict[tuple[int, ...], list[Member]] = defaultdict(list)
        batch_size = self._trainer.training.batch_size
        for pool, roster in rosters.items():
            for at in roster.tolist():
                count, *row_shape = self._rows[pool.silos[at]].inputs.shape
                alike[min(count, batch_size), *row_shape].append((pool, at))
        for shape, members in alike.items():
            most = max(1, _GROUP_VALUES // (parameters + int(np.prod(shape))))
            for start in range(0, len(members), most):
                yield members[start : start + most]

    def _train(self, model: Float32, silos: list[Rows]) -> Float32:
        if self._batching and len(silos) > 1 and len(silos[0]):
            try:
                return train_together(self._trainer, model, silos, self._rng)
            except Exception as error:
                log.info("silos train one by one, as the model cannot be batched: %s", error)
                self._batching = False
        return np.stack([self._train_alone(model, rows) for rows in silos])

    def _train_alone(self, model: Float32, rows: Rows) -> Float32:
        try:
            return self._trainer.update(model, rows, self._rng)
        except (Exception, SystemExit) as error:
            self.failures.append(f"{type(error).__name__}: {error}")
            return np.zeros_like(model)


class _Merged(NamedTuple):
    """Small silos whose rows weigh alike add up as one."""

    rows: Rows
    declared: int
    weight: float


class RecordSilos:
    """Under `unit: record`."""

    def __init__(
        self, federation: Federation, task: Task, module: nn.Module, rows: Mapping[str, Rows]
    ) -> None:
        self._module, self._rows, self._buffers = module, rows, Buffers(module)
        self._declared = {name: declared_rows(federation, name, own) for name, own in rows.items()}
        self._learner = RecordLearner(federation, task, module)
        for own in rows.values():
            self._learner.prepare(own)
        self._merges: dict[Pool, tuple[Indices, list[_Merged]]] = {}
        self.failures: list[str] = []
        """Why some rows counted as zero, each time that any did."""

    def totals(self, steering: Steering, rosters: Rosters) -> dict[Pool, Float64]:
        self._buffers.restore()
        write_parameters(self._module, steering.server.model)
        parts = [(pool, part) for pool in rosters for part in self._merged(pool, rosters[pool])]
        terms = {pool: steering.terms(pool) for pool in rosters}
        payloads = self._learner.payloads((p.rows, p.declared, terms[pool]) for pool, p in parts)
        totals = _zeros(steering, rosters)
        for (pool, part), payload in zip(parts, payloads, strict=True):
            totals[pool] += part.weight * payload
            if self._learner.bad_rows:
                self.failures.append(self._learner.cause)
        return totals

    def _merged(self, pool: Pool, roster: Indices) -> list[_Merged]:
        if pool not in self._merges or not np.array_equal(self._merges[pool][0], roster):
            self._merges[pool] = roster, list(self._merge(pool, roster))
        return self._merges[pool][1]

    def _merge(self, pool: Pool, roster: Indices) -> Iterator[_Merged]:
        alike: dict[object, list[int]] = defaultdict(list)
        for at in roster.tolist():
            inputs = self._rows[pool.silos[at]].inputs
            small = inputs.numel() < _FEW_VALUES
            alike[(pool.sensitivities[at], inputs.shape[1:]) if small else at].append(at)
        for members in alike.values():
            names = [pool.silos[at] for at in members]
            rows = _joined([self._rows[name] for name in names])
            declared = sum(self._declared[name] for name in names)
            yield _Merged(rows, declared, float(pool.weights[members].sum()))


def _zeros(steering: Steering, rosters: Rosters) -> dict[Pool, Float64]:
    size = steering.clipping.payload_size(len(steering.server.model))
    return {pool: np.zeros(size) for pool in rosters}


def _joined(silos: list[Rows]) -> Rows:
    if len(silos) == 1:
        return silos[0]
    return Rows(torch.cat([s.inputs for s in silos]), torch.cat([s.targets for s in silos]))
