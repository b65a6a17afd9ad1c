"""Many seeds of one federation, and arms side by side."""

import logging
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.federation.fields import suggest
from steelyard.federation.task import HEADS
from steelyard.federation.topology import Topology
from steelyard.learning.scores import Scores
from steelyard.learning.simulator.arms import ARMS
from steelyard.learning.simulator.run import LoneRun, Run
from steelyard.learning.task import Rows
from steelyard.learning.tasks import Testbed, declare_rows, evaluate
from steelyard.learning.tasks.dataset import silos_to_try
from steelyard.learning.trial import try_task
from steelyard.thinning import even_picks

log = logging.getLogger(__name__)

_MOST_ALONE = 12
_SMALL_HEAD, _SMALL_MODEL = 100_000, 10_000  # in parameters
_DEALING = 1
"""Keeps a seed's deal apart from the streams that its run spawns."""


@dataclass(frozen=True)
class Simulation:
    runs: tuple[Scores, ...]
    """One for each seed, or none if there are no test rows to score."""
    start: Scores | None
    """Of the model before round 1."""
    epsilon: float
    """The most that any silo spent in any run. Infinite without noise."""
    delta: float

    @property
    def scores(self) -> dict[str, float]:
        """The means over seeds, by name."""
        return Scores.mean(self.runs).values if self.runs else {}

    @property
    def guess(self) -> dict[str, float]:
        """What a constant guess scores."""
        return dict(self.runs[0].guess) if self.runs else {}

    @property
    def warnings(self) -> list[str]:
        return list(Scores.mean(self.runs).warnings(self.start)) if self.runs else []

    @property
    def accuracies(self) -> tuple[float, ...]:
        """R^2 under regression."""
        return tuple(run.accuracy for run in self.runs)

    @property
    def accuracy(self) -> float | None:
        return statistics.fmean(self.accuracies) if self.runs else None

    @property
    def stderr(self) -> float | None:
        """Of `accuracy`."""
        return _stderr(self.accuracies)

    def stderr_of(self, name: str) -> float | None:
        return _stderr([run.scores[name].value for run in self.runs])


def _stderr(values: Sequence[float]) -> float | None:
    """Over seeds. All seeds share one set of test rows."""
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


class Simulator:
    """A federation with its data loaded. `folder` is where the file's paths start."""

    def __init__(self, federation: Federation, folder: Path, dropout: float = 0) -> None:
        if not 0 <= dropout < 1:
            raise InputError(f"dropout: {dropout} is no chance. Give one from 0 to under 1.")
        federation = declare_rows(federation, folder)
        self.topology = Topology(federation)
        self.testbed = Testbed(federation, folder)
        self._dropout = dropout
        silos = self.deal(0)
        to_try = silos_to_try(federation, {name: len(rows) for name, rows in silos.items()})
        try_task(federation, self.testbed.task, {n: silos[n] for n in to_try}, self.testbed.test)
        self._parameters = sum(tensor.numel() for tensor in self.testbed.task.build().parameters())

    def deal(self, seed: int) -> dict[str, Rows]:
        return self.testbed.deal(np.random.default_rng([_DEALING, seed]))

    def start(self, seed: int, kind: type[Run] = Run) -> Run:
        """Deal the rows out, and stand before round 1."""
        return kind(self.topology, self.testbed.task, self.deal(seed), seed, self._dropout)

    def scores(self, run: Run) -> Scores | None:
        return evaluate(self.testbed.task, run.result(), self.testbed.test)

    def score(self, run: Run) -> float | None:
        """Accuracy, or R^2 under regression."""
        return found.accuracy if (found := self.scores(run)) else None

    def simulate(self, seeds: Iterable[int], kind: type[Run] = Run) -> Simulation:
        return self._finish(self.start(seed, kind) for seed in seeds)

    def alone(self, seed: int) -> dict[str, Simulation]:
        """What silos reach on their own rows with no noise: all, or a few from large to small."""
        federation, results = self.topology.federation, {}
        held = [(name, rows) for name, rows in self.deal(seed).items() if len(rows)]
        held.sort(key=lambda silo: -len(silo[1]))
        for name, rows in (held[at] for at in even_picks(len(held), _MOST_ALONE)):
            single = federation.changed(
                regions={"alone": [{"name": name, "rows": len(rows)}]},
                privacy={"pools": "regions"},
                network={"aggregators": {}},
            )
            run = LoneRun(Topology(single), self.testbed.task, {name: rows}, seed)
            results[name] = self._finish([run])
        return results

    def _finish(self, runs: Iterable[Run]) -> Simulation:
        scores, start, epsilon, failures = [], None, 0.0, Counter[str]()
        with self._fitting_threads():
            for run in runs:
                start = start or self.scores(run)
                run.finish()
                scores.append(self.scores(run))
                failures.update(run.silos.failures)
                epsilon = max(epsilon, run.epsilon)
        for cause, count in failures.most_common(3):
            log.warning(
                "%d times, a silo's update or some of its rows counted as zero: %s", count, cause
            )
        delta = self.topology.federation.privacy.delta
        return Simulation(tuple(filter(None, scores)), start, epsilon, delta)

    @contextmanager
    def _fitting_threads(self) -> Iterator[None]:
        """A small model gains little from threads, and on a busy machine they spin."""
        task, threads = self.topology.federation.task, torch.get_num_threads()
        small = _SMALL_HEAD if task and task.model in HEADS else _SMALL_MODEL
        torch.set_num_threads(1 if self._parameters < small else threads)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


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
