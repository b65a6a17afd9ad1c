"""A silo's lifelong record of what it has approved and spent.

A self mask's seed is stored here before its upload is sent, and comes out only through `debit`,
after the charge is on disk. Every method that writes raises StorageError if it cannot, and has
then changed nothing.
"""

import math
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from steelyard.core import ledger_file
from steelyard.core.consent import Approval, Consent, Reliance
from steelyard.core.errors import BudgetError, InputError, StorageError
from steelyard.core.files import PRIVATE, locked
from steelyard.core.receipts import Account, Receipt

MAX_CHARGES = 1_000_000
OPENABLE_UPLOADS = 64
"""An unopened upload is forgotten after this many more. Without its seed it stays noise."""

_ACCOUNT = "start = ? AND study = ? AND reliance = ?"


class RepeatError(Exception):
    """A context was built before, or its round has been paid for already."""


class Entry(NamedTuple):
    """What an upload answers."""

    federation: str
    study: bytes
    run: bytes
    round: int


class Payment(NamedTuple):
    seed: bytes
    account: Account | None
    """None for an upload that format 1 recorded."""
    total: float
    """Of the account, in mu^2."""


class Ledger:
    """No sequence of calls makes it pay more than its budget, or more for a study than its cap."""

    consent: Consent
    spent: float
    """In mu^2."""
    missing: float
    """The mu^2 that receipts have shown, and that `spent` lacks."""
    _charges: int
    _last_round: dict[bytes, int]
    """The highest that was paid for, by run. A later one needs no look at the disk."""

    def __init__(self, connection: sqlite3.Connection, source: Path) -> None:
        self._connection, self._source, self._resources = connection, source, ExitStack()
        self._start = secrets.token_bytes(16)
        self._stored_reliance: Reliance | None = None
        self._read()
        self.budget, self._reliance = self.consent.budget, self.consent.reliance
        """In mu. `limit_to` may lower it."""

    @classmethod
    def open(cls, path: Path) -> Self:
        """Take the ledger for this process alone. This never creates one."""
        with ExitStack() as resources:
            connection = resources.enter_context(closing(ledger_file.connect(path)))
            try:
                ledger_file.lock_path(path).touch(PRIVATE)
            except OSError as error:
                raise ledger_file.unusable(path, error) from error
            resources.enter_context(locked(ledger_file.lock_path(path), path))
            ledger = cls(connection, path)
            with ledger._transaction() as sql:
                sql.execute(f"PRAGMA user_version = {ledger_file.FORMAT}")  # fails if read-only
            ledger._resources = resources.pop_all()
        return ledger

    def close(self) -> None:
        self._resources.close()

    def limit_to(self, asked: Consent) -> None:
        """Keep to a file's terms from now on. It raises if they go beyond the consent."""
        self.check_pinned(asked)
        if concessions := self.consent.concessions(asked):
            raise BudgetError(
                f"{self._source}: the federation file {' and '.join(concessions)}. "
                "If this silo's operator agrees, run `steelyard ledger consent`."
            )
        self.budget, self._reliance = min(self.consent.budget, asked.budget), asked.reliance

    def check_pinned(self, asked: Consent) -> None:
        """Raises if `asked` is for another key, or would give the charges another meaning."""
        if asked.identity != self.consent.identity:
            raise StorageError(f"{self._source}: this ledger belongs to another identity key.")
        for key, own in self.consent.pinned.items():
            if asked.pinned[key] != own:
                raise BudgetError(
                    f"{self._source}: this ledger counts `{key}: {own}`, and its charges mean "
                    f"nothing under `{key}: {asked.pinned[key]}`. Change `privacy.{key}` back."
                )

    def agree_to(self, asked: Consent) -> None:
        """Replace the consent. Every charge stays, with the peers that it was made under."""
        self.check_pinned(asked)
        with self._transaction() as sql:
            ledger_file.store_consent(sql, asked)
        self.consent, self.budget, self._reliance = asked, asked.budget, asked.reliance

    def approve(self, approval: Approval) -> None:
        """Let a study run. It raises if its name is that of another.

        Approving a study again keeps its cap and its cost, and forgives its unpaid queries.
        """
        if approval.name and any(
            known.name == approval.name and known.study != approval.study
            for known in self.approvals.values()
        ):
            raise InputError(
                f"{self._source}: the name `{approval.name}` is that of another study here, "
                "for good. Give the changed study a new `name`."
            )
        with self._transaction() as sql:
            ledger_file.store_approval(sql, approval)
        self.approvals.setdefault(approval.study, approval)
        self.unpaid[approval.study] = 0

    def revoke(self, study: bytes) -> None:
        """Pay nothing more for an approved study, for good. Its name and its charges stay."""
        self.approvals[study] = replace(self.approvals[study], cap=0.0)  # even if the disk is full
        with self._transaction() as sql:
            sql.execute("UPDATE approvals SET cap = 0.0 WHERE study = ?", (study,))

    def count_unpaid(self, study: bytes) -> None:
        """If the disk is full, the count holds until the process ends."""
        self.unpaid[study] += 1
        with suppress(StorageError), self._transaction() as sql:
            sql.execute(
                "UPDATE approvals SET unpaid = ? WHERE study = ?", (self.unpaid[study], study)
            )

    def can_pay(self, study: bytes | None, mu: float) -> bool:
        """False for a study that is not approved, and for a price that is not a number.

        Only an upload that format 1 recorded has no study.
        """
        if study is not None:
            if (approval := self.approvals.get(study)) is None:
                return False
            if approval.cap is not None and not _plus(self.spent_on[study], mu) <= approval.cap**2:
                return False
        return _plus(self.spent, mu) <= self.budget**2 and self._charges < MAX_CHARGES

    def has_paid(self, run: bytes, round: int) -> bool:
        if round > self._last_round.get(run, 0):
            return False
        paid = "SELECT 1 FROM uploads WHERE run = ? AND round = ? AND opened_at IS NOT NULL"
        with self._transaction("DEFERRED") as sql:
            return sql.execute(paid, (run, round)).fetchone() is not None

    def record(self, context: bytes, entry: Entry, seed: bytes, mu: float) -> None:
        """Note an upload before any of it is sent. That costs nothing.

        It raises BudgetError if the upload could not be paid for, and RepeatError if its context
        is known or its round is paid.
        """
        self._require_funds(entry.study, mu)
        if self.has_paid(entry.run, entry.round):
            raise RepeatError
        reliance = self._reliance
        with self._transaction() as sql:
            if reliance is not self._stored_reliance:
                sql.execute(
                    "INSERT OR IGNORE INTO reliances VALUES (?, ?, ?)",
                    (reliance.digest, reliance.colluders, " ".join(reliance.peers)),
                )
            newest = sql.execute(
                "INSERT INTO uploads (context, federation, study, run, round, seed, mu, reliance) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (context, *entry, seed, mu, reliance.digest),
            ).lastrowid
            sql.execute(
                "DELETE FROM uploads WHERE id = ? - ? AND opened_at IS NULL",
                (newest, OPENABLE_UPLOADS),
            )
        self._stored_reliance = reliance

    def debit(self, context: bytes) -> Payment | None:
        """Charge the recorded price, and return the seed once that is on disk.

        A repeat returns the seed for nothing, and a context with no record returns None. It raises
        BudgetError if the price cannot be paid, and RepeatError if its round has been.
        """
        with self._transaction() as sql:
            found = sql.execute(
                "SELECT id, seed, mu, run, round, opened_at, start, study, reliance FROM uploads "
                "WHERE context = ?",
                (context,),
            ).fetchone()
            if found is None:
                return None
            row, seed, mu, run, round, opened_at, start, study, reliance = found
            account = Account(start or self._start, study, reliance) if study else None
            if opened_at is not None:
                return Payment(seed, account, _total(sql, account))
            self._require_funds(study, mu)
            if sql.execute("SELECT charges FROM balance").fetchone() != (self._charges,):
                raise StorageError(f"{self._source}: the ledger changed while it was in use.")
            sql.execute(
                "UPDATE uploads SET opened_at = ?, start = ? WHERE id = ?",
                (time.time(), self._start, row),
            )
            total = _book(sql, account, mu)
        self.spent, self.last_charge, self._charges = _plus(self.spent, mu), mu, self._charges + 1
        self.spent_on[study] = _plus(self.spent_on[study], mu)
        self._last_round[run] = max(round, self._last_round.get(run, 0))
        return Payment(seed, account, total)

    def compare(self, receipt: Receipt) -> None:
        """If this ledger's key signed for more than it holds, it pays nothing until `recover`.

        That outlasts a restart. A receipt that is forged, old or another silo's changes nothing.
        """
        with self._transaction("DEFERRED") as sql:
            held = sql.execute(f"SELECT signed FROM accounts WHERE {_ACCOUNT}", receipt.account)
            (signed,) = held.fetchone() or (0.0,)
        if receipt.spent > signed and receipt.is_from(self.consent.identity):
            self.missing += receipt.spent - signed  # first, as the disk may be full
            with self._transaction() as sql:
                sql.execute(
                    "INSERT INTO accounts (start, study, reliance, spent, signed) "
                    "VALUES (?, ?, ?, 0.0, ?) ON CONFLICT DO UPDATE SET signed = excluded.signed",
                    (*receipt.account, receipt.spent),
                )

    def require_whole(self) -> None:
        if self.missing:
            raise StorageError(
                f"{self._source}: this ledger lacks charges that its own key signed for, so it is "
                "an old backup, or a second copy of this silo has run. Stop any other copy, and "
                "then add them with `steelyard ledger recover`."
            )

    def recover(self) -> None:
        """Add the charges that receipts showed to be missing, even where they pass the budget."""
        with self._transaction() as sql:
            lacking = (
                "SELECT start, study, reliance, signed - spent FROM accounts WHERE signed > spent"
            )
            for *account, amount in sql.execute(lacking).fetchall():
                mu, unique = math.nextafter(math.sqrt(amount), math.inf), secrets.token_bytes(16)
                sql.execute(
                    "INSERT INTO uploads (context, run, federation, round, seed, mu, opened_at, "
                    "start, study, reliance) VALUES (?, ?, '', 0, x'', ?, ?, ?, ?, ?)",
                    (unique, unique, mu, time.time(), *account),
                )
                _book(sql, Account(*account), mu)
        self._read()

    def _read(self) -> None:
        statement = ledger_file.audited(self._connection, self._source)
        self.consent = statement.consent
        self.spent = statement.spent
        self.missing = statement.missing
        self.approvals = {approval.study: approval for approval in statement.approvals}
        self._charges = len(statement.charges)
        self.last_charge = statement.charges[-1].mu if statement.charges else 0.0
        self.spent_on: dict[bytes | None, float] = defaultdict(float)
        """By study, in mu^2."""
        self._last_round = {}
        for charge in statement.charges:
            self._last_round[charge.run] = max(charge.round, self._last_round.get(charge.run, 0))
            self.spent_on[charge.study] = _plus(self.spent_on[charge.study], charge.mu)
        with self._transaction("DEFERRED") as sql:
            self.unpaid: dict[bytes, int] = dict(sql.execute("SELECT study, unpaid FROM approvals"))
            """By study: the queries that were computed, and that no payment has made up for."""

    def _require_funds(self, study: bytes | None, mu: float) -> None:
        self.require_whole()
        if not self.can_pay(study, mu):
            raise BudgetError(
                f"{self._source}: what is left of the budget, or of the study's cap, cannot pay "
                "for this round."
            )

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        try:
            with self._connection:
                self._connection.execute(f"BEGIN {mode}")
                yield self._connection
        except sqlite3.IntegrityError as error:
            raise RepeatError from error
        except sqlite3.Error as error:
            raise ledger_file.unusable(self._source, error) from error


def _book(sql: sqlite3.Connection, account: Account | None, mu: float) -> float:
    """Add a charge to the balance, and to its account. Returns that one's total."""
    (spent,) = sql.execute("SELECT spent FROM balance").fetchone()
    sql.execute("UPDATE balance SET spent = ?, charges = charges + 1", (_plus(spent, mu),))
    total = _plus(_total(sql, account), mu)
    if account:
        sql.execute(
            "REPLACE INTO accounts (start, study, reliance, spent, signed) VALUES (?, ?, ?, ?, ?)",
            (*account, total, total),
        )
    return total


def _total(sql: sqlite3.Connection, account: Account | None) -> float:
    held = (
        account and sql.execute(f"SELECT spent FROM accounts WHERE {_ACCOUNT}", account).fetchone()
    )
    return float(held[0]) if held else 0.0


def _plus(spent: float, mu: float) -> float:
    """Add a charge, rounding up."""
    return math.nextafter(spent + math.nextafter(mu * mu, math.inf), math.inf)
