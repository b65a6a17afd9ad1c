"""CPU time of the whole `steelyard plan` command for 100,000 silos, against that for three."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def counted(sizes: list[int]) -> str:
    return "".join(f"  r{number}: {size}\n" for number, size in enumerate(sizes))


def listed(regions: int, silos: int, entry: str = "{name}") -> str:
    rows = np.random.default_rng(0).integers(100, 10_000, (regions, silos))
    return "".join(
        f"  r{region}:\n"
        + "".join(
            f"    - {entry.format(name=f's{region}-{silo}', rows=count)}\n"
            for silo, count in enumerate(counts)
        )
        for region, counts in enumerate(rows)
    )


def long_tailed(silos: int) -> list[int]:
    sizes = np.ceil(np.random.default_rng(0).lognormal(1.2, 1.3, silos)).astype(int)
    return sizes[: np.searchsorted(np.cumsum(sizes), silos) + 1].tolist()


def seconds(regions: str) -> float:
    unit = "record" if "rows:" in regions else "silo"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "federation.yaml")
        file.write_text(f"privacy: {{epsilon: 1, unit: {unit}}}\nregions:\n{regions}")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "steelyard_cli", "plan", file, "--json"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    cellular = long_tailed(100_000)
    cases = {
        "3 silos (start-up alone)": counted([3]),
        "100,000 silos in 5 regions": counted([60_000, 20_000, 10_000, 6000, 4000]),
        "in 1,000 regions": counted([100] * 1000),
        f"in {len(cellular):,} long-tailed regions": counted(cellular),
        "in 100 regions, each silo named": listed(100, 1000),
        "each alone in its region": counted([1] * 100_000),
        "in 10,000 regions, each silo with its own `rows`": listed(
            10_000, 10, "{{name: {name}, rows: {rows}}}"
        ),
    }
    times = {name: min(seconds(regions) for _ in range(2)) for name, regions in cases.items()}
    print("| federation | CPU-seconds | ratio |\n| --- | --- | --- |")
    for name, taken in times.items():
        print(f"| {name} | {taken:.2f} | {taken / min(times.values()):.1f} |")


if __name__ == "__main__":
    main()
