"""The ledger on disk: its tables, their migration, and the check that it is whole."""

import hashlib
import json
import math
import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from steelyard.core.consent import Approval, Consent, Reliance
from steelyard.core.errors import StorageError
from steelyard.core.files import PRIVATE, write_file
from steelyard.core.keys import has_had_ledger, note_ledger

_ACCESS_ERRORS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}

# Each step leads to the next format, and a new ledger takes them all.
_STEPS = (
    """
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
    """,
    # An account's `signed` is above its `spent` while a receipt shows charges that are not here.
    """
    ALTER TABLE uploads ADD COLUMN study BLOB;
    ALTER TABLE uploads ADD COLUMN reliance BLOB;
    ALTER TABLE uploads ADD COLUMN start BLOB;
    CREATE TABLE approvals (
        study BLOB PRIMARY KEY, name TEXT UNIQUE, cap REAL, unpaid INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE reliances (
        digest BLOB PRIMARY KEY, colluders INTEGER NOT NULL, peers TEXT NOT NULL
    ) STRICT;
    CREATE TABLE accounts (
        study BLOB, start BLOB, reliance BLOB, spent REAL NOT NULL, signed REAL NOT NULL,
        PRIMARY KEY (study, start, reliance)
    ) STRICT, WITHOUT ROWID;
    """,
)
FORMAT = len(_STEPS)


@dataclass(frozen=True)
class Charge:
    federation: str
    run: bytes
    round: int
    """Zero for a charge that was added from a receipt."""
    mu: float
    opened_at: float
    study: bytes | None
    reliance: Reliance | None
    """None where that is not known. Format 1 kept neither this nor the study."""


@dataclass(frozen=True)
class Statement:
    consent: Consent
    spent: float
    """In mu^2."""
    charges: tuple[Charge, ...]
    approvals: tuple[Approval, ...]
    missing: float
    """The mu^2 that this key has signed for, and that `spent` lacks."""

    @property
    def reliance(self) -> Reliance:
        """What the lifetime figure rests on, but for charges whose own reliance is not known.

        Earlier noise came from earlier peers. So the figure holds against all who were never in the
        pool, and as many of those who ever were as the lowest `colluders` that was paid under.
        """
        known = {charge.reliance for charge in self.charges if charge.reliance}
        known = known or {self.consent.reliance}
        peers = {peer for reliance in known for peer in reliance.peers}
        return Reliance(min(reliance.colluders for reliance in known), tuple(sorted(peers)))


def blank_ledger(consent: Consent, *approvals: Approval) -> sqlite3.Connection:
    """A ledger in memory, with nothing spent."""
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _take_steps(connection, 0)
    store_consent(connection, consent)
    for approval in approvals:
        store_approval(connection, approval)
    return connection


def create_ledger(path: Path, key_file: Path, consent: Consent, *approvals: Approval) -> None:
    """Write a key's first ledger. It raises if a ledger is there, or if the key has had one."""
    refuse_second_ledger(path, key_file)
    with closing(blank_ledger(consent, *approvals)) as connection:
        write_file(path, connection.serialize(), PRIVATE)
    note_ledger(key_file)


def refuse_second_ledger(path: Path, key_file: Path) -> None:
    if path.exists():
        raise StorageError(f"{path}: a ledger is there already, and ledgers are never overwritten.")
    if has_had_ledger(key_file) or lock_path(path).exists():
        raise StorageError(
            f"{key_file}: this key has had a ledger, and a blank one would give it a new budget. "
            f"Restore {path} from a backup. The servers' receipts show what an old copy lacks."
        )


def read_statement(path: Path) -> Statement:
    """Works while the silo runs, and changes nothing. An old format is migrated in memory."""
    with closing(connect(path)) as stored, closing(sqlite3.connect(":memory:")) as copy:
        try:
            stored.backup(copy)
        except (sqlite3.Error, ValueError) as error:
            raise unusable(path, error) from error
        return audited(copy, path)


def store_consent(connection: sqlite3.Connection, consent: Consent) -> None:
    terms = json.dumps(asdict(consent))
    connection.execute("DELETE FROM consent")
    connection.execute("INSERT INTO consent VALUES (?, ?)", (terms, _checksum(terms)))


def store_approval(connection: sqlite3.Connection, approval: Approval) -> None:
    connection.execute(
        "INSERT INTO approvals VALUES (?, ?, ?, 0) ON CONFLICT (study) DO UPDATE SET unpaid = 0",
        (approval.study, approval.name, approval.cap),
    )


def lock_path(path: Path) -> Path:
    """Not the ledger itself: on BSD and macOS, a lock on that would shut SQLite out too."""
    return Path(f"{path.resolve()}-lock")


def connect(path: Path) -> sqlite3.Connection:
    """This never creates a ledger: one that is missing is an error."""
    if not path.is_file():
        raise StorageError(
            f"{path}: the ledger is missing. Restore it. Only a silo that has never had one may "
            "start one, with `steelyard ledger create`."
        )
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
        raise unusable(path, error) from error
    return connection


def audited(connection: sqlite3.Connection, source: Path) -> Statement:
    """Migrate an older format in one transaction, read everything, and check that it adds up.

    It raises StorageError for a ledger that is damaged, or of a later format.
    """
    sql = connection.execute
    try:
        (version,) = sql("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise StorageError(f"{source}: a newer Steelyard wrote this ledger. Upgrade.")
        if version < 1 or sql("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise _damaged(source, "it fails its integrity check")
        _take_steps(connection, version)
        ((terms, checksum),) = sql("SELECT terms, sha256 FROM consent")
        ((spent, count),) = sql("SELECT spent, charges FROM balance")
        ((accounted, missing),) = sql("SELECT total(spent), total(signed - spent) FROM accounts")
        approvals = tuple(Approval(*row) for row in sql("SELECT study, name, cap FROM approvals"))
        peers = sql("SELECT colluders, peers FROM reliances")
        known = {r.digest: r for r in (Reliance(c, tuple(keys.split())) for c, keys in peers)}
        rows = sql(
            "SELECT federation, run, round, mu, opened_at, study, reliance FROM uploads "
            "WHERE opened_at IS NOT NULL ORDER BY id"
        )
        charges = tuple(Charge(*row[:-1], reliance=known.get(row[-1])) for row in rows)  # type: ignore[misc]
    except (sqlite3.Error, ValueError) as error:
        raise unusable(source, error) from error
    if checksum != _checksum(terms):
        raise _damaged(source, "it fails its integrity check")
    of_studies = [charge for charge in charges if charge.study is not None]
    for total, parts in (spent, charges), (accounted, of_studies):
        exact = math.fsum(charge.mu * charge.mu for charge in parts)
        if count != len(charges) or not exact * (1 - 1e-12) <= total <= exact * (1 + 1e-9):
            raise _damaged(source, "its charges do not add up to its balance")
    fields = json.loads(terms)
    consent = Consent(**fields | {"peers": tuple(fields["peers"])})
    return Statement(consent, spent, charges, approvals, missing)


def unusable(path: Path, error: Exception) -> StorageError:
    """Only a ledger whose content is wrong is called damaged, as the cure is to replace it."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code not in _ACCESS_ERRORS and not isinstance(error, OSError):
        return _damaged(path, error)
    return StorageError(
        f"{path}: the ledger cannot be read or written ({error}). Check that its disk has room, "
        "that this user may write to it and its folder, and that no other program has it open."
    )


def _take_steps(connection: sqlite3.Connection, version: int) -> None:
    if steps := "".join(_STEPS[version:]):
        connection.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;")


def _checksum(terms: str) -> str:
    return hashlib.sha256(terms.encode()).hexdigest()


def _damaged(path: Path, cause: object) -> StorageError:
    return StorageError(
        f"{path}: the ledger is damaged ({cause}). Restore a copy that holds every charge."
    )
