"""The aggregator process."""

import asyncio
import logging
import time
from collections.abc import Iterator

from prometheus_client.core import Metric

from steelyard.membership.bundle import Bundle
from steelyard.membership.renewal import Renewal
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
from steelyard.wire.certificates import CLOUD, Member, silos_in
from steelyard.wire.desk import DeskLine, desk_handler
from steelyard.wire.links import listening, stay_attached
from steelyard.wire.v1.desk_pb2 import Reply, Request
from steelyard_services.aggregator.machine import Aggregator

log = logging.getLogger(__name__)


async def serve_aggregator(bundle: Bundle, options: Options, stop: Stop) -> None:
    federation, member = bundle.federation, bundle.member("aggregator")
    place = introduce(federation, member)
    address = bundle.listen_address(options.listen)
    cloud_address = bundle.dial_address(CLOUD, options.connect)
    aggregator = Aggregator(federation, member.region)
    reserve_descriptors(len(aggregator.silos), "the links of its silos")
    renewal = Renewal(bundle)
    serve_metrics(options, lambda: _metrics(aggregator, renewal))
    silos = silos_in(federation, member.region)
    spoke = LoggingSpoke(aggregator, place)
    cloud_desk = DeskLine(cloud_address, renewal.credentials, federation, CLOUD)

    async def pass_on(caller: Member, request: Request) -> Reply:
        request.silo = caller.silo
        return await asyncio.to_thread(cloud_desk, request)

    desks = [] if federation.task else [desk_handler(federation, silos, pass_on)]
    async with (
        listening(address, renewal.credentials, federation, silos, aggregator, *desks),
        serving_health(options, lambda: not aggregator.uplink.closed),
        stay_attached(cloud_address, renewal.credentials, federation, CLOUD, spoke),
    ):
        log.info("listening on %s, and dialling the cloud at %s", address, cloud_address)
        stop.begin_work()
        while not stop.requested and (options.stay or not aggregator.finished):
            await asyncio.sleep(TICK_SECONDS)
            aggregator.tick()
            renewal.tend()
        # Silos hang up once they have heard that the run is over.
        give_up = time.monotonic() + federation.training.grace
        while not stop.requested and aggregator.links and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(TICK_SECONDS)


def _metrics(aggregator: Aggregator, renewal: Renewal) -> Iterator[Metric]:
    region = (aggregator.region,)
    for name, value in {
        "round": aggregator.round,
        "silos": len(aggregator.silos),
        "silos_online": len(aggregator.links),
        "link_up": not aggregator.uplink.closed,
        "certificate_expiry_timestamp_seconds": renewal.expiry.timestamp(),
    }.items():
        yield gauges(name, ("region",), {region: value})
    yield counters("received_bytes", ("region",), {region: aggregator.received_bytes})
