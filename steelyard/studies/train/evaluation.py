"""A silo's answer to `kind: evaluate`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from steelyard.config import Federation
from steelyard.config.task import TrainingTask
from steelyard.core.arrays import Float32
from steelyard.core.errors import InputError
from steelyard.core.units import MOST_SEATS
from steelyard.core.vectors import Batch
from steelyard.data.records import Examples
from steelyard.studies.kind import TimedContribution
from steelyard.studies.scoring.scorecard import Scorecard
from steelyard.studies.train.design import held_out
from steelyard.studies.train.model.building import make_task
from steelyard.studies.train.model.model_file import read_model
from steelyard.studies.train.model.modules import fit_rows
from steelyard.studies.train.model.parameters import read_parameters
from steelyard.studies.train.model.prediction import rebuild
from steelyard.studies.train.per_example.contribution import PerExampleModel, without_denormals
from steelyard.studies.train.per_example.neighbours import refuse_shared_state
from steelyard.studies.train.per_example.verdicts import HeldOutRows
from steelyard.studies.train.task import Rows


class FixedModelScores(TimedContribution):
    def __init__(
        self,
        federation: Federation,
        file: Path,
        code: tuple[str | None, Path],
        card: Scorecard,
        rows: Examples,
        holdout: float,
    ) -> None:
        """`code` is the function that builds a module of the user's own, and where it starts."""
        (recipe, tensors), (function, folder), seats = read_model(file), code, federation.unit.seats
        if (recipe.widths is None) != (function is not None):
            raise InputError(
                f"task.model: {file} is a built-in model. Remove `model`."
                if function
                else f"task.model: {file} is your own module. Name the function that builds it."
            )
        given = {"objective": recipe.objective, "model": function or "linear"}
        if function and recipe.objective != "regression":
            if recipe.outputs in (None, "values"):
                raise InputError(
                    f"task.of: {file} does not say how its outputs give classes. Train it with "
                    "`task.outputs`."
                )
            given["outputs"] = recipe.outputs
        settings = TrainingTask.model_validate(given)
        module = rebuild(file, recipe, tensors, settings, folder).module
        task = make_task(settings, recipe.preprocessing, folder)
        self._model, self._weights = (
            PerExampleModel(federation, task, module),
            read_parameters(module),
        )
        scored = held_out(holdout, len(rows) // seats) * seats
        self._rows = fit_rows(Rows.of(rows.take(slice(scored))), module)
        self._scored, self._unused = HeldOutRows(self._model, self._rows, card), len(rows) - scored
        self.layout, self.inputs = recipe.preprocessing.meaning, len(card.first_inputs)
        self.length = card.length

    def batches(self, inputs: Float32) -> Iterator[Batch]:
        with without_denormals():
            yield from self._scored.batches(self._weights, inputs, 0)
        size = MOST_SEATS - MOST_SEATS % self._model.unit.seats
        for start in range(0, self._unused, size):
            yield Batch([], np.zeros(min(size, self._unused - start), bool))

    def made_up_seconds(self) -> float:
        """Scoring a row takes less than its gradient does."""
        return self._model.on(self._rows).made_up_seconds() if len(self._rows) else 0.0

    def refuse_shared_state(self) -> None:
        """The offline check of a module of the user's own, on real rows."""
        refuse_shared_state(self._model, self._rows, self._weights)
