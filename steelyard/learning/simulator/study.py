"""Many seeds of one federation, and arms side by side."""

import logging
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.federation.fields import suggest
from steelyard.federation.topology import Topology
from steelyard.learning.simulator.arms import ARMS
from steelyard.learning.simulator.run import Run
from steelyard.learning.task import Rows
from steelyard.learning.tasks import Testbed, declare_rows, evaluate

log = logging.getLogger(__name__)

_DEALING = 1
"""Keeps a seed's deal apart from the streams that its run spawns."""


@dataclass(frozen=True)
class Simulation:
    accuracies: tuple[float, ...]
    """One for each seed, or none if there are no test rows to score. R^2 under regression."""
    epsilon: float
    """The most that any silo spent in any run. Infinite without noise."""
    delta: float

    @property
    def accuracy(self) -> float | None:
        return statistics.fmean(self.accuracies) if self.accuracies else None

    @property
    def stderr(self) -> float | None:
        """Of `accuracy`, over seeds. All seeds share one set of test rows."""
        if len(self.accuracies) < 2:
            return None
        return statistics.stdev(self.accuracies) / math.sqrt(len(self.accuracies))


class Simulator:
    """A federation with its data loaded. `folder` is where the file's paths start."""

    def __init__(self, federation: Federation, folder: Path, dropout: float = 0) -> None:
        if not 0 <= dropout < 1:
            raise InputError(f"dropout: {dropout} is no chance. Give one from 0 to under 1.")
        federation = declare_rows(federation, folder)
        self.topology = Topology(federation)
        self.testbed = Testbed(federation, folder)
        self._dropout = dropout

    def deal(self, seed: int) -> dict[str, Rows]:
        return self.testbed.deal(np.random.default_rng([_DEALING, seed]))

    def start(self, seed: int, kind: type[Run] = Run) -> Run:
        """Deal the rows out, and stand before round 1."""
        return kind(self.topology, self.testbed.task, self.deal(seed), seed, self._dropout)

    def score(self, run: Run) -> float | None:
        return evaluate(self.testbed.task, run.result(), self.testbed.test)

    def simulate(self, seeds: Iterable[int], kind: type[Run] = Run) -> Simulation:
        scores, epsilon, failures = [], 0.0, Counter[str]()
        for seed in seeds:
            run = self.start(seed, kind)
            run.finish()
            if run.uploads and len(run.silos.failures) == run.uploads:
                raise InputError(f"task: training failed in every silo: {run.silos.failures[0]}")
            failures.update(run.silos.failures)
            scores.append(self.score(run))
            epsilon = max(epsilon, run.epsilon)
        for cause, count in failures.most_common(3):
            log.warning("training failed %d times, each a zero update: %s", count, cause)
        accuracies = tuple(score for score in scores if score is not None)
        return Simulation(accuracies, epsilon, self.topology.federation.privacy.delta)


def simulate(
    federation: Federation, folder: Path, seeds: int | range = 10, dropout: float = 0
) -> Simulation:
    """`seeds` is a count, which starts from 0, or a range."""
    return compare(federation, folder, ["file"], seeds, dropout)["file"]


def compare(
    federation: Federation,
    folder: Path,
    arms: Iterable[str] = ARMS,
    seeds: int | range = 10,
    dropout: float = 0,
    watch: Callable[[range, str], Iterable[int]] = lambda seeds, _arm: seeds,
) -> dict[str, Simulation]:
    """Every arm gets the same deals. `watch` may wrap an arm's seeds, as a progress bar does."""
    seeds, arms = range(seeds) if isinstance(seeds, int) else seeds, list(arms)
    if not seeds or min(seeds[0], seeds[-1]) < 0:
        raise InputError("seeds: give at least one seed, and none below 0.")
    for name in arms:
        if name not in ARMS:
            raise InputError(f"arms: there is no arm `{name}`. {suggest(name, list(ARMS))}")
    done: dict[tuple[Federation, type[Run]], Simulation] = {}
    results = {}
    for name in arms:
        variant, kind = federation.changed(privacy=dict(ARMS[name].privacy)), ARMS[name].run
        if (variant, kind) not in done:
            simulator = Simulator(variant, folder, dropout)
            done[variant, kind] = simulator.simulate(watch(seeds, name), kind)
        results[name] = done[variant, kind]
    return results
