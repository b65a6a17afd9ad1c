"""Running a federation in neighbouring worlds side by side, and attacking every view of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Float32, Indices
from steelyard.federation.channel import Channel
from steelyard.federation.topology import Pool, Topology
from steelyard.learning.steering import Steering
from steelyard.masking.keys import Identity
from steelyard.privacy.accounting import epsilon_for
from steelyard.privacy.pacing import solvent
from steelyard.privacy.release import Release
from steelyard_cli.audit.attacks import Attack, ByMean, ByNorm, Hypotheses, Test
from steelyard_cli.audit.hostile_cloud import HostileCloud
from steelyard_cli.audit.miniature import miniature
from steelyard_cli.audit.planting import PARAMETERS, World

CONFIDENCE = 0.999

_COPIES_IN_ALL = 2**25
_MOST_COPIES = 2**17

SUM, UPLOAD, ABANDONED = "the pool's sum", "its own upload", "an abandoned attempt"
UNMASKED, LITERAL = "unmasked updates", "variance that follows private disagreement"
_TESTS: tuple[Test, ...] = ByMean, ByNorm
_CONTROLS: dict[str, tuple[Test, ...]] = {UNMASKED: (ByMean,), LITERAL: (ByNorm,)}


@dataclass(frozen=True)
class Finding:
    pool: str
    silo: str
    view: str
    test: str
    epsilon_claimed: float
    """What the silo's ledger charged."""
    epsilon_lower_bound: float

    @property
    def exceeds(self) -> bool:
        return self.epsilon_lower_bound > self.epsilon_claimed

    @property
    def tightness(self) -> float:
        if self.epsilon_claimed:
            return self.epsilon_lower_bound / self.epsilon_claimed
        return np.inf if self.exceeds else 0.0


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    controls: list[Finding]
    """The best attack on each of two methods that are known to leak."""
    trials: int
    cuts: list[str]

    @property
    def worst(self) -> Finding:
        return _tightest(self.findings)


def audit(topology: Topology, dropout: float, trials: int | None = None) -> Audit:
    """`dropout` is the chance that a silo other than a target or colluder misses a round."""
    federation, cuts = miniature(topology)
    identities = {name: Identity() for name in federation.silos}
    keys = {name: identity.public for name, identity in identities.items()}
    topology = Topology(federation.with_silos(key=keys))
    steering = Steering(topology, np.zeros(PARAMETERS, np.float32))
    trials = trials or min(_MOST_COPIES, _COPIES_IN_ALL // (len(keys) * steering.rounds_left))
    sieges = [_Siege(steering, pool, identities, trials + 1, dropout) for pool in topology.pools]
    while not steering.finished:
        steering.advance([siege.play_round() for siege in sieges])

    # The risk is split between the attacks, so that the confidence holds for all at once.
    risk = (1 - CONFIDENCE) / sum(len(siege.attacks) for siege in sieges)
    findings = [finding for siege in sieges for finding in siege.findings(risk)]
    controls = [_tightest([f for f in findings if f.view == view]) for view in _CONTROLS]
    return Audit([f for f in findings if f.view not in _CONTROLS], controls, trials, cuts)


def _tightest(findings: list[Finding]) -> Finding:
    return max(findings, key=lambda finding: finding.tightness)


class _Siege:
    """The attack on one pool's most exposed silo. Every world gets the same orders."""

    def __init__(
        self,
        steering: Steering,
        pool: Pool,
        identities: Mapping[str, Identity],
        copies: int,
        dropout: float,
    ) -> None:
        self._steering, self._pool, self._dropout = steering, pool, dropout
        self._clouds = {
            world: HostileCloud(steering.topology, pool, identities, world, copies)
            for world in World
        }
        self._cloud = self._clouds[World.EDGE]
        self._steady = np.append(self._cloud.colluders, self._cloud.position)
        self._random = np.random.default_rng()
        self.attacks: dict[tuple[str, Test], Attack] = {}

    def play_round(self) -> Release:
        steering, pool, spent = self._steering, self._pool, self._cloud.spent
        present = self._random.random(len(pool.silos)) >= self._dropout
        present[self._steady] = True
        ready = pool.everyone[present]
        roster = solvent(pool, ready, spent, steering.rounds_left, steering.schedule.rounds)
        roster = np.union1d(roster, [self._cloud.position])
        for cloud in self._clouds.values():
            cloud.train(steering.rounds_done + 1, steering.terms(pool), roster)
        if self._dropout and steering.rounds_done == 0:
            roster = self._lose_one_upload(roster)

        noise = steering.noise(pool, roster, spent)
        seen = {world: cloud.release(roster, noise) for world, cloud in self._clouds.items()}
        sums = {world: view.honest_sum for world, view in seen.items()}
        self._observe(SUM, sums, noise)
        self._observe(UPLOAD, {world: view.own_upload for world, view in seen.items()}, noise)
        self._observe(UNMASKED, {world: view.unmasked for world, view in seen.items()}, noise)
        self._observe(LITERAL, self._with_literal_noise(sums, noise), noise)
        return Release(pool, roster, seen[World.EDGE].release, seen[World.EDGE].sigma)

    def findings(self, risk: float) -> list[Finding]:
        delta = self._steering.topology.federation.privacy.delta
        target = self._cloud.target
        claimed = epsilon_for(target.ledger.spent**0.5, delta)
        bounds = {key: attack.mu_lower_bound(risk) for key, attack in self.attacks.items()}
        return [
            Finding(self._pool.name, target.name, view, test.name, claimed, epsilon_for(mu, delta))
            for (view, test), mu in bounds.items()
        ]

    def _lose_one_upload(self, roster: Indices) -> Indices:
        """The attempt starts again with a smaller roster, and the servers keep the first."""
        others = np.setdiff1d(roster, self._steady)
        if not len(others):
            return roster
        noise = self._steering.noise(self._pool, roster, self._cloud.spent)
        sums = {w: cloud.abandon(roster, noise, others[0]) for w, cloud in self._clouds.items()}
        self._observe(ABANDONED, sums, noise)
        return np.setdiff1d(roster, others[:1])

    def _with_literal_noise(
        self, sums: Mapping[World, Float32], noise: float
    ) -> dict[World, Float32]:
        """The channel rule on the target's private distance, where only its floor is credited.

        The floor is the real noise, and alpha makes the variance a quarter larger when it is far.
        """
        rule = Channel(floor=1, alpha=0.25, p=2)
        far = sums[World.FAR]
        extra = noise * (rule.variance(distance=1) - rule.variance(distance=0)) ** 0.5
        return {
            **sums,
            World.FAR: far + extra * self._random.standard_normal(far.shape, np.float32),
        }

    def _observe(self, view: str, seen: Mapping[World, Float32], noise: float) -> None:
        weight = self._pool.weights[self._cloud.position]
        payloads = {world: weight * cloud.target.clipped for world, cloud in self._clouds.items()}
        for test in _CONTROLS.get(view, _TESTS):
            attack = self.attacks.setdefault((view, test), Attack(test))
            attack.observe(seen, Hypotheses(payloads, noise))
