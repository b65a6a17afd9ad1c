"""A silo's end of its link: orders come in and become jobs, whose answers go out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from steelyard.core.query import RUN_BYTES
from steelyard.core.silo import Reason, RefusedError, Silo
from steelyard.wire.incoming import IncomingQuery
from steelyard.wire.orders import read_receipt, read_upload, receipt_message
from steelyard.wire.streaming import Outbox, ProtocolError, Slot, chunk_frames, region_chunk_bytes
from steelyard.wire.v1.round_pb2 import (
    Hello,
    Order,
    Query,
    Ready,
    Receipts,
    Refusal,
    Report,
    Seed,
    Upload,
)
from steelyard_client.unfinished import UnfinishedRun

Frames = Iterable[bytes]


class Shelf(Protocol):
    """The studies of a standing federation, of which a silo has one in memory at a time."""

    def note_news(self) -> None: ...
    def room_for(self, study: bytes) -> int | None: ...


@dataclass(frozen=True)
class Job:
    """`run` may be slow and may go to another thread. Jobs of one silo never overlap."""

    slot: Slot
    subject: bytes
    action: Callable[[], Frames]
    outbox: Outbox
    study: bytes = b""
    """Of a query."""

    def run(self) -> Frames:
        try:
            return self.action()
        except RefusedError as error:
            refusal = Refusal(subject=self.subject, reason=error.reason.value)  # type: ignore[arg-type]
            return [Report(refusal=refusal).SerializeToString()]

    def answer(self, frames: Frames) -> None:
        if not self.outbox.closed:
            self.outbox.put(self.slot, frames)


class Uplink:
    """Keeps only the newest order of each step, so a slow silo skips the rounds it missed."""

    def __init__(
        self,
        silo: Silo,
        region_size: int,
        wake: Callable[[], None] = lambda: None,
        unfinished: UnfinishedRun | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        self.silo, self._unfinished, self._shelf = silo, unfinished or UnfinishedRun(), shelf
        self.finished = False
        self.owes_seed = False
        """It has sent an upload, for which its peers may be paying."""
        self._wake = wake
        self.outbox = Outbox()
        self.outbox.close()
        self._jobs: dict[Slot, Job] = {}
        self._query = IncomingQuery(Query())
        self._region_size = region_size

    def connect(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._jobs.clear()
        hello = Hello(
            fingerprint=self.silo.keyring.fingerprint,
            held_digest=self._query.header.digest,
            held_bytes=self._query.received,
            key=self.silo.key.public,
            signature=self.silo.key.signature,
            spent=self.silo.ledger.spent,
        )
        outbox.send(Slot.HELLO, Report(hello=hello))
        self._note_news()

    def obey(self, order: Order) -> None:
        header = self._query.header
        match order.WhichOneof("kind"):
            case "query":
                self._begin(order.query)
            case "chunk":
                if self._query.store(order.chunk):
                    self._queue_answer()
            case "upload":
                upload = order.upload
                self._queue(Slot.UPLOAD, upload.context, partial(self._upload, upload, header))
            case "open":
                context = order.open.context
                self._queue(Slot.OPEN, context, partial(self._open, context, header))
            case "receipts":
                self._queue(Slot.RECEIPTS, b"", partial(self._compare, order.receipts))
            case "finish":
                self.finished = True
                self._unfinished.ended(order.finish.run)
                self._wake()
            case "news":
                self._note_news()
            case _:
                raise ProtocolError("it sent an order that is not for a silo")

    def next_job(self, stopping: bool = False) -> Job | None:
        """A silo that is stopping only opens what it has sent."""
        if stopping:
            return self._jobs.pop(Slot.OPEN, None)
        return self._jobs.pop(min(self._jobs)) if self._jobs else None

    def _note_news(self) -> None:
        if self._shelf:
            self._shelf.note_news()
            self._wake()

    def _begin(self, header: Query) -> None:
        self.finished = False
        if header != self._query.header:
            self.owes_seed = False
            self._jobs = {slot: job for slot, job in self._jobs.items() if slot < Slot.QUERY}
            self.outbox.drop_from(Slot.QUERY)
            study = self.silo.studies.get(header.study)
            own = study.contribution.at(header.round) if study else None
            fits = own is not None and (header.inputs, header.length) == (own.inputs, own.length)
            if self._shelf:
                fits = header.inputs + header.length <= (self._shelf.room_for(header.study) or 0)
            self._query = IncomingQuery(header, fits)
        if self._query.complete:
            self._queue_answer()

    def _queue_answer(self) -> None:
        header = self._query.header
        self._queue(Slot.QUERY, header.digest, partial(self._answer, self._query), header.study)

    def _queue(
        self, slot: Slot, subject: bytes, action: Callable[[], Frames], study: bytes = b""
    ) -> None:
        self._jobs[slot] = Job(slot, subject, action, self.outbox, study)
        self._wake()

    def _compare(self, given: Receipts) -> Frames:
        self.silo.compare(map(read_receipt, given.receipts))
        return []

    def _answer(self, incoming: IncomingQuery) -> Frames:
        header, ledger = incoming.header, self.silo.ledger
        if self._shelf and self._shelf.room_for(header.study) == 0:
            raise RefusedError(Reason.STUDY)  # its whole region gets the query, so this is no fault
        self.silo.answer(header.digest, incoming.query)
        ready = Ready(
            digest=header.digest,
            spent=ledger.spent,
            study_spent=ledger.spent_on.get(header.study, 0),
            unfinished_run=self._unfinished.other_than(header.run),
        )
        return [Report(ready=ready).SerializeToString()]

    def _upload(self, order: Upload, header: Query) -> Frames:
        self.owes_seed = True
        words = self.silo.upload(read_upload(order))
        size = region_chunk_bytes(self._region_size, header.length)
        return chunk_frames(Report, order.context, [words], order.offset, size)

    def _open(self, context: bytes, header: Query) -> Frames:
        seed, receipt = self.silo.open(context)
        self.owes_seed = False
        if study := self.silo.studies.get(header.study):
            self._unfinished.paid_for(header.run[:RUN_BYTES], header.round == study.rounds)
        signed = receipt_message(receipt) if receipt else None
        return [Report(seed=Seed(context=context, seed=seed, receipt=signed)).SerializeToString()]
