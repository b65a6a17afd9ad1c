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
from steelyard.wire.orders import RUN_BYTES, ordered_attempt, upload_order, vector_hash
from steelyard.wire.streaming import MAX_PARAMETERS, Outbox, ProtocolError, Slot
from steelyard.wire.v1.round_pb2 import Finish, Hello, Order, Report, Train
from steelyard_services.cloud.checkpoint import Checkpoint, Journal, Store
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.pool_round import MAX_ATTEMPTS, PoolRound, RoundSetting, Step
from steelyard_services.cloud.report import History, describe_round

_FIRST_COMPLAINT_SECONDS = 20
_COMPLAINT_SECONDS = 60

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
        if not self.finished:
            self.journal.starts += 1
            store.save_journal(self.journal)

    @property
    def finished(self) -> bool:
        return self.steering.finished or self.out_of_budget

    def attach(self, peer: str, hello: Hello, outbox: Outbox) -> None:
        self.directory.attach(peer, hello, outbox, self._clock())
        if self.finished:
            outbox.send(Slot.FINISH, Order(finish=Finish()))
        elif pool_round := self._round_of(peer):
            pool_round.brief(peer)

    def detach(self, peer: str, outbox: Outbox) -> None:
        if self.directory.links.get(peer) is outbox:
            self.directory.detach(peer, self._clock())
            self.on_news()

    def receive(self, peer: str, report: Report) -> None:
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
        now = self._clock()
        if self.finished or (not self.pools and now < self._next_round):
            return
        if not self.pools:
            self._begin_round(now)
        rounds = self.pools.values()
        for pool_round in rounds:
            pool_round.advance(now)
        done = [pool_round for pool_round in rounds if pool_round.step is Step.DONE]
        if done and len(done) + sum(pool_round.stalled for pool_round in rounds) == len(rounds):
            self._end_round()
        elif all(pool_round.is_out_of_budget for pool_round in rounds):
            self.out_of_budget, self.pools = True, {}
        elif now >= self._next_complaint:
            self._next_complaint = now + _COMPLAINT_SECONDS
            log.warning("round %d is waiting. %s", self.steering.rounds_done + 1, self.waiting_for)
        if self.finished:
            for outbox in self.directory.links.values():
                outbox.send(Slot.FINISH, Order(finish=Finish()))

    @property
    def waiting_for(self) -> str:
        held_up = (r for r in self.pools.values() if r.step is not Step.DONE)
        return " ".join(f"Pool {r.pool.name} ({r.absences})." for r in held_up)

    def _round_of(self, region: str) -> PoolRound | None:
        return self.pools.get(self.topology.pool_of_region[region].name)

    def _begin_round(self, now: float) -> None:
        model, journal = self.steering.server.model, self.journal
        number = self.steering.rounds_done + 1
        header = Train(run=journal.run, round=number, parameters=len(model), layout=self._layout)
        first_attempt = journal.starts * MAX_ATTEMPTS
        setting = RoundSetting(
            self.steering, self.directory, header, vector_hash(model), first_attempt, self._commit
        )
        if journal.round != number:
            journal.round, journal.opening = number, {}
        self.round_started, self._next_complaint = now, now + _FIRST_COMPLAINT_SECONDS
        self._next_round = now + self.topology.federation.training.pace
        self.pools = {pool.name: PoolRound(pool, setting, now) for pool in self.topology.pools}
        for name, pool_round in self.pools.items():
            for region in pool_round.pool.regions:
                pool_round.brief(region)
            if upload := journal.opening.get(name):
                attempt = ordered_attempt(self.topology, pool_round.pool, upload)
                pool_round.resume_opening(attempt, now)

    def _commit(self, attempt: Attempt) -> None:
        self.directory.spent[attempt.pool][attempt.roster] += np.square(attempt.charges)
        self.journal.opening[attempt.pool.name] = upload_order(attempt)
        self._store.save_journal(self.journal)

    def _end_round(self) -> None:
        rounds, self.pools = list(self.pools.values()), {}
        for pool_round in rounds:
            self.spoiled_sums[pool_round.pool.name] += pool_round.spoiled
            if pool_round.stalled:
                name, number = pool_round.pool.name, pool_round.train.round
                log.warning("pool %s sits out round %d (%s)", name, number, pool_round.absences)
        outcome = self.steering.advance([r.release for r in rounds if r.release])
        accuracy = self._evaluate(self.steering.server.result)
        seconds = self._clock() - self.round_started
        entry = describe_round(self.directory, rounds, outcome, accuracy, seconds)
        lines = self.history.with_entry(entry)
        self._store.save_checkpoint(Checkpoint(self.steering.state(), lines))
        self.history = History(lines)
        self.on_news()
