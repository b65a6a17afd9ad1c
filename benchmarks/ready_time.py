"""Can an aggregator tell two silos' data apart by when they say ready? It should get an AUC of 0.5.

Each silo is a real `steelyard client` process. The aggregator asks them in turn, with a new model
each time, and times each from the query to its ready.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.query import Query
from steelyard.data.sources import study_digest
from steelyard.membership.bundle import Bundle
from steelyard.studies.kinds import open_study
from steelyard.testbed.provisioning import provision
from steelyard.wire.certificates import silos_in
from steelyard.wire.links import listening
from steelyard.wire.orders import query_message
from steelyard.wire.streaming import Outbox, Slot, chunk_frames
from steelyard.wire.v1.round_pb2 import Hello, Order, Report

SILOS, WIDTH = ("one", "other"), 20
CODE = """
import numpy as np
from torch import nn

def build():
    return nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, 2))

def load(path):
    with np.load(path) as arrays:
        return arrays["x"], arrays["y"]
"""
OWN_CODE = {"model": "task.py:build", "loader": "task.py:load"}
CASES = {
    "one bad label among 20,000 rows, own model": ("record", (20_000, 20_000), 99, OWN_CODE),
    "200,000 rows or 10, `unit: record`": ("record", (200_000, 10), 0, {}),
    "1,000,000 rows or 1,000, `unit: silo`": ("silo", (1_000_000, 1_000), 0, {}),
}
"""The unit, each silo's rows, the label of the second's first row, and the task."""


class Asker:
    def __init__(self) -> None:
        self.outboxes: dict[str, Outbox] = {}
        self.answers: asyncio.Queue[tuple[float, Report]] = asyncio.Queue()

    def attach(self, peer: str, hello: Hello, outbox: Outbox) -> None:
        self.outboxes[peer] = outbox

    def detach(self, peer: str, outbox: Outbox) -> None:
        pass

    def receive(self, peer: str, report: Report) -> None:
        self.answers.put_nowait((time.perf_counter(), report))


def set_up(folder: Path, queries: int, unit: str, counts: Any, label: int, task: Any) -> Path:
    rng = np.random.default_rng(0)
    (folder / "task.py").write_text(CODE)
    for name, count in zip((*SILOS, "test"), (*counts, 100), strict=True):
        x, y = rng.normal(size=(count, WIDTH)).astype(np.float32), np.arange(count) % 2
        y[0] = label * (name == "other")
        np.savez(folder / f"{name}.npz", x=x, y=y)
    declared = {"rows": max(counts)} if unit == "record" else {}
    federation = Federation(
        regions={"r": [{"name": name, "data": f"{name}.npz"} | declared for name in SILOS]},
        privacy={"epsilon": 1, "unit": unit},
        training={"rounds": queries},  # which lets a server ask that often for free
        task={"test": "test.npz"} | task,
    )
    return provision(federation, folder, folder / "out").root


def queries_for(cloud: Bundle, count: int) -> Iterator[list[bytes]]:
    federation, rng = cloud.federation, np.random.default_rng()
    topology, digest = Topology(federation), study_digest(federation, cloud.folder)
    coordinator = open_study(federation, cloud.folder).coordinator(topology)
    for _ in range(count):
        weights = rng.normal(0, 0.1, coordinator.length).astype(np.float32)
        terms = coordinator.terms(topology.pools[0])
        query = Query(digest, bytes(16), 1, coordinator.layout, weights, terms)
        header = query_message(query, coordinator.length)
        yield [
            Order(query=header).SerializeToString(),
            *chunk_frames(Order, header.digest, [weights]),
        ]


async def times_of_ready(out: Path, count: int) -> dict[str, list[float]]:
    bundle, asker = Bundle(out / "aggregators" / "r"), Asker()
    federation, times = bundle.federation, {name: [] for name in SILOS}
    queries = list(queries_for(Bundle(out / "cloud"), count))
    address, peers = bundle.address_of(bundle.holder), silos_in(federation, "r")
    async with listening(address, lambda: bundle.credentials, federation, peers, asker):
        with ExitStack() as stack:
            for name in SILOS:
                words = "-m", "steelyard_cli", "client", out / "silos" / name, "--log-level=warning"
                silo = stack.enter_context(subprocess.Popen([sys.executable, *words]))  # noqa: ASYNC220
                stack.callback(silo.kill)
                while name not in asker.outboxes:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            for frames in queries:
                for name in np.random.default_rng().permutation(SILOS):
                    asked = time.perf_counter()
                    asker.outboxes[name].put(Slot.QUERY, frames)
                    answered, report = await asker.answers.get()
                    if not report.HasField("ready"):
                        raise RuntimeError(f"{name} refused: {report}")
                    times[name].append(answered - asked)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=1000, help="to each silo")
    args = parser.parse_args()
    print("| the two silos differ in | median ms to ready | AUC |\n| --- | --- | --- |")
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            times = asyncio.run(
                times_of_ready(set_up(Path(folder), args.queries, *case), args.queries)
            )
        auc = roc_auc_score(np.repeat([0, 1], args.queries), np.concatenate([*times.values()]))
        medians = " and ".join(f"{1000 * np.median(own):.1f}" for own in times.values())
        print(f"| {name} | {medians} | {max(auc, 1 - auc):.3f} |", flush=True)


if __name__ == "__main__":
    main()
