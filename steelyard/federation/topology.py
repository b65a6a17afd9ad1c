"""The federation's shape as arrays: pools, and each silo's weight and budget."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.arrays import Float64, Indices
from steelyard.errors import InputError
from steelyard.federation.schema import Federation, Silo
from steelyard.privacy.accounting import mu_for


@dataclass(frozen=True, eq=False)
class Pool:
    """Silos whose sum is the smallest thing that anyone sees. Arrays follow `silos`.

    A roster is a sorted array of positions in `silos`.
    """

    name: str
    regions: tuple[str, ...]
    silos: tuple[str, ...]
    """Names, sorted."""
    weights: Float64
    """Scaled so that their mean over the federation is 1."""
    sensitivities: Float64
    """How far the unit of privacy can move the pool's weighted sum, at radius 1."""
    budgets: Float64
    """In mu."""

    @cached_property
    def everyone(self) -> Indices:
        return np.arange(len(self.silos))

    def position(self, silo: str) -> int:
        return bisect_left(self.silos, silo)


class Topology:
    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.colluders = federation.privacy.colluders
        groups = _pool_regions(federation)
        members = [_members(federation, regions) for regions in groups.values()]
        weights = [_weights(federation, silos) for silos in members]
        mean_weight = sum(w.sum() for w in weights) / sum(map(len, weights))
        self.pools = tuple(
            _pool(federation, name, regions, silos, w / mean_weight)
            for (name, regions), silos, w in zip(groups.items(), members, weights, strict=True)
        )
        self.pool_of_region = {region: pool for pool in self.pools for region in pool.regions}

    @cached_property
    def region_of(self) -> dict[str, str]:
        federation = self.federation
        return {n: region for region in federation.regions for n in federation.silo_names(region)}

    def pool_of(self, silo: str) -> Pool:
        return self.pool_of_region[self.region_of[silo]]


_COUNTED = Silo(name="counted")


def _pool_regions(federation: Federation) -> dict[str, tuple[str, ...]]:
    """Pools by name, in the order of the file's regions."""
    pools = federation.privacy.pools
    if pools == "federation":
        return {"federation": tuple(sorted(federation.regions))}
    merged = {} if pools == "regions" else {r: tuple(sorted(g)) for g in pools for r in g}
    groups = dict.fromkeys(merged.get(region, (region,)) for region in federation.regions)
    named = {"+".join(regions): regions for regions in groups}
    if len(named) < len(groups):
        raise InputError(
            "privacy.pools: a merged pool has the name of a region. Rename the region."
        )
    return named


def _members(federation: Federation, regions: tuple[str, ...]) -> dict[str, Silo]:
    members: dict[str, Silo] = {}
    for region in regions:
        silos = federation.regions[region]
        if isinstance(silos, int):
            members |= dict.fromkeys(federation.silo_names(region), _COUNTED)
        else:
            members |= {silo.name: silo for silo in silos}
    return {name: members[name] for name in sorted(members)}


def _weights(federation: Federation, silos: dict[str, Silo]) -> Float64:
    match federation.privacy.weights:
        case "equal":
            return np.ones(len(silos))
        case "declared":
            return np.array([silo.weight for silo in silos.values()])
        case "precision":
            return np.full(len(silos), len(silos) ** 0.5)  # so a pool weighs size^1.5


def _pool(
    federation: Federation,
    name: str,
    regions: tuple[str, ...],
    silos: dict[str, Silo],
    weights: Float64,
) -> Pool:
    privacy = federation.privacy
    sensitivities = 2 * weights
    if privacy.unit == "record":
        if undeclared := next((n for n, silo in silos.items() if silo.rows is None), None):
            raise InputError(
                f"regions: `unit: record` needs a declared row count for `{undeclared}`. "
                "Give each silo `rows`, or deal one data set out with `task.data`."
            )
        sensitivities /= np.array([silo.rows for silo in silos.values()])
    budgets = [mu_for(silo.epsilon or privacy.epsilon, privacy.delta) for silo in silos.values()]
    return Pool(name, regions, tuple(silos), weights, sensitivities, np.array(budgets))
