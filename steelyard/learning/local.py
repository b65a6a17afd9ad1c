"""One silo's part of a round: train from the global model, then clip."""

import logging

import numpy as np
import torch

from steelyard.arrays import Float32, Float64
from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.learning.modules import build_for_training, fit_rows
from steelyard.learning.parameters import (
    count_parameters,
    layout_digest,
    read_parameters,
    write_parameters,
)
from steelyard.learning.task import Rows, Task
from steelyard.privacy.clipping import Clipping, Terms

__all__ = ["Learner", "layout_digest", "read_parameters", "write_parameters"]

log = logging.getLogger(__name__)


class Learner:
    def __init__(self, federation: Federation, task: Task, rows: Rows, silo_name: str) -> None:
        self._federation, self._task, self._name = federation, task, silo_name
        self._module = build_for_training(task)
        self._rows = fit_rows(rows, self._module)
        self._clipping = Clipping.of(federation)
        self.parameters = count_parameters(self._module)
        self.layout = layout_digest(self._module)
        self._record = None
        if federation.privacy.unit == "record":
            from steelyard.learning.record import RecordLearner

            self._declared = federation.silos[silo_name].rows or 0
            if len(rows) > self._declared:
                raise InputError(f"regions: `{silo_name}` holds more rows than it declares.")
            self._record = RecordLearner(federation, task, self._module)

    def payload(self, model: Float32, terms: Terms) -> Float64:
        """Never raises: dropping out would tell the others something about the data."""
        write_parameters(self._module, model)
        if self._record:
            return self._record.payload(self._rows, self._declared, terms)
        try:
            self._train()
            update = read_parameters(self._module)
            update -= model
        except Exception:
            log.exception("%s: training failed, so this round's update is zero", self._name)
            update = np.zeros_like(model)
        return self._clipping.payloads(update[None], terms)[0]

    def _train(self) -> None:
        module, rows = self._module, self._rows
        if not len(rows):
            return
        if self._task.train:
            self._task.train(module, rows)
            return
        for _ in range(self._federation.training.local_steps):
            batch = torch.randperm(len(rows))[:64]
            module.zero_grad()
            self._task.loss(module(rows.inputs[batch]), rows.targets[batch]).backward()
            with torch.no_grad():
                for parameter in module.parameters():
                    if parameter.grad is not None:
                        parameter -= 0.5 * parameter.grad
