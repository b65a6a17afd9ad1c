"""What the default settings reach, with no training setting in the file but `rounds`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.allocation.common import (
    CIFAR,
    CONSORTIUM,
    MILD,
    NEWS,
    SEVERE,
    TWO_CLASS,
    measure,
    parse_options,
    points,
    shaped,
)
from experiments.common import print_table
from steelyard.config import Federation
from steelyard.simulation.run import NoiselessRun
from steelyard.simulation.simulator import Simulation

POOLED = {"pools": "federation"}
SETTINGS = {
    "defaults": (0.99, {}),
    "`weights: precision`": (0.99, {"weights": "precision"}),
    "`pools: federation`": (0.99, POOLED),
    **{f"`pools: federation`, epsilon {e}": (e, POOLED) for e in (0.4, 0.25, 0.2, 0.15)},
}
TASKS = TWO_CLASS | {"CIFAR-10, 10 classes": CIFAR, "AG News, 4 classes": NEWS}
SHAPES = {
    "mild": MILD,
    "4 regions of 24": (24,) * 4,
    "consortium": CONSORTIUM,
    "one of 200": (200,),
}
FEDAVG_RATES = 0.15, 0.5, 1.5, 4.0
SERVER_RATES = 0.03, 0.1, 0.3, 1.0


def best(candidates: list[Federation], data: Path, seeds: int, **kind: Any) -> Simulation:
    """Chosen by the very test rows that score it, which favours it a little."""
    results = [measure(candidate, data, seeds, **kind) for candidate in candidates]
    return max(results, key=lambda result: result.accuracy or 0)


def headline(data: Path, seeds: int) -> Iterator[list[str]]:
    for setting, (epsilon, privacy) in SETTINGS.items():
        subjects = [shaped(SEVERE, epsilon, privacy=privacy, task=t) for t in TWO_CLASS.values()]
        yield [setting, *(points(measure(subject, data, seeds)) for subject in subjects)]


def weak_noise(data: Path, seeds: int) -> Iterator[list[str]]:
    """Epsilon 50 against FedAvg with no clip and no noise, at the best of its local rates."""
    unclipped = {"fill": False, "clip": 1e6, "server_rate": 1}
    for name, task in TASKS.items():
        for rounds in 3, 10, 50:
            subject = shaped(SEVERE, 50, training={"rounds": rounds}, task=task)
            plain = [subject.changed(training=unclipped | {"local_rate": r}) for r in FEDAVG_RATES]
            baseline = best(plain, data, max(2, seeds // 3), kind=NoiselessRun)
            yield [name, str(rounds), points(measure(subject, data, seeds)), points(baseline)]


def strong_noise(data: Path, seeds: int) -> Iterator[list[str]]:
    """Epsilon 0.99 against the best of several fixed server rates."""
    cases = [(name, "severe", SEVERE, 10) for name in list(TASKS)[2:]]
    cases += [("AG News", shape, sizes, 10) for shape, sizes in SHAPES.items()]
    cases += [("CIFAR-10", shape, SHAPES[shape], 10) for shape in ("mild", "consortium")]
    cases += [("CIFAR-10", "severe", SEVERE, 3), ("AG News", "severe", SEVERE, 50)]
    for name, shape, sizes, rounds in cases:
        subject = shaped(sizes, training={"rounds": rounds}, task=TASKS[name])
        fixed = [subject.changed(training={"server_rate": rate}) for rate in SERVER_RATES]
        ours, theirs = measure(subject, data, seeds), best(fixed, data, seeds)
        yield [name, shape, str(rounds), points(ours), points(theirs)]


def main() -> None:
    args = parse_options(__doc__, seeds=100)
    data, tenth = args.data, max(2, args.seeds // 10)
    print_table(["setting", *TWO_CLASS], headline(data, args.seeds))
    print_table(["task", "rounds", "defaults", "noiseless FedAvg"], weak_noise(data, tenth))
    header = ["task", "regions", "rounds", "defaults", "best fixed rate"]
    print_table(header, strong_noise(data, tenth))


if __name__ == "__main__":
    main()
