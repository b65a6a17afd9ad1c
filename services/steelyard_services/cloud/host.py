"""The cloud of a standing federation, as a state machine. It runs its studies one at a time."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from steelyard.config.topology import Topology
from steelyard.core.errors import SteelyardError, StorageError
from steelyard.data.user_code import forget_code
from steelyard.membership.bundle import TESTBED, Bundle
from steelyard.standing.collecting import RESULT_FILES
from steelyard.standing.states import APPROVED, CANCELLED, DONE, FAILED, RUNNING, WORDS
from steelyard.standing.submission import Asked
from steelyard.studies.kinds import open_study
from steelyard.text import printable
from steelyard.wire.streaming import Outbox, Slot
from steelyard.wire.v1.desk_pb2 import Standing, State
from steelyard.wire.v1.round_pb2 import Finish, Hello, News, Order, Report
from steelyard_services.cloud.absences import some
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.publisher import Publisher
from steelyard_services.cloud.queue import Queue
from steelyard_services.cloud.receipt_store import ReceiptStore
from steelyard_services.cloud.report import study_epsilon

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Run:
    standing: Standing
    cloud: Cloud
    publisher: Publisher
    ending: tuple[State.ValueType, str] | None = None
    """How it ends once what is being paid for has come in, and why."""


class Host:
    def __init__(self, bundle: Bundle, receipts: ReceiptStore, clock: Callable[[], float]) -> None:
        self._bundle, self._receipts, self._clock = bundle, receipts, clock
        self.directory = Directory(
            Topology(bundle.federation), clock(), rounds_done=0, afresh=True, receipts=receipts
        )
        self.directory.recall(b"")
        self.queue = Queue(bundle)
        self.queue.on_news = self._spread_news
        self.run: Run | None = None
        self.last: Cloud | None = None
        """Of the study that runs, or that ran last."""
        self.failure: StorageError | None = None
        self.on_news: Callable[[], None] = lambda: None
        """Called when `tick` may have something to do."""
        self._set_aside_at: dict[str, float] = {}
        self._is_stopping = False

    @property
    def spent(self) -> dict[str, float]:
        """Each silo's mu^2."""
        totals = (self.run.cloud.directory if self.run else self.directory).spent.items()
        return {n: spent for pool, own in totals for n, spent in zip(pool.silos, own, strict=True)}

    def attach(self, peer: str, hello: Hello, outbox: Outbox) -> None:
        self.directory.attach(peer, hello, outbox, self._clock())
        outbox.send(Slot.NEWS, Order(news=News()))
        if self.run:
            self.run.cloud.attach(peer, hello, outbox)
        else:
            outbox.send(Slot.FINISH, Order(finish=Finish(stays=True)))

    def detach(self, peer: str, outbox: Outbox) -> None:
        if self.directory.links.get(peer) is outbox:
            self.directory.detach(peer, self._clock())
        if self.run:
            self.run.cloud.detach(peer, outbox)

    def receive(self, peer: str, report: Report) -> None:
        if report.HasField("status"):
            self.directory.update(peer, report.status, self._clock())
        if self.run:
            self.run.cloud.receive(peer, report)

    def tick(self) -> None:
        if self.failure:
            raise self.failure
        self.queue.heed_operator()
        self.queue.end_refused()
        if not (self.run or self._is_stopping) and (standing := self._next()):
            self._begin(standing)
        if run := self.run:
            try:
                self._tend(run)
            except StorageError:
                raise
            except Exception as error:  # one study must not take the others down with it
                self._leave(run)
                self._fail(run.standing, error)

    def wind_down(self) -> None:
        """Begin nothing new, and take in what is being paid for. Tick until `is_settled`."""
        self._is_stopping = True
        if self.run:
            self.run.cloud.wind_down()

    @property
    def is_settled(self) -> bool:
        return self._is_stopping and (not self.run or self.run.cloud.is_settled)

    def _next(self) -> Standing | None:
        """At a start nobody is linked yet, and the study that was running comes first."""

        def place(own: Standing) -> tuple[float, ...]:
            waited, began = self._set_aside_at.get(own.name, 0), own.state == RUNNING
            absent = bool(self._absent(own))
            return not own.is_cancelled, absent, waited, -own.version * began, own.version

        return min(self._ready(), key=place, default=None)

    def _ready(self) -> list[Standing]:
        others = (
            own for own in self.queue.open.values() if not self.run or own is not self.run.standing
        )
        return [own for own in others if self.queue.state_of(own) in (APPROVED, RUNNING)]

    def _absent(self, standing: Standing) -> list[str]:
        return [
            name for name in self.queue.willing(standing) if not self.directory.silos[name].online
        ]

    def _begin(self, standing: Standing) -> None:
        if standing.state != RUNNING:
            standing.silos.extend(self.queue.willing(standing))
            standing.state = RUNNING
        self.queue.save(standing, is_news=True)
        log.info("the study `%s` runs, with %s", standing.name, some(list(standing.silos)))
        try:
            forget_code()
            asked = Asked.verified(self._bundle, standing.submission)
            asked.install()
            topology, folder = Topology(asked.federation), asked.bundle.study_folder
            kind, digest = (
                open_study(asked.federation, self._bundle.folder),
                asked.submission.digest,
            )
            kind.errors(topology)
            store = Store(folder, topology, digest)
            cloud = Cloud(
                kind.coordinator(topology), digest, store, self._clock, True, self._receipts
            )
        except Exception as error:
            if isinstance(error, StorageError) and not standing.is_cancelled:
                raise  # it goes on once the disk is mended, and what was paid is not lost
            self._fail(standing, error)
            return
        cloud.directory.take_over(self.directory)
        cloud.stays, cloud.on_news = True, self.on_news
        publisher = Publisher(cloud, folder, (self._bundle.folder / TESTBED).exists())
        self.run, self.last = Run(standing, cloud, publisher), cloud

    def _tend(self, run: Run) -> None:
        standing, cloud = run.standing, run.cloud
        outside = self.directory.silos.keys() - set(self.queue.willing(standing))
        cloud.directory.outside = self.directory.outside = outside
        if not run.ending and (ending := self._ending(run)):
            run.ending = ending
            cloud.wind_down()
        cloud.tick()
        if (standing.round, standing.rounds) != (len(cloud.history), cloud.coordinator.rounds):
            standing.round, standing.rounds = len(cloud.history), cloud.coordinator.rounds
            standing.cost = study_epsilon(cloud.directory)
            self.on_news()
        if cloud.finished and not cloud.out_of_budget:
            self._end(run, *_outcome(cloud))
        elif cloud.finished or (run.ending and cloud.is_settled):
            self._end(run, *run.ending or (FAILED, "no silo that has approved it can pay any more"))
        elif not (run.ending or self._is_stopping) and self._should_yield(run):
            log.warning("`%s` is set aside, as it waits for %s", standing.name, cloud.waiting_for)
            self._set_aside_at[standing.name] = self._clock()
            cloud.wind_down()  # which saves the sums that have come in
            self._leave(run)

    def _ending(self, run: Run) -> tuple[State.ValueType, str] | None:
        cloud, outside = run.cloud, run.cloud.directory.outside
        if run.standing.is_cancelled:
            return CANCELLED, ""
        rosters = ((pool, cloud.coordinator.roster_of(pool)) for pool in cloud.topology.pools)
        kept = [pool.silos[at] for pool, own in rosters if own is not None for at in own]
        if not cloud.is_paying and (gone := [name for name in kept if name in outside]):
            return FAILED, f"{some(gone)} withdrew, and it cannot go on with other rows"
        if cloud.is_refused and self._round_age(run) > self.directory.patience:
            return FAILED, f"its silos refuse: {cloud.waiting_for}"
        return None

    def _should_yield(self, run: Run) -> bool:
        """A study that waits for a silo keeps none from running that needs no wait."""
        deadline, patience = self._bundle.federation.training.deadline, self.directory.patience
        limit = patience if self._absent(run.standing) else 2 * deadline
        if self._round_age(run) <= limit or run.cloud.is_paying:
            return False
        return any(own.is_cancelled or not self._absent(own) for own in self._ready())

    def _round_age(self, run: Run) -> float:
        return self._clock() - run.cloud.round_started

    def _end(self, run: Run, state: State.ValueType, cause: str) -> None:
        standing, folder = run.standing, Bundle(self._bundle.folder, run.standing.name).study_folder
        self._receipts.save()
        if cost := study_epsilon(run.cloud.directory):
            run.publisher.publish_all()
            files = (folder / name for name in RESULT_FILES)
            standing.results.update({f.name: f.stat().st_size for f in files if f.exists()})
        standing.cost = cost
        self._leave(run)
        self._close(standing, state, cause)

    def _fail(self, standing: Standing, error: Exception) -> None:
        is_known = isinstance(error, SteelyardError)
        if not is_known:
            log.error("the study `%s` failed unexpectedly", standing.name, exc_info=error)
        self._close(standing, FAILED, printable(str(error) if is_known else repr(error)))

    def _close(self, standing: Standing, state: State.ValueType, cause: str) -> None:
        self._set_aside_at.pop(standing.name, None)
        self.queue.end(standing, state, cause)
        log.info("the study `%s` has ended: %s %s", standing.name, WORDS[state], cause)

    def _leave(self, run: Run) -> None:
        self.run, self.directory.outside = None, ()
        self.directory.recall(b"")
        finish = Order(finish=Finish(run=run.cloud.journal.run, stays=True))
        for outbox in self.directory.links.values():
            outbox.drop_from(Slot.QUERY)
            outbox.send(Slot.FINISH, finish)
        self.on_news()

    def _spread_news(self) -> None:
        for outbox in self.directory.links.values():
            outbox.send(Slot.NEWS, Order(news=News()))
        self.on_news()


def _outcome(cloud: Cloud) -> tuple[State.ValueType, str]:
    """Training can do without a round, and no other kind can."""
    pools = cloud.history.last["pools"].items() if cloud.topology.federation.analysis else ()
    lost = [f"pool {name}: {own['failure']}" for name, own in pools if own["mu"] and own["failure"]]
    return (FAILED, f"a round that was paid for is lost ({some(lost)})") if lost else (DONE, "")
