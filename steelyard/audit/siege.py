"""The attacks on one pool's most exposed silo, in neighbouring worlds that get the same orders."""

from collections.abc import Mapping

from steelyard.audit.attacks import Attack, ByMean, ByNorm, Hypotheses, Test
from steelyard.audit.findings import Finding, epsilon_of, promised
from steelyard.audit.hostile_cloud import HostileCloud
from steelyard.audit.planting import World
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64
from steelyard.core.keys import Identity
from steelyard.core.pool import Pool

_LIBRARY_DRIFT = 1 + 1e-6


class Siege:
    """Its silos have ledgers of their own, with nothing spent."""

    def __init__(
        self, topology: Topology, pool: Pool, identities: Mapping[str, Identity], copies: int
    ) -> None:
        self.federation, self.pool = topology.federation, pool
        self.clouds = {w: HostileCloud(topology, pool, identities, w, copies) for w in World}
        self.cloud = self.clouds[World.EDGE]
        self.attacks: dict[tuple[str, Test], Attack] = {}

    @property
    def payloads(self) -> dict[World, Float64]:
        """The target's, weighted, for the model that it trained last."""
        weight = self.pool.weights[self.cloud.position]
        return {world: weight * cloud.target.clipped for world, cloud in self.clouds.items()}

    @property
    def charged(self) -> float:
        return epsilon_of(self.cloud.target.ledger.spent**0.5, self.federation)

    @property
    def budget(self) -> float:
        return promised(self.federation, self.cloud.target.name)

    @property
    def is_overspent(self) -> bool:
        return self.charged > self.budget * _LIBRARY_DRIFT

    def observe(
        self,
        view: str,
        seen: Mapping[World, Float32],
        known: Hypotheses,
        tests: tuple[Test, ...] = (ByMean, ByNorm),
    ) -> None:
        for test in tests:
            self.attacks.setdefault((view, test), Attack(test)).observe(seen, known)

    def findings(self, risk: float) -> list[Finding]:
        place = self.pool.name, self.cloud.target.name
        claimed = min(self.charged, self.budget)
        bounds = {key: attack.mu_lower_bound(risk) for key, attack in self.attacks.items()}
        return [
            Finding(*place, view, test.name, claimed, epsilon_of(mu, self.federation))
            for (view, test), mu in bounds.items()
        ]
