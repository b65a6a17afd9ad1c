"""A silo's signed word on what it has paid, by which it can tell that its ledger is not whole.

Servers keep the latest receipt of each account, and show them to the silo when it links. They
cannot forge one. They can withhold one, so the guarantee still assumes a single ledger.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from steelyard.core.digest import digest
from steelyard.core.keys import Identity, is_signed


class Account(NamedTuple):
    """Charges that one running total covers. Two copies of a silo never share an account."""

    start: bytes
    """Drawn at random each time that the ledger is opened."""
    study: bytes
    reliance: bytes
    """The digest of the peers and colluders that it was paid under."""


@dataclass(frozen=True)
class Receipt:
    account: Account
    spent: float
    """The account's total so far, in mu^2. It follows from earlier orders, and not from data."""
    signature: bytes

    @classmethod
    def signed(cls, identity: Identity, account: Account, spent: float) -> Self:
        return cls(account, spent, identity.key.sign(_statement(account, spent)))

    def is_from(self, identity: str) -> bool:
        """Whether the holder of this public key signed it. Any malformed field gives False."""
        return is_signed(identity, _statement(self.account, self.spent), self.signature)


def _statement(account: Account, spent: float) -> bytes:
    return digest("receipt", *account, float(spent))
