"""How a round's cost grows with silos and parameters. The last case needs 16 GB. Linux only."""

import link_memory
from steelyard_round import measure

CASES = [
    ([5] * 20, 66, "regions", 10),
    ([50] * 20, 66, "regions", 5),
    ([5] * 20, 66, "federation", 10),
    ([50] * 20, 66, "federation", 5),
    ([1000], 66, "regions", 3),
    ([4], 1_000_000, "regions", 10),
    ([16], 1_000_000, "regions", 5),
    ([128], 1_000_000, "regions", 2),
    ([16], 10_000_000, "regions", 2),
    ([4], 100_000_000, "regions", 1),
]

HEADINGS = [
    "silos",
    "regions",
    "pool size",
    "parameters",
    "seconds a round",
    "CPU-ms a silo",
    "cloud CPU-s",
    "aggregator peak, MB",
    "seconds to round 1",
]


def main() -> None:
    print("|", " | ".join(HEADINGS), "|\n|" + " --- |" * len(HEADINGS))
    for regions, parameters, pools, rounds in CASES:
        found, silos = measure(regions, parameters, rounds, pools), sum(regions)
        cells = [
            f"{silos:,}",
            len(regions),
            f"{silos if pools == 'federation' else regions[0]:,}",
            f"{parameters:,}",
            f"{found['wall_seconds_per_round']:.2f}",
            f"{1e3 * found['cpu_seconds_per_round'] / silos:,.1f}",
            f"{found['cpu_by_role']['cloud']:.2f}",
            found["largest_peak_mb"]["aggregator"],
            f"{found['seconds_to_first_round']:.0f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print()
    link_memory.show()


if __name__ == "__main__":
    main()
