"""The variants of a federation that are worth setting side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

from steelyard.simulation.run import NoiselessRun, Run


@dataclass(frozen=True)
class Arm:
    privacy: Mapping[str, object]
    """The keys that it changes."""
    note: str
    run: type[Run] = Run


ARMS = {
    "file": Arm({}, "the federation file as it is"),
    "uniform": Arm({"pools": "regions", "allocation": "uniform"}, "one noise level for every silo"),
    "per-region": Arm(
        {"pools": "regions", "allocation": "optimal"}, "each region adds only what it needs"
    ),
    "precision": Arm(
        {"pools": "regions", "allocation": "optimal", "weights": "precision"},
        "per region, and larger regions count for more",
    ),
    "pooled": Arm(
        {"pools": "federation", "allocation": "optimal"}, "silos rely on one pool of everyone"
    ),
    # With no colluders, the shares of one pool add up to just what a curator would add.
    "trusted": Arm(
        {"pools": "federation", "allocation": "optimal", "colluders": 0},
        "baseline: a trusted aggregator adds the noise once",
    ),
    "no-noise": Arm({}, "baseline: no privacy", NoiselessRun),
}
