"""Between the wire's messages and the core's values that they stand for."""

import numpy as np

from steelyard.core import query, receipts
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.silo import Reason, UploadOrder
from steelyard.wire.v1.round_pb2 import Query, Receipt, Upload

SUBJECT_BYTES = 32
"""Of a digest or a context."""


def query_message(asked: query.Query, length: int, inputs_hash: bytes | None = None) -> Query:
    return Query(
        digest=asked.digest(inputs_hash),
        study=asked.study,
        run=asked.run,
        round=asked.round,
        layout=asked.layout,
        inputs=len(asked.inputs),
        length=length,
        radius=asked.terms.radius,
        spread=asked.terms.spread,
        has_reference=asked.terms.reference is not None,
    )


def upload_message(attempt: Attempt) -> Upload:
    return Upload(
        context=attempt.context,
        digest=attempt.query,
        attempt=attempt.number,
        noise=attempt.noise,
        roster=attempt.roster.astype("<u4").tobytes(),
        keys=attempt.keys,
        signatures=attempt.signatures,
    )


def read_upload(upload: Upload) -> UploadOrder:
    roster = np.frombuffer(upload.roster, "<u4", len(upload.roster) // 4).astype(np.intp)
    return UploadOrder(
        upload.context,
        upload.digest,
        upload.attempt,
        upload.noise,
        roster,
        upload.keys,
        upload.signatures,
    )


def receipt_message(receipt: receipts.Receipt) -> Receipt:
    return Receipt(**receipt.account._asdict(), spent=receipt.spent, signature=receipt.signature)


def read_receipt(receipt: Receipt) -> receipts.Receipt:
    account = receipts.Account(receipt.start, receipt.study, receipt.reliance)
    return receipts.Receipt(account, receipt.spent, receipt.signature)


def reason_label(reason: int) -> str:
    return Reason(reason).name.lower()
