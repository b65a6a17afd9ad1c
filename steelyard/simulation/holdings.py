"""Every silo's rows in one process: read once, and shared out anew for each seed."""

import numpy as np

from steelyard.core.errors import InputError
from steelyard.data.dataset import Dataset
from steelyard.data.records import Examples

_SHARING = 1
"""Keeps a seed's partition apart from the streams that its run spawns."""


class Holdings:
    def __init__(self, dataset: Dataset) -> None:
        if dataset.task.prepared:
            raise InputError(
                "task.prepared: a bundle holds one member's rows only. "
                "Use the federation file that it was provisioned from."
            )
        shared = set(dataset.partition.names if dataset.partition else ())
        silos = dataset.federation.silos
        self._dataset, self._own = dataset, {n: dataset.own(n) for n in silos if n not in shared}

    def rows(self, seed: int) -> dict[str, Examples]:
        dataset, rng = self._dataset, np.random.default_rng([_SHARING, seed])
        held = self._own | dataset.share_out(rng)
        return {name: dataset.packed(held[name], rng) for name in dataset.federation.silos}
