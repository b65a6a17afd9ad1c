"""One silo's part of a round: train from the global model, then clip."""

import logging

import numpy as np

from steelyard.arrays import Float32
from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.learning.defaults import expected_sigma
from steelyard.learning.modules import Buffers, build_for_training, fit_rows, training_device
from steelyard.learning.parameters import (
    count_parameters,
    layout_digest,
    read_parameters,
    write_parameters,
)
from steelyard.learning.record import RecordLearner
from steelyard.learning.task import Rows, Task
from steelyard.learning.trainer import Trainer
from steelyard.privacy.clipping import Clipping, Terms
from steelyard.privacy.payload import Payload

__all__ = ["Learner", "layout_digest", "read_parameters", "write_parameters"]

log = logging.getLogger(__name__)


class Learner:
    """Refuses at start-up a model that cannot work. After that, no data can make it raise."""

    def __init__(self, federation: Federation, task: Task, rows: Rows, silo_name: str) -> None:
        self._name = silo_name
        self._module = build_for_training(task, training_device(federation))
        self._rows = fit_rows(rows, self._module)
        self._clipping = Clipping.of(federation)
        self.parameters = count_parameters(self._module)
        self.layout = layout_digest(self._module, task.meaning)
        self._trainer: Trainer | RecordLearner
        if federation.privacy.unit == "silo":
            self._trainer = Trainer(federation, task, self._module, expected_sigma(federation))
            return
        self._declared = declared_rows(federation, silo_name, rows)
        self._buffers = Buffers(self._module)
        self._trainer = RecordLearner(federation, task, self._module)
        gradients = self._trainer.prepare(self._rows)
        if federation.task and federation.task.reads_images:
            # Files have no fixed order, so an image has no seat to keep. Alone, it needs none.
            gradients.batch = 1

    def payload(self, model: Float32, terms: Terms) -> Payload:
        """Failed training gives a zero update: dropping out would tell something about the data."""
        if isinstance(self._trainer, RecordLearner):
            self._buffers.restore()
            write_parameters(self._module, model)
            payload = Payload(self._trainer.payload(self._rows, self._declared, terms))
            if self._trainer.bad_rows:
                log.error(
                    "%s: rows that fail, or whose gradient is not finite, count as zero",
                    self._name,
                    exc_info=self._trainer.error,
                )
            return payload
        try:
            update = self._trainer.update(model, self._rows, np.random.default_rng())
        except (Exception, SystemExit):
            log.exception("%s: training failed, so this round's update is zero", self._name)
            update = np.zeros_like(model)
        payload = self._clipping.payload(update, terms)
        if payload.zeroed:
            log.error(
                "%s: training gave NaN or infinity, so this round's update is zero", self._name
            )
        return payload


def declared_rows(federation: Federation, silo_name: str, rows: Rows) -> int:
    """The count that `unit: record` divides by. With more rows, a payload could pass the radius."""
    declared = federation.silos[silo_name].rows
    if declared is None or rows.count > declared:
        raise InputError(
            f"regions: under `unit: record`, `{silo_name}` must declare at least the "
            "rows that it holds. Set its `rows`."
        )
    return declared
