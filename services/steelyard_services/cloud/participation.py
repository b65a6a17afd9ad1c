"""How many rounds each silo was really in."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Floats
from steelyard.core.pool import Pool
from steelyard.studies.release import Release

_MOST_NAMED = 1000


def state_key(pool: str) -> str:
    return f"released.{pool}"


class Participation:
    def __init__(self, topology: Topology) -> None:
        self._released: dict[Pool, Floats] = {p: np.zeros(len(p.silos)) for p in topology.pools}

    def after(self, releases: Sequence[Release]) -> Self:
        later = copy.copy(self)
        later._released = {pool: counts.copy() for pool, counts in self._released.items()}
        for release in releases:
            later._released[release.pool][release.roster] += 1
        return later

    def state(self) -> dict[str, Floats]:
        return {state_key(pool.name): counts for pool, counts in self._released.items()}

    def restore(self, state: Mapping[str, Floats]) -> None:
        self._released = {pool: state[state_key(pool.name)] for pool in self._released}

    def summary(self, rounds: int) -> dict[str, Any]:
        """As in the report. `missed` starts with the silos that missed most."""
        names = [name for pool in self._released for name in pool.silos]
        counts = np.concatenate(list(self._released.values()))
        weights = np.concatenate([pool.weights for pool in self._released])
        missed = np.ceil(rounds - counts - 1e-6).astype(int)
        worst = np.argsort(-missed, kind="stable")[: min(_MOST_NAMED, np.count_nonzero(missed))]
        return {
            "silos": len(names),
            "in_every_round": int(np.count_nonzero(missed == 0)) if rounds else 0,
            "in_any_round": int(np.count_nonzero(counts)),
            "mean_silos": float(counts.sum()) / max(1, rounds),
            "mean_weight": float(weights @ counts / weights.sum()) / max(1, rounds),
            "missed": {names[at]: int(missed[at]) for at in worst},
        }
