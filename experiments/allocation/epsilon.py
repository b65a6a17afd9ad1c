"""Accuracy against epsilon for each arm, on the severe profile, with default settings."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.allocation.common import SEVERE, TWO_CLASS, parse_options, points, shaped
from experiments.common import print_table, save
from steelyard.simulation.simulator import Simulation, compare

EPSILONS = 0.1, 0.2, 0.4, 1, 2, 4, 8
STYLES = {"uniform": "o-", "per-region": "s-", "precision": "^-", "pooled": "D-", "trusted": "x:"}


def draw(axes: Axes, curves: dict[str, list[Simulation]], ceiling: Simulation) -> None:
    for arm, curve in curves.items():
        means, errors = 100 * np.array([(r.accuracy, r.stderr or 0) for r in curve]).T
        axes.errorbar(EPSILONS, means, errors, fmt=STYLES[arm], markersize=4, capsize=2, label=arm)
    axes.axhline(100 * (ceiling.accuracy or 0), color="grey", linestyle="--", label="no noise")
    axes.set(xscale="log", xlabel="epsilon, at delta 1e-5")
    axes.set_xticks(EPSILONS, map(str, EPSILONS))
    axes.minorticks_off()
    axes.grid(alpha=0.3)


def main() -> None:
    args = parse_options(__doc__, seeds=20)
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (name, task) in zip(panels, TWO_CLASS.items(), strict=True):
        curves = defaultdict(list)
        for epsilon in EPSILONS:
            results = compare(shaped(SEVERE, epsilon, task=task), args.data, STYLES, args.seeds)
            for arm, result in results.items():
                curves[arm].append(result)
        (ceiling,) = compare(
            shaped(SEVERE, task=task), args.data, ["no-noise"], args.seeds
        ).values()
        rows = [[arm, *map(points, curve)] for arm, curve in curves.items()]
        print_table([name, *map(str, EPSILONS)], rows)
        print(f"\nWith no noise: {points(ceiling)}")
        draw(axes, curves, ceiling)
        axes.set_title(f"{name}, two classes")
    panels[0].set_ylabel("accuracy, %")
    panels[1].legend(loc="lower right")
    save(figure, args.out, "accuracy-by-epsilon")


if __name__ == "__main__":
    main()
