"""A private Steelyard round beside Flower's, taking turns on this machine. Linux only."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

import stages
from steelyard_round import measure

CASES = [
    ([60, 20, 8, 4, 4], 66, 20, ["secagg"]),
    ([16], 1_000_000, 10, ["secagg", "plain"]),
    ([16], 10_000_000, 5, ["secagg"]),
]
"""Regions, parameters, Steelyard's rounds and the peer's modes. Like the peer, one pool."""
PEERS = {"secagg": "SecAgg+, no network or noise", "plain": "FedAvg, no privacy or TLS"}


def flower(python: Path, mode: str, silos: int, parameters: int) -> dict[str, Any]:
    script = Path(__file__).with_name("flower_round.py")
    options = ["--mode", mode, "--silos", str(silos), "--parameters", str(parameters)]
    rounds = "5" if mode == "plain" else "1"  # a secure round takes long enough to time alone
    return json.loads(subprocess.check_output([python, script, *options, "--rounds", rounds]))


def cost(runs: list[dict[str, Any]]) -> tuple[float, str]:
    seconds = [run["cpu_seconds_per_round"] for run in runs]
    middle = statistics.median(seconds)
    return middle, f"{middle:.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="of an environment that holds flwr==1.42.0")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| silos, parameters | Flower | its time | Steelyard's | ratio | upload, ours and its |")
    print("| --- | --- | --- | --- | --- | --- |")
    for regions, parameters, rounds, modes in CASES:
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in ["ours", *modes]}
        for _ in range(args.repeats):
            runs["ours"].append(measure(regions, parameters, rounds, "federation"))
            for mode in modes:
                runs[mode].append(flower(args.python, mode, sum(regions), parameters))
        ours, our_text = cost(runs["ours"])
        for mode in modes:
            theirs, their_text = cost(runs[mode])
            uploads = " and ".join(f"{runs[who][0]['upload_bytes']:,}" for who in ("ours", mode))
            print(
                f"| {sum(regions)}, {parameters:,} | {PEERS[mode]} | {their_text} | {our_text} "
                f"| {theirs / ours:.2f} | {uploads} |",
                flush=True,
            )
    print()
    stages.show([1_000_000, 10_000_000])


if __name__ == "__main__":
    main()
