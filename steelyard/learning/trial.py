"""One round of training, offline, to refuse a task that would spend budget for nothing.

In a run, failed training only becomes a zero update. `check`, `simulate`, `provision` and `up` all
try it here first. The messages may quote rows, so no serving silo calls this.
"""

import time
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.arrays import Float32, Floats
from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.learning.defaults import expected_sigma
from steelyard.learning.local import declared_rows
from steelyard.learning.modules import build_for_training, fit_rows, training_device
from steelyard.learning.parameters import layout_digest, read_parameters, write_parameters
from steelyard.learning.record import RecordLearner
from steelyard.learning.task import Rows, Task
from steelyard.learning.tasks.models import evaluate, outputs_of
from steelyard.learning.tasks.records import tolerate
from steelyard.learning.trainer import Trainer
from steelyard.privacy.clipping import Terms
from steelyard.thinning import even_picks

_LOSS_ROWS = 512


@torch.random.fork_rng(devices=[])
def try_task(
    federation: Federation, task: Task, silos: Mapping[str, Rows], test: Rows | None
) -> str:
    """Says what it found, or raises with the cause."""
    module = build_for_training(task, training_device(federation))
    model = read_parameters(module)
    by_record = federation.privacy.unit == "record"
    trial = (_RecordTrial if by_record else _SiloTrial)(federation, task, module)
    slowest, moved = 0.0, False
    for name, rows in silos.items():
        rows = fit_rows(rows, module)
        trial.prepare(rows)
        started = time.monotonic()
        moved |= bool(trial.update(name, model, rows).any())
        slowest = max(slowest, time.monotonic() - started)
    if not moved and any(rows.count for rows in silos.values()):
        suspect = "train" if task.train else "loss"
        raise InputError(
            f"task: a round of training left the model as it was. Check `task.{suspect}`."
        )
    if slowest > federation.training.deadline:
        raise InputError(f"training.deadline: a round took {slowest:.3g} seconds here. Raise it.")
    write_parameters(module, model)
    if test and not outputs_of(module, test.inputs).isfinite().all():
        raise InputError("task.model: it gives NaN or infinity on the test rows, so has no score.")
    unscored = test and not evaluate(task, module, test)
    layout = layout_digest(module, task.meaning).hex()[:16]
    return (
        f"{len(model):,} trainable parameters, layout {layout}; a round trained in {slowest:.2g} s"
        + ("; its outputs do not fit the test labels, so it gets no score" if unscored else "")
    )


class _SiloTrial:
    def __init__(self, federation: Federation, task: Task, module: nn.Module) -> None:
        self._trainer = Trainer(federation, task, module, expected_sigma(federation))

    def prepare(self, rows: Rows) -> None:
        pass

    def update(self, name: str, model: Float32, rows: Rows) -> Floats:
        try:
            update = self._trainer.update(model, rows, np.random.default_rng(0))
        except (Exception, SystemExit) as error:
            raise InputError(f"task: training failed in `{name}`: {error!r}") from error
        if not np.isfinite(update).all():
            raise InputError(f"task: training gave NaN or infinity in `{name}`.")
        return update


class _RecordTrial:
    def __init__(self, federation: Federation, task: Task, module: nn.Module) -> None:
        self._federation, self._task, self._module = federation, task, module
        self._learner = RecordLearner(federation, task, module)

    def prepare(self, rows: Rows) -> None:
        self._learner.prepare(rows)
        if self._federation.task and self._federation.task.loss and rows.count:
            _refuse_loss_of_several_rows(self._task, self._module, rows)

    def update(self, name: str, model: Float32, rows: Rows) -> Floats:
        write_parameters(self._module, model)
        learner, radius = self._learner, self._federation.training.clip
        declared = declared_rows(self._federation, name, rows)
        payload = learner.payload(rows, declared, Terms(radius, spread=2 * radius))
        problem = f"task: training fails on rows of `{name}`: {learner.cause}"
        if 0 < learner.bad_rows == rows.count:
            raise InputError(
                f"{problem} (every row). Under `unit: record` each runs as a batch of one."
            )
        tolerate(
            learner.bad_rows, rows.count, problem, "they count as zero", "Mend them, or the task."
        )
        return payload[: len(model)]


def _refuse_loss_of_several_rows(task: Task, module: nn.Module, rows: Rows) -> None:
    """A row alone must be pulled the way that it is in a batch. Cox's loss, for one, lets it be."""
    seats = rows.present.nonzero()[even_picks(rows.count, _LOSS_ROWS), 0]
    targets = rows.targets[seats]

    def slopes(outputs: Tensor, targets: Tensor) -> Tensor:
        outputs = outputs.clone().requires_grad_()
        (found,) = torch.autograd.grad(task.loss(outputs.clone(), targets.clone()), outputs)
        return found.reshape(len(outputs), -1).double()

    try:
        outputs = outputs_of(module, rows.inputs[seats])
        together = slopes(outputs, targets)
        alone = torch.cat(list(map(slopes, outputs[:, None], targets[:, None])))
    except Exception:
        return  # training shows whether that matters, and why
    pulls = together.square().sum(1)
    agree = (alone * together).sum(1) > 0.1 * pulls
    if agree.sum() < 0.9 * (pulls > 0).sum():
        raise InputError(
            "task.loss: it needs several rows at once, as a Cox, ranking or contrastive loss does. "
            "Under `unit: record` it sees one row at a time, and would learn nothing. Use a loss "
            "that is a mean over rows, or set `privacy.unit: silo`."
        )
