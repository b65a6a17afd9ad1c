"""All silos' local work in a round, up to each pool's weighted sum of payloads."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from steelyard.core.arrays import Float32, Float64, Indices
from steelyard.core.pool import Pool
from steelyard.core.units import WholeSilo
from steelyard.simulation.rounds import Rosters, add_rows, zero_totals
from steelyard.studies.coordinator import Coordinator
from steelyard.studies.train.design import Design
from steelyard.studies.train.local.batched import train_together
from steelyard.studies.train.local.trainer import Trainer
from steelyard.studies.train.model.modules import fit_rows
from steelyard.studies.train.model.spectral import spectral_vectors
from steelyard.studies.train.per_example.answers import RowAnswers
from steelyard.studies.train.per_example.contribution import PerExampleModel
from steelyard.studies.train.task import Rows
from steelyard.studies.train.trial import cause_of

log = logging.getLogger(__name__)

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
        task = trainer.task
        self._batching = not (task.train or task.augment or spectral_vectors(trainer.module))
        self.failures: list[str] = []
        """Why each update that counted as zero did so."""

    def totals(self, coordinator: Coordinator, rosters: Rosters) -> dict[Pool, Float64]:
        totals = zero_totals(coordinator, rosters)
        unit = WholeSilo(coordinator.topology.federation.clipping)
        for pool, members, updates in self.updates(coordinator.inputs, rosters):
            totals[pool] += pool.weights[members] @ unit.clip_each(updates, coordinator.terms(pool))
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

    answers: RowAnswers
    seats: int
    position: int
    """Of any of them."""


class GradientSilos:
    """Under `record` and `person`."""

    def __init__(self, model: PerExampleModel, design: Design, rows: Mapping[str, Rows]) -> None:
        self._model, self._design, self._rows = model, design, rows
        for own in () if design.stages else rows.values():
            model.prepare(fit_rows(own, model.module))
        self._merges: dict[Pool, tuple[Indices, list[_Merged]]] = {}
        self.failures: list[str] = []
        """Why some rows counted as zero, each time that any did."""

    def totals(self, coordinator: Coordinator, rosters: Rosters) -> dict[Pool, Float64]:
        totals = zero_totals(coordinator, rosters)
        for pool, roster in rosters.items():
            for own, seats, at in self._merged(pool, roster):
                if add_rows(totals[pool], coordinator, pool, at, own, seats).bad_rows or own.error:
                    self.failures.append(cause_of(own.error))
        return totals

    def _merged(self, pool: Pool, roster: Indices) -> list[_Merged]:
        if pool not in self._merges or not np.array_equal(self._merges[pool][0], roster):
            self._merges[pool] = roster, list(self._merge(pool, roster))
        return self._merges[pool][1]

    def _merge(self, pool: Pool, roster: Indices) -> Iterator[_Merged]:
        alike: dict[object, list[int]] = defaultdict(list)
        for at in roster.tolist():
            inputs = self._rows[pool.silos[at]].inputs
            small, weight = inputs.numel() < _FEW_VALUES, np.float32(pool.sensitivities[at])
            alike[(weight, inputs.shape[1:]) if small else at].append(at)
        for members in alike.values():
            silos, seats = [self._rows[pool.silos[at]] for at in members], pool.unit.seats
            held_out = [self._design.held_out(len(own) // seats) for own in silos]
            if rows := _joined(silos, [slots * seats for slots in held_out]):
                answers = RowAnswers(self._model, self._design, rows, sum(held_out))
                yield _Merged(answers, len(rows), members[0])


def _joined(silos: list[Rows], held_out: list[int]) -> Rows:
    """With all their held-out seats first."""
    if len(silos) == 1:
        return silos[0]

    def join(parts: list[Tensor]) -> Tensor:
        pairs = list(zip(parts, held_out, strict=True))
        return torch.cat([own[:cut] for own, cut in pairs] + [own[cut:] for own, cut in pairs])

    return Rows(join([own.inputs for own in silos]), join([own.targets for own in silos]))
