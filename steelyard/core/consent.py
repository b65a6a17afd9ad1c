"""What a silo's operator has agreed to. A file or a server may ask for less, never for more."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from steelyard.core.accounting import epsilon_for
from steelyard.core.digest import digest
from steelyard.core.errors import InputError
from steelyard.core.keys import Keyring
from steelyard.core.pool import Pool

_LIBRARY_DRIFT = 1 + 1e-9


@dataclass(frozen=True)
class Reliance:
    """Whose noise a charge relied on."""

    colluders: int
    peers: tuple[str, ...]
    """The identity keys of the silo's pool, its own included."""

    @cached_property
    def digest(self) -> bytes:
        return digest("reliance", self.colluders, *self.peers)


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
    adjacency: str = "replace"
    id_column: str | None = None

    @classmethod
    def asked_by(cls, pool: Pool, keyring: Keyring, name: str) -> Self:
        """The terms on which the silo `name` would take part. Every peer must have a key."""
        if keyless := next((peer for peer in pool.silos if peer not in keyring.keys), None):
            raise InputError(
                f"regions: the silo `{keyless}` has no `key`. Add what `steelyard keygen` printed."
            )
        return cls(
            identity=keyring.keys[name],
            unit=pool.unit.name,
            budget=float(pool.lifetime_budgets[pool.position(name)]),
            delta=pool.delta,
            colluders=pool.colluders,
            peers=tuple(sorted(keyring.keys[peer] for peer in pool.silos)),
            adjacency=pool.unit.clipping.adjacency,
            id_column=pool.unit.id_column,
        )

    @property
    def pinned(self) -> dict[str, str | None]:
        """The keys of `privacy` that say what a charge means. No consent can change them."""
        return {"unit": self.unit, "adjacency": self.adjacency, "person": self.id_column}

    @cached_property
    def reliance(self) -> Reliance:
        return Reliance(self.colluders, self.peers)

    def concessions(self, asked: "Consent") -> list[str]:
        """Each way in which `asked` goes beyond this consent, in words. A peer may leave."""
        found = []
        if asked.budget > self.budget * _LIBRARY_DRIFT:
            before, after = (epsilon_for(mu, asked.delta) for mu in (self.budget, asked.budget))
            found.append(f"raises epsilon from {before:.4g} to {after:.4g}")
        if asked.colluders < self.colluders:
            found.append(f"lowers `colluders` from {self.colluders} to {asked.colluders}")
        if newcomers := set(asked.peers) - set(self.peers):
            found.append(f"adds {len(newcomers)} to the silos whose noise this one relies on")
        return found


@dataclass(frozen=True)
class Approval:
    """Leave for one study to run. Without one, nothing is computed or paid."""

    study: bytes
    """Its digest."""
    name: str | None = None
    """None for the study of the federation file itself, which changes when that file does."""
    cap: float | None = None
    """The most that it may cost, in mu. With none, it may spend what is left. 0 if revoked."""
