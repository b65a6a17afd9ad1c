"""The silo process. A testbed hosts many silos in one, each with its own key, ledger and link."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from prometheus_client.core import Metric

from steelyard.bundle import Bundle
from steelyard.errors import BudgetError, InputError, NetworkError
from steelyard.federation.topology import Topology
from steelyard.logs import speak_as
from steelyard.metrics import counters, gauges
from steelyard.privacy.accounting import epsilon_for, format_epsilon
from steelyard.privacy.consent import Consent
from steelyard.privacy.ledger import Ledger
from steelyard.process import (
    TICK_SECONDS,
    Options,
    introduce,
    reserve_descriptors,
    serve_metrics,
    serving_health,
)
from steelyard.renewal import Renewal
from steelyard.stopping import Stop
from steelyard.wire.certificates import Member
from steelyard.wire.links import stay_attached
from steelyard.wire.narration import Narrated
from steelyard.wire.orders import REASONS, reason_label
from steelyard.wire.streaming import Slot
from steelyard.wire.v1.round_pb2 import Reason
from steelyard_client.discretion import keep_values_out_of_logs, reading_discreetly
from steelyard_client.silo import Silo
from steelyard_client.unfinished import UnfinishedRun
from steelyard_client.uplink import Frames, Job, Uplink

_LEDGER_THREADS = 2  # one works while the other waits for the disk
_DESCRIPTORS = 4  # of one silo: its ledger, that one's journal and lock, and its link
_COMPLAINT_SECONDS = 60
_SETTLING_SECONDS = 5

log = logging.getLogger(__name__)


class _Workers:
    """Slow work runs off the event loop, which keeps reading orders meanwhile."""

    def __init__(self, answer_after: float, deadline: float) -> None:
        self.training, self.releasing = ThreadPoolExecutor(1), ThreadPoolExecutor(_LEDGER_THREADS)
        self.answer_after, self._deadline = answer_after, deadline
        self._running: tuple[str, float] | None = None
        """Whose training runs now, and since when."""
        self._next_complaint = 0.0

    def train(self, name: str, job: Job) -> Frames:
        self._running = name, time.monotonic()
        try:
            return job.run()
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
    def __init__(self, bundle: Bundle, silo: Silo, options: Options) -> None:
        self.bundle, self.silo, self._stay = bundle, silo, options.stay
        self._aggregator = Member("aggregator", silo.topology.region_of[silo.name])
        self._address = options.server_address(bundle, self._aggregator)
        self._news = asyncio.Event()
        self.renewal = Renewal(bundle)
        unfinished = UnfinishedRun(Path(f"{bundle.ledger_path.resolve()}-run"))
        self.uplink = Uplink(silo, self._news.set, unfinished)

    @property
    def epsilon_spent(self) -> float:
        return epsilon_for(math.sqrt(self.silo.ledger.spent), self.bundle.federation.privacy.delta)

    async def take_part(self, workers: _Workers, stop: Stop) -> None:
        credentials, federation = self.renewal.credentials, self.bundle.federation
        spoke = Narrated(self.uplink, speak_as(self.silo.name))
        log.info("dialling the aggregator at %s", self._address)
        async with stay_attached(self._address, credentials, federation, self._aggregator, spoke):
            while self._stay or not self.uplink.finished:
                if job := self.uplink.next_job(stop.requested):
                    await self._work(job, workers)
                else:
                    self._news.clear()
                    await self._news.wait()

    async def _work(self, job: Job, workers: _Workers) -> None:
        loop = asyncio.get_running_loop()
        in_context = contextvars.copy_context().run  # so that a worker's log lines name this silo
        if job.slot is Slot.TRAIN and not self.silo.has_trained(job.subject):
            due, train = (
                time.monotonic() + workers.answer_after,
                partial(workers.train, self.silo.name, job),
            )
            frames = await loop.run_in_executor(workers.training, in_context, train)
            if workers.answer_after:
                await asyncio.sleep(due - time.monotonic())
            job.answer(frames)
        else:
            before = self.silo.ledger.spent
            job.answer(await loop.run_in_executor(workers.releasing, in_context, job.run))
            if self.silo.ledger.spent != before and log.isEnabledFor(logging.INFO):
                log.info(
                    "paid for the round; epsilon is now %s", format_epsilon(self.epsilon_spent)
                )


def open_silo(bundle: Bundle, topology: Topology, resources: ExitStack) -> Silo:
    """Everything that can be wrong with a bundle shows here, before any link is made."""
    name, federation = bundle.silo_name(), bundle.federation
    if bundle.member("silo").silo != name:
        raise NetworkError(f"{bundle.folder}: the certificate is not that of `{name}`.")
    bundle.check_ledger_stayed()
    ledger = resources.enter_context(closing(Ledger.open(bundle.ledger_path)))
    ledger.limit_to(Consent.asked_by(topology, name))
    # Imported late, so that a wrong bundle is reported without waiting for torch.
    from steelyard.learning import tasks
    from steelyard.learning.local import Learner

    task = tasks.open_task(federation, bundle.folder)
    with reading_discreetly(bundle, name):
        rows = tasks.silo_rows(federation, bundle.folder, name)
    return Silo(topology, name, bundle.identity, ledger, Learner(federation, task, rows, name))


async def serve_silos(
    bundles: Sequence[Bundle], options: Options, stop: Stop, answer_after: float
) -> None:
    keep_values_out_of_logs()
    federation = bundles[0].federation
    if stranger := next((b for b in bundles if b.federation != federation), None):
        raise InputError(f"{stranger.folder}: its federation file differs from the first bundle's.")
    reserve_descriptors(_DESCRIPTORS * len(bundles), "ledgers and links")
    topology = Topology(federation)
    # Left open until the process ends: a worker thread may still be in a transaction.
    resources = ExitStack()
    hosted = []
    for bundle in bundles:
        introduce(bundle, bundle.member("silo"))
        hosted.append(HostedSilo(bundle, open_silo(bundle, topology, resources), options))
    serve_metrics(options, lambda: _metrics(hosted))
    workers = _Workers(answer_after, federation.training.deadline)

    def is_linked() -> bool:
        return not any(member.uplink.outbox.closed for member in hosted)

    async with (
        serving_health(options, is_linked, lambda: not workers.overdue),
        asyncio.TaskGroup() as group,
    ):
        stop.begin_work()
        running = [group.create_task(member.take_part(workers, stop)) for member in hosted]
        while not stop.requested and (running := [task for task in running if not task.done()]):
            workers.complain()
            for member in hosted:
                member.renewal.tend()
            await asyncio.wait(running[-1:], timeout=TICK_SECONDS)
        if stop.requested:
            await _give_up_seeds([member.uplink for member in hosted])
            for task in running:
                task.cancel()
            workers.releasing.shutdown()  # so that no ledger is left amid a transaction
            return
    if all(m.silo.refusals[Reason.REASON_BUDGET] and not m.silo.round for m in hosted):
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
        delta = silo.topology.federation.privacy.delta
        rows[silo.topology.region_of[silo.name], silo.name] = {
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
