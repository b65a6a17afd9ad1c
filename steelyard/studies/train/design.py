"""How a training study's queries are laid out. It follows from public values, and needs no torch.

First come the steps of a survey, if there is one. In each later step the held-out slots send their
scores, and the others their gradients, within one charge.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steelyard.config import Federation
from steelyard.config.task import HEADS
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64
from steelyard.core.errors import InputError
from steelyard.data.features.labels import Quantity
from steelyard.data.features.learned import Learned
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.records import PUBLIC_CURE
from steelyard.data.tables.columns import LARGEST
from steelyard.data.tables.reader import TableReader
from steelyard.planning.forecast import planned_rounds
from steelyard.studies.release import Sum
from steelyard.studies.scoring.cards import scorecard_for
from steelyard.studies.scoring.scorecard import Scorecard
from steelyard.studies.summing import magnitudes
from steelyard.studies.summing.steps import Step, spans_of
from steelyard.studies.train.survey.centring import Centring
from steelyard.studies.train.survey.columns import ColumnSurvey
from steelyard.studies.train.survey.components import ComponentSurvey
from steelyard.studies.train.survey.stage import Stage

_SHARPNESS = 150
"""The rows over a cell's noise that a survey aims at."""
_LEAST_COST, _USUAL_COST, _MOST_COST = 0.01, 0.06, 0.2
"""Of the study's mu^2, for one step. It passes the usual only where it would fail otherwise."""
_COMPONENTS_COST = 0.05
_CENTRING_SHARPNESS, _CENTRING_COST = 60, 0.1


class Asked(NamedTuple):
    """The inputs of a step of training."""

    weights: Float32
    scored: Float32
    """The weights that the cloud would hand over now."""
    scorecard: Float32
    found: Float32
    """By the survey."""


class Design:
    def __init__(
        self,
        topology: Topology,
        parameters: int,
        preprocessing: Preprocessing | None = None,
        holdout: float = 0,
        is_noisy: bool = True,
    ) -> None:
        self.topology, self.parameters, self.holdout = topology, parameters, holdout
        self._preprocessing, self._is_noisy = preprocessing, is_noisy
        self.stages: list[Stage] = []
        self.survey: list[Step] = []
        """Each step's `cost` is its share of the study's mu^2."""
        self.places: list[tuple[int, int]] = []
        """Of each step: its stage, and its place in that."""
        if preprocessing and preprocessing.learned:
            return
        if preprocessing and (shape := preprocessing.survey):
            if preprocessing.reader.kind == "table" and (own := preprocessing.reader.surveyed):
                unscaled = preprocessing.labels == Quantity(scale=None)
                cost, sharpness = self._column_cost(len(own) + unscaled)
                self._add(ColumnSurvey(own, shape, unscaled, sharpness), cost)
            if shape.components:
                self._add(ComponentSurvey(shape.width, shape.components), _COMPONENTS_COST)
        elif preprocessing and (reader := _to_centre(topology.federation, preprocessing)):
            stage = Centring(reader)
            whole = topology.slots / self._noise(stage.noise_factor, 1)
            cost = min(max((_CENTRING_SHARPNESS / whole) ** 2, _LEAST_COST), _CENTRING_COST)
            if whole * math.sqrt(cost) > magnitudes.ENOUGH / 2:
                self._add(stage, cost)

    @property
    def is_plain(self) -> bool:
        """Then a query is only the weights, and an answer only their update."""
        return not (self.stages or self.holdout)

    @property
    def rounds(self) -> int:
        return len(self.survey) + planned_rounds(self.topology)

    @property
    def costs(self) -> list[float]:
        rounds = planned_rounds(self.topology)
        return [step.cost for step in self.survey] + [self._training_share / rounds] * rounds

    @cached_property
    def scorecard(self) -> Scorecard | None:
        federation = self.topology.federation
        if not (self.holdout and self._preprocessing and (task := federation.training_task)):
            return None
        sharpness = self._held_rows / self._score_noise(self.scoring_rounds)
        return scorecard_for(federation.unit, task.objective, self._preprocessing.labels, sharpness)

    @cached_property
    def scoring_rounds(self) -> int:
        """How many of the last rounds' scores are averaged.

        They are of slightly earlier models, so no more are taken than sampling error calls for.
        """
        wanted = (8 * self._score_noise(1)) ** 2 / self._held_rows
        return max(1, min(math.ceil(wanted), planned_rounds(self.topology) // 2))

    @cached_property
    def spans(self) -> list[slice]:
        """Of the parts of `Asked`."""
        card, found = self.scorecard, sum(stage.size for stage in self.stages)
        scoring = [self.parameters, len(card.first_inputs)] if card else [0, 0]
        return spans_of([self.parameters, *scoring, found])

    @property
    def length(self) -> int:
        """Of an answer in a step of training."""
        return self.parameters + (self.scorecard.length if self.scorecard else 0)

    def asked(self, inputs: Float32) -> Asked:
        return Asked(*(inputs[span] for span in self.spans))

    def held_out(self, slots: int) -> int:
        """How many of a silo's slots, from the first."""
        return held_out(self.holdout, slots)

    def found_before(self, step: int) -> int:
        """How many inputs of a step of the survey tell what its earlier stages found."""
        return sum(stage.size for stage in self.stages[: self.places[step][0]])

    def found(self, sums: Sequence[Sum]) -> Float32:
        """By the stages that these steps complete."""
        parts = [stage.found(sums[span]) for stage, span in self._staged if span.stop <= len(sums)]
        return np.asarray(np.clip(np.concatenate([[], *parts]), -LARGEST, LARGEST), np.float32)

    def learned(self, found: Float32 | Float64) -> Learned:
        learned = Learned()
        for stage, span in zip(self.stages, spans_of(s.size for s in self.stages), strict=True):
            if span.stop <= len(found):
                learned = stage.added_to(learned, found[span].astype(np.float64))
        return learned

    def errors(self) -> dict[str, float]:
        """Of the private scores. It raises where the survey must fail."""
        if self.stages and self.topology.federation.unit.is_whole_silo:
            raise InputError(
                "task: under `unit: silo`, scales, categories and components cannot come from "
                f"the silos' rows. Give each column a `range` or `categories`, or {PUBLIC_CURE}."
            )
        for stage, span in self._staged:
            if stage.sought:
                noise = self._noise(stage.noise_factor, self.survey[span.start].cost)
                cures = f"Give each column a `range` or `categories`, or {PUBLIC_CURE}."
                magnitudes.refuse_too_few(self.topology, noise**2, stage.sought, cures)
        card = self.scorecard
        return card.errors(self._held_rows, self._score_noise(self.scoring_rounds)) if card else {}

    @property
    def _staged(self) -> list[tuple[Stage, slice]]:
        """Each with its steps."""
        return list(zip(self.stages, spans_of(len(own.steps) for own in self.stages), strict=True))

    @property
    def _training_share(self) -> float:
        return 1 - sum(step.cost for step in self.survey)

    @property
    def _held_rows(self) -> float:
        return max(1, self.holdout * self.topology.slots)

    def _score_noise(self, rounds: int) -> float:
        share = self._training_share * rounds / planned_rounds(self.topology)
        return self._noise(self.topology.federation.unit.seats, share)

    def _noise(self, radius: float, share: float) -> float:
        """In a cell, for this share of mu^2."""
        if not self._is_noisy:
            return 1e-9
        room = 1 - self.topology.federation.clipping.share
        return math.sqrt(Sum.expected_variance(self.topology, radius, share) / room)

    def _column_cost(self, columns: int) -> tuple[float, float]:
        """Of the first step, and the rows over a cell's noise that it buys."""
        whole = self.topology.slots / self._noise(math.sqrt(columns), 1)
        needed = min(1.01 * (magnitudes.ENOUGH / whole) ** 2, _MOST_COST)
        cost = max(min(max((_SHARPNESS / whole) ** 2, _LEAST_COST), _USUAL_COST), needed)
        return cost, whole * math.sqrt(cost)

    def _add(self, stage: Stage, cost: float) -> None:
        self.places += [(len(self.stages), at) for at in range(len(stage.steps))]
        self.stages.append(stage)
        self.survey += [step._replace(cost=step.cost * cost) for step in stage.steps]


def _to_centre(federation: Federation, fitted: Preprocessing) -> TableReader | None:
    """A table whose numbers have only their declared ranges to go by, under the usual settings."""
    task, reader = federation.training_task, fitted.reader
    if not (task and task.model in HEADS and federation.calibrates and reader.kind == "table"):
        return None
    kinds = {column.kind for column in reader.columns}
    is_plain = not (fitted.public_rows or task.scaling or task.start_from or "text" in kinds)
    return reader if is_plain and "number" in kinds else None


def held_out(holdout: float, slots: int) -> int:
    return round(holdout * slots)
