"""The silo process. A testbed hosts many silos in one, each with its own key, ledger and link."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from prometheus_client.core import Metric

from steelyard.bundle import Bundle
from steelyard.errors import BudgetError, InputError, NetworkError
from steelyard.federation.topology import Topology
from steelyard.logs import speak_as
from steelyard.metrics import counters, expiry, gauges
from steelyard.privacy.accounting import epsilon_for, format_epsilon
from steelyard.privacy.consent import Consent
from steelyard.privacy.ledger import Ledger
from steelyard.process import Options, introduce, serve_metrics, serving_health
from steelyard.wire.certificates import Member
from steelyard.wire.links import stay_attached
from steelyard.wire.narration import Narrated
from steelyard.wire.orders import REASONS, reason_label
from steelyard.wire.streaming import Slot
from steelyard.wire.v1.round_pb2 import Reason
from steelyard_client.silo import Silo
from steelyard_client.uplink import Uplink

_LEDGER_THREADS = 2  # one works while the other waits for the disk

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Workers:
    """Slow work runs off the event loop, which keeps reading orders meanwhile."""

    training: ThreadPoolExecutor
    releasing: ThreadPoolExecutor
    answer_after: float


class HostedSilo:
    def __init__(self, bundle: Bundle, silo: Silo, options: Options) -> None:
        self.bundle, self.silo, self._stay = bundle, silo, options.stay
        self._aggregator = Member("aggregator", silo.topology.region_of[silo.name])
        self._address = options.server_address(bundle, self._aggregator)
        self._news = asyncio.Event()
        self.uplink = Uplink(silo, self._news.set)

    @property
    def epsilon_spent(self) -> float:
        return epsilon_for(math.sqrt(self.silo.ledger.spent), self.bundle.federation.privacy.delta)

    async def take_part(self, workers: _Workers) -> None:
        credentials, federation = self.bundle.credentials, self.bundle.federation
        spoke = Narrated(self.uplink, speak_as(self.silo.name))
        log.info("dialling the aggregator at %s", self._address)
        async with stay_attached(self._address, credentials, federation, self._aggregator, spoke):
            while self._stay or not self.uplink.finished:
                await self._work(workers)

    async def _work(self, workers: _Workers) -> None:
        job, loop = self.uplink.next_job(), asyncio.get_running_loop()
        in_context = contextvars.copy_context().run  # so that a worker's log lines name this silo
        if job is None:
            self._news.clear()
            await self._news.wait()
        elif job.slot is Slot.TRAIN and not self.silo.has_trained(job.subject):
            due = time.monotonic() + workers.answer_after
            frames = await loop.run_in_executor(workers.training, in_context, job.run)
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
    learner = Learner(federation, task, tasks.silo_rows(federation, bundle.folder, name), name)
    return Silo(topology, name, bundle.identity, ledger, learner)


async def serve_silos(bundles: Sequence[Bundle], options: Options, answer_after: float) -> None:
    federation = bundles[0].federation
    if stranger := next((b for b in bundles if b.federation != federation), None):
        raise InputError(f"{stranger.folder}: its federation file differs from the first bundle's.")
    topology = Topology(federation)
    # Left open until the process ends: a worker thread may still be in a transaction.
    resources = ExitStack()
    hosted = []
    for bundle in bundles:
        introduce(bundle, bundle.member("silo"))
        hosted.append(HostedSilo(bundle, open_silo(bundle, topology, resources), options))
        await asyncio.sleep(0)  # lets a signal stop a long start
    serve_metrics(options, lambda: _metrics(hosted))
    workers = _Workers(ThreadPoolExecutor(1), ThreadPoolExecutor(_LEDGER_THREADS), answer_after)
    async with (
        serving_health(options, lambda: not any(m.uplink.outbox.closed for m in hosted)),
        asyncio.TaskGroup() as group,
    ):
        for member in hosted:
            group.create_task(member.take_part(workers))
    if all(m.silo.refusals[Reason.REASON_BUDGET] and not m.silo.round for m in hosted):
        raise BudgetError(f"{bundles[0].ledger_path}: the budget is spent, so nothing was sent.")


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
            "certificate_expiry_timestamp_seconds": expiry(member.bundle),
        }
    for name in next(iter(rows.values())):
        yield gauges(name, ("region", "silo"), {silo: row[name] for silo, row in rows.items()})
    refusals = {
        (*labels, reason_label(reason)): member.silo.refusals[reason]
        for labels, member in zip(rows, hosted, strict=True)
        for reason in REASONS
    }
    yield counters("refusals", ("region", "silo", "reason"), refusals)
