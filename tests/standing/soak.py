"""Studies in a row, as real processes: each member's memory, and what a study takes.

python -m tests.standing.soak [STUDIES]
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.cohorts import COLUMNS, FOLLOW_UP
from tests.standing.processes import Members
from tests.standing.rig import COUNTING, DESCRIBING, REGIONS, provisioned, study, write_policy

TRAINING = {"label": "ill", "classes": [0, 1], "columns": COLUMNS}
TASKS = [COUNTING, DESCRIBING, FOLLOW_UP, COUNTING, TRAINING]
MOST_GROWTH = 1.05


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        root = provisioned(Path(folder), epsilon=100)
        for silo in REGIONS:
            write_policy(
                root / "silos" / silo, 100, kinds=["histogram", "describe", "survival", "train"]
            )
        with Members(root) as members:
            processes = {name: psutil.Process(own.pid) for name, own in members.running.items()}
            sizes, started = [], time.monotonic()
            for number in range(1, count + 1):
                task = TASKS[number % len(TASKS)]
                more = {} if "kind" in task else {"training": {"rounds": 3}}
                members.ana.submit(study(f"s{number}", task, **more)).wait()
                if number % (count // 5) == 0:
                    sizes.append({n: own.memory_info().rss >> 20 for n, own in processes.items()})
                    seconds, started = time.monotonic() - started, time.monotonic()
                    print(
                        f"{number}: MiB {sizes[-1]}, {5 * seconds / count:.2f} s each", flush=True
                    )
    assert all(sizes[-1][name] <= MOST_GROWTH * size for name, size in sizes[0].items())


if __name__ == "__main__":
    main(int((sys.argv[1:] or [500])[0]))
