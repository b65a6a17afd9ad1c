"""Frozen models that turn text and images into vectors."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from steelyard.core.arrays import Float32

MAX_PIXELS = 25_000_000
"""Of a decoded image, which takes about 30 bytes for each on its way to the encoder."""

Vectors = Iterable[tuple[int, Float32]]
"""Positions among the items asked for, with their vectors. An unreadable item is left out."""

Pooling = Literal["own", "fixed"]
"""`own` is as the model's configuration says. `fixed` ignores that, as the first release did: a
text's mean token, and an image's mean feature map or else its first token."""


def hub_name(name: str) -> tuple[str, str | None]:
    """The repository or folder, and the revision."""
    repository, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    return repository, revision or None
