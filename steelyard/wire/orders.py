"""Between the wire's messages and the values that they stand for."""

import numpy as np
from blake3 import blake3

from steelyard.arrays import Float32
from steelyard.federation.topology import Pool, Topology
from steelyard.masking.context import Attempt
from steelyard.masking.digest import digest
from steelyard.wire.v1.round_pb2 import Reason, Train, Upload

RUN_BYTES = 16
SUBJECT_BYTES = 32
"""Of a digest or a context."""


def vector_hash(vector: Float32 | None) -> bytes:
    return b"" if vector is None else blake3(vector.data.cast("B")).digest()


def train_digest(train: Train, model_hash: bytes, reference_hash: bytes) -> bytes:
    return digest(
        "train",
        train.run,
        train.round,
        train.layout,
        train.radius,
        train.spread,
        model_hash,
        reference_hash,
    )


def upload_order(attempt: Attempt) -> Upload:
    return Upload(
        context=attempt.context,
        digest=attempt.train_digest,
        attempt=attempt.number,
        noise=attempt.noise,
        roster=attempt.roster.astype("<u4").tobytes(),
        keys=attempt.keys,
        signatures=attempt.signatures,
    )


def ordered_attempt(topology: Topology, pool: Pool, upload: Upload) -> Attempt:
    """What an Upload describes. A silo checks it before it relies on it."""
    roster = np.frombuffer(upload.roster, "<u4", len(upload.roster) // 4).astype(np.intp)
    return Attempt(
        topology,
        pool,
        upload.digest,
        upload.attempt,
        upload.noise,
        roster,
        upload.keys,
        upload.signatures,
    )


REASONS: dict[int, str] = {
    Reason.REASON_BUDGET: "its budget cannot pay",
    Reason.REASON_LEDGER: "its ledger cannot be written",
    Reason.REASON_MODEL: "the model is not its task's (see `steelyard check`), or is out of range",
    Reason.REASON_TERMS: "the round, radius or noise is out of range",
    Reason.REASON_ROSTER: "the roster or one of its keys is not valid",
    Reason.REASON_CONTEXT: "it does not know the context",
    Reason.REASON_REPEAT: "it has built this context, or paid for this round, before",
}


def reason_label(reason: int) -> str:
    return Reason.Name(Reason.ValueType(reason)).removeprefix("REASON_").lower()
