"""The channel proposal's own experiment: a 784-64-10 MLP on MNIST, in 10 silos of 2,000 rows."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.common import data_options, federation, print_table, save, write_mnist
from steelyard.config.channel import Channel
from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for
from steelyard.core.arrays import Float64, Indices
from steelyard.core.pool import Pool
from steelyard.simulation.contraction import measure_contraction
from steelyard.simulation.rounds import Rosters
from steelyard.simulation.run import NoiselessRun, Run
from steelyard.simulation.simulator import Simulator
from steelyard.studies.release import Release

ROUNDS, SILOS, ROWS = 30, 10, 2000
CLIPS = {"silo": 3.0, "record": 10.0}
BETAS = 0.05, 0.15, 0.4
FLOORS = 0.25, 1.0
"""Over the noise that the budget asks for at the starting radius."""


class LiteralRun(Run):
    """Each silo's variance follows its own, private, distance, and the budget plays no part.

    It keeps the masks and the clip, which the proposal lacks, so this is its best case.
    """

    def totals(self, rosters: Rosters) -> dict[Pool, Float64]:
        ((pool, roster),) = rosters.items()
        payloads = [
            self.silos.totals(self.coordinator, {pool: one})[pool] for one in roster[:, None]
        ]
        radius = self.coordinator.terms(pool).radius
        variances = [self._rule.variance(radius * float(np.linalg.norm(p))) for p in payloads]
        self._sigma = math.sqrt(sum(variances) / len(variances)) / radius
        return {pool: np.sum(payloads, axis=0)}

    def release(self, pool: Pool, roster: Indices, total: Float64) -> Release:
        return Release(pool, roster, self.noise_rng.normal(total, self._sigma), self._sigma)

    @property
    def _rule(self) -> Channel:
        return self.topology.federation.privacy.channel or Channel()

    @property
    def epsilon(self) -> float:
        """About the worse of two pairs of neighbours, with no colluder and all others agreeing.

        One pair moves the mean. The other moves the variance by a factor r, which a test on the
        norm of n values sees as mu = log(r) sqrt(n / 2).
        """
        rule, clip = self._rule, self.topology.federation.training.clip
        sensitivity = float(self.topology.pools[0].sensitivities.max())
        far = rule.variance(clip)
        near = rule.variance(clip * max(0.0, 1 - sensitivity))
        others = (SILOS - 1) * rule.variance(0)
        by_mean = sensitivity * clip * math.sqrt(ROUNDS * SILOS / (others + far))
        values = ROUNDS * len(self.coordinator.server.model)
        by_norm = math.log((others + far) / (others + near)) * math.sqrt(values / 2)
        return epsilon_for(max(by_mean, by_norm), self.topology.federation.privacy.delta)


Arm = tuple[str, float | None, type[Run], dict[str, Any], dict[str, Any]]


def arms(beta: float, noise: float, clip: float) -> Iterator[Arm]:
    damped = {"server_rate": beta, "server_decay": beta}
    yield "no noise", None, NoiselessRun, {}, damped
    yield "constant", None, Run, {}, damped
    for floor in FLOORS:
        # At a distance of one radius, alpha adds a quarter of the budget's variance.
        rule = {"beta": beta, "floor": floor * noise * clip, "alpha": noise**2 / 4}
        yield "sound channel", floor, Run, {"schedule": "channel", "channel": rule}, {}
        literal = {"schedule": "channel", "channel": rule, "disagreement_share": 0}
        yield "literal channel", floor, LiteralRun, literal, {}


def sweep(unit: str, folder: Path, axes: list[Axes]) -> Iterator[list[object]]:
    base = federation(
        regions={"all": [{"name": f"silo-{n}", "rows": ROWS} for n in range(SILOS)]},
        privacy={"epsilon": 1, "unit": unit},
        training={"rounds": ROUNDS, "clip": CLIPS[unit], "fill": False, "local_rate": 0.1},
        task={"data": "mnist.npz", "model": "mlp"},
    )
    simulator = Simulator(base, folder)
    task, rows = simulator.task, simulator.rows(0)
    (pool,) = simulator.topology.pools
    noise = float(pool.sensitivities[0] / pool.budgets[0]) * ROUNDS**0.5
    curves = defaultdict(list)
    for beta in BETAS:
        for name, floor, kind, privacy, training in arms(beta, noise, CLIPS[unit]):
            topology = Topology(base.changed(privacy=privacy, training=training))
            found, run = measure_contraction(topology, task, rows, 0, kind)
            accuracy = 100 * (simulator.score(run) or 0)
            predicted, fitted = found.predicted_k95, found.fitted_k95
            held = predicted and fitted and abs(predicted / fitted - 1) <= 0.2
            label = name + (f", floor {floor:g}" if floor else "")
            curves[label].append(accuracy)
            if beta == BETAS[1]:
                axes[1].semilogy(np.arange(len(found.distances)) + 1, found.distances)
            k95 = [found.rho, predicted, fitted, "yes" if held else "no"]
            yield [unit, beta, label, f"{accuracy:.1f}", found.proxy, run.epsilon, *k95]
    for label, accuracies in curves.items():
        axes[0].plot(BETAS, accuracies, "o-", label=label)
    axes[0].set(title=f"Accuracy, unit: {unit}", xlabel="beta", ylabel="%", ylim=(0, 100))
    axes[1].set(title=f"Distance between paired runs, beta {BETAS[1]}", xlabel="round")


def main() -> None:
    args = data_options(__doc__).parse_args()
    figure = Figure((10, 7), layout="constrained")
    grid = figure.subplots(2, 2)
    header = ["unit", "beta", "arm", "accuracy", "proxy", "true epsilon", "rho"]
    header += ["K95 predicted", "fitted", "within 20%"]
    with tempfile.TemporaryDirectory() as folder:
        write_mnist(args.data, Path(folder, "mnist.npz"))
        for unit, axes in zip(CLIPS, grid, strict=True):
            print_table(header, sweep(unit, Path(folder), axes))
    grid[0, 0].legend()
    save(figure, args.out, "channel-mnist")


if __name__ == "__main__":
    main()
