"""Each member's rows, as tensors."""

import multiprocessing
import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from steelyard.errors import InputError
from steelyard.federation.schema import Federation
from steelyard.learning.task import Rows
from steelyard.learning.tasks.dataset import Dataset
from steelyard.learning.tasks.models import open_task
from steelyard.learning.tasks.records import Examples, forgiving

_QUIET_TRACKER = "ignore:resource_tracker:UserWarning"


def silo_rows(federation: Federation, folder: Path, silo_name: str) -> Rows:
    """For a silo's own process. Under `unit: record`, what a row holds never stops it."""
    dataset = Dataset(federation, folder)
    with forgiving() if federation.privacy.unit == "record" else nullcontext():
        return seated_rows(dataset, silo_name)


def seated_rows(dataset: Dataset, silo_name: str) -> Rows:
    _keep_workers_from_forking(dataset)
    return _as_rows(dataset.seated(silo_name))


def _keep_workers_from_forking(dataset: Dataset) -> None:
    """A DataLoader forks its workers by default, and gRPC does not survive a fork."""
    if dataset.settings.functions:
        multiprocessing.set_start_method("forkserver", force=True)
        multiprocessing.set_forkserver_preload(["torch"])
        # A silo exits without finalizers, so Python's resource tracker removes the semaphores that
        # are left, such as a progress bar's lock. That is its job, and needs no warning.
        if _QUIET_TRACKER not in (filters := os.environ.get("PYTHONWARNINGS", "")):
            os.environ["PYTHONWARNINGS"] = f"{_QUIET_TRACKER},{filters}".rstrip(",")


def public_test_rows(federation: Federation, folder: Path) -> Rows | None:
    test = Dataset(federation, folder).shared.test
    return None if test is None else _as_rows(test)


class Testbed:
    """Every silo's rows in one process: read once, then dealt for each seed."""

    __test__ = False  # for pytest, which goes by the name

    def __init__(self, federation: Federation, folder: Path) -> None:
        self._dataset = dataset = Dataset(federation, folder)
        if dataset.settings.prepared:
            raise InputError(
                "task.prepared: a bundle holds one member's rows only. "
                "Use the federation file that it was provisioned from."
            )
        self.task = open_task(federation, folder)
        self.test = public_test_rows(federation, folder)
        dealt = set(dataset.dealer.names if dataset.dealer else ())
        self._own = {n: _as_rows(dataset.silo(n)) for n in federation.silos if n not in dealt}

    def deal(self, rng: np.random.Generator) -> dict[str, Rows]:
        rows = self._own | {name: _as_rows(hand) for name, hand in self._dataset.deal(rng).items()}
        return {name: rows[name] for name in self._dataset.federation.silos}


def _as_rows(examples: Examples) -> Rows:
    return Rows(torch.from_numpy(examples.inputs), torch.from_numpy(examples.targets))
