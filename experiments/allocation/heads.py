"""Linear heads on whitened components under `unit: record`: 10 silos, and default settings."""

from collections.abc import Iterator
from pathlib import Path

from experiments.allocation.common import measure, parse_options, points, shaped
from experiments.common import print_table

TASKS = {
    "CIFAR-10, 10 classes, 128 components": {"data": "cifar10-resnet18.npz", "components": 128},
    "AG News, 4 classes, 64 components": {"data": "agnews-minilm.npz", "components": 64},
}
EPSILONS = 0.25, 1, 4


def results(data: Path, seeds: int) -> Iterator[list[object]]:
    for name, task in TASKS.items():
        for epsilon in EPSILONS:
            subject = shaped([10], epsilon, privacy={"unit": "record"}, task=task)
            result = measure(subject, data, seeds)
            yield [name, epsilon, points(result), result.scores["log_loss"]]


def main() -> None:
    args = parse_options(__doc__, seeds=20)
    print_table(["task", "epsilon", "accuracy", "log-loss"], results(args.data, args.seeds))


if __name__ == "__main__":
    main()
