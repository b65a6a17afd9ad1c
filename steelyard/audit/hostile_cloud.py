"""Servers that run real silos through a round, and keep all that they and their colluders see."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from steelyard.audit.miniature import most_exposed
from steelyard.audit.planting import PARAMETERS, Bystander, RepeatingSilo, Target, World
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64, Indices, Words
from steelyard.core.clipping import Terms
from steelyard.core.consent import Approval
from steelyard.core.keys import Identity
from steelyard.core.ledger import Ledger
from steelyard.core.ledger_file import blank_ledger
from steelyard.core.pool import Pool
from steelyard.core.query import RUN_BYTES, Query
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.secure_aggregation.encoding import CHECK_WORDS
from steelyard.core.secure_aggregation.graph import neighbours
from steelyard.core.secure_aggregation.masks import apply_masks, pair_seed
from steelyard.core.silo import Study, UploadOrder

_STUDY = b"audit"


@dataclass(frozen=True, eq=False)
class Seen:
    """One round, less the known payloads of other silos. Arrays have one row for each copy."""

    honest_sum: Float32
    """The pool's sum, less the colluders' uploads and noise."""
    own_upload: Float32
    """The target's upload, less its self mask and the masks that it shares with colluders."""
    unmasked: Float32
    """The target's upload with no mask at all, which no server sees. It is a control."""
    release: Float64
    """The first copy of the whole sum, as an honest cloud would have it."""
    sigma: float


@dataclass(frozen=True, eq=False)
class Collected:
    """An attempt whose uploads are all in. Both mappings go by a silo's position."""

    attempt: Attempt
    uploads: dict[int, Words]
    payloads: dict[int, Float64]
    """Weighted. The attacker knows them all, but for which world the target's is from."""


class HostileCloud:
    """One pool in one world. Ledgers are in memory, and keys are made for the occasion."""

    def __init__(
        self,
        topology: Topology,
        pool: Pool,
        identities: Mapping[str, Identity],
        world: World,
        copies: int,
    ) -> None:
        self._topology, self._pool, self._copies = topology, pool, copies
        self.begin_run()
        self._attempts = 0
        self.position = most_exposed(pool)
        # The target's nearest neighbours in the mask graph know the most of its masks.
        gaps = np.abs(pool.everyone - self.position)
        nearest = np.argsort(np.minimum(gaps, len(gaps) - gaps), kind="stable")
        self.colluders: Indices = nearest[1 : 1 + topology.colluders]

        federation, self._silos = topology.federation, []
        for position, name in enumerate(pool.silos):
            blank = blank_ledger(topology.consent_asked_of(name), Approval(_STUDY, cap=pool.cap))
            is_target = position == self.position
            own = Target(federation, name, world) if is_target else Bystander(federation, name)
            ledger = Ledger(blank, Path("audit"))
            study = Study(_STUDY, pool, federation.rounds, own)
            self._silos.append(
                RepeatingSilo(name, identities[name], federation.keyring, ledger, [study])
            )
            self._silos[-1].copies, self._layout = copies, own.layout
        self.target = self._silos[self.position]

    @property
    def spent(self) -> Float64:
        return np.array([silo.ledger.spent for silo in self._silos])

    def begin_run(self) -> None:
        self._run = secrets.token_bytes(RUN_BYTES)

    def train(self, number: int, terms: Terms, ready: Indices, weights: float = 0) -> None:
        """`weights` fills the model. Below zero, it turns the target's update round."""
        model = np.full(PARAMETERS, weights, np.float32)
        query = Query(_STUDY, self._run, number, self._layout, model, terms)
        self._digest = query.digest()
        for position in ready:
            self._silos[position].answer(self._digest, query)

    def abandon(self, roster: Indices, noise: float, lost: int) -> Float32:
        """The sum of the uploads of an attempt in which one silo is lost. None is opened."""
        attempt = self._attempt(roster, noise)
        order = _order(attempt)
        arrived = [self._silos[position].upload(order) for position in roster if position != lost]
        return self._decoded(attempt, _added(arrived))

    def release(self, roster: Indices, noise: float) -> Seen:
        collected = self.collect(roster, noise)
        return self.unmask(collected, self.open(collected))

    def collect(self, roster: Indices, noise: float) -> Collected:
        attempt = self._attempt(roster, noise)
        order, positions = _order(attempt), roster.tolist()
        return Collected(
            attempt,
            {p: self._silos[p].upload(order) for p in positions},
            {p: self._pool.weights[p] * self._silos[p].clipped for p in positions},
        )

    def open(self, collected: Collected) -> dict[int, bytes]:
        """The seeds of the self masks. Silos pay for them, or raise their refusal."""
        return {p: self._silos[p].open(collected.attempt.context)[0] for p in collected.uploads}

    def cancels_when_split(self, terms: Terms, noise: float, weights: float, factor: float) -> bool:
        """Whether masks cancel if the target alone gets `weights`, and `factor` times the noise."""
        roster, total = self._pool.everyone, []
        others = np.delete(roster, self.position)
        self.train(1, terms, others)
        usual = self._attempt(roster, noise)
        self.train(1, terms, roster[[self.position]], weights)
        own = replace(usual, query=self._digest, noise=factor * noise)
        for position, silo in enumerate(self._silos):
            attempt = own if position == self.position else usual
            total.append(silo.upload(_order(attempt)).copy())
            apply_masks(total[-1], subtract=[silo.open(attempt.context)[0]])
        return not _added(total)[-CHECK_WORDS:].any()

    def unmask(self, collected: Collected, seeds: Mapping[int, bytes]) -> Seen:
        attempt, opened = collected.attempt, {}
        for position, upload in collected.uploads.items():
            opened[position] = upload.copy()
            apply_masks(opened[position], subtract=[seeds[position]])
        everyone = set(opened)
        colluders = everyone & set(self.colluders.tolist())

        whole = _added(opened.values())
        honest = whole.copy()
        for position in colluders:
            honest -= self._without_masks(attempt, position, opened[position], everyone)
        others = everyone - colluders - {self.position}
        known = sum(collected.payloads[p] for p in others)
        own = opened[self.position]
        return Seen(
            self._decoded(attempt, honest) - np.asarray(known, np.float32),
            self._decoded(attempt, self._without_masks(attempt, self.position, own, colluders)),
            self._decoded(attempt, self._without_masks(attempt, self.position, own, everyone)),
            self._decoded(attempt, whole)[0].astype(np.float64),
            attempt.encoding.sum_sigma,
        )

    def difference(self, first: Collected, second: Collected) -> Float32:
        """Of two opened uploads of the target. Masks that ignore the context drop out of it."""
        words = first.uploads[self.position] - second.uploads[self.position]
        seeds = [self.target.open(collected.attempt.context)[0] for collected in (first, second)]
        apply_masks(words, add=seeds[1:], subtract=seeds[:1])
        return self._decoded(first.attempt, words)

    def _attempt(self, roster: Indices, noise: float) -> Attempt:
        self._attempts += 1
        keys = [self._silos[position].key for position in roster]
        return Attempt(
            self._topology.federation.fingerprint,
            self._pool,
            self._digest,
            self._attempts,
            noise,
            roster,
            b"".join(key.public for key in keys),
            b"".join(key.signature for key in keys),
        )

    def _without_masks(
        self, attempt: Attempt, position: int, upload: Words, peers: set[int]
    ) -> Words:
        """An opened upload, less the pair masks that it shares with `peers`."""
        silo, roster, words = self._silos[position], attempt.roster, upload.copy()
        place = int(np.searchsorted(roster, position))
        for other in neighbours(place, len(roster), self._topology.colluders):
            if roster[other] in peers:
                peer = self._silos[roster[other]]
                secret = silo.key.secret_with(peer.name, peer.key.public, peer.key.signature)
                seeds = [pair_seed(secret, attempt.context, silo.name, peer.name)]
                apply_masks(words, *(((), seeds) if place < other else (seeds, ())))
        return words

    def _decoded(self, attempt: Attempt, words: Words) -> Float32:
        # Unlike an honest cloud, this one also reads sums whose masks did not cancel.
        signed = words[:-CHECK_WORDS].view(f"<i{words.itemsize}").reshape(self._copies, -1)
        decoded: Float32 = np.multiply(signed, 1 / attempt.encoding.scale, dtype=np.float32)
        return decoded


def _added(uploads: Iterable[Words]) -> Words:
    first, *rest = uploads
    total = first.copy()
    for upload in rest:
        total += upload
    return total


def _order(attempt: Attempt) -> UploadOrder:
    given = attempt.query, attempt.number, attempt.noise, attempt.roster
    return UploadOrder(attempt.context, *given, attempt.keys, attempt.signatures)
