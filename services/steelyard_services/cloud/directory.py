"""What the cloud has last heard about each region and silo."""

import logging
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float64
from steelyard.core.keys import KEY_BYTES, SIGNATURE_BYTES, UntrustedKeyError, verify_key
from steelyard.core.pool import Pool
from steelyard.core.query import RUN_BYTES
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.silo import REASONS
from steelyard.planning.pacing import used
from steelyard.wire.orders import SUBJECT_BYTES
from steelyard.wire.receipt_book import ReceiptBook
from steelyard.wire.streaming import Outbox, ProtocolError, Slot
from steelyard.wire.v1.round_pb2 import Hello, Member, Status

_MAX_SPENT = 1e4  # beyond any budget
_PATIENCE = 6  # times `grace`
_BENCH_ROUNDS = 10

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class Presence:
    """Each answer is kept with its subject, so that one about an earlier step never counts."""

    name: str
    region: str
    lost_at: float | None
    """None while its link is up. Until it is first seen, the time at which it counts as lost."""
    key: bytes = b""
    signature: bytes = b""
    ready_for: bytes = b""
    uploaded_for: bytes = b""
    opened_for: bytes = b""
    unfinished_run: bytes = b""
    """Another run that it has paid for, and has not seen end."""
    refused: bytes = b""
    reason: int = 0
    failed_opens: int = 0
    """In a row."""
    benched_until: int = 0

    @property
    def online(self) -> bool:
        return self.lost_at is None

    def is_gone(self, now: float, patience: float) -> bool:
        return self.lost_at is not None and now >= self.lost_at + patience

    @property
    def refusal(self) -> str:
        return REASONS.get(self.reason, "it refuses")

    def fail_to_open(self, round: int) -> None:
        """Each failure costs its whole pool a charge, so a silo cannot go on failing."""
        self.benched_until = round + _BENCH_ROUNDS * self.failed_opens
        self.failed_opens += 1


class Directory:
    def __init__(
        self,
        topology: Topology,
        now: float,
        *,
        rounds_done: int,
        afresh: bool,
        receipts: ReceiptBook,
    ) -> None:
        self.topology, self._afresh, self._receipts = topology, afresh, receipts
        training = topology.federation.training
        self.patience = min(training.deadline, _PATIENCE * training.grace)
        """How long to wait for a silo that is starting, or whose pool has paid already."""
        # A new run waits for everyone: its rounds may be over before a slow silo has started.
        first_wait = self.patience if rounds_done else training.deadline
        lost_at = now + first_wait - training.grace
        self.silos = {n: Presence(n, region, lost_at) for n, region in topology.region_of.items()}
        self.by_pool = {pool: [self.silos[n] for n in pool.silos] for pool in topology.pools}
        self.spent: dict[Pool, Float64] = {p: np.zeros(len(p.silos)) for p in topology.pools}
        """In mu^2: the larger of what a silo's ledger shows and what it was ordered to pay."""
        self.study_spent = {pool: spent.copy() for pool, spent in self.spent.items()}
        """The part of that which went to this study."""
        self.query_of: dict[Pool, bytes] = {}
        """The digest of each pool's latest query."""
        self.links: dict[str, Outbox] = {}
        self.hellos: dict[str, Hello] = {}
        self.refusals: Counter[tuple[str, int]] = Counter()
        self.arrivals = 0
        """How often a silo has come online."""
        self.outside: Collection[str] = ()
        """The silos that have not approved the study, or have withdrawn."""

    def take_over(self, other: "Directory") -> None:
        """Its links stay up from one study to the next, so their members say no Hello again."""
        self.links, self.hellos = dict(other.links), dict(other.hellos)
        for name, silo in self.silos.items():
            known = other.silos[name]
            silo.key, silo.signature = known.key, known.signature
            silo.lost_at = None if known.online else silo.lost_at
        for ours, theirs in zip(self.spent.values(), other.spent.values(), strict=True):
            np.maximum(ours, theirs, out=ours)

    def used(self, pool: Pool) -> Float64:
        """What planning goes by."""
        return used(pool, self.spent[pool], self.study_spent[pool])

    def recall(self, study: bytes) -> None:
        """Count what earlier runs cost, also for a silo that will not show up in this one."""
        for pool in self.topology.pools:
            for totals, of in (self.spent, None), (self.study_spent, study):
                signed = [min(self._receipts.spent(name, of), _MAX_SPENT) for name in pool.silos]
                # Ledgers round each charge up, which alone should not change a finished report.
                np.copyto(totals[pool], signed, where=signed > totals[pool] * (1 + 1e-9))

    def charge(self, attempt: Attempt) -> None:
        for totals in self.spent, self.study_spent:
            totals[attempt.pool][attempt.roster] += np.square(attempt.charges)

    def delay_of(self, silo: Presence, if_online: str) -> str:
        if silo.online:
            return if_online
        return "link down" if silo.region in self.links else "its aggregator is missing"

    def expect_everyone(self, now: float) -> None:
        """Give each absent silo its grace again, and each benched one another chance."""
        for silo in self.silos.values():
            silo.benched_until = 0
            if silo.lost_at is not None:
                silo.lost_at = max(silo.lost_at, now)

    def attach(self, region: str, hello: Hello, outbox: Outbox, now: float) -> None:
        if replaced := self.links.get(region):
            replaced.close()
            self.detach(region, now)
        self.links[region], self.hellos[region] = outbox, hello
        outbox.put(
            Slot.RECEIPTS, self._receipts.frames(self.topology.federation.silo_names(region))
        )

    def detach(self, region: str, now: float) -> None:
        del self.links[region], self.hellos[region]
        for name in self.topology.federation.silo_names(region):
            silo = self.silos[name]
            silo.uploaded_for = silo.opened_for = b""  # the aggregator may have lost its sum
            if silo.online:
                silo.lost_at = now

    def update(self, region: str, status: Status, now: float) -> None:
        pool = self.topology.pool_of_region[region]
        digest, context = status.digest, status.context
        for member in status.members:
            silo = self.silos.get(member.name)
            if silo is None or silo.region != region:
                raise ProtocolError("it reported a silo that is not in its region")
            if max(len(digest), len(context), len(member.refusal.subject)) > SUBJECT_BYTES:
                raise ProtocolError("it reported a subject that is too long")
            if member.HasField("hello"):
                self._learn_key(silo, member.hello)
            if member.online and silo.key:
                self.arrivals += not silo.online
                silo.lost_at = None
            elif silo.online:
                silo.lost_at = now
            silo.ready_for = digest if member.ready else b""
            silo.unfinished_run = b"" if self._afresh else member.unfinished_run[:RUN_BYTES]
            silo.uploaded_for = context if member.uploaded else b""
            silo.opened_for = context if member.opened else b""
            self._learn_refusal(silo, member, pool)
            self._learn_spending(member, pool, digest == self.query_of.get(pool))
            if member.HasField("receipt"):
                self._receipts.keep(silo.name, member.receipt)

    def _learn_spending(self, member: Member, pool: Pool, is_of_this_study: bool) -> None:
        position, claims = pool.position(member.name), [(self.spent, member.spent)]
        if is_of_this_study:
            claims.append((self.study_spent, min(member.study_spent, member.spent)))
        for totals, claim in claims:
            if math.isfinite(claim):
                totals[pool][position] = max(totals[pool][position], min(claim, _MAX_SPENT))

    def _learn_key(self, silo: Presence, hello: Hello) -> None:
        try:
            if (len(hello.key), len(hello.signature)) != (KEY_BYTES, SIGNATURE_BYTES):
                raise UntrustedKeyError(silo.name)
            # Checked here too, or one false key would have all its neighbours refuse.
            verify_key(self.topology.federation.keyring, silo.name, hello.key, hello.signature)
            silo.key, silo.signature = hello.key, hello.signature
        except UntrustedKeyError:
            log.warning("%s is left out: its identity key did not sign its key", silo.name)
            silo.key = silo.signature = b""

    def _learn_refusal(self, silo: Presence, member: Member, pool: Pool) -> None:
        subject, reason = member.refusal.subject, member.refusal.reason
        if subject and subject != silo.refused and silo.name not in self.outside:
            self.refusals[pool.name, reason if reason in REASONS else 0] += 1
        silo.refused, silo.reason = subject, reason
