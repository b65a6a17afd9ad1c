"""Does the channel schedule remove the need to tune the clip, and can it beat a tuned one?"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.common import data_options, federation, print_table, save, write_mnist
from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.simulation.simulator import Simulation, Simulator
from steelyard.studies.kinds import declare_counts

TASKS = {
    "CIFAR-10": {
        "data": "cifar10-resnet18.npz",
        "classes": {"vehicles": [0, 1, 8, 9], "animals": [2, 3, 4, 5, 6, 7]},
    },
    "AG News": {"data": "agnews-minilm.npz", "classes": {"news": [0, 1], "trade": [2, 3]}},
}
# No constant was chosen on this task.
UNSEEN: dict[str, Any] = {"classes": {"even": [0, 2, 4, 6, 8], "odd": [1, 3, 5, 7, 9]}}
SETTINGS = {
    "silo": {"unit": "silo"},
    "silo, one pool": {"unit": "silo", "pools": "federation"},
    "record": {"unit": "record"},
}
CLIPS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30]
FIXED_RATES = {"fill": False, "server_rate": 1, "local_rate": 0.5}
# The rival pays nothing to measure disagreement, which makes it as strong as it can be.
CONSTANT = {"schedule": "constant", "disagreement_share": 0}
CHANNEL = {"schedule": "channel"}


class Bench:
    """One task, loaded once and run under many settings."""

    def __init__(self, data: Path, task: dict[str, Any], privacy: dict[str, Any], **training: Any):
        regions = {"a": 60, "b": 20, "c": 8, "d": 4, "e": 4}
        task = {"components": 32, "skew": 0.5} | task
        privacy, training = {"epsilon": 1} | privacy, {"rounds": 10} | training
        given = federation(regions=regions, privacy=privacy, training=training, task=task)
        self._base: Federation = declare_counts(given, data)
        self._simulator = Simulator(self._base, data)

    def run(self, seeds: int, privacy: dict[str, Any], **training: Any) -> Simulation:
        self._simulator.topology = Topology(self._base.changed(privacy=privacy, training=training))
        return self._simulator.simulate(range(seeds))

    def sweep(self, seeds: int, privacy: dict[str, Any], clips: list[float]) -> dict[float, float]:
        return {c: percent(self.run(seeds, privacy, clip=c, **FIXED_RATES)) for c in clips}


def percent(result: Simulation) -> float:
    return 100 * (result.accuracy or 0)


def shown(result: Simulation) -> str:
    return f"{percent(result):.1f} ± {100 * (result.stderr or 0):.1f}"


def bad_starts(bench: Bench, seeds: int, axes: Axes) -> Iterator[list[object]]:
    constant = bench.sweep(seeds, CONSTANT, CLIPS)
    channel = bench.sweep(seeds // 3, CHANNEL, CLIPS)
    axes.semilogx(constant.keys(), constant.values(), "o-", label="constant")
    axes.semilogx(channel.keys(), channel.values(), "s-", label="channel")
    best = max(constant, key=constant.__getitem__)
    default = f"{percent(bench.run(seeds, {})):.1f}"
    for start in round(best / 10, 6), round(best * 10, 6):
        stuck = constant.get(start) or bench.sweep(seeds, CONSTANT, [start])[start]
        result = bench.run(seeds, CHANNEL, clip=start, **FIXED_RATES)
        gap = percent(result) - constant[best]
        yield [
            f"{constant[best]:.1f} at {best:g}",
            f"{start:g}",
            f"{stuck:.1f}",
            shown(result),
            f"{gap:+.1f}" + (" (miss)" if gap < -2 else ""),
            default,
            f"{percent(bench.run(seeds, CHANNEL, clip=start)):.1f}",
        ]


def tuning(data: Path, tasks: dict[str, Any], seeds: int, figure: Figure) -> Iterator[list[object]]:
    grid = figure.subplots(len(tasks), len(SETTINGS), sharex=True, sharey="row")
    for row, (name, task) in zip(grid, tasks.items(), strict=True):
        for axes, (setting, privacy) in zip(row, SETTINGS.items(), strict=True):
            axes.set_title(f"{name}, unit: {setting}")
            # Runs under unit: record vary far less, and cost more.
            count = seeds // 4 if setting == "record" else seeds
            for cells in bad_starts(Bench(data, task, privacy), count, axes):
                yield [name, setting, *cells]
    figure.supxlabel("clip, or starting radius")
    figure.supylabel("accuracy, %")
    grid[0, 0].legend()


def gains(data: Path, seeds: int) -> Iterator[list[object]]:
    pooled, record = SETTINGS["silo, one pool"], SETTINGS["record"]
    cifar, ten_classes = TASKS["CIFAR-10"], {"data": "cifar10-resnet18.npz"}
    cases: dict[str, tuple[dict[str, Any], dict[str, Any], int]] = {
        "silos agree (no skew), one pool": (cifar | {"skew": 0}, pooled, 10),
        "the same, 10 classes, epsilon 8": (ten_classes | {"skew": 0}, pooled | {"epsilon": 8}, 10),
        "50 rounds, one pool": (cifar, pooled, 50),
        "unit: record, 50 rounds": (cifar, record, 50),
        "unit: record, 10 classes, 30 rounds": (ten_classes, record, 30),
    }
    for name, (task, privacy, rounds) in cases.items():
        bench = Bench(data, task, privacy, rounds=rounds)
        count = max(3, seeds * 5 // rounds)
        clips = [0.3, 1, 3, 10] if privacy is record else [0.01, 0.03, 0.1, 0.3, 1, 3]
        constant = {c: bench.run(count, CONSTANT, clip=c, **FIXED_RATES) for c in clips}
        best = max(constant, key=lambda clip: percent(constant[clip]))
        channels = [
            shown(bench.run(count, CHANNEL | {"channel": {"reference": kind}}, **FIXED_RATES))
            for kind in ("global", "pool")
        ]
        yield [name, count, f"{shown(constant[best])} at {best:g}", *channels]


def main() -> None:
    parser = data_options(__doc__)
    parser.add_argument("--seeds", type=int, default=32, help="12 or more")
    args = parser.parse_args()
    figure = Figure((11, 8), layout="constrained")
    header = ["data", "unit", "best constant", "start", "constant", "channel", "gap"]
    defaults = ["constant, defaults", "channel, default rates"]
    with tempfile.TemporaryDirectory() as folder:
        digits = Path(folder, "mnist.npz")
        write_mnist(args.data, digits)
        tasks = TASKS | {"MNIST": UNSEEN | {"data": str(digits)}}
        print_table(header + defaults, tuning(args.data, tasks, args.seeds, figure))
    save(figure, args.out, "channel-radius")
    header = ["CIFAR-10", "seeds", "best constant", "channel, global", "channel, pool"]
    print_table(header, gains(args.data, args.seeds))


if __name__ == "__main__":
    main()
