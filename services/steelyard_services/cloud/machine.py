"""The cloud as a state machine. Messages only update what it knows; `tick` acts on that."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.query import RUN_BYTES, vector_hash
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.silo import REASONS
from steelyard.planning.quorum import is_enough
from steelyard.studies.coordinator import Coordinator
from steelyard.wire.orders import upload_message
from steelyard.wire.receipt_book import ReceiptBook
from steelyard.wire.streaming import CHUNK_BYTES, MAX_PARAMETERS, Outbox, ProtocolError, Slot
from steelyard.wire.v1.round_pb2 import Finish, Hello, Order, Report
from steelyard_services.cloud.absences import some
from steelyard_services.cloud.checkpoint import Checkpoint, Journal, Store
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.participation import Participation
from steelyard_services.cloud.pool_round import TOO_FEW, PoolRound, RoundSetting, Step
from steelyard_services.cloud.report import describe_round
from steelyard_services.cloud.roster import CAME_LATE, KEEPING_PACE, OUTSIDE, UNFINISHED

_FIRST_COMPLAINT_SECONDS = 20
_COMPLAINT_SECONDS = 60
_UNSAVED_SECONDS = 1  # a round that ends sooner is saved whole, at no extra cost
_SETTLING_SECONDS = 10
_SPARE_REPORTS = 1000
_REPORTS_PER_SECOND = 50  # an aggregator sends a status at most at each of its ticks
_FAREWELL_SECONDS = 10  # longer than an aggregator waits to dial again

log = logging.getLogger(__name__)


class Cloud:
    def __init__(
        self,
        coordinator: Coordinator,
        study: bytes,
        store: Store,
        clock: Callable[[], float],
        afresh: bool = False,
        receipts: ReceiptBook | None = None,
    ) -> None:
        """`study` is a digest. `afresh` takes silos even from a run that they have not finished."""
        if coordinator.length > MAX_PARAMETERS:
            raise InputError(f"task: a model may train at most {MAX_PARAMETERS:,} parameters.")
        self.coordinator, self.topology = coordinator, coordinator.topology
        self.study, self._store, self._clock = study, store, clock
        self.journal, checkpoint = store.load() or (Journal(secrets.token_bytes(RUN_BYTES)), None)
        self.history = checkpoint.history if checkpoint else store.blank_history
        self.participation = Participation(self.topology)
        if checkpoint:
            coordinator.rounds = checkpoint.planned_rounds
            coordinator.restore(checkpoint.state)
            self.participation.restore(checkpoint.state)
        self.directory = Directory(
            self.topology,
            clock(),
            rounds_done=coordinator.rounds_done,
            afresh=afresh,
            receipts=receipts or ReceiptBook(),
        )
        for pool in self.topology.pools:
            # The journal holds the very arrays that the directory changes.
            totals = self.journal.spent.setdefault(pool.name, np.zeros((2, len(pool.silos))))
            self.directory.spent[pool], self.directory.study_spent[pool] = totals
        self.directory.recall(study)
        self.pools: dict[str, PoolRound] = {}
        """The round under way; empty between rounds."""
        self.out_of_budget = False
        self.stays = False
        """Whether other studies follow, so that no member should leave at the end."""
        self.received_bytes: Counter[str] = Counter()
        self.spoiled_sums: Counter[str] = Counter()
        self.round_started = self._next_round = self._next_complaint = clock()
        self.on_news: Callable[[], None] = lambda: None
        """Called when `tick` may have something to do."""
        self._started = clock()
        self._stop_by: float | None = None
        self._standstill: tuple[float, int] | None = None
        """When all pools had stalled, and the count of arrivals then."""
        self._opened_at: dict[str, float] = {}
        self._saved_sums: set[str] = set()
        self._untold = set(self.topology.federation.regions)
        self._reports: Counter[str] = Counter()
        self._left_out: dict[str, str | None] = {}
        if not self.finished:
            store.save_journal(self.journal)

    @property
    def finished(self) -> bool:
        saved = len(self.history) == self.coordinator.rounds_done
        return (self.coordinator.finished and saved) or self.out_of_budget

    @property
    def owes_farewell(self) -> bool:
        """Whether a region may still dial in after a restart, to hear that the run is over."""
        return bool(self._untold) and self._clock() < self._started + _FAREWELL_SECONDS

    def wind_down(self) -> None:
        """Order nothing new, and take in what is being paid for. Tick until `is_settled`."""
        now = self._clock()
        self._stop_by = now + _SETTLING_SECONDS
        resuming = self.journal.opening and self.journal.round > self.coordinator.rounds_done
        if resuming and not (self.pools or self.finished):  # just after a start
            self._begin_round(now)
        self.tick()

    @property
    def is_paying(self) -> bool:
        return any(pool_round.step is Step.OPEN for pool_round in self.pools.values())

    @property
    def is_settled(self) -> bool:
        return self._stop_by is not None and (not self.is_paying or self._clock() >= self._stop_by)

    def attach(self, peer: str, hello: Hello, outbox: Outbox) -> None:
        self.directory.attach(peer, hello, outbox, self._clock())
        self._reports[peer] = 0
        if self.finished:
            self._bid_farewell(peer)
        elif pool_round := self._round_of(peer):
            pool_round.brief(peer)

    def detach(self, peer: str, outbox: Outbox) -> None:
        if self.directory.links.get(peer) is outbox:
            self.directory.detach(peer, self._clock())
            self.on_news()

    def receive(self, peer: str, report: Report) -> None:
        self._count_report(peer)
        match report.WhichOneof("kind"):
            case "status":
                self.directory.update(peer, report.status, self._clock())
            case "chunk":
                if pool_round := self._round_of(peer):
                    self.received_bytes[peer] += pool_round.receive(peer, report.chunk)
            case _:
                raise ProtocolError("it sent a report that is not an aggregator's")
        self.on_news()

    def tick(self) -> None:
        now, stopping = self._clock(), self._stop_by is not None
        if self.finished or (not self.pools and (stopping or now < self._next_round)):
            return
        if not self.pools:
            self._begin_round(now)
        self._break_standstill(now)
        rounds = self.pools.values()
        enough = cache(lambda: self._is_enough(now))
        for pool_round in rounds:
            if not stopping or pool_round.step is Step.OPEN:
                pool_round.advance(now, enough)
        done = sum(pool_round.step is Step.DONE for pool_round in rounds)
        stalled = sum(pool_round.stalled for pool_round in rounds)
        if done == len(rounds) or (
            done and done + stalled == len(rounds) and self._has_enough(now)
        ):
            self._end_round()
        elif all(pool_round.is_out_of_budget for pool_round in rounds):
            self.out_of_budget, self.pools = True, {}
        else:
            self._save_sums(now, 0 if stopping else _UNSAVED_SECONDS)
            self._complain(now)
        if done + stalled < len(rounds) or not self.pools:
            self._standstill = None
        elif self._standstill is None:
            self._standstill = now, self.directory.arrivals
        if self.finished:
            for region in self.directory.links:
                self._bid_farewell(region)

    @property
    def waiting_for(self) -> str:
        held_up = [r for r in self.pools.values() if r.step is not Step.DONE]
        return some([f"pool {r.pool.name} ({r.absences})" for r in held_up])

    @property
    def is_refused(self) -> bool:
        """Whether the round cannot go on, and silos' refusals are the only reason."""
        rounds = [r for r in self.pools.values() if r.step is not Step.DONE]
        causes = {cause for r in rounds for cause in r.absences.by_cause}
        causes -= {TOO_FEW, KEEPING_PACE, CAME_LATE, OUTSIDE}
        return bool(causes) and all(r.stalled for r in rounds) and causes <= set(REASONS.values())

    @property
    def starts_over(self) -> bool:
        """Whether this run has cost nothing yet, and cannot begin as silos are bound to another."""
        rounds = self.pools.values()
        bound = any(pool_round.absences.count(UNFINISHED) for pool_round in rounds)
        return bound and all(r.stalled for r in rounds) and not self.history

    def _is_enough(self, now: float) -> bool:
        pools = [pool_round.attendance(now) for pool_round in self.pools.values()]
        return is_enough(self.topology.federation, pools, self.coordinator.has_roster)

    def _has_enough(self, now: float) -> bool:
        """Whether the pools that are done are enough. If not, their sums wait for the others."""
        if any(pool_round.has_paid_before for pool_round in self.pools.values()):
            return True  # no wait brings this round back
        pools = [
            r.attendance(now) if r.step is Step.DONE else r.attendance(now)._replace(present=0)
            for r in self.pools.values()
        ]
        return is_enough(self.topology.federation, pools, self.coordinator.has_roster)

    def _count_report(self, region: str) -> None:
        """No stream is endless: a round needs one sum from a region, and its statuses."""
        self._reports[region] += 1
        chunks = 8 * self.coordinator.length // CHUNK_BYTES
        statuses = _REPORTS_PER_SECOND * (self._clock() - self.round_started)
        if self._reports[region] > _SPARE_REPORTS + chunks + statuses:
            raise ProtocolError("it sends more than it was asked for")

    def _break_standstill(self, now: float) -> None:
        """Start a round over when no pool can go on, so that no exclusion blocks it for ever.

        After an outage this also keeps the first pool that is back from running on alone.
        """
        if self._standstill is None:
            return
        since, arrivals = self._standstill
        if self.directory.arrivals > arrivals or now >= since + self.directory.patience:
            self.directory.expect_everyone(now)
            self._standstill = None
            for pool_round in self.pools.values():
                pool_round.try_afresh(now)

    def _save_sums(self, now: float, delay: float) -> None:
        """A pool that has paid may wait long for the others. No crash may lose its sum then."""
        for name, pool_round in self.pools.items():
            attempt, release = pool_round.attempt, pool_round.release
            if attempt is None or release is None or name in self._saved_sums:
                continue
            if now >= self._opened_at.setdefault(name, now) + delay:
                self._store.save_sum(attempt.context, release.total)
                self._saved_sums.add(name)

    def _complain(self, now: float) -> None:
        if now >= self._next_complaint:
            self._next_complaint = now + _COMPLAINT_SECONDS
            log.warning("round %d waits for %s", self.coordinator.rounds_done + 1, self.waiting_for)

    def _bid_farewell(self, region: str) -> None:
        finish = Finish(run=self.journal.run, stays=self.stays)
        self.directory.links[region].send(Slot.FINISH, Order(finish=finish))
        self._untold.discard(region)

    def _round_of(self, region: str) -> PoolRound | None:
        return self.pools.get(self.topology.pool_of_region[region].name)

    def _begin_round(self, now: float) -> None:
        coordinator, journal = self.coordinator, self.journal
        number, inputs_hash = coordinator.rounds_done + 1, vector_hash(coordinator.inputs)
        setting = RoundSetting(
            coordinator, self.directory, self.study, journal.run, inputs_hash, self._commit
        )
        if journal.round != number:
            journal.round, journal.opening = number, {}
        self.round_started, self._next_complaint = now, now + _FIRST_COMPLAINT_SECONDS
        self._next_round = now + self.topology.federation.training.pace
        self._opened_at, self._saved_sums, self._reports = {}, set(), Counter()
        self.pools = {pool.name: PoolRound(pool, setting, now) for pool in self.topology.pools}
        for name, pool_round in self.pools.items():
            for region in pool_round.pool.regions:
                pool_round.brief(region)
            if upload := journal.opening.get(name):
                pool_round.resume(upload, self._store.load_sum(pool_round.pool, upload), now)

    def _commit(self, attempt: Attempt) -> None:
        self.directory.charge(attempt)
        self.journal.opening[attempt.pool.name] = upload_message(attempt)
        self._store.save_journal(self.journal)

    def _end_round(self) -> None:
        rounds, self.pools = list(self.pools.values()), {}
        for pool_round in rounds:
            self.spoiled_sums[pool_round.pool.name] += pool_round.spoiled
            self._explain(pool_round)
        releases = [r.release for r in rounds if r.release]
        outcome = self.coordinator.advance(releases)
        figures = self.coordinator.figures()
        seconds = self._clock() - self.round_started
        entry = describe_round(self.directory, rounds, outcome, figures, seconds)
        history, participation = self.history.with_entry(entry), self.participation.after(releases)
        state = self.coordinator.state() | participation.state()
        self._store.save_checkpoint(Checkpoint(state, history, self.coordinator.rounds))
        self.history, self.participation = history, participation
        self.on_news()

    def _explain(self, pool_round: PoolRound) -> None:
        name, number = pool_round.pool.name, pool_round.query.round
        if pool_round.absences.count(OUTSIDE) == len(pool_round.pool.silos):
            return
        if pool_round.failure:
            log.warning("pool %s is not in round %d: %s", name, number, pool_round.failure)
        elif pool_round.left_out and pool_round.left_out != self._left_out.get(name):
            log.warning(
                "pool %s goes on from round %d without %s", name, number, pool_round.left_out
            )
        self._left_out[name] = pool_round.left_out
