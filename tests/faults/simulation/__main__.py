import argparse
import gc
import logging
import time
from collections import Counter

from tests.faults.simulation.world import run_schedules, shapes

BATCH = 2000

parser = argparse.ArgumentParser(prog="python -m tests.faults.simulation")
parser.add_argument("--schedules", type=int, default=100_000)
parser.add_argument("--first-seed", type=int, default=0)
args = parser.parse_args()

logging.basicConfig(level="INFO" if args.schedules == 1 else "CRITICAL")
shapes()
gc.freeze()  # so that collections do not walk the libraries again and again
tally, end = Counter(), args.first_seed + args.schedules
for start in range(args.first_seed, end, BATCH):
    seeds = range(start, min(start + BATCH, end))
    tally += run_schedules(seeds)
    print(f"passed up to seed {seeds[-1]}, in {time.process_time():.0f} CPU-seconds", flush=True)
for name, count in sorted(tally.items()):
    print(f"{count:>12,}  {name}")
