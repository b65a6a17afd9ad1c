"""MNIST under `unit: record`: a 784-64-10 MLP in 10 silos at epsilon 1, with default rates."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from experiments.common import data_options, federation, print_table, write_mnist
from steelyard.config import Federation
from steelyard.simulation.simulator import simulate
from steelyard.testbed.launcher import run_testbed


def hospitals(schedule: str) -> Federation:
    return federation(
        regions={"hospitals": 10},
        privacy={"epsilon": 1, "unit": "record", "schedule": schedule},
        task={"data": "mnist.npz", "model": "mlp"},
    )


def results(folder: Path) -> Iterator[list[object]]:
    for schedule in "constant", "channel":
        result = simulate(hospitals(schedule), folder, seeds=3)
        each = ", ".join(f"{100 * accuracy:.2f}" for accuracy in result.accuracies)
        yield [schedule, "simulate", f"{100 * (result.accuracy or 0):.2f} ({each})", result.epsilon]
        with redirect_stdout(sys.stderr):
            report = run_testbed(hospitals(schedule), folder, folder / schedule, None)
        yield [schedule, "up", f"{100 * report['accuracy']:.2f}", report["epsilon"]]


def main() -> None:
    args = data_options(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_mnist(args.data, Path(folder, "mnist.npz"))
        print_table(["schedule", "through", "accuracy", "epsilon"], results(Path(folder)))


if __name__ == "__main__":
    main()
