"""`kind: evaluate`. Two cheap steps find where the model's outputs lie, and the third scores it."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from steelyard.config.analyses import EvaluationTask
from steelyard.config.topology import Topology, topology_of
from steelyard.core.arrays import Float64
from steelyard.core.files import read_file, write_file
from steelyard.data.features.labels import Quantity
from steelyard.data.records import Examples
from steelyard.data.seal_history import SealHistory
from steelyard.data.user_code import gather_code
from steelyard.membership.bundle import Bundle
from steelyard.studies.evaluate.dataset import EvaluationData, unsure
from steelyard.studies.kind import Rehearsal
from steelyard.studies.release import Sum
from steelyard.studies.scoring.cards import scorecard_for
from steelyard.studies.scoring.findings import ModelFindings, Scores
from steelyard.studies.scoring.quantity_card import in_label_units
from steelyard.studies.scoring.scorecard import Scorecard
from steelyard.studies.summing.steps import Step, SteppedKind
from steelyard.studies.train.recipe import why_unsure

if TYPE_CHECKING:
    from steelyard.studies.train.evaluation import FixedModelScores

_COSTS = 0.04, 0.06, 0.9
_BUNDLED = "scored.safetensors"


class Evaluating(SteppedKind):
    findings = ModelFindings

    @cached_property
    def dataset(self) -> EvaluationData:
        return EvaluationData(
            self.federation, self.folder, cast(EvaluationTask, self.federation.task)
        )

    @cached_property
    def card(self) -> Scorecard:
        recipe, (rows, noise) = (
            self.dataset.recipe,
            self._rows_and_noise(topology_of(self.federation)),
        )
        labels = recipe.preprocessing.labels
        return scorecard_for(self.federation.unit, recipe.objective, labels, rows / noise)

    @cached_property
    def steps(self) -> list[Step]:
        return [Step(len(self.card.first_inputs), self.card.length, 1, cost) for cost in _COSTS]

    def errors(self, topology: Topology) -> dict[str, float]:
        return self.card.errors(*self._rows_and_noise(topology))

    def check_seal(self, silo: Bundle | None, seal: str | None) -> None:
        if self.dataset.task.trained_elsewhere or not self.dataset.holdout:
            return
        if silo is None:
            raise unsure(self.dataset, "the simulator puts them in slots of its own")
        if cause := why_unsure(self.dataset.recipe, silo, SealHistory.of(silo.folder), seal):
            raise unsure(self.dataset, cause)

    def contribution(self, silo: str, rows: Examples) -> "FixedModelScores":
        from steelyard.studies.train.evaluation import FixedModelScores

        data = self.dataset
        code = data.task.model, self.folder
        return FixedModelScores(
            self.federation, data.model_file, code, self.card, rows, data.holdout
        )

    def rehearse(self, silos: Mapping[str, Examples]) -> Rehearsal:
        for name, rows in silos.items():
            own = self.contribution(name, rows)
            if self.dataset.task.model:
                own.refuse_shared_state()
        return super().rehearse(silos)

    def silos_to_rehearse(self, counts: Mapping[str, int]) -> list[str]:
        return list(counts)[: None if self.dataset.task.model else 1]

    def bundle(self, cloud: Path, silos: list[Path]) -> dict[str, Any]:
        references, files = gather_code(self.dataset.task.functions, self.folder)
        files[Path(_BUNDLED)] = read_file(self.dataset.model_file)
        for folder in cloud, *silos:
            for relative, content in files.items():
                write_file(folder / relative, content)
        return super().bundle(cloud, silos) | {"of": _BUNDLED} | references

    def inputs_after(self, sums: Sequence[Sum]) -> Float64:
        inputs = self.card.first_inputs
        for found in sums:
            inputs = self.card.refined(_as_sent(inputs), found.values, found.variance)
        return _as_sent(inputs)

    def conclude(self, sums: Sequence[Sum]) -> ModelFindings:
        inputs, last = self.inputs_after(sums[:-1]), sums[-1]
        scores = self._scores(inputs, last)
        return ModelFindings(
            **dict(scores),
            rows="all" if self.dataset.holdout == 1 else "held-out",
            pools={name: self._scores(inputs, last.of_pool(name)) for name in last.by_pool},
            warnings=list(scores.doubts(None)),
        )

    def _scores(self, inputs: Float64, found: Sum) -> Scores:
        scores = self.card.scores(inputs, found.values, found.variance)
        labels = self.dataset.recipe.preprocessing.labels
        scale = labels.scale if isinstance(labels, Quantity) else None
        return in_label_units(scores, scale.deviation) if scale else scores

    def _rows_and_noise(self, topology: Topology) -> tuple[float, float]:
        variance = Sum.expected_variance(topology, self.federation.unit.seats, _COSTS[-1])
        return max(1, self.dataset.holdout * topology.slots), math.sqrt(variance)


def _as_sent(inputs: Float64) -> Float64:
    return inputs.astype(np.float32).astype(np.float64)
