"""The cloud as a state machine. Messages only update what it knows; `tick` acts on that."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable

import numpy as np

from steelyard.arrays import Float32
from steelyard.errors import InputError
from steelyard.learning.steering import Steering
from steelyard.masking.context import Attempt
from steelyard.wire.orders import REASONS, RUN_BYTES, ordered_attempt, upload_order, vector_hash
from steelyard.wire.streaming import CHUNK_BYTES, MAX_PARAMETERS, Outbox, ProtocolError, Slot
from steelyard.wire.v1.round_pb2 import Finish, Hello, Order, Report, Train
from steelyard_services.cloud.absences import some
from steelyard_services.cloud.checkpoint import Checkpoint, Journal, Store
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.pool_round import PoolRound, RoundSetting, Step
from steelyard_services.cloud.report import History, describe_round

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
        steering: Steering,
        layout: bytes,
        evaluate: Callable[[Float32], float | None],
        store: Store,
        clock: Callable[[], float],
    ) -> None:
        if len(steering.server.model) > MAX_PARAMETERS:
            raise InputError(f"task: a model may train at most {MAX_PARAMETERS:,} parameters.")
        self.steering, self.topology = steering, steering.topology
        self._layout, self._evaluate, self._store, self._clock = layout, evaluate, store, clock
        self.journal, checkpoint = store.load() or (Journal(secrets.token_bytes(RUN_BYTES)), None)
        self.history = History(checkpoint.rounds if checkpoint else [])
        if checkpoint:
            steering.restore(checkpoint.state)
        self.directory = Directory(self.topology, clock(), rounds_done=steering.rounds_done)
        for pool, spent in self.directory.spent.items():
            spent[:] = self.journal.spent.get(pool.name, 0)
        self.journal.spent = {pool.name: spent for pool, spent in self.directory.spent.items()}
        self.pools: dict[str, PoolRound] = {}
        """The round under way; empty between rounds."""
        self.out_of_budget = False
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
        saved = len(self.history.lines) == self.steering.rounds_done
        return (self.steering.finished and saved) or self.out_of_budget

    @property
    def owes_farewell(self) -> bool:
        """Whether a region may still dial in after a restart, to hear that the run is over."""
        return bool(self._untold) and self._clock() < self._started + _FAREWELL_SECONDS

    def wind_down(self) -> None:
        """Order nothing new, and take in what is being paid for. Tick until `is_settled`."""
        self.tick()  # just after a start, this finds the attempts that were being opened
        self._stop_by = self._clock() + _SETTLING_SECONDS
        self.tick()

    @property
    def is_settled(self) -> bool:
        paying = any(pool_round.step is Step.OPEN for pool_round in self.pools.values())
        return self._stop_by is not None and (not paying or self._clock() >= self._stop_by)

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
        for pool_round in rounds:
            if not stopping or pool_round.step is Step.OPEN:
                pool_round.advance(now)
        done = sum(pool_round.step is Step.DONE for pool_round in rounds)
        stalled = sum(pool_round.stalled for pool_round in rounds)
        if done and done + stalled == len(rounds):
            self._end_round()
        elif all(pool_round.is_out_of_budget for pool_round in rounds):
            self.out_of_budget, self.pools = True, {}
        else:
            self._save_sums(now, 0 if stopping else _UNSAVED_SECONDS)
            self._complain(now)
        if stalled < len(rounds):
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
        rounds = self.pools.values()
        causes = {cause for pool_round in rounds for cause in pool_round.absences.by_cause}
        return bool(rounds) and all(r.stalled for r in rounds) and causes <= set(REASONS.values())

    def _count_report(self, region: str) -> None:
        """No stream is endless: a round needs one sum from a region, and its statuses."""
        self._reports[region] += 1
        chunks = 2 * self.steering.server.model.nbytes // CHUNK_BYTES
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
            log.warning("round %d waits for %s", self.steering.rounds_done + 1, self.waiting_for)

    def _bid_farewell(self, region: str) -> None:
        self.directory.links[region].send(Slot.FINISH, Order(finish=Finish()))
        self._untold.discard(region)

    def _round_of(self, region: str) -> PoolRound | None:
        return self.pools.get(self.topology.pool_of_region[region].name)

    def _begin_round(self, now: float) -> None:
        model, journal = self.steering.server.model, self.journal
        number = self.steering.rounds_done + 1
        header = Train(run=journal.run, round=number, parameters=len(model), layout=self._layout)
        setting = RoundSetting(
            self.steering, self.directory, header, vector_hash(model), self._commit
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
                attempt = ordered_attempt(self.topology, pool_round.pool, upload)
                pool_round.resume(attempt, self._store.load_sum(attempt.context), now)

    def _commit(self, attempt: Attempt) -> None:
        self.directory.spent[attempt.pool][attempt.roster] += np.square(attempt.charges)
        self.journal.opening[attempt.pool.name] = upload_order(attempt)
        self._store.save_journal(self.journal)

    def _end_round(self) -> None:
        rounds, self.pools = list(self.pools.values()), {}
        for pool_round in rounds:
            self.spoiled_sums[pool_round.pool.name] += pool_round.spoiled
            self._explain(pool_round)
        outcome = self.steering.advance([r.release for r in rounds if r.release])
        accuracy = self._evaluate(self.steering.server.result)
        seconds = self._clock() - self.round_started
        entry = describe_round(self.directory, rounds, outcome, accuracy, seconds)
        lines = self.history.with_entry(entry)
        self._store.save_checkpoint(Checkpoint(self.steering.state(), lines))
        self.history = History(lines)
        self.on_news()

    def _explain(self, pool_round: PoolRound) -> None:
        name, number = pool_round.pool.name, pool_round.train.round
        if pool_round.failure:
            log.warning("pool %s is not in round %d: %s", name, number, pool_round.failure)
        elif pool_round.left_out and pool_round.left_out != self._left_out.get(name):
            log.warning(
                "pool %s goes on from round %d without %s", name, number, pool_round.left_out
            )
        self._left_out[name] = pool_round.left_out
