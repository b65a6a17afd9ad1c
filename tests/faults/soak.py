"""A long run of real processes with random kills, in which nothing may grow."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import psutil

from tests.faults.rig.cluster import Cluster
from tests.faults.stops import rounds_saved

MEAN_ROUNDS_BETWEEN_KILLS = 15
MAY_GROW = {"MiB": 8, "descriptors": 3, "threads": 3}


def usage(pid):
    process = psutil.Process(pid)
    return {
        "MiB": process.memory_info().rss / 2**20,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
    }


def soak(cluster, rng):
    """A leak shows only in a process that lives long, so region b is never killed, and the cloud
    only in the first quarter. The spared ones see all the others come and go."""
    rounds, samples, kills = cluster.federation.rounds, defaultdict(list), Counter()
    cluster.start_rest()
    done = 0
    while (goal := done + 1 + int(rng.expovariate(1 / MEAN_ROUNDS_BETWEEN_KILLS))) < rounds - 20:
        cluster.wait(lambda: rounds_saved(cluster.out) >= goal, 600)
        done = rounds_saved(cluster.out)
        if done >= rounds - 20:
            break
        for name in "cloud", "b", "b-1":
            if done > (0.3 if name == "cloud" else 0.1) * rounds:
                samples[name].append(usage(cluster.processes[name].pid))
        victims = ["a", "a-1", "a-2", "b-2"] + ["cloud"] * 2 * (done < rounds / 4)
        chosen = sorted(set(rng.choices(victims, k=rng.choice([1, 1, 1, 2]))))
        time.sleep(rng.random() / 5)
        cluster.kill(*chosen)
        kills.update(chosen)
        for name in chosen:
            cluster.start(name)
        print(f"round {done}: killed {', '.join(chosen)}", flush=True)
    cluster.finish()
    return samples, kills


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(
            Cluster(Path(folder), {"a": 2, "b": 2}, parameters=20_000, rounds=args.rounds)
        ) as cluster,
    ):
        samples, kills = soak(cluster, random.Random(args.seed))
        print(f"kills: {dict(kills)}\nrounds by silos released: {dict(Counter(cluster.turnout))}")
        for entry in cluster.rounds:
            for name, pool in entry["pools"].items():
                if note := pool["failure"] or pool["left_out"]:
                    print(f"round {entry['round']}, pool {name}: {note}")
    grown = []
    for name, series in samples.items():
        quarter = max(1, len(series) // 4)
        for unit, limit in MAY_GROW.items():
            early, late = (
                statistics.median(sample[unit] for sample in part)
                for part in (series[:quarter], series[-quarter:])
            )
            print(f"{name:>6} {unit:<12} {early:7.1f} -> {late:7.1f}")
            grown += [f"{name}'s {unit}"] * (late > early + limit)
    return f"grew: {', '.join(grown)}" if grown else 0


if __name__ == "__main__":
    sys.exit(main())
