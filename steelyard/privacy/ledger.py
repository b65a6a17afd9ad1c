"""A silo's lifelong record of what it has spent.

A self mask's seed is stored here before its upload is sent, and comes out only through `debit`,
after the charge is on disk.
"""

import hashlib
import json
import math
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from steelyard.errors import BudgetError, StorageError
from steelyard.files import PRIVATE, locked, write_file
from steelyard.privacy.consent import Consent

FORMAT = 1
MAX_CHARGES = 1_000_000
OPENABLE_UPLOADS = 64
"""An unopened upload is forgotten after this many more. Without its seed it stays noise."""

_ACCESS_ERRORS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}

_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE consent (terms TEXT NOT NULL, sha256 TEXT NOT NULL) STRICT;
CREATE TABLE balance (spent REAL NOT NULL, charges INTEGER NOT NULL) STRICT;
CREATE TABLE uploads (
    id INTEGER PRIMARY KEY,
    context BLOB NOT NULL UNIQUE,
    federation TEXT NOT NULL,
    run BLOB NOT NULL,
    round INTEGER NOT NULL,
    seed BLOB NOT NULL,
    mu REAL NOT NULL CHECK (mu > 0),
    opened_at REAL
) STRICT;
CREATE UNIQUE INDEX one_charge_a_round ON uploads (run, round) WHERE opened_at IS NOT NULL;
INSERT INTO balance VALUES (0.0, 0);
"""


class RepeatError(Exception):
    """A context was built before, or its round has been paid for already."""


@dataclass(frozen=True)
class Charge:
    federation: str
    run: bytes
    round: int
    mu: float
    opened_at: float


@dataclass(frozen=True)
class Statement:
    consent: Consent
    spent: float
    """In mu^2."""
    charges: tuple[Charge, ...]


class Ledger:
    def __init__(self, connection: sqlite3.Connection, source: Path) -> None:
        self._connection = connection
        self._source = source
        self._resources = ExitStack()
        statement = _audited(connection, source)
        self.consent, self.spent = statement.consent, statement.spent
        self._charges = len(statement.charges)
        self.last_charge = statement.charges[-1].mu if statement.charges else 0.0
        self.budget = self.consent.budget
        """In mu. `limit_to` may lower it."""

    @classmethod
    def open(cls, path: Path) -> Self:
        """Take the ledger for this process alone. This never creates one."""
        with ExitStack() as resources:
            _require(path)
            resources.enter_context(locked(_lock_file(path), path))
            connection = resources.enter_context(closing(_connect(path)))
            ledger = cls(connection, path)
            with ledger._transaction():
                connection.execute(f"PRAGMA user_version = {FORMAT}")  # fails if read-only
            ledger._resources = resources.pop_all()
        return ledger

    def close(self) -> None:
        self._resources.close()

    def limit_to(self, asked: Consent) -> None:
        """Check a federation file's terms against the consent, and keep to the lower budget."""
        self._check_owner(asked)
        if concessions := self.consent.concessions(asked):
            raise BudgetError(
                f"{self._source}: the federation file {' and '.join(concessions)}. "
                "If this silo's operator agrees, run `steelyard ledger consent`."
            )
        self.budget = min(self.consent.budget, asked.budget)

    def agree_to(self, asked: Consent) -> None:
        """Replace the consent. Every charge stays."""
        self._check_owner(asked)
        with self._transaction():
            _store_consent(self._connection, asked)
        self.consent, self.budget = asked, asked.budget

    def can_pay(self, mu: float) -> bool:
        return _plus(self.spent, mu) <= self.budget**2 and self._charges < MAX_CHARGES

    def record(
        self, context: bytes, federation: str, run: bytes, round: int, seed: bytes, mu: float
    ) -> None:
        """Note an upload before any of it is sent. That costs nothing."""
        if not self.can_pay(mu):
            raise BudgetError(f"{self._source}: what is left of the budget cannot pay this round.")
        with self._transaction() as sql:
            paid = "SELECT 1 FROM uploads WHERE run = ? AND round = ? AND opened_at IS NOT NULL"
            if sql.execute(paid, (run, round)).fetchone():
                raise RepeatError
            newest = sql.execute(
                "INSERT INTO uploads VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL)",
                (context, federation, run, round, seed, mu),
            ).lastrowid
            sql.execute(
                "DELETE FROM uploads WHERE id = ? - ? AND opened_at IS NULL",
                (newest, OPENABLE_UPLOADS),
            )

    def debit(self, context: bytes) -> bytes | None:
        """Charge the recorded price, once, and return the seed. None if there is no record."""
        with self._transaction() as sql:
            find = "SELECT id, seed, mu, opened_at FROM uploads WHERE context = ?"
            found = sql.execute(find, (context,)).fetchone()
            if found is None:
                return None
            row, seed, mu, opened_at = found
            spent, count = sql.execute("SELECT spent, charges FROM balance").fetchone()
            if opened_at is not None:
                return bytes(seed)
            spent = _plus(spent, mu)
            if not spent <= self.budget**2 or count >= MAX_CHARGES:
                raise BudgetError(f"{self._source}: the budget cannot pay for this round.")
            sql.execute("UPDATE uploads SET opened_at = ? WHERE id = ?", (time.time(), row))
            sql.execute("UPDATE balance SET spent = ?, charges = ?", (spent, count + 1))
        self.spent, self.last_charge, self._charges = spent, mu, count + 1
        return bytes(seed)

    def _check_owner(self, asked: Consent) -> None:
        if asked.identity != self.consent.identity:
            raise StorageError(f"{self._source}: this ledger belongs to another identity key.")
        if asked.unit != self.consent.unit:
            raise BudgetError(
                f"{self._source}: this ledger counts `unit: {self.consent.unit}`, and its charges "
                f"mean nothing under `unit: {asked.unit}`. Change `privacy.unit` back."
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
        except sqlite3.IntegrityError as error:
            raise RepeatError from error
        except sqlite3.Error as error:
            raise _unusable(self._source, error) from error


def blank_ledger(consent: Consent) -> sqlite3.Connection:
    """A ledger in memory, with nothing spent."""
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    connection.executescript(_SCHEMA)
    _store_consent(connection, consent)
    return connection


def create_ledger(path: Path, consent: Consent) -> None:
    if path.exists():
        raise StorageError(f"{path}: a ledger is there already, and ledgers are never overwritten.")
    with closing(blank_ledger(consent)) as connection:
        write_file(path, connection.serialize(), PRIVATE)


def read_statement(path: Path) -> Statement:
    """Works while the silo runs, and changes no charge."""
    _require(path)
    with closing(_connect(path)) as connection:
        return _audited(connection, path)


def _plus(spent: float, mu: float) -> float:
    """Add a charge, rounding up."""
    return math.nextafter(spent + math.nextafter(mu * mu, math.inf), math.inf)


def _store_consent(connection: sqlite3.Connection, consent: Consent) -> None:
    terms = json.dumps(asdict(consent))
    connection.execute("DELETE FROM consent")
    connection.execute("INSERT INTO consent VALUES (?, ?)", (terms, _seal(terms)))


def _seal(terms: str) -> str:
    return hashlib.sha256(terms.encode()).hexdigest()


def _require(path: Path) -> None:
    if not path.is_file():
        raise StorageError(
            f"{path}: the ledger is missing. Restore it. Only a silo that has never trained may "
            "start a new one, with `steelyard ledger create`."
        )


def _lock_file(path: Path) -> Path:
    """Not the ledger itself: on BSD and macOS, a lock on that would shut SQLite out too."""
    lock = Path(f"{path.resolve()}-lock")
    try:
        lock.touch(PRIVATE)
    except OSError as error:
        raise _out_of_reach(path, error.strerror) from error
    return lock


def _unusable(path: Path, error: Exception) -> StorageError:
    """Only a ledger whose content is wrong is called damaged, as the cure is to replace it."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return _out_of_reach(path, error) if code in _ACCESS_ERRORS else _damaged(path, error)


def _out_of_reach(path: Path, cause: object) -> StorageError:
    return StorageError(
        f"{path}: the ledger cannot be read or written ({cause}). Check that its disk has room, "
        "that this user may write to it and its folder, and that no other program has it open."
    )


def _damaged(path: Path, cause: object) -> StorageError:
    return StorageError(
        f"{path}: the ledger is damaged ({cause}). Restore a copy that holds every charge."
    )


def _connect(path: Path) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=rw",
            uri=True,
            isolation_level=None,
            check_same_thread=False,
        )
        # A rollback journal, unlike a write-ahead log, leaves every charge in the one file that
        # people back up.
        connection.executescript(
            "PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        )
    except (sqlite3.Error, ValueError) as error:  # SQLite's message may quote damaged bytes
        raise _unusable(path, error) from error
    return connection


def _audited(connection: sqlite3.Connection, source: Path) -> Statement:
    """Read everything, and check that the charges add up to the balance."""
    try:
        with connection:
            connection.execute("BEGIN")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise StorageError(f"{source}: a newer Steelyard wrote this ledger. Upgrade.")
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            ((terms, seal),) = connection.execute("SELECT terms, sha256 FROM consent")
            ((spent, count),) = connection.execute("SELECT spent, charges FROM balance")
            rows = connection.execute(
                "SELECT federation, run, round, mu, opened_at FROM uploads "
                "WHERE opened_at IS NOT NULL ORDER BY id"
            )
            charges = tuple(Charge(*row) for row in rows)
    except (sqlite3.Error, ValueError) as error:
        raise _unusable(source, error) from error
    if verdict != "ok" or version != FORMAT or seal != _seal(terms):
        raise _damaged(source, "it fails its integrity check")
    total = math.fsum(charge.mu * charge.mu for charge in charges)
    if count != len(charges) or not total <= spent <= total * (1 + 1e-9):
        raise _damaged(source, "its charges do not add up to its balance")
    fields = json.loads(terms)
    return Statement(Consent(**fields | {"peers": tuple(fields["peers"])}), spent, charges)
