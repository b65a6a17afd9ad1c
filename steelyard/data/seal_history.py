"""Which placing of its rows each study has had at a silo. Held-out rows stay so only under one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from steelyard.core.errors import StorageError
from steelyard.core.files import PRIVATE, read_file, write_file

SEAL_HISTORY = "seals.json"


@dataclass(frozen=True)
class SealHistory:
    path: Path
    by_study: dict[str, list[str]]
    """The id of every seal that a study was approved on, by its digest."""

    @classmethod
    def of(cls, bundle: Path) -> Self:
        path = bundle / SEAL_HISTORY
        try:
            return cls(path, dict(json.loads(read_file(path))) if path.exists() else {})
        except (ValueError, TypeError) as error:
            raise StorageError(
                f"{path}: is damaged. Restore it, or delete it and give up evaluating the models "
                "that were trained so far."
            ) from error

    def note(self, study: bytes, seal: str) -> None:
        if seal not in (seals := self.by_study.setdefault(study.hex(), [])):
            seals.append(seal)
            write_file(self.path, json.dumps(self.by_study, indent=1).encode(), PRIVATE)
