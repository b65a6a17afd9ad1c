"""A silo's side of a round. Every order is untrusted, and this is all that answers them.

Each refusal is decided from the order, the federation file and the ledger, never from the data.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from steelyard.arrays import Float32, Words
from steelyard.errors import BudgetError, StorageError
from steelyard.federation.topology import Topology
from steelyard.masking.context import Attempt
from steelyard.masking.keys import (
    KEY_BYTES,
    SIGNATURE_BYTES,
    ExchangeKey,
    Identity,
    UntrustedKeyError,
)
from steelyard.masking.masks import new_seed
from steelyard.privacy.clipping import Clipping, Terms
from steelyard.privacy.consent import Consent
from steelyard.privacy.ledger import Ledger, RepeatError
from steelyard.privacy.payload import Payload
from steelyard.wire.orders import REASONS, RUN_BYTES, ordered_attempt, train_digest, vector_hash
from steelyard.wire.v1.round_pb2 import Reason, Train, Upload

MIN_RADIUS, MAX_RADIUS = 1e-9, 1e9
MIN_NOISE, MAX_NOISE = 1e-4, 1e7  # over the largest sensitivity in the roster
MAX_VALUE = 1e12  # of a model's or a reference's coordinate

log = logging.getLogger(__name__)


class Learner(Protocol):
    parameters: int
    layout: bytes

    def payload(self, model: Float32, terms: Terms) -> Payload: ...


class RefusedError(Exception):
    def __init__(self, reason: Reason.ValueType) -> None:
        super().__init__(REASONS[reason])
        self.reason = reason


@dataclass(frozen=True, eq=False)
class _Trained:
    order: Train
    payload: Payload


class Silo:
    def __init__(
        self, topology: Topology, name: str, identity: Identity, ledger: Ledger, learner: Learner
    ) -> None:
        ledger.limit_to(Consent.asked_by(topology, name))
        self.topology, self.name, self.ledger, self.learner = topology, name, ledger, learner
        self.key = ExchangeKey(topology.federation, name, identity)
        self.pool = topology.pool_of(name)
        self.position = self.pool.position(name)
        self.round = 0
        self.sigma = 0.0
        """The noise on this silo's own update in its last upload, at radius 1."""
        self.refusals: Counter[int] = Counter()
        self._trained: _Trained | None = None
        self._sent: tuple[bytes, Words] | None = None

    def has_trained(self, digest: bytes) -> bool:
        return self._trained is not None and self._trained.order.digest == digest

    def expects(self, order: Train) -> bool:
        """Whether the vectors that follow `order` are those of this silo's model."""
        return (order.parameters, order.layout) == (self.learner.parameters, self.learner.layout)

    def train(self, order: Train, vectors: Float32) -> None:
        """`vectors` holds the model, and then the reference if there is one."""
        if self.has_trained(order.digest):
            return
        with self._refusing("train"):
            if not self.expects(order) or not _is_bounded(vectors):
                raise RefusedError(Reason.REASON_MODEL)
            model = vectors[: order.parameters]
            reference = vectors[order.parameters :] if order.has_reference else None
            self._check_terms(order)
            if order.digest != train_digest(order, vector_hash(model), vector_hash(reference)):
                raise RefusedError(Reason.REASON_CONTEXT)
            if not self.ledger.can_pay(1 / MAX_NOISE + 1e-4 * self.ledger.budget):
                raise RefusedError(Reason.REASON_BUDGET)
        self._trained = self._sent = None
        self.round = order.round
        payload = self._payload(model, Terms(order.radius, reference, order.spread))
        self._trained = _Trained(order, payload)

    def upload(self, order: Upload) -> Words:
        """The masked, noisy share. It is built once; a repeated order gets the same words."""
        if self._sent is not None and self._sent[0] == order.context:
            return self._sent[1]
        with self._refusing("upload"):
            trained = self._trained
            if trained is None or trained.order.digest != order.digest:
                raise RefusedError(Reason.REASON_CONTEXT)
            attempt = ordered_attempt(self.topology, self.pool, order)
            place = self._own_place(attempt)
            largest = self.pool.sensitivities[attempt.roster].max()
            if not MIN_NOISE * largest <= attempt.noise <= MAX_NOISE * largest:
                raise RefusedError(Reason.REASON_TERMS)
            if attempt.context != order.context:
                raise RefusedError(Reason.REASON_CONTEXT)
            seed = new_seed()
            words = attempt.masked_share(place, trained.payload, self.key, seed)
            self.ledger.record(
                attempt.context,
                self.topology.federation.name,
                trained.order.run,
                trained.order.round,
                seed,
                float(attempt.charges[place]),
            )
        self._sent = attempt.context, words
        self.sigma = attempt.encoding.sigma / float(self.pool.weights[self.position])
        return words

    def open(self, context: bytes) -> bytes:
        """Pay for an upload, and only then give up the seed of its self mask."""
        with self._refusing("open"):
            seed = self.ledger.debit(context)
            if seed is None:
                raise RefusedError(Reason.REASON_CONTEXT)
        return seed

    def _check_terms(self, order: Train) -> None:
        if not (
            len(order.run) == RUN_BYTES
            and 1 <= order.round <= self.topology.federation.rounds
            and MIN_RADIUS <= order.radius <= MAX_RADIUS
            and MIN_RADIUS <= order.spread <= MAX_VALUE
        ):
            raise RefusedError(Reason.REASON_TERMS)

    def _own_place(self, attempt: Attempt) -> int:
        roster = attempt.roster
        place = int(np.searchsorted(roster, self.position))
        if not (
            place < len(roster)
            and (roster[1:] > roster[:-1]).all()
            and roster[-1] < len(self.pool.silos)
            and roster[place] == self.position
            and len(attempt.keys) == KEY_BYTES * len(roster)
            and len(attempt.signatures) == SIGNATURE_BYTES * len(roster)
            and attempt.key_at(place) == self.key.public
        ):
            raise RefusedError(Reason.REASON_ROSTER)
        return place

    def _payload(self, model: Float32, terms: Terms) -> Payload:
        """The last guard: whatever the learner does, a payload of the declared bound comes out."""
        size = Clipping.of(self.topology.federation).payload_size(len(model))
        try:
            payload = self.learner.payload(model, terms)
            if len(payload) == size and payload.squared_norm() <= 1:
                return payload
            log.error("%s: the update broke its bound, so zeros are sent instead", self.name)
        except BaseException:  # SystemExit too: leaving would say something about the data
            log.exception("%s: training failed, so zeros are sent instead", self.name)
        return Payload(np.zeros(size, np.float32))

    @contextmanager
    def _refusing(self, step: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            refusal, cause = error, str(error)
        except UntrustedKeyError as error:
            refusal, cause = RefusedError(Reason.REASON_ROSTER), f"a false key for {error}"
        except RepeatError:
            refusal = RefusedError(Reason.REASON_REPEAT)
            cause = str(refusal)
        except BudgetError as error:
            refusal, cause = RefusedError(Reason.REASON_BUDGET), str(error)
        except StorageError as error:
            refusal, cause = RefusedError(Reason.REASON_LEDGER), str(error)
        else:
            return
        self.refusals[refusal.reason] += 1
        log.warning("%s refuses to %s: %s", self.name, step, cause)
        raise refusal


def _is_bounded(vectors: Float32) -> bool:
    return len(vectors) > 0 and bool(-MAX_VALUE <= vectors.min() <= vectors.max() <= MAX_VALUE)
