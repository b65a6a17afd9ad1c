"""The receipts that a server keeps, to show each silo what its own key has signed for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from steelyard.wire.v1.round_pb2 import Order, Receipt, Receipts

MOST_RECEIPTS = 2000
"""Of one silo. Past that the oldest go, so that one message holds them all."""
_MOST_BYTES = 192


class ReceiptBook:
    """Signatures are left to the silo: a server that stores a false receipt has only lost one."""

    def __init__(self) -> None:
        self._books: dict[str, dict[bytes, Receipt]] = defaultdict(dict)

    def keep(self, silo: str, receipt: Receipt) -> bool:
        """Whether it is later than the one that was held for its account."""
        book, account = self._books[silo], account_key(receipt)
        held = book[account].spent if account in book else 0
        if not (receipt.spent > held and receipt.ByteSize() <= _MOST_BYTES):
            return False
        # A copy, as a part of a message keeps the whole of it in memory.
        book[account] = Receipt.FromString(receipt.SerializeToString())
        if len(book) > MOST_RECEIPTS:
            del book[next(iter(book))]
        return True

    def spent(self, silo: str, study: bytes | None = None) -> float:
        """The mu^2 that a silo's receipts add up to, for one study or for all."""
        receipts = self._books.get(silo, {}).values()
        return sum(receipt.spent for receipt in receipts if study in (None, receipt.study))

    def frames(self, silos: Iterable[str]) -> Iterator[bytes]:
        for silo in silos:
            if book := self._books.get(silo):
                receipts = Receipts(silo=silo, receipts=book.values())
                yield Order(receipts=receipts).SerializeToString()


def account_key(receipt: Receipt) -> bytes:
    return receipt.start + receipt.study + receipt.reliance
