"""The cloud's use of torch: the starting model, its scores on public rows, and its file."""

import logging
from pathlib import Path
from typing import Any

from steelyard.config.topology import Topology
from steelyard.membership.bundle import MODEL
from steelyard.studies.scores import Scores
from steelyard.studies.train.model.building import evaluate, open_task, public_test_rows
from steelyard.studies.train.model.model_file import save_model
from steelyard.studies.train.model.modules import build_for_training
from steelyard.studies.train.model.parameters import (
    layout_digest,
    read_parameters,
    write_parameters,
)
from steelyard.studies.train.server.coordinator import TrainingCoordinator

log = logging.getLogger(__name__)


class ScoringCoordinator(TrainingCoordinator):
    def __init__(self, topology: Topology, folder: Path) -> None:
        self._folder, self._task = folder, open_task(topology.federation, folder)
        self._test = public_test_rows(topology.federation, folder)
        self._module = build_for_training(self._task)
        layout = layout_digest(self._module, self._task.meaning)
        # Before round 1, so that a model that cannot be scored has cost nothing.
        self._start = evaluate(self._task, self._module, self._test)
        if self._test and not self._start:
            log.warning("the model's outputs do not fit the test rows' labels, so it gets no score")
        super().__init__(topology, read_parameters(self._module), self._task.widths, layout)
        self._scored: tuple[int, Scores | None] = 0, None
        """The round of the latest scores, and those."""

    def figures(self) -> dict[str, Any]:
        if (scores := self._scores()) is None:
            return {}
        majority = scores.guess.get("accuracy")
        return {"scores": scores.values, "accuracy": scores.accuracy, "majority_share": majority}

    def result(self) -> dict[str, Any] | None:
        return scores.as_result(self._start) if (scores := self._scores()) else None

    def save(self, out: Path) -> None:
        write_parameters(self._module, self.server.result)
        save_model(self.topology.federation, self._folder, self._module, out / MODEL)

    def _scores(self) -> Scores | None:
        if self._test is not None and self._scored[0] != self.rounds_done:
            write_parameters(self._module, self.server.result)
            self._scored = self.rounds_done, evaluate(self._task, self._module, self._test)
        return self._scored[1]
