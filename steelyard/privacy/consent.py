"""What a silo's operator has agreed to. A federation file may ask for less, never for more."""

from dataclasses import dataclass
from typing import Self

from steelyard.errors import InputError
from steelyard.federation.topology import Topology
from steelyard.privacy.accounting import epsilon_for

_LIBRARY_DRIFT = 1 + 1e-9


@dataclass(frozen=True)
class Consent:
    identity: str
    unit: str
    budget: float
    """In mu."""
    delta: float
    """Only for showing mu as epsilon."""
    colluders: int
    peers: tuple[str, ...]
    """The identity keys of the silo's pool: those whose noise it relies on."""

    @classmethod
    def asked_by(cls, topology: Topology, name: str) -> Self:
        silos, privacy = topology.federation.silos, topology.federation.privacy
        pool = topology.pool_of(name)
        if keyless := next((peer for peer in pool.silos if silos[peer].key is None), None):
            raise InputError(
                f"regions: the silo `{keyless}` has no `key`. Add what `steelyard keygen` printed."
            )
        return cls(
            identity=str(silos[name].key),
            unit=privacy.unit,
            budget=float(pool.budgets[pool.position(name)]),
            delta=privacy.delta,
            colluders=privacy.colluders,
            peers=tuple(sorted(str(silos[peer].key) for peer in pool.silos)),
        )

    def concessions(self, asked: "Consent") -> list[str]:
        """Each way in which `asked` goes beyond this consent, in words."""
        found = []
        if asked.budget > self.budget * _LIBRARY_DRIFT:
            before, after = (epsilon_for(mu, asked.delta) for mu in (self.budget, asked.budget))
            found.append(f"raises epsilon from {before:.4g} to {after:.4g}")
        if asked.colluders < self.colluders:
            found.append(f"lowers `colluders` from {self.colluders} to {asked.colluders}")
        if newcomers := set(asked.peers) - set(self.peers):
            found.append(f"adds {len(newcomers)} to the silos whose noise this one relies on")
        return found
