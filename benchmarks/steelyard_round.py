"""Measure rounds of `steelyard up`, and print the cost of one as a JSON object. Linux only.

Everything is on, as for users: mutual TLS, noise, masks, ledgers, checkpoints and reports. CPU is
summed over all processes, and averaged over --rounds rounds after one warm-up round.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import yaml


def measure(regions: list[int], parameters: int, rounds: int, pools: str) -> dict[str, Any]:
    # Beside the checkout, since the temporary folder may be in memory, where fsync is free.
    Path("runs").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="runs") as name:
        folder = Path(name)
        shutil.copy(Path(__file__).with_name("fixed_task.py"), folder)
        federation = {
            "regions": {f"r{index}": size for index, size in enumerate(regions)},
            "privacy": {"epsilon": 1, "pools": pools},
            "training": {"rounds": rounds + 2},
            "task": {"model": "fixed_task.py:build", "train": "fixed_task.py:train"},
        }
        (folder / "federation.yaml").write_text(yaml.safe_dump(federation))
        readings = _watch(folder, parameters)
        entries = json.loads((folder / "out/report.json").read_text())["rounds"]
    if {entry["silos"] for entry in entries} != {sum(regions)}:
        raise RuntimeError("a round went without some silos")
    first, last = readings[0], readings[rounds]
    cpu = {role: (last["cpu"][role] - first["cpu"][role]) / rounds for role in last["cpu"]}
    return {
        "silos": sum(regions),
        "regions": len(regions),
        "parameters": parameters,
        "cpu_seconds_per_round": round(sum(cpu.values()), 4),
        "cpu_by_role": {role: round(seconds, 4) for role, seconds in cpu.items()},
        "wall_seconds_per_round": round((last["time"] - first["time"]) / rounds, 4),
        "seconds_to_first_round": round(first["time"], 2),
        "cpu_seconds_to_first_round": round(sum(first["cpu"].values()), 2),
        "upload_bytes": entries[-1]["upload_bytes"],
        "largest_peak_mb": last["peak_mb"],
    }


def _watch(folder: Path, parameters: int) -> list[dict[str, Any]]:
    """A reading of every process as each round's line appears, but for the last round's."""
    command = ["-m", "steelyard_cli", "up", folder / "federation.yaml", "--out", folder / "out"]
    environment = os.environ | {"BENCHMARK_PARAMETERS": str(parameters)}
    readings, started = [], time.monotonic()
    with subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.PIPE, env=environment
    ) as up:
        for line in up.stdout or ():
            if line.startswith(b"round") and len(set(line.split()[1].split(b"/"))) == 2:
                readings.append(_reading(up.pid) | {"time": time.monotonic() - started})
    if up.returncode:
        raise SystemExit(up.returncode)
    return readings


def _reading(launcher: int) -> dict[str, Any]:
    cpu: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    for pid in [launcher, *map(int, children)]:
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        role = words[words.index("steelyard_cli") + 1]
        cpu[role] += time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid gives
        kilobytes = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
        peak[role] = max(peak[role], round(kilobytes * 1024 / 1e6))
    return {"cpu": cpu, "peak_mb": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regions", type=int, nargs="+", default=[16], help="silos in each")
    parser.add_argument("--parameters", type=int, default=66)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pools", choices=["regions", "federation"], default="federation")
    args = parser.parse_args()
    print(json.dumps(measure(args.regions, args.parameters, args.rounds, args.pools)))


if __name__ == "__main__":
    main()
