"""The cloud process."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from steelyard.config.topology import Topology
from steelyard.core.errors import BudgetError, InputError
from steelyard.core.files import FOLDER_LOCK, locked, make_folder
from steelyard.data.sources import study_digest
from steelyard.membership.bundle import RECEIPTS, Bundle
from steelyard.membership.renewal import Renewal
from steelyard.planning.advice import size_warning
from steelyard.runtime.logs import Place
from steelyard.runtime.process import (
    TICK_SECONDS,
    Options,
    introduce,
    reserve_descriptors,
    serve_metrics,
    serving_health,
)
from steelyard.runtime.stopping import Stop
from steelyard.studies.kinds import open_study
from steelyard.wire.certificates import aggregators
from steelyard.wire.links import listening
from steelyard_services.cloud.absences import some
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.history import Entry
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.metrics import cloud_metrics
from steelyard_services.cloud.publisher import Publisher
from steelyard_services.cloud.receipt_store import ReceiptStore

log = logging.getLogger(__name__)


async def serve_cloud(
    bundle: Bundle, out: Path, options: Options, stop: Stop, on_round: Callable[[Entry, int], None]
) -> None:
    federation, member = bundle.federation, bundle.member("cloud")
    place, renewal = introduce(federation, member), Renewal(bundle)
    address = bundle.listen_address(options.listen)
    reserve_descriptors(len(federation.regions), "the links of its aggregators")
    with locked(make_folder(out) / FOLDER_LOCK, out):
        study, topology = open_study(federation, bundle.folder), Topology(federation)
        digest, coordinator = study_digest(federation, bundle.folder), study.coordinator(topology)
        store, receipts = Store(out, topology, digest), ReceiptStore(bundle.folder / RECEIPTS)
        cloud = Cloud(coordinator, digest, store, time.monotonic, options.afresh, receipts)
        publisher = Publisher(cloud, out, bool(federation.task and federation.task.prepared))
        place.run, place.round = cloud.journal.run, coordinator.rounds_done
        if cloud.finished:
            log.warning("the run in %s has finished already, so nothing is spent", out)
        elif (size := study.parameters()) and (warning := size_warning(topology, size)):
            log.warning("%s", warning)
        serve_metrics(options, lambda: cloud_metrics(cloud, renewal))
        async with (
            listening(address, renewal.credentials, federation, aggregators(federation), cloud),
            serving_health(options, lambda: True),
        ):
            stop.begin_work()
            log.info("listening on %s", address)
            service = _Service(cloud, publisher, receipts, options, stop, renewal)
            try:
                await service.run_rounds(place, on_round)
                await service.settle()
            finally:
                receipts.save()
                publisher.publish_all()
            if cloud.finished:
                log.info("the run has ended; its results are in %s", out)
                await service.linger()
    if cloud.out_of_budget and not cloud.history and not stop.requested:
        raise BudgetError(
            "every silo's budget is spent, so nothing was released. Each operator would have to "
            "agree to a larger `privacy.epsilon`, with `steelyard ledger consent`."
        )


@dataclass(frozen=True)
class _Service:
    cloud: Cloud
    publisher: Publisher
    receipts: ReceiptStore
    options: Options
    stop: Stop
    renewal: Renewal

    async def run_rounds(self, place: Place, on_round: Callable[[Entry, int], None]) -> None:
        cloud, news = self.cloud, asyncio.Event()
        cloud.on_news = news.set
        self.publisher.publish_report()
        while not cloud.finished:
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await news.wait()
            news.clear()
            if self.stop.requested:
                return
            history, place.round = cloud.history, cloud.coordinator.rounds_done + 1
            cloud.tick()
            if (
                self.options.lifeline is not None and cloud.is_refused
            ):  # nobody can mend `up`'s silos
                raise InputError(f"no round can go on, as silos refuse: {cloud.waiting_for}.")
            if cloud.starts_over:
                raise InputError(_starting_over(cloud))
            self.publisher.publish_progress()
            self.receipts.tend()
            self.renewal.tend()
            if cloud.history is not history:
                with suppress(BrokenPipeError):  # a reader that left must not stop the run
                    on_round(cloud.history.last, cloud.coordinator.rounds)
        if cloud.out_of_budget and cloud.history:
            log.warning("the run ends early: every silo's budget is spent")

    async def settle(self) -> None:
        """Take in what has been paid for, so that a stop costs no budget."""
        self.cloud.wind_down()
        while not self.cloud.is_settled:
            await asyncio.sleep(TICK_SECONDS / 5)
            self.cloud.tick()

    async def linger(self) -> None:
        """Aggregators hang up once their silos have heard that the run is over."""
        cloud = self.cloud
        give_up = time.monotonic() + 2 * cloud.topology.federation.training.grace
        while not self.stop.requested:
            awaited = (cloud.directory.links or cloud.owes_farewell) and time.monotonic() < give_up
            if not (awaited or self.options.stay):
                return
            await asyncio.sleep(TICK_SECONDS / 2)
            self.renewal.tend()


def _starting_over(cloud: Cloud) -> str:
    silos = [silo for silo in cloud.directory.silos.values() if silo.unfinished_run]
    return (
        f"this would start a new run, but run {silos[0].unfinished_run.hex()[:8]} is unfinished at "
        f"{some([silo.name for silo in silos])}, and needs what is left of their budgets. To go on "
        "with it, start the cloud with the --out that holds it. To give it up, add --afresh. "
        "Nothing was spent."
    )
