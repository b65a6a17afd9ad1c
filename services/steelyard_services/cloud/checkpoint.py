"""The cloud's state on disk, in files that are each replaced whole.

The checkpoint changes after each round. The journal is small, and changes before each Open.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from steelyard.arrays import Floats
from steelyard.errors import InputError, StorageError
from steelyard.files import write_file
from steelyard.wire.v1.round_pb2 import Upload

FORMAT = 1
CHECKPOINT = "checkpoint.safetensors"
JOURNAL = "journal.safetensors"


@dataclass
class Journal:
    run: bytes
    round: int = 0
    opening: dict[str, Upload] = field(default_factory=dict)
    """By pool: what has been ordered open in `round`."""
    spent: dict[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    state: Mapping[str, Floats]
    rounds: list[str]
    """The report's entries, each as JSON."""


class Store:
    def __init__(self, folder: Path, fingerprint: bytes) -> None:
        self.folder, self._fingerprint = folder, fingerprint.hex()

    def load(self) -> tuple[Journal, Checkpoint | None] | None:
        """None for a new run. There is no checkpoint until a round has finished."""
        has_checkpoint = (self.folder / CHECKPOINT).exists()
        if not has_checkpoint and not (self.folder / JOURNAL).exists():
            return None
        spent, text = self._read(JOURNAL)
        fields = json.loads(text)
        opening = {p: Upload.FromString(base64.b64decode(u)) for p, u in fields["opening"].items()}
        run = bytes.fromhex(fields["run"])
        journal = Journal(run, fields["round"], opening, spent)
        if not has_checkpoint and journal.round <= 1:
            return journal, None
        state, text = self._read(CHECKPOINT)
        checkpoint = Checkpoint(state, text.split("\n"))
        if len(checkpoint.rounds) < journal.round - 1:
            raise self._unusable(CHECKPOINT, "is older than rounds that were paid for")
        return journal, checkpoint

    def save_journal(self, journal: Journal) -> None:
        opening = {
            pool: base64.b64encode(upload.SerializeToString()).decode()
            for pool, upload in journal.opening.items()
        }
        fields = {"run": journal.run.hex(), "round": journal.round}
        self._write(JOURNAL, journal.spent, json.dumps(fields | {"opening": opening}))

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._write(CHECKPOINT, checkpoint.state, "\n".join(checkpoint.rounds))
        for path in self.folder.glob(_sum_name("*")):
            path.unlink()

    def save_sum(self, context: bytes, total: Floats) -> None:
        """Keep a pool's opened sum until the checkpoint of its round is on disk."""
        self._write(_sum_name(context.hex()), {"total": total}, "")

    def load_sum(self, context: bytes) -> Floats | None:
        name = _sum_name(context.hex())
        return self._read(name)[0]["total"] if (self.folder / name).exists() else None

    def _write(self, name: str, arrays: Mapping[str, Floats], text: str) -> None:
        arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        metadata = {
            "format": str(FORMAT),
            "fingerprint": self._fingerprint,
            "text": text,
            "crc32": _checksum(arrays, self._fingerprint, text),
        }
        write_file(self.folder / name, safetensors.numpy.save(arrays, metadata))

    def _read(self, name: str) -> tuple[dict[str, Floats], str]:
        path = self.folder / name
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except FileNotFoundError as error:
            raise self._unusable(name, "is missing") from error
        except (OSError, safetensors.SafetensorError) as error:
            raise self._unusable(name, f"is damaged ({error})") from error
        if metadata.get("format", str(FORMAT)) != str(FORMAT):
            raise StorageError(f"{path}: a newer Steelyard wrote this. Upgrade.")
        text = metadata.get("text", "")
        if metadata.get("crc32") != _checksum(arrays, metadata.get("fingerprint", ""), text):
            raise self._unusable(name, "is damaged (its checksum is wrong)")
        if metadata.get("fingerprint") != self._fingerprint:
            raise InputError(
                f"{self.folder}: this holds a run of another federation file. Put that file back "
                "to resume it, or start a new run with another --out."
            )
        return arrays, text

    def _unusable(self, name: str, state: str) -> StorageError:
        return StorageError(
            f"{self.folder / name}: this {state}. Restore it, or start a new run with another "
            "--out on what is left of the silos' budgets."
        )


def _sum_name(context: str) -> str:
    return f"sum-{context}.safetensors"


def _checksum(arrays: Mapping[str, Floats], fingerprint: str, text: str) -> str:
    checksum = zlib.crc32(text.encode(), zlib.crc32(fingerprint.encode()))
    for key in sorted(arrays):
        label = f"{key} {arrays[key].dtype.str} {arrays[key].shape}".encode()
        checksum = zlib.crc32(arrays[key].data, zlib.crc32(label, checksum))
    return f"{checksum:08x}"
