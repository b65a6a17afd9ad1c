"""The tasks and region shapes that the allocation experiments share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments.common import data_options, federation
from steelyard.config import Federation
from steelyard.simulation.run import Run
from steelyard.simulation.simulator import Simulation, Simulator

SEVERE = 60, 20, 8, 4, 4
MILD = 24, 24, 24, 12, 12
CONSORTIUM = 30, 10, 5, 3, 1, 1

_HEAD = {"components": 32, "skew": 0.5}
CIFAR = {"data": "cifar10-resnet18.npz", **_HEAD}
NEWS = {"data": "agnews-minilm.npz", **_HEAD}
TWO_CLASS = {
    "CIFAR-10": CIFAR | {"classes": {"animals": [2, 3, 4, 5, 6, 7], "vehicles": [0, 1, 8, 9]}},
    "AG News": NEWS | {"classes": {"world, sports": [0, 1], "business, science": [2, 3]}},
}


def parse_options(description: str | None, seeds: int) -> argparse.Namespace:
    parser = data_options(description)
    parser.add_argument("--seeds", type=int, default=seeds, help="runs for each figure")
    return parser.parse_args()


def shaped(sizes: Sequence[Any], epsilon: float = 0.99, **sections: Any) -> Federation:
    regions = {f"region-{number}": size for number, size in enumerate(sizes, 1)}
    privacy = {"epsilon": epsilon} | sections.pop("privacy", {})
    return federation(regions=regions, privacy=privacy, **sections)


def measure(subject: Federation, data: Path, seeds: int, kind: type[Run] = Run) -> Simulation:
    return Simulator(subject, data).simulate(range(seeds), kind)


def points(result: Simulation) -> str:
    """In percent, with the standard error over seeds."""
    mean = f"{100 * (result.accuracy or 0):.1f}"
    return mean if result.stderr is None else f"{mean} ± {100 * result.stderr:.1f}"
