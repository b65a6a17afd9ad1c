"""Remembering a run that a silo has paid for and not seen end.

A cloud that has lost its folder would start anew, and spend what that run still needs. This guards
against that mistake alone: the guarantee does not rest on it.
"""

import logging
from pathlib import Path

from steelyard.core.errors import StorageError
from steelyard.core.files import PRIVATE, read_file, write_file

log = logging.getLogger(__name__)


class UnfinishedRun:
    def __init__(self, path: Path | None = None) -> None:
        """Without a `path`, it is forgotten with the process."""
        self._path = path
        self.run = read_file(path) if path and path.exists() else b""

    def other_than(self, run: bytes) -> bytes:
        return b"" if self.run == run else self.run

    def paid_for(self, run: bytes, is_last_round: bool) -> None:
        self._remember(b"" if is_last_round else run)

    def ended(self, run: bytes) -> None:
        self._remember(self.other_than(run))

    def _remember(self, run: bytes) -> None:
        if run == self.run:
            return
        self.run = run
        try:
            if self._path:
                write_file(self._path, run, PRIVATE)
        except StorageError as error:  # the round has been paid for, and must still be opened
            log.warning("%s", error)
