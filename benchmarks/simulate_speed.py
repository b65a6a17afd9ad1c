"""CPU time of one simulated run after start-up.

First batched against silo by silo, then under `unit: record` on tables of several shapes.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from steelyard.config.loading import validate_federation
from steelyard.core.arrays import Float64
from steelyard.core.pool import Pool
from steelyard.simulation.rounds import Rosters
from steelyard.simulation.run import Run
from steelyard.simulation.simulator import Simulator

SEVERE = 60, 20, 8, 4, 4
CASES: dict[str, dict[str, Any]] = {
    "96 silos, linear head": {},
    "96 silos, MLP of 64": {"task": {"model": "mlp"}},
    "96 silos, unit: record": {"privacy": {"unit": "record"}, "training": {"rounds": 10}},
    "96 silos, schedule: channel": {"privacy": {"schedule": "channel"}},
    "1,000 silos in 50 regions": {"regions": {f"r{number}": 20 for number in range(50)}},
}
# Rows, columns, classes (none for regression), silos in each region, and the task's own keys.
TABLES: dict[str, tuple[int, int, int, list[int], dict[str, Any]]] = {
    "180,000 rows of 20 columns, 2 classes, 5 silos": (180_000, 20, 2, [5], {}),
    "regression": (180_000, 20, 0, [5], {"objective": "regression"}),
    "50 classes": (180_000, 20, 50, [5], {}),
    "MLP of 64": (180_000, 20, 2, [5], {"model": "mlp"}),
    "2,000 silos": (180_000, 20, 2, [2000], {}),
    "2,000 silos in 100 regions": (180_000, 20, 2, [20] * 100, {}),
    "900,000 rows in 2 silos": (900_000, 20, 2, [2], {}),
    "18,000 rows of 1,000 columns": (18_000, 1000, 2, [5], {}),
}
TEST_ROWS, TABLE_ROUNDS = 2000, 30


class OneByOne(Run):
    def totals(self, rosters: Rosters) -> dict[Pool, Float64]:
        return {
            pool: np.sum(
                [self.silos.totals(self.coordinator, {pool: one})[pool] for one in roster[:, None]],
                0,
            )
            for pool, roster in rosters.items()
        }


def seconds(simulator: Simulator, runs: int, kind: type[Run]) -> float:
    start = time.process_time()
    simulator.simulate(range(runs), kind)
    return (time.process_time() - start) / runs


def simulator_for(
    folder: str, inputs: np.ndarray, targets: np.ndarray, sizes: Sequence[int], **sections: Any
) -> Simulator:
    train = {"train_x": inputs[TEST_ROWS:], "train_y": targets[TEST_ROWS:]}
    test = {"test_x": inputs[:TEST_ROWS], "test_y": targets[:TEST_ROWS]}
    np.savez(Path(folder, "rows.npz"), **train, **test)
    content = {
        "regions": {f"r{number}": size for number, size in enumerate(sizes)},
        "privacy": {"epsilon": 0.99},
        "task": {"data": "rows.npz"},
    }
    simulator = Simulator(
        validate_federation(content, "benchmark").changed(**sections), Path(folder)
    )
    simulator.start(0).step()
    return simulator


def batching(rng: np.random.Generator) -> None:
    # The shape of the CIFAR-10 task: 20,000 rows to deal and 2,000 to score.
    labels = rng.integers(2, size=20_000 + TEST_ROWS)
    rows = rng.normal(size=(len(labels), 64)) + labels[:, None] / 2
    print("| 10 rounds | CPU-seconds a run | silo by silo | ratio |\n| --- | --- | --- | --- |")
    for name, changes in CASES.items():
        task = {"components": 32, "skew": 0.5} | changes.get("task", {})
        with tempfile.TemporaryDirectory() as folder:
            simulator = simulator_for(folder, rows, labels, SEVERE, **changes | {"task": task})
            batched = seconds(simulator, 3 if changes else 20, Run)
            alone = seconds(simulator, 1, OneByOne)
        print(f"| {name} | {batched:.3f} | {alone:.2f} | {alone / batched:.0f} |", flush=True)


def tables(rng: np.random.Generator) -> None:
    print(f"| `unit: record`, {TABLE_ROUNDS} rounds | CPU-seconds a run | ns a row a round |")
    print("| --- | --- | --- |")
    usual = {"privacy": {"unit": "record"}, "training": {"rounds": TABLE_ROUNDS}}
    for name, (count, columns, classes, sizes, task) in TABLES.items():
        inputs = rng.standard_normal((count + TEST_ROWS, columns), np.float32)
        # Every class is common, so that the public rows show them all.
        targets = np.arange(len(inputs)) % classes if classes else inputs[:, 0]
        with tempfile.TemporaryDirectory() as folder:
            simulator = simulator_for(folder, inputs, targets, sizes, task=task, **usual)
            taken = seconds(simulator, 1, Run)
        print(f"| {name} | {taken:.2f} | {1e9 * taken / count / TABLE_ROUNDS:,.0f} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    batching(np.random.default_rng(0))
    print()
    tables(np.random.default_rng(0))


if __name__ == "__main__":
    main()
