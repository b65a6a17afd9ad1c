"""The silo process. A testbed hosts many silos in one, each with its own key, ledger and link."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeVar

from prometheus_client.core import Metric

from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for, format_epsilon
from steelyard.core.errors import BudgetError, InputError
from steelyard.core.silo import REASONS, Reason
from steelyard.membership.bundle import Bundle
from steelyard.membership.renewal import Renewal
from steelyard.runtime.logs import speak_as
from steelyard.runtime.metrics import counters, gauges
from steelyard.runtime.order_log import LoggingSpoke
from steelyard.runtime.process import (
    TICK_SECONDS,
    Options,
    introduce,
    reserve_descriptors,
    serve_metrics,
    serving_health,
)
from steelyard.runtime.stopping import Stop
from steelyard.wire.certificates import Member
from steelyard.wire.links import stay_attached
from steelyard.wire.orders import reason_label
from steelyard.wire.streaming import Slot
from steelyard_client.discretion import keep_values_out_of_logs
from steelyard_client.opening import Opened, Opener, warn_if_source_changed
from steelyard_client.unfinished import UnfinishedRun
from steelyard_client.uplink import Frames, Job, Uplink

_LEDGER_THREADS = 2  # one works while the other waits for the disk
_DESCRIPTORS = 4  # of one silo: its ledger, that one's journal and lock, and its link
_COMPLAINT_SECONDS = 60
_SETTLING_SECONDS = 5

T = TypeVar("T")

log = logging.getLogger(__name__)


class _Workers:
    """Slow work runs off the event loop, which keeps reading orders meanwhile."""

    def __init__(self, deadline: float) -> None:
        self.computing, self.releasing = ThreadPoolExecutor(1), ThreadPoolExecutor(_LEDGER_THREADS)
        self._deadline = deadline
        self._running: tuple[str, float] | None = None
        """Whose training runs now, and since when."""
        self._next_complaint = 0.0

    def compute(self, name: str, job: Job) -> tuple[Frames, float]:
        """Also returns how long it took."""
        self._running = name, (started := time.monotonic())
        try:
            return job.run(), time.monotonic() - started
        finally:
            self._running, self._next_complaint = None, 0.0

    @property
    def overdue(self) -> str | None:
        """The silo whose training has outlasted the deadline, if any."""
        running = self._running
        return running[0] if running and time.monotonic() > running[1] + self._deadline else None

    def complain(self) -> None:
        if (name := self.overdue) and time.monotonic() >= self._next_complaint:
            self._next_complaint = time.monotonic() + _COMPLAINT_SECONDS
            log.error(
                "%s: training has not ended within `training.deadline` (%g s), and may hang. The "
                "silo misses rounds until it ends. Restart it, or mend the task",
                name,
                self._deadline,
            )


class HostedSilo:
    def __init__(
        self, bundle: Bundle, opened: Opened, topology: Topology, options: Options
    ) -> None:
        self.bundle = bundle
        self.silo = opened.silo
        self.ladder = opened.ladder
        self._options = options
        self.region, self.overruns = topology.region_of[self.silo.name], 0
        self._aggregator = Member("aggregator", self.region)
        self._address = bundle.dial_address(self._aggregator, options.connect)
        self._news = asyncio.Event()
        self.renewal = Renewal(bundle)
        unfinished = UnfinishedRun(Path(f"{bundle.ledger_path.resolve()}-run"))
        size = bundle.federation.size_of(self.region)
        self.uplink = Uplink(self.silo, size, self._news.set, unfinished)

    @property
    def epsilon_spent(self) -> float:
        return epsilon_for(math.sqrt(self.silo.ledger.spent), self.bundle.federation.privacy.delta)

    async def take_part(self, workers: _Workers, stop: Stop) -> None:
        credentials, federation = self.renewal.credentials, self.bundle.federation
        spoke = LoggingSpoke(self.uplink, speak_as(self.silo.name))
        log.info("dialling the aggregator at %s", self._address)
        async with stay_attached(self._address, credentials, federation, self._aggregator, spoke):
            while self._options.stay or not self.uplink.finished:
                if job := self.uplink.next_job(stop.requested):
                    await self._work(job, workers)
                else:
                    self._news.clear()
                    await self._news.wait()

    async def _work(self, job: Job, workers: _Workers) -> None:
        if job.slot is Slot.QUERY and not self.silo.has_answered(job.subject):
            job.answer(await self._on_a_rung(job, workers))
            return
        before = self.silo.ledger.spent
        job.answer(await _in_thread(workers.releasing, job.run))
        if self.silo.ledger.spent != before and log.isEnabledFor(logging.INFO):
            log.info("paid for the round; epsilon is now %s", format_epsilon(self.epsilon_spent))

    async def _on_a_rung(self, job: Job, workers: _Workers) -> Frames:
        """No other order is taken up meanwhile, or its answer would show when the work ended."""
        started, work = time.monotonic(), partial(workers.compute, self.silo.name, job)
        frames, seconds = await _in_thread(workers.computing, work)
        if not self.silo.has_answered(job.subject):
            return frames  # a refusal, which touched no data
        elapsed = time.monotonic() - started
        await asyncio.sleep(started + self.ladder.rung_for(elapsed) - time.monotonic())
        if seconds > self.ladder.first:
            self.overruns += 1
            log.log(
                logging.WARNING if self._options.lifeline is None else logging.INFO,
                "this answer took longer than the first rung of %.3g s, which its time shows. If "
                "that goes on, give the silo more room with --answer-after",
                self.ladder.first,
            )
        return frames


def _in_thread(executor: ThreadPoolExecutor, work: Callable[[], T]) -> Awaitable[T]:
    in_context = contextvars.copy_context().run  # so that a worker's log lines name its silo
    return asyncio.get_running_loop().run_in_executor(executor, in_context, work)


async def serve_silos(
    bundles: Sequence[Bundle], options: Options, stop: Stop, answer_after: float
) -> None:
    keep_values_out_of_logs()
    federation = bundles[0].federation
    if stranger := next((b for b in bundles if b.federation != federation), None):
        raise InputError(f"{stranger.folder}: its federation file differs from the first bundle's.")
    reserve_descriptors(_DESCRIPTORS * len(bundles), "ledgers and links")
    topology = Topology(federation)
    opener, hosted = Opener(topology, answer_after), []
    for bundle in bundles:
        introduce(federation, bundle.member("silo"))
        opened = opener.open(bundle)
        hosted.append(HostedSilo(bundle, opened, topology, options))
        if opened.source_hash:
            Thread(target=warn_if_source_changed, args=(bundle, opened), daemon=True).start()
    serve_metrics(options, lambda: _metrics(hosted))
    workers = _Workers(federation.training.deadline)

    def is_linked() -> bool:
        return not any(member.uplink.outbox.closed for member in hosted)

    async with (
        serving_health(options, is_linked, lambda: not workers.overdue),
        asyncio.TaskGroup() as group,
    ):
        stop.begin_work()
        running = [group.create_task(member.take_part(workers, stop)) for member in hosted]
        while not stop.requested and (running := [task for task in running if not task.done()]):
            if any(member.silo.ledger.missing for member in hosted):
                break
            workers.complain()
            for member in hosted:
                member.renewal.tend()
            await asyncio.wait(running[-1:], timeout=TICK_SECONDS)
        if stop.requested or any(member.silo.ledger.missing for member in hosted):
            await _give_up_seeds([member.uplink for member in hosted])
            for task in running:
                task.cancel()
            workers.releasing.shutdown()  # so that no ledger is left amid a transaction
    for member in hosted:
        member.silo.ledger.require_whole()
    if stop.requested:
        return
    if all(m.silo.refusals[Reason.BUDGET] and not m.silo.round for m in hosted):
        raise BudgetError(f"{bundles[0].ledger_path}: the budget is spent, so nothing was sent.")


async def _give_up_seeds(uplinks: list[Uplink]) -> None:
    """Leaving between Upload and Open would cost the pool a round that it has paid for."""
    give_up, owing = time.monotonic() + _SETTLING_SECONDS, True
    while owing and time.monotonic() < give_up:
        await asyncio.sleep(TICK_SECONDS / 2)
        owing = any(uplink.owes_seed and not uplink.outbox.closed for uplink in uplinks)
    await asyncio.sleep(TICK_SECONDS)  # for the last seed to go out


def _metrics(hosted: list[HostedSilo]) -> Iterator[Metric]:
    rows = {}
    for member in hosted:
        silo, ledger = member.silo, member.silo.ledger
        delta = member.bundle.federation.privacy.delta
        rows[member.region, silo.name] = {
            "epsilon_spent": member.epsilon_spent,
            "epsilon_budget": round(epsilon_for(ledger.budget, delta), 6),
            "round_epsilon": epsilon_for(ledger.last_charge, delta),
            "noise_sigma": silo.sigma or None,
            "round": silo.round,
            "link_up": not member.uplink.outbox.closed,
            "certificate_expiry_timestamp_seconds": member.renewal.expiry.timestamp(),
        }
    for name in next(iter(rows.values())):
        yield gauges(name, ("region", "silo"), {silo: row[name] for silo, row in rows.items()})
    refusals = {
        (*labels, reason_label(reason)): member.silo.refusals[reason]
        for labels, member in zip(rows, hosted, strict=True)
        for reason in REASONS
    }
    yield counters("refusals", ("region", "silo", "reason"), refusals)
    overruns = {labels: member.overruns for labels, member in zip(rows, hosted, strict=True)}
    yield counters("overruns", ("region", "silo"), overruns)
