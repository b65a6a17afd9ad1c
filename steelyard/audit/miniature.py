"""Cutting a federation down to what can be attacked within a minute."""

import numpy as np

from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.pool import Pool

MOST_POOLS = 8
MOST_SILOS = 128
MOST_ROUNDS = 12


def most_exposed(pool: Pool) -> int:
    """The position of the silo whose guarantee sets the pool's noise."""
    return int(np.argmax(pool.sensitivities / pool.budgets))


def miniature(topology: Topology) -> tuple[Federation, list[str]]:
    """A federation with the same privacy settings, and in words what was cut to make it."""
    federation, cuts = topology.federation, []
    pools = _varied(topology.pools)
    if len(pools) < len(topology.pools):
        cuts.append(f"{len(pools)} of {len(topology.pools):,} pools")
    sizes = np.array([len(pool.silos) for pool in pools])
    most = max(n for n in range(1, MOST_SILOS + 1) if np.minimum(sizes, n).sum() <= MOST_SILOS)
    if most < sizes.max():
        cuts.append(f"at most {most} silos of a pool")
    if federation.rounds > MOST_ROUNDS:
        cuts.append(f"the budget spread over {MOST_ROUNDS} rounds")

    # A pool becomes one region, as its masks and noise do not depend on where its silos are.
    regions = {}
    for number, pool in enumerate(pools):
        kept = np.argsort(-pool.sensitivities / pool.budgets, kind="stable")[:most]
        name = pool.name if len(pool.name) <= 100 else f"pool {number + 1}"
        regions[name] = [_silo(federation, pool, position) for position in kept]
    small = federation.changed(
        regions=regions,
        privacy={"pools": "regions"},
        training={"rounds": min(federation.rounds, MOST_ROUNDS)},
        task=None,
        network={"aggregators": {}},
    )
    return small, cuts


def _varied(pools: tuple[Pool, ...]) -> list[Pool]:
    """Pools that differ from each other, from the smallest to the largest."""
    if len(pools) <= MOST_POOLS:
        return list(pools)
    shapes = {(len(p.silos), p.sensitivities.max(), p.budgets.min()): p for p in reversed(pools)}
    distinct = [shapes[shape] for shape in sorted(shapes)]
    picks = np.linspace(0, len(distinct) - 1, min(MOST_POOLS, len(distinct)))
    return [distinct[round(pick)] for pick in picks]


def _silo(federation: Federation, pool: Pool, position: int) -> dict[str, object]:
    name = pool.silos[position]
    listed = (federation.regions[region] for region in pool.regions)
    if all(isinstance(silos, int) for silos in listed):
        return {"name": name}
    return federation.silos[name].model_dump(exclude_unset=True, exclude={"data", "key"})
