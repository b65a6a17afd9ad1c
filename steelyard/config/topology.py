"""The federation's shape as arrays: pools, and each silo's weight and budget."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from steelyard.config.federation import Federation
from steelyard.core.arrays import Float64
from steelyard.core.consent import Consent
from steelyard.core.errors import InputError
from steelyard.core.pool import Pool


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

    @cached_property
    def slots(self) -> float:
        """How many units all silos declare together."""
        return float(np.bincount(self.kind_of) @ [pool.slots.sum() for pool in self.kinds])

    def pool_of(self, silo: str) -> Pool:
        return self.pool_of_region[self.region_of[silo]]

    def consent_asked_of(self, silo: str) -> Consent:
        return Consent.asked_by(self.pool_of(silo), self.federation.keyring, silo)


@lru_cache(maxsize=4)
def topology_of(federation: Federation) -> Topology:
    """The silos of one process share it."""
    return Topology(federation)


_Kind = tuple[tuple[float, int | None, float | None], ...]
"""The weight, declared count and epsilon of each of a pool's silos, in the order of their names."""

_COUNTED = 1.0, None, None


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
            listed.update({s.name: (s.weight, s.rows or s.people, s.epsilon) for s in silos})
    if not listed:
        return (_COUNTED,) * count
    return tuple(listed.get(name, _COUNTED) for name in _names(federation, regions))


def _check_row_counts(federation: Federation, regions: tuple[str, ...], kind: _Kind) -> None:
    counts = [rows for _, rows, _ in kind]
    if federation.needs_counts and None in counts:
        privacy = federation.privacy
        setting = "weights: rows" if privacy.hides_whole_silos else f"unit: {privacy.unit}"
        raise InputError(
            f"regions: `{setting}` needs a declared count for "
            f"`{_names(federation, regions)[counts.index(None)]}`. Give each silo "
            f"`{privacy.count_key}`, or share one data set out with `task.data`."
        )


def _rows(kind: _Kind) -> Float64:
    return np.array([rows for _, rows, _ in kind], np.float64)


def _slots(federation: Federation, kind: _Kind) -> Float64:
    return np.ones(len(kind)) if federation.privacy.hides_whole_silos else _rows(kind)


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
            sizes = _slots(federation, kind)
            return sizes * math.sqrt(sizes.sum())


def _pool(
    federation: Federation, name: str, regions: tuple[str, ...], kind: _Kind, weights: Float64
) -> Pool:
    privacy = federation.privacy
    return Pool(
        name,
        regions,
        _names(federation, regions),
        federation.unit,
        privacy.colluders,
        weights,
        _slots(federation, kind),
        tuple(own or privacy.epsilon for _, _, own in kind),
        privacy.delta,
        federation.study.epsilon if federation.study else None,
    )
