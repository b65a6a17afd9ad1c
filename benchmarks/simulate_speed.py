"""CPU time of one simulated run after start-up, batched against silo by silo, in the same run."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from steelyard.arrays import Float64
from steelyard.federation.loading import validate_federation
from steelyard.federation.topology import Pool
from steelyard.learning.simulator import Run, Simulator
from steelyard.learning.simulator.silos import Rosters

SEVERE = 60, 20, 8, 4, 4
CASES: dict[str, dict[str, Any]] = {
    "96 silos, linear head": {},
    "96 silos, MLP of 64": {"task": {"model": "mlp"}},
    "96 silos, unit: record": {"privacy": {"unit": "record"}},
    "96 silos, schedule: channel": {"privacy": {"schedule": "channel"}},
    "1,000 silos in 50 regions": {"regions": {f"r{number}": 20 for number in range(50)}},
}


class OneByOne(Run):
    def totals(self, rosters: Rosters) -> dict[Pool, Float64]:
        return {
            pool: np.sum(
                [self.silos.totals(self.steering, {pool: one})[pool] for one in roster[:, None]], 0
            )
            for pool, roster in rosters.items()
        }


def seconds(simulator: Simulator, runs: int, kind: type[Run]) -> float:
    start = time.process_time()
    simulator.simulate(range(runs), kind)
    return (time.process_time() - start) / runs


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    # The shape of the CIFAR-10 task: 20,000 rows to deal and 2,000 to score.
    labels = rng.integers(2, size=22_000)
    rows = rng.normal(size=(22_000, 64)) + labels[:, None] / 2
    usual = validate_federation(
        {
            "regions": {f"r{number}": size for number, size in enumerate(SEVERE)},
            "privacy": {"epsilon": 0.99},
            "task": {"data": "rows.npz", "components": 32, "skew": 0.5},
        },
        "benchmark",
    )
    print("| 10 rounds | CPU-seconds a run | silo by silo | ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        train = {"train_x": rows[2000:], "train_y": labels[2000:]}
        np.savez(Path(folder, "rows.npz"), **train, test_x=rows[:2000], test_y=labels[:2000])
        for name, changes in CASES.items():
            simulator = Simulator(usual.changed(**changes), Path(folder))
            simulator.simulate([0])
            batched = seconds(simulator, 3 if changes else 20, Run)
            alone = seconds(simulator, 1, OneByOne)
            print(f"| {name} | {batched:.3f} | {alone:.2f} | {alone / batched:.0f} |", flush=True)


if __name__ == "__main__":
    main()
