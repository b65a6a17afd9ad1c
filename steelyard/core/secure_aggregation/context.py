"""One attempt at a pool's sum. The cloud and each silo derive it separately."""

from dataclasses import dataclass
from functools import cached_property

from steelyard.core.arrays import Float64, Indices, Words
from steelyard.core.digest import digest
from steelyard.core.keys import KEY_BYTES, SIGNATURE_BYTES, ExchangeKey
from steelyard.core.noise import charges, share_sigma
from steelyard.core.payload import Payload
from steelyard.core.pool import Pool
from steelyard.core.secure_aggregation.encoding import Encoding
from steelyard.core.secure_aggregation.graph import neighbours
from steelyard.core.secure_aggregation.masks import apply_masks, pair_seed


@dataclass(frozen=True, eq=False)
class Attempt:
    fingerprint: bytes
    """The federation's."""
    pool: Pool
    query: bytes
    """The query's digest, which covers the study, the run, the round, the inputs and the terms."""
    number: int
    noise: float
    roster: Indices
    keys: bytes
    signatures: bytes

    @cached_property
    def encoding(self) -> Encoding:
        members = len(self.roster)
        sigma = share_sigma(self.noise, members, self.pool.colluders)
        signal = float(self.pool.weights[self.roster].sum()) * self.pool.unit.clipping.longest
        return Encoding.choose(members, signal, sigma)

    @cached_property
    def charges(self) -> Float64:
        return charges(self.pool, self.roster, self.noise)

    @cached_property
    def context(self) -> bytes:
        """Keys every pair mask, so masks cancel only between members that agree on all of this."""
        return digest(
            "context",
            self.fingerprint,
            self.query,
            self.number,
            self.pool.name,
            self.roster.astype("<u4").tobytes(),
            self.keys,
            self.noise,
            self.encoding.word_bytes,
            self.encoding.scale,
        )

    def key_at(self, place: int) -> bytes:
        return self.keys[place * KEY_BYTES : (place + 1) * KEY_BYTES]

    def masked_share(self, place: int, payload: Payload, key: ExchangeKey, seed: bytes) -> Words:
        """The upload of the member at `place` in the roster, whose self mask comes from `seed`.

        Without the seed it is uniform, so it says nothing. With every honest member's seed, only
        the sum of all their noisy shares can be read. That assumes a fresh seed, and that the
        caller has checked the roster and never builds one context twice.

        Only neighbours' keys are verified, and a false one raises UntrustedKeyError. That is
        enough: a member that sees another key for anyone has another context, and the masks on its
        edges then stay in the sum.
        """
        position = self.roster[place]
        name = self.pool.silos[position]
        add = [seed]
        subtract: list[bytes] = []
        for other in neighbours(place, len(self.roster), self.pool.colluders):
            peer = self.pool.silos[self.roster[other]]
            signature = self.signatures[other * SIGNATURE_BYTES : (other + 1) * SIGNATURE_BYTES]
            secret = key.secret_with(peer, self.key_at(other), signature)
            (add if place < other else subtract).append(pair_seed(secret, self.context, name, peer))
        words = self.encoding.encode(payload, float(self.pool.weights[position]))
        apply_masks(words, add, subtract)
        return words
