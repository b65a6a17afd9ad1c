"""Vectors as chunks, and the queue of what a link has yet to send. No gRPC."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from steelyard.core.arrays import Words
from steelyard.wire.v1.round_pb2 import Chunk, Order, Report

CHUNK_BYTES = 1 << 20
_LEAST_WINDOW_BYTES = 1 << 15
_SHARED_WINDOW_BYTES = 6 << 20
MAX_PARAMETERS = 1 << 30
_LENGTH_BYTES = 6  # at most, for the data field's tag and length, and the longer envelope


class ProtocolError(Exception):
    """The peer sent what no honest member sends. Its link is closed."""


class Slot(IntEnum):
    """In sending order."""

    HELLO = 0
    STATUS = 1
    RECEIPTS = 2
    NEWS = 3
    QUERY = 4
    UPLOAD = 5
    OPEN = 6
    FINISH = 7


class Outbox:
    """Serialised messages for one link.

    A slot keeps only its latest content, which is drawn lazily. So a slow or silent peer costs
    a bounded amount of memory, and is never sent what has gone out of date.
    """

    def __init__(self, wake: Callable[[], None] = lambda: None) -> None:
        self._slots: dict[Slot, Iterator[bytes]] = {}
        self._wake = wake
        self.closed = False

    def put(self, slot: Slot, frames: Iterable[bytes]) -> None:
        self._slots[slot] = iter(frames)
        self._wake()

    def send(self, slot: Slot, message: Order | Report) -> None:
        self.put(slot, [message.SerializeToString()])

    def drop_from(self, first: Slot) -> None:
        self._slots = {slot: frames for slot, frames in self._slots.items() if slot < first}

    def pop(self) -> bytes | None:
        while self._slots:
            slot = min(self._slots)
            if (frame := next(self._slots[slot], None)) is not None:
                return frame
            del self._slots[slot]
        return None

    def close(self) -> None:
        self.closed = True
        self._slots.clear()
        self._wake()


def chunk_frames(
    envelope: type[Order] | type[Report],
    subject: bytes,
    vectors: Iterable[NDArray[np.generic]],
    offset: int = 0,
    chunk_bytes: int | None = None,
) -> Iterator[bytes]:
    """The bytes of `vectors`, end to end, from `offset` on."""
    before, size = 0, chunk_bytes or CHUNK_BYTES
    for vector in vectors:
        content = vector.view(np.uint8)
        for start in range(max(0, offset - before), len(content), size):
            yield _frame(envelope, subject, before + start, content[start : start + size])
        before += len(content)


def _frame(
    envelope: type[Order] | type[Report], subject: bytes, offset: int, data: NDArray[np.uint8]
) -> bytes:
    """What protobuf would make of this chunk, with one copy of the data in place of four."""
    head = Chunk(subject=subject, offset=offset).SerializeToString()
    head += _field_start(Chunk.DATA_FIELD_NUMBER, len(data))
    return _field_start(envelope.CHUNK_FIELD_NUMBER, len(head) + len(data)) + head + data.data


def _field_start(number: int, length: int) -> bytes:
    """The tag and length of a field that holds bytes or a message."""
    varint = Chunk(offset=length).SerializeToString()[1:]
    return bytes([number << 3 | 2]) + varint


def window_bytes(links: int, parameters: int = 0) -> int:
    """How much each of a server's links may have in flight. Each byte is buffered a few times."""
    share = (_SHARED_WINDOW_BYTES + parameters) // links
    return _LEAST_WINDOW_BYTES + share - share % 4  # a chunk holds whole words


def region_chunk_bytes(silos: int, parameters: int) -> int:
    """The chunk size between an aggregator and its silos. Larger chunks cost less CPU."""
    return min(CHUNK_BYTES, window_bytes(silos, parameters))


def framed_size(subject: bytes, size: int, chunk_bytes: int) -> int:
    """What `chunk_frames` makes of a vector of `size` bytes, rounded up by a few a chunk."""
    header = Report(chunk=Chunk(subject=subject, offset=size)).ByteSize() + _LENGTH_BYTES
    return size + header * -(-size // chunk_bytes)


class RunningSum:
    """Adds up one vector from each sender, chunk by chunk, as they arrive."""

    def __init__(self, senders: Iterable[str], words: int, dtype: np.dtype[np.unsignedinteger]):
        self.total: Words = np.zeros(words, dtype)
        self.received = dict.fromkeys(senders, 0)
        self.missing = set(self.received)

    def add(self, sender: str, chunk: Chunk) -> int:
        """Returns the bytes added. A repeated or early chunk adds none."""
        if self.received.get(sender) != chunk.offset:
            return 0
        data = chunk.data
        start, end = chunk.offset, chunk.offset + len(data)
        width = self.total.itemsize
        if not data or len(data) % width or end > self.total.nbytes:
            raise ProtocolError("a chunk does not fit the vector that was asked for")
        self.total[start // width : end // width] += np.frombuffer(data, self.total.dtype)
        self.received[sender] = end
        if end == self.total.nbytes:
            self.missing.remove(sender)
        return len(data)
