"""Frozen models that turn text and images into vectors."""

from collections.abc import Iterable

from steelyard.core.arrays import Float32

MAX_PIXELS = 25_000_000
"""Of a decoded image, which takes about 30 bytes for each on its way to the encoder."""

Vectors = Iterable[tuple[int, Float32]]
"""Positions among the items asked for, with their vectors. An unreadable item is left out."""
