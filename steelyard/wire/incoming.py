"""A Query and its vectors, as an aggregator or a silo receives them."""

import numpy as np

from steelyard.core import query
from steelyard.core.arrays import Float32
from steelyard.core.clipping import Terms
from steelyard.wire.streaming import ProtocolError
from steelyard.wire.v1.round_pb2 import Chunk, Query


class IncomingQuery:
    def __init__(self, header: Query, has_room: bool = True) -> None:
        """The receiver has checked the sizes, or else makes no room and keeps no vector."""
        self.header = header
        size = header.inputs + header.has_reference * header.length
        self.vectors: Float32 = np.empty(size * has_room, np.float32)
        """The inputs, and then the reference if there is one."""
        self.received = 0

    @property
    def complete(self) -> bool:
        return self.received == self.vectors.nbytes

    @property
    def query(self) -> query.Query:
        header = self.header
        reference = self.vectors[header.inputs :] if header.has_reference else None
        terms = Terms(header.radius, reference, header.spread)
        inputs = self.vectors[: header.inputs]
        return query.Query(header.study, header.run, header.round, header.layout, inputs, terms)

    def store(self, chunk: Chunk) -> bool:
        """Whether this chunk was the last. One that is not the next is ignored."""
        if self.complete or (chunk.subject, chunk.offset) != (self.header.digest, self.received):
            return False
        data = chunk.data
        end = self.received + len(data)
        if end > self.vectors.nbytes:
            raise ProtocolError("a chunk does not fit the query")
        self.vectors.data.cast("B")[self.received : end] = data
        self.received = end
        return self.complete
