"""A silo's end of its link: orders come in and become jobs, whose answers go out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from steelyard.arrays import Float32
from steelyard.wire.orders import train_bytes
from steelyard.wire.streaming import Outbox, ProtocolError, Slot, chunk_frames
from steelyard.wire.v1.round_pb2 import (
    Chunk,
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

    def __init__(self, silo: Silo, wake: Callable[[], None] = lambda: None) -> None:
        self.silo = silo
        self.finished = False
        self._wake = wake
        self.outbox = Outbox()
        self.outbox.close()
        self._jobs: dict[Slot, Job] = {}
        self._train = Train()
        self._vectors: Float32 = np.empty(0, np.float32)
        self._received = 0

    def connect(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._jobs.clear()
        hello = Hello(
            fingerprint=self.silo.topology.federation.fingerprint,
            held_digest=self._train.digest,
            held_bytes=self._received,
            key=self.silo.key.public,
            signature=self.silo.key.signature,
        )
        outbox.send(Slot.HELLO, Report(hello=hello))

    def obey(self, order: Order) -> None:
        match order.WhichOneof("kind"):
            case "train":
                self._begin(order.train)
            case "chunk":
                self._store(order.chunk)
            case "upload":
                self._queue(Slot.UPLOAD, order.upload.context, partial(self._upload, order.upload))
            case "open":
                self._queue(Slot.OPEN, order.open.context, partial(self._open, order.open.context))
            case "finish":
                self.finished = True
                self._wake()
            case _:
                raise ProtocolError("it sent an order that is not for a silo")

    def next_job(self) -> Job | None:
        return self._jobs.pop(min(self._jobs)) if self._jobs else None

    def _begin(self, train: Train) -> None:
        self.finished = False
        if train != self._train:
            self._jobs.clear()
            self.outbox.drop_from(Slot.TRAIN)
            size = train_bytes(train) // 4 if self.silo.expects(train) else 0
            self._train, self._vectors, self._received = train, np.empty(size, np.float32), 0
        self._train_if_complete()

    def _store(self, chunk: Chunk) -> None:
        wanted = self._received < self._vectors.nbytes
        if not wanted or (chunk.subject, chunk.offset) != (self._train.digest, self._received):
            return
        data = np.frombuffer(chunk.data, np.uint8)
        end = self._received + len(data)
        if end > self._vectors.nbytes:
            raise ProtocolError("it sent more than the model holds")
        self._vectors.view(np.uint8)[self._received : end] = data
        self._received = end
        self._train_if_complete()

    def _train_if_complete(self) -> None:
        if self._received == self._vectors.nbytes:
            action = partial(self._run_training, self._train, self._vectors)
            self._queue(Slot.TRAIN, self._train.digest, action)

    def _queue(self, slot: Slot, subject: bytes, action: Callable[[], Frames]) -> None:
        self._jobs[slot] = Job(slot, subject, action, self.outbox)
        self._wake()

    def _run_training(self, order: Train, vectors: Float32) -> Frames:
        self.silo.train(order, vectors)
        ready = Ready(digest=order.digest, spent=self.silo.ledger.spent)
        return [Report(ready=ready).SerializeToString()]

    def _upload(self, order: Upload) -> Frames:
        return chunk_frames(Report, order.context, [self.silo.upload(order)], order.offset)

    def _open(self, context: bytes) -> Frames:
        seed = Seed(context=context, seed=self.silo.open(context))
        return [Report(seed=seed).SerializeToString()]
