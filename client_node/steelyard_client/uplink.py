"""A silo's end of its link: orders come in and become jobs, whose answers go out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from steelyard.wire.incoming import IncomingModel
from steelyard.wire.orders import RUN_BYTES
from steelyard.wire.streaming import Outbox, ProtocolError, Slot, chunk_frames, region_chunk_bytes
from steelyard.wire.v1.round_pb2 import (
    Hello,
    Order,
    Ready,
    Refusal,
    Report,
    Seed,
    Train,
    Upload,
)
from steelyard_client.silo import RefusedError, Silo
from steelyard_client.unfinished import UnfinishedRun

Frames = Iterable[bytes]


@dataclass(frozen=True)
class Job:
    """`run` may be slow and may go to another thread. Jobs of one silo never overlap."""

    slot: Slot
    subject: bytes
    action: Callable[[], Frames]
    outbox: Outbox

    def run(self) -> Frames:
        try:
            return self.action()
        except RefusedError as error:
            refusal = Refusal(subject=self.subject, reason=error.reason)
            return [Report(refusal=refusal).SerializeToString()]

    def answer(self, frames: Frames) -> None:
        if not self.outbox.closed:
            self.outbox.put(self.slot, frames)


class Uplink:
    """Keeps only the newest order of each step, so a slow silo skips the rounds it missed."""

    def __init__(
        self,
        silo: Silo,
        wake: Callable[[], None] = lambda: None,
        unfinished: UnfinishedRun | None = None,
    ) -> None:
        self.silo, self._unfinished = silo, unfinished or UnfinishedRun()
        self.finished = False
        self.owes_seed = False
        """It has sent an upload, for which its peers may be paying."""
        self._wake = wake
        self.outbox = Outbox()
        self.outbox.close()
        self._jobs: dict[Slot, Job] = {}
        self._model = IncomingModel(Train(), 0)
        region = silo.topology.region_of[silo.name]
        silos = silo.topology.federation.size_of(region)
        self._chunk_bytes = region_chunk_bytes(silos, silo.learner.parameters)

    def connect(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._jobs.clear()
        hello = Hello(
            fingerprint=self.silo.topology.federation.fingerprint,
            held_digest=self._model.train.digest,
            held_bytes=self._model.received,
            key=self.silo.key.public,
            signature=self.silo.key.signature,
            spent=self.silo.ledger.spent,
        )
        outbox.send(Slot.HELLO, Report(hello=hello))

    def obey(self, order: Order) -> None:
        match order.WhichOneof("kind"):
            case "train":
                self._begin(order.train)
            case "chunk":
                if self._model.store(order.chunk):
                    self._queue_training()
            case "upload":
                self._queue(Slot.UPLOAD, order.upload.context, partial(self._upload, order.upload))
            case "open":
                context = order.open.context
                self._queue(Slot.OPEN, context, partial(self._open, context, self._model.train))
            case "finish":
                self.finished = True
                self._unfinished.ended(order.finish.run)
                self._wake()
            case _:
                raise ProtocolError("it sent an order that is not for a silo")

    def next_job(self, stopping: bool = False) -> Job | None:
        """A silo that is stopping only opens what it has sent."""
        if stopping:
            return self._jobs.pop(Slot.OPEN, None)
        return self._jobs.pop(min(self._jobs)) if self._jobs else None

    def _begin(self, train: Train) -> None:
        self.finished = False
        if train != self._model.train:
            self.owes_seed = False
            self._jobs.clear()
            self.outbox.drop_from(Slot.TRAIN)
            self._model = IncomingModel(train, train.parameters if self.silo.expects(train) else 0)
        if self._model.complete:
            self._queue_training()

    def _queue_training(self) -> None:
        self._queue(Slot.TRAIN, self._model.train.digest, partial(self._train, self._model))

    def _queue(self, slot: Slot, subject: bytes, action: Callable[[], Frames]) -> None:
        self._jobs[slot] = Job(slot, subject, action, self.outbox)
        self._wake()

    def _train(self, model: IncomingModel) -> Frames:
        self.silo.train(model.train, model.vectors)
        ready = Ready(
            digest=model.train.digest,
            spent=self.silo.ledger.spent,
            unfinished_run=self._unfinished.other_than(model.train.run),
        )
        return [Report(ready=ready).SerializeToString()]

    def _upload(self, order: Upload) -> Frames:
        self.owes_seed = True
        words = self.silo.upload(order)
        return chunk_frames(Report, order.context, [words], order.offset, self._chunk_bytes)

    def _open(self, context: bytes, train: Train) -> Frames:
        seed = Seed(context=context, seed=self.silo.open(context))
        self.owes_seed = False
        rounds = self.silo.topology.federation.rounds
        self._unfinished.paid_for(train.run[:RUN_BYTES], train.round == rounds)
        return [Report(seed=seed).SerializeToString()]
