"""The report's entries, one line of JSON a round, in a file that only grows.

A round costs one line, however long the run. The checkpoint says how much of the file counts, so
a line that a crash left behind it is simply written over.
"""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from steelyard.core.errors import StorageError
from steelyard.data.thinning import even_picks

Entry = dict[str, Any]


@dataclass(frozen=True)
class History:
    path: Path
    rounds: int = 0
    size: int = 0
    """In bytes."""
    crc32: int = 0
    last: Entry = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, rounds: int) -> "History":
        """The first `rounds` lines, or all if there are fewer."""
        count, size, crc32, line = 0, 0, 0, b""
        for line in cls(path, rounds).lines():
            count, size, crc32 = count + 1, size + len(line), zlib.crc32(line, crc32)
        return cls(path, count, size, crc32, json.loads(line) if line else {})

    def __len__(self) -> int:
        return self.rounds

    def __iter__(self) -> Iterator[Entry]:
        return map(json.loads, self.lines())

    def sample(self, most: int) -> list[Entry]:
        """At even steps. Only these are parsed."""
        picks = set(even_picks(self.rounds, most))
        return [json.loads(line) for at, line in enumerate(self.lines()) if at in picks]

    def lines(self) -> Iterator[bytes]:
        if self.rounds:
            with self.path.open("rb") as file:
                yield from islice(file, self.rounds)

    def with_entry(self, entry: Entry) -> "History":
        return self.with_lines([json.dumps(entry, allow_nan=False)])

    def with_lines(self, lines: Sequence[str]) -> "History":
        """They are on disk when this returns."""
        added = "".join(f"{line}\n" for line in lines).encode()
        try:
            with self.path.open("ab") as file:
                file.truncate(self.size)
                file.write(added)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise StorageError(f"{self.path}: cannot be written: {error.strerror}.") from error
        size, crc32 = self.size + len(added), zlib.crc32(added, self.crc32)
        return History(self.path, self.rounds + len(lines), size, crc32, json.loads(lines[-1]))
