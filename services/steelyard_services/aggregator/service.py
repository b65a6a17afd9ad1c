"""The aggregator process."""

import asyncio
import logging
import time
from collections.abc import Iterator

from prometheus_client.core import Metric

from steelyard.bundle import Bundle
from steelyard.metrics import counters, expiry, gauges
from steelyard.process import TICK_SECONDS, Options, introduce, serve_metrics, serving_health
from steelyard.wire.certificates import CLOUD, silos_in
from steelyard.wire.links import listening, stay_attached
from steelyard.wire.narration import Narrated
from steelyard_services.aggregator.machine import Aggregator

log = logging.getLogger(__name__)


async def serve_aggregator(bundle: Bundle, options: Options) -> None:
    federation, member = bundle.federation, bundle.member("aggregator")
    place = introduce(bundle, member)
    address = options.listen_address(bundle, member)
    cloud_address = options.server_address(bundle, CLOUD)
    aggregator = Aggregator(federation, member.region)
    serve_metrics(options, lambda: _metrics(aggregator, bundle))
    silos = silos_in(federation, member.region)
    spoke = Narrated(aggregator, place)
    async with (
        listening(address, bundle.credentials, federation, silos, aggregator),
        serving_health(options, lambda: not aggregator.uplink.closed),
        stay_attached(cloud_address, bundle.credentials, federation, CLOUD, spoke),
    ):
        log.info("listening on %s, and dialling the cloud at %s", address, cloud_address)
        while options.stay or not aggregator.finished:
            await asyncio.sleep(TICK_SECONDS)
            aggregator.tick()
        # Silos hang up once they have heard that the run is over.
        give_up = time.monotonic() + federation.training.grace
        while aggregator.links and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(TICK_SECONDS)


def _metrics(aggregator: Aggregator, bundle: Bundle) -> Iterator[Metric]:
    region = (aggregator.region,)
    for name, value in {
        "round": aggregator.round,
        "silos": len(aggregator.silos),
        "silos_online": len(aggregator.links),
        "link_up": not aggregator.uplink.closed,
        "certificate_expiry_timestamp_seconds": expiry(bundle),
    }.items():
        yield gauges(name, ("region",), {region: value})
    yield counters("received_bytes", ("region",), {region: aggregator.received_bytes})
