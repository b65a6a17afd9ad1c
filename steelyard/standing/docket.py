"""The studies that a member has been asked for, and its operator's answers.

A running member and its operator's commands share this file. Each change is one statement, so it is
whole whenever a process dies.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from steelyard.core.errors import InputError, StorageError
from steelyard.core.files import PRIVATE
from steelyard.data.records import quoted
from steelyard.standing.states import APPROVED, ASKED, OPEN, WITHDRAWN
from steelyard.wire.v1.desk_pb2 import Standing, State

DOCKET = "studies.sqlite"
_FORMAT = 1
_ARRIVAL_SECONDS = 5
_TABLES = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS studies (
        key TEXT PRIMARY KEY, version INTEGER NOT NULL, is_open INTEGER NOT NULL,
        standing BLOB NOT NULL, answer INTEGER NOT NULL DEFAULT 0,
        by_policy INTEGER NOT NULL DEFAULT 0, room INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE INDEX IF NOT EXISTS by_version ON studies (version);
    CREATE INDEX IF NOT EXISTS still_open ON studies (is_open);
    PRAGMA user_version = {_FORMAT};
    COMMIT;
"""


class Entry(NamedTuple):
    standing: Standing
    answer: State.ValueType
    """This member's own."""
    by_policy: bool
    room: int
    """The most values that a query of the study and its answer have together."""

    @property
    def digest(self) -> bytes:
        """Empty until this member has computed it. An analyst can claim that of any study."""
        return self.standing.submission.digest if self.answer in (APPROVED, WITHDRAWN) else b""


class Docket:
    def __init__(self, bundle: Path) -> None:
        self._path, self._seen = bundle / DOCKET, -1
        with self._using():
            if not self._path.exists():
                self._path.touch(PRIVATE)
            self._sql = sqlite3.connect(
                self._path, timeout=30, isolation_level=None, check_same_thread=False
            )
            (found,) = self._sql.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise StorageError(f"{self._path}: a newer Steelyard wrote this. Upgrade.")
            if not found:
                self._sql.executescript(_TABLES)

    def close(self) -> None:
        self._sql.close()

    def has_changed(self) -> bool:
        """By another process, since this was last asked."""
        with self._using():
            before, (self._seen,) = self._seen, self._sql.execute("PRAGMA data_version").fetchone()
        return bool(before != self._seen)

    def find(self, name: str) -> Entry | None:
        """Names that differ only in case are one, as some file systems have it."""
        return next(iter(self._select("key = ?", name.casefold())), None)

    def get(self, name: str) -> Entry:
        """One that has just been submitted may still be on its way."""
        give_up = time.monotonic() + _ARRIVAL_SECONDS
        while not (entry := self.find(name)) and time.monotonic() < give_up:
            time.sleep(_ARRIVAL_SECONDS / 100)
        if entry:
            return entry
        raise InputError(
            f"{self._path.parent}: no study {quoted(name)} has reached this member. It must be "
            "running to hear of one. `steelyard studies` lists them."
        )

    def still_open(self) -> list[Entry]:
        return self._select("is_open = 1 ORDER BY rowid")

    def approved_by_policy(self) -> list[Entry]:
        return self._select("by_policy")

    def since(self, version: int, most: int = -1) -> list[Entry]:
        return self._select("version > ? ORDER BY version LIMIT ?", version, most)

    def latest(self, count: int) -> list[Entry]:
        return self._select("1 ORDER BY version DESC LIMIT ?", count)

    def store(self, standing: Standing, is_news: bool = False) -> None:
        """News, and a study that is new here, get the next version. Its answer stays."""
        with self._using():
            if is_news or not standing.version:
                latest = "SELECT coalesce(max(version), 0) + 1 FROM studies"
                (standing.version,) = self._sql.execute(latest).fetchone()
            key, is_open = standing.name.casefold(), standing.state in OPEN
            self._sql.execute(
                "INSERT INTO studies (key, version, is_open, standing) VALUES (?1, ?2, ?3, ?4) "
                "ON CONFLICT DO UPDATE SET version = ?2, is_open = ?3, standing = ?4",
                (key, standing.version, is_open, standing.SerializeToString()),
            )

    def answer(
        self, entry: Entry, answer: State.ValueType, by_policy: bool = False, room: int = 0
    ) -> None:
        """It raises if somebody else has answered since `entry` was read."""
        with self._using():
            changed = self._sql.execute(
                "UPDATE studies SET answer = ?, by_policy = max(by_policy, ?), room = ? "
                "WHERE key = ? AND answer = ?",
                (answer, by_policy, room, entry.standing.name.casefold(), entry.answer),
            ).rowcount
        if not changed:
            raise InputError(f"{quoted(entry.standing.name)} has just been answered. Look again.")

    def _select(self, where: str, *values: Any) -> list[Entry]:
        with self._using():
            query = f"SELECT standing, answer, by_policy, room FROM studies WHERE {where}"
            rows = self._sql.execute(query, values).fetchall()
        return [Entry(Standing.FromString(s), a or ASKED, bool(p), room) for s, a, p, room in rows]

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StorageError(
                f"{self._path}: cannot be read or written ({error}). Check its disk and its "
                "permissions, or restore it."
            ) from error
