"""A Train and its vectors, as an aggregator or a silo receives them."""

import numpy as np

from steelyard.arrays import Float32
from steelyard.wire.streaming import ProtocolError
from steelyard.wire.v1.round_pb2 import Chunk, Train


class IncomingModel:
    def __init__(self, train: Train, parameters: int) -> None:
        """Room is made for `parameters`, which the receiver has checked. With 0, none is kept."""
        self.train = train
        self.vectors: Float32 = np.empty(parameters * (1 + train.has_reference), np.float32)
        """The model, and then the reference if there is one."""
        self.received = 0

    @property
    def complete(self) -> bool:
        return self.received == self.vectors.nbytes

    def store(self, chunk: Chunk) -> bool:
        """Whether this chunk was the last. One that is not the next is ignored."""
        if self.complete or (chunk.subject, chunk.offset) != (self.train.digest, self.received):
            return False
        data = chunk.data
        end = self.received + len(data)
        if end > self.vectors.nbytes:
            raise ProtocolError("a chunk does not fit the model")
        self.vectors.data.cast("B")[self.received : end] = data
        self.received = end
        return self.complete
