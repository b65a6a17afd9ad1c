"""Running a federation in neighbouring worlds side by side, and attacking every view of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from steelyard.audit import lies
from steelyard.audit.attacks import ByMean, ByNorm, Hypotheses, Test
from steelyard.audit.findings import Finding
from steelyard.audit.miniature import miniature
from steelyard.audit.neighbours import Move, moves
from steelyard.audit.planting import PARAMETERS, World
from steelyard.audit.siege import Siege
from steelyard.config.channel import Channel
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Indices
from steelyard.core.keys import Identity
from steelyard.planning.quorum import line_up
from steelyard.studies.release import Release
from steelyard.studies.train.server.coordinator import TrainingCoordinator

CONFIDENCE = 0.999

_COPIES_IN_ALL = 2**25
_MOST_COPIES = 2**17

SUM, UPLOAD, ABANDONED = "the pool's sum", "its own upload", "an abandoned attempt"
UNMASKED, LITERAL = "unmasked updates", "variance that follows private disagreement"
REPLICA = "the pool's sum, less the attacker's own run of it"
_CONTROLS: dict[str, tuple[Test, ...]] = {UNMASKED: (ByMean,), LITERAL: (ByNorm,)}
_LYING_SHARE = 4
"""The lies get this many times fewer trials. What they find, they find by a wide margin."""


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    controls: list[Finding]
    """The best attack on each of two methods that are known to leak."""
    breaches: list[str]
    """Rules of the protocol that were plainly broken."""
    trials: int
    cuts: list[str]
    worst_move: Move

    @property
    def passed(self) -> bool:
        return not (self.breaches or self.worst.exceeds)

    @property
    def worst(self) -> Finding:
        return _tightest(self.findings)


def audit(topology: Topology, dropout: float, trials: int | None = None) -> Audit:
    """`dropout` is the chance that a silo other than a target or colluder misses a round."""
    worst_move = max(moves(topology.federation), key=lambda move: move.share)
    federation, cuts = miniature(topology)
    identities = {name: Identity() for name in federation.silos}
    keys = {name: identity.public for name, identity in identities.items()}
    topology = Topology(federation.with_silos(key=keys))
    coordinator = TrainingCoordinator(topology, np.zeros(PARAMETERS, np.float32))
    trials = trials or min(_MOST_COPIES, _COPIES_IN_ALL // (len(keys) * coordinator.rounds_left))
    runs = [
        _Run(coordinator, Siege(topology, p, identities, trials + 1), dropout)
        for p in topology.pools
    ]
    while not coordinator.finished:
        coordinator.advance([run.play_round() for run in runs])
    largest = max(topology.pools, key=lambda pool: len(pool.silos))
    lied_to, breaches = _lie(partial(Siege, topology, largest, identities), trials // _LYING_SHARE)
    sieges = [run.siege for run in runs] + lied_to
    if overspent := next((siege for siege in sieges if siege.is_overspent), None):
        breaches.append(
            f"the ledger of {overspent.cloud.target.name} paid epsilon {overspent.charged:.3g}, "
            f"where the file allows {overspent.budget:g}"
        )
    if worst_move.share > 1:
        breaches.append(
            f"{worst_move.change} moved an answer {worst_move.share:.3g} times as far as is charged"
        )
    # The risk is split between the attacks, so that the confidence holds for all at once.
    risk = (1 - CONFIDENCE) / sum(len(siege.attacks) for siege in sieges)
    findings = [finding for siege in sieges for finding in siege.findings(risk)]
    controls = [_tightest([f for f in findings if f.view == view]) for view in _CONTROLS]
    return Audit(
        [f for f in findings if f.view not in _CONTROLS],
        controls,
        breaches,
        trials,
        cuts,
        worst_move,
    )


def _lie(new_siege: Callable[[int], Siege], copies: int) -> tuple[list[Siege], list[str]]:
    replayed, subtracted, overspent = sieges = [new_siege(copies) for _ in range(3)]
    with lies.expecting_refusals():
        lies.replay_seeds(replayed, twin=new_siege(1))
        lies.subtract_uploads(subtracted)
        lies.overspend(overspent)
        return sieges, [*lies.split_orders(partial(new_siege, 1)), *lies.repeated_secrets()]


def _tightest(findings: list[Finding]) -> Finding:
    return max(findings, key=lambda finding: finding.tightness)


class _Run:
    """One pool's rounds under a cloud that keeps to the protocol, and attacks all that it sees."""

    def __init__(self, coordinator: TrainingCoordinator, siege: Siege, dropout: float) -> None:
        self._coordinator, self.siege, self._dropout = coordinator, siege, dropout
        self._pool, self._clouds, self._cloud = siege.pool, siege.clouds, siege.cloud
        self._steady = np.append(self._cloud.colluders, self._cloud.position)
        self._random = np.random.default_rng()

    def play_round(self) -> Release:
        coordinator, pool, spent = self._coordinator, self._pool, self._cloud.spent
        present = self._random.random(len(pool.silos)) >= self._dropout
        present[self._steady] = True
        ready = pool.everyone[present]
        roster = line_up(
            coordinator.topology.federation, pool, ready, spent, coordinator.rounds_left
        ).roster
        roster = np.union1d(roster, [self._cloud.position])
        for cloud in self._clouds.values():
            cloud.train(coordinator.rounds_done + 1, coordinator.terms(pool), roster)
        if self._dropout and coordinator.rounds_done == 0:
            roster = self._lose_one_upload(roster)

        noise = coordinator.noise(pool, roster, spent)
        seen = {world: cloud.release(roster, noise) for world, cloud in self._clouds.items()}
        sums = {world: view.honest_sum for world, view in seen.items()}
        self._observe(SUM, sums, noise)
        self._subtract_replica(sums, noise)
        self._observe(UPLOAD, {world: view.own_upload for world, view in seen.items()}, noise)
        self._observe(UNMASKED, {world: view.unmasked for world, view in seen.items()}, noise)
        self._observe(LITERAL, self._with_literal_noise(sums, noise), noise)
        return Release(pool, roster, seen[World.EDGE].release, seen[World.EDGE].sigma)

    def _lose_one_upload(self, roster: Indices) -> Indices:
        """The attempt starts again with a smaller roster, and the servers keep the first."""
        others = np.setdiff1d(roster, self._steady)
        if not len(others):
            return roster
        noise = self._coordinator.noise(self._pool, roster, self._cloud.spent)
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
        known = Hypotheses(self.siege.payloads, noise)
        self.siege.observe(view, seen, known, _CONTROLS.get(view, (ByMean, ByNorm)))

    def _subtract_replica(self, sums: Mapping[World, Float32], noise: float) -> None:
        """The attacker has the same program. If its noise can be drawn again, it cancels."""
        payloads, own = self.siege.payloads, World.AGREES
        known = Hypotheses({w: payloads[w] - payloads[own] for w in World}, noise)
        self.siege.observe(REPLICA, {w: sums[w] - sums[own] for w in World}, known, (ByMean,))
