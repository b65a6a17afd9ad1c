"""The federation's shape as arrays: pools, and each silo's weight and budget."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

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
    epsilons: tuple[float, ...]
    delta: float

    @cached_property
    def budgets(self) -> Float64:
        """In mu. Found on demand, as the accounting library takes a second to import."""
        return np.array([mu_for(epsilon, self.delta) for epsilon in self.epsilons])

    @cached_property
    def everyone(self) -> Indices:
        return np.arange(len(self.silos))

    def position(self, silo: str) -> int:
        return bisect_left(self.silos, silo)


class Topology:
    """Of very many pools few differ, so arrays are made once for each kind of pool."""

    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.colluders = federation.privacy.colluders
        self.groups = _pool_regions(federation)
        """Each pool's regions, by its name."""
        numbers: dict[_Kind, int] = {}
        self.kind_of = [
            numbers.setdefault(_kind(federation, regions), len(numbers))
            for regions in self.groups.values()
        ]
        """For each pool, the place of its kind in `kinds`."""
        names = list(self.groups)
        firsts = [names[at] for at in np.unique(self.kind_of, return_index=True)[1]]
        for name, kind in zip(firsts, numbers, strict=True):
            _check_row_counts(federation, self.groups[name], kind)
        weights = [_weights(federation, kind) for kind in numbers]
        sums = [own.sum() for own in weights]
        mean = sum(sums[at] for at in self.kind_of) / sum(len(weights[at]) for at in self.kind_of)
        self.kinds = tuple(
            _pool(federation, name, self.groups[name], kind, own / mean)
            for name, kind, own in zip(firsts, numbers, weights, strict=True)
        )
        """The first pool of each kind. Whatever is greatest among pools is so among these."""

    @cached_property
    def pools(self) -> tuple[Pool, ...]:
        return tuple(
            kind
            if (kind := self.kinds[at]).name == name
            else replace(kind, name=name, regions=regions, silos=_names(self.federation, regions))
            for (name, regions), at in zip(self.groups.items(), self.kind_of, strict=True)
        )

    @cached_property
    def pool_of_region(self) -> dict[str, Pool]:
        return {region: pool for pool in self.pools for region in pool.regions}

    @cached_property
    def region_of(self) -> dict[str, str]:
        federation = self.federation
        return {n: region for region in federation.regions for n in federation.silo_names(region)}

    def pool_of(self, silo: str) -> Pool:
        return self.pool_of_region[self.region_of[silo]]


_Kind = tuple[tuple[float, int | None, float | None], ...]
"""The weight, rows and epsilon of each of a pool's silos, in the order of their names."""

_traits = attrgetter("weight", "rows", "epsilon")
_COUNTED = _traits(Silo.model_construct(name="counted"))


def _pool_regions(federation: Federation) -> dict[str, tuple[str, ...]]:
    """Pools by name, in the order of the file's regions."""
    pools = federation.privacy.pools
    if pools == "federation":
        return {"federation": tuple(sorted(federation.regions))}
    if pools == "regions":
        return {region: (region,) for region in federation.regions}
    merged = {r: tuple(sorted(g)) for g in pools for r in g}
    groups = dict.fromkeys(merged.get(region, (region,)) for region in federation.regions)
    named = {"+".join(regions): regions for regions in groups}
    if len(named) < len(groups):
        raise InputError(
            "privacy.pools: a merged pool has the name of a region. Rename the region."
        )
    return named


def _names(federation: Federation, regions: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(name for region in regions for name in federation.silo_names(region)))


def _kind(federation: Federation, regions: tuple[str, ...]) -> _Kind:
    count, listed = 0, {}
    for region in regions:
        if isinstance(silos := federation.regions[region], int):
            count += silos
        else:
            listed.update({silo.name: _traits(silo) for silo in silos})
    if not listed:
        return (_COUNTED,) * count
    return tuple(listed.get(name, _COUNTED) for name in _names(federation, regions))


def _check_row_counts(federation: Federation, regions: tuple[str, ...], kind: _Kind) -> None:
    counts = [rows for _, rows, _ in kind]
    if federation.needs_row_counts and None in counts:
        setting = "unit: record" if federation.privacy.unit == "record" else "weights: rows"
        raise InputError(
            f"regions: `{setting}` needs a declared row count for "
            f"`{_names(federation, regions)[counts.index(None)]}`. Give each silo `rows`, or deal "
            "one data set out with `task.data`."
        )


def _rows(kind: _Kind) -> Float64:
    return np.array([rows for _, rows, _ in kind], np.float64)


def _weights(federation: Federation, kind: _Kind) -> Float64:
    match federation.weights:
        case "equal":
            return np.ones(len(kind))
        case "rows":
            return _rows(kind)
        case "declared":
            return np.array([weight for weight, _, _ in kind])
        case "precision":
            # A pool weighs size^1.5, counted in the units that are hidden.
            sizes = _rows(kind) if federation.privacy.unit == "record" else np.ones(len(kind))
            return sizes * math.sqrt(sizes.sum())


def _pool(
    federation: Federation, name: str, regions: tuple[str, ...], kind: _Kind, weights: Float64
) -> Pool:
    privacy, silos = federation.privacy, _names(federation, regions)
    sensitivities = 2 * weights / (_rows(kind) if privacy.unit == "record" else 1)
    epsilons = tuple(own or privacy.epsilon for _, _, own in kind)
    return Pool(name, regions, silos, weights, sensitivities, epsilons, privacy.delta)
