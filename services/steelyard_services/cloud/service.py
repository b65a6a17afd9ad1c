"""The cloud process."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from steelyard.bundle import Bundle
from steelyard.errors import BudgetError, InputError
from steelyard.federation.topology import Topology
from steelyard.files import locked, make_folder
from steelyard.learning.steering import Steering
from steelyard.logs import Place
from steelyard.planning import size_warning
from steelyard.process import TICK_SECONDS, Options, introduce, serve_metrics, serving_health
from steelyard.wire.certificates import aggregators
from steelyard.wire.links import listening
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.metrics import cloud_metrics
from steelyard_services.cloud.outputs import Outputs
from steelyard_services.cloud.report import Entry

log = logging.getLogger(__name__)


async def serve_cloud(
    bundle: Bundle, out: Path, options: Options, on_round: Callable[[Entry, int], None]
) -> None:
    federation, member = bundle.federation, bundle.member("cloud")
    place = introduce(bundle, member)
    address = options.listen_address(bundle, member)
    with locked(make_folder(out)):
        outputs = Outputs(bundle, out)
        steering = Steering(Topology(federation), outputs.starting_model(), outputs.widths)
        store = Store(out, federation.fingerprint)
        cloud = Cloud(steering, outputs.layout, outputs.evaluate, store, time.monotonic)
        place.run, place.round = cloud.journal.run, steering.rounds_done
        if cloud.finished:
            log.warning("the run in %s has finished already, so nothing is spent", out)
        elif warning := size_warning(steering.topology, len(steering.server.model)):
            log.warning("%s", warning)
        serve_metrics(options, lambda: cloud_metrics(cloud, bundle))
        peers = aggregators(federation)
        async with (
            listening(address, bundle.credentials, federation, peers, cloud),
            serving_health(options, lambda: True),
        ):
            log.info("listening on %s", address)
            try:
                await _run_rounds(cloud, outputs, options, place, on_round)
            except asyncio.CancelledError:
                await _settle(cloud)
                raise
            finally:
                outputs.publish_all(cloud)
            log.info("the run has ended; its model and report are in %s", out)
            await _linger(cloud, options)
    if cloud.out_of_budget and not cloud.history.lines:
        raise BudgetError(
            "every silo's budget is spent, so nothing was trained. Each operator would have to "
            "agree to a larger `privacy.epsilon`, with `steelyard ledger consent`."
        )


async def _run_rounds(
    cloud: Cloud,
    outputs: Outputs,
    options: Options,
    place: Place,
    on_round: Callable[[Entry, int], None],
) -> None:
    news = asyncio.Event()
    cloud.on_news = news.set
    outputs.publish_report(cloud)
    while not cloud.finished:
        with suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), TICK_SECONDS)
        news.clear()
        history, place.round = cloud.history, cloud.steering.rounds_done + 1
        cloud.tick()
        if options.lifeline is not None and cloud.is_refused:  # under `up`, nobody can mend a silo
            raise InputError(f"no round can go on, as silos refuse: {cloud.waiting_for}.")
        if cloud.history is not history:
            outputs.publish_round(cloud)
            with suppress(BrokenPipeError):  # a reader that left must not stop the run
                on_round(cloud.history.last, cloud.steering.schedule.rounds)
    if cloud.out_of_budget and cloud.history.lines:
        log.warning("the run ends early: every silo's budget is spent")


async def _settle(cloud: Cloud) -> None:
    """Take in what has been paid for, so that a stop costs no budget."""
    cloud.wind_down()
    while not cloud.is_settled:
        await asyncio.sleep(TICK_SECONDS / 5)
        cloud.tick()


async def _linger(cloud: Cloud, options: Options) -> None:
    """Aggregators hang up once their silos have heard that the run is over."""
    if options.stay:
        await asyncio.Event().wait()
    give_up = time.monotonic() + 2 * cloud.topology.federation.training.grace
    while (cloud.directory.links or cloud.owes_farewell) and time.monotonic() < give_up:  # noqa: ASYNC110
        await asyncio.sleep(TICK_SECONDS / 2)
