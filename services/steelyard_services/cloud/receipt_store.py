"""Silos' receipts, kept in the cloud's bundle, so that they outlast every run and study."""

import logging
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from google.protobuf.message import DecodeError

from steelyard.wire.receipt_book import ReceiptBook, account_key
from steelyard.wire.v1.round_pb2 import Receipt

_SAVE_SECONDS = 1
_TABLE = """CREATE TABLE IF NOT EXISTS receipts (
    silo TEXT, account BLOB, receipt BLOB NOT NULL, PRIMARY KEY (silo, account)
)"""

log = logging.getLogger(__name__)


class ReceiptStore(ReceiptBook):
    """A fault here is logged, and stops no run: the guarantee never rests on a server."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._next_save = path, 0.0
        self._unsaved: dict[tuple[str, bytes], bytes] = {}
        try:
            with closing(sqlite3.connect(path)) as sql:
                sql.execute(_TABLE)
                for silo, content in sql.execute(
                    "SELECT silo, receipt FROM receipts ORDER BY rowid"
                ):
                    super().keep(silo, Receipt.FromString(content))
        except (sqlite3.Error, DecodeError) as error:
            self._complain(error)

    def keep(self, silo: str, receipt: Receipt) -> bool:
        if is_new := super().keep(silo, receipt):
            self._unsaved[silo, account_key(receipt)] = receipt.SerializeToString()
        return is_new

    def tend(self) -> None:
        """Call this often. Fast rounds then share one write."""
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        if not self._unsaved:
            return
        rows = [(*key, content) for key, content in self._unsaved.items()]
        self._next_save, self._unsaved = time.monotonic() + _SAVE_SECONDS, {}
        try:
            with closing(sqlite3.connect(self._path)) as sql, sql:
                sql.executemany("REPLACE INTO receipts VALUES (?, ?, ?)", rows)
        except sqlite3.Error as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        log.warning(
            "%s: receipts cannot be kept (%s), so a silo with a stale ledger may not be told",
            *(self._path, error),
        )
