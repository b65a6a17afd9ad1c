"""Signals to real processes at random moments of fast rounds. Each must end its process."""

import argparse
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from steelyard.core.ledger_file import read_statement
from tests.faults.rig.cluster import Cluster, write_steady_federation
from tests.processes import STEELYARD, processes_naming, wait_until

ROLES = {"cloud": "cloud", "aggregator": "a", "silo": "a-1"}
SIGNALS = signal.SIGTERM, signal.SIGINT
SECONDS = 15
"""The cloud may take 10 to take in what is being paid for."""


def rounds_saved(out):
    path = out / "rounds.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def stop_member(folder, role, number, count):
    """How long each stop took, or infinity where the process went on, or failed."""
    rng, name, times = random.Random(0), ROLES[role], []
    with closing(Cluster(folder, {"a": 2}, rounds=100_000)) as cluster:
        cluster.start_rest()
        for _ in range(count):
            goal = rounds_saved(cluster.out) + 3
            cluster.wait(lambda goal=goal: rounds_saved(cluster.out) >= goal)
            time.sleep(rng.random() / 20)
            process, started = cluster.processes[name], time.monotonic()
            os.kill(process.pid, number)
            process.join(SECONDS)
            times.append(time.monotonic() - started if process.exitcode == 0 else math.inf)
            cluster.kill(name)
            cluster.start(name)
    return times


def stop_up(folder, number, count):
    """The same for `up`, which must leave no process behind, and no round paid for in vain."""
    rng, out, times = random.Random(0), folder / "out", []
    file = write_steady_federation(folder, {"a": 2}, rounds=100_000)
    for _ in range(count):
        goal = rounds_saved(out) + 3
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*STEELYARD, "up", file, "--out", out], **quiet) as up:
            try:
                wait_until(lambda goal=goal: rounds_saved(out) >= goal)
                time.sleep(rng.random() / 20)
                started = time.monotonic()
                up.send_signal(number)
                up.wait(SECONDS)
            except subprocess.TimeoutExpired:
                pass
            finally:
                up.kill()
        paid = len(read_statement(out / "silos/a-1/ledger.sqlite").charges)
        clean = up.returncode == 130 and not processes_naming(out) and paid == rounds_saved(out)
        times.append(time.monotonic() - started if clean else math.inf)
    return times


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.stops", description=__doc__)
    parser.add_argument("--stops", type=int, default=200, help="for each role and signal")
    parser.add_argument("roles", nargs="*", default=[*ROLES, "up"])
    args, missed = parser.parse_args(), 0
    for role in args.roles:
        for number in SIGNALS:
            with tempfile.TemporaryDirectory() as folder:
                if role == "up":
                    times = stop_up(Path(folder), number, args.stops)
                else:
                    times = stop_member(Path(folder), role, number, args.stops)
            ended = [seconds for seconds in times if seconds < math.inf]
            missed += len(times) - len(ended)
            slowest = max(ended, default=math.nan)
            print(
                f"{role} {number.name}: {len(ended)} of {len(times)}, within {slowest:.2f} s",
                flush=True,
            )
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
