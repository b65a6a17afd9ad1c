"""The table of Rangwala, Sinnott and Buyya (arXiv 2506.19260), with their recipe."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from experiments.allocation.common import (
    CONSORTIUM,
    MILD,
    SEVERE,
    TWO_CLASS,
    measure,
    parse_options,
    points,
    shaped,
)
from experiments.common import print_table
from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for
from steelyard.core.arrays import Indices
from steelyard.core.pool import Pool
from steelyard.planning.allocation import closed_form_saving
from steelyard.planning.forecast import forecast
from steelyard.simulation.run import Run
from steelyard.simulation.simulator import Simulation
from steelyard.studies.plan import make_plan

THEIR_MU = 0.2449
"""What epsilon 0.99 at delta 1e-5 buys under their Renyi accounting."""
THEIR_TRAINING = {"fill": False, "clip": 1, "local_rate": 0.5, "batch_size": 64, "server_rate": 1}
SHAPES = {
    "4 regions of 24": (24,) * 4,
    "6 regions of 16": (16,) * 6,
    "mild": MILD,
    "severe": SEVERE,
}
PUBLISHED = {
    ("mild", "CIFAR-10"): "79.8 to 84.1",
    ("mild", "AG News"): "73.5 to 77.3",
    ("severe", "CIFAR-10"): "69.5 to 84.3",
    ("severe", "AG News"): "65.2 to 77.4",
}


class MisallocatedRun(Run):
    """Each region takes the sigma of the one before it, and all grow until everyone is safe."""

    @cached_property
    def _factors(self) -> dict[Pool, float]:
        needed = np.array([pool.sigma for pool in forecast(self.topology)])
        given = np.roll(needed, 1) / needed
        return dict(zip(self.topology.pools, given / given.min(), strict=True))

    def noise(self, pool: Pool, roster: Indices) -> float:
        # A pool with too much noise underspends, and must not pace itself back down.
        rounds = self.topology.federation.rounds
        even = np.max(pool.sensitivities / pool.budgets) * rounds**0.5
        return float(even * self._factors[pool])


def recipe(sizes: Sequence[Any], task: dict[str, Any], **privacy: Any) -> Federation:
    privacy |= {"colluders": 0, "disagreement_share": 0}
    epsilon = epsilon_for(THEIR_MU, 1e-5)
    return shaped(sizes, epsilon, privacy=privacy, training=THEIR_TRAINING, task=task)


def gain(before: Simulation, after: Simulation) -> str:
    """Both arms have the same deals and the same draws of noise, so differences are paired."""
    gains = 100 * np.subtract(after.accuracies, before.accuracies)
    mean = f"{gains.mean():.1f}"
    return mean if len(gains) < 2 else f"{mean} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"


def contrast(subject: Federation, data: Path, seeds: int) -> list[str]:
    uniform = measure(subject.changed(privacy={"allocation": "uniform"}), data, seeds)
    optimal = measure(subject, data, seeds)
    saving = closed_form_saving(Topology(subject))
    return [f"{saving:.4g}", points(uniform), points(optimal), gain(uniform, optimal)]


def allocations(data: Path, seeds: int) -> Iterator[list[str]]:
    for shape, sizes in SHAPES.items():
        for name, task in TWO_CLASS.items():
            subject, published = recipe(sizes, task), PUBLISHED.get((shape, name))
            wrong = points(measure(subject, data, seeds, MisallocatedRun)) if published else ""
            yield [shape, name, *contrast(subject, data, seeds), wrong, published or "no change"]


def unequal_weights(data: Path, seeds: int) -> Iterator[list[str]]:
    """Four regions of 24, so that all the saving comes from the weights."""
    profiles = {
        "one silo of 96 weighs 8": lambda region, seat: 8 if region == seat == 0 else 1,
        "Zipf in the first region": lambda region, seat: 6.4 / (seat + 1) if region == 0 else 1,
        "Zipf in every region": lambda _region, seat: 1 / (seat + 1),
    }
    for profile, weight in profiles.items():
        regions = [
            [{"name": f"{region}-{seat}", "weight": weight(region, seat)} for seat in range(24)]
            for region in range(4)
        ]
        for name, task in TWO_CLASS.items():
            yield [profile, name, *contrast(recipe(regions, task, weights="declared"), data, seeds)]


def savings(draws: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    cellular = np.maximum(1, rng.lognormal(1.2, 1.3, (draws, 60)).round()).astype(int).tolist()
    shapes = {"mild": [MILD], "severe": [SEVERE], "consortium": [CONSORTIUM], "cellular": cellular}
    for shape, networks in shapes.items():
        plans = [make_plan(shaped(sizes), Path()) for sizes in networks]
        yield [
            shape,
            _spread([p.saving for p in plans]),
            _spread([p.achieved_saving for p in plans]),
        ]


def _spread(values: list[float]) -> str:
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
    return f"{median:.4g}" if len(values) == 1 else f"{median:.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    args = parse_options(__doc__, seeds=50)
    columns = ["data", "saving", "uniform", "per region", "gain"]
    print_table(
        ["regions", *columns, "misallocated", "published"], allocations(args.data, args.seeds)
    )
    print_table(["weights", *columns], unequal_weights(args.data, args.seeds))
    print_table(["regions", "saving, closed form", "achieved with 1 colluder"], savings(args.seeds))


if __name__ == "__main__":
    main()
