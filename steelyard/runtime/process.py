"""What the cloud, the aggregator and the silo share as long-running processes."""

import logging
import resource
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from steelyard.config import Federation
from steelyard.core.errors import NetworkError
from steelyard.runtime.logs import Place, speak_as
from steelyard.wire.certificates import Member

TICK_SECONDS = 0.1
_OWN_DESCRIPTORS = 32  # the event loop, gRPC, metrics and health checks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    listen: str | None = None
    """In place of the member's own address in the federation file."""
    connect: Sequence[str] = ()
    """In place of its server's address in the federation file: HOST:PORT, or REGION=HOST:PORT."""
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    health_port: int | None = None
    stay: bool = False
    """Keep running when the run ends."""
    afresh: bool = False
    """The cloud takes silos even from another run that they have not finished."""
    lifeline: int | None = None
    """Given by `up`: see `Stop`."""


def introduce(federation: Federation, member: Member) -> Place:
    """Name the member in the log, and say which federation file it holds."""
    place = speak_as(member.name)
    log.info("federation %s, fingerprint %s", federation.name, federation.fingerprint.hex())
    return place


def reserve_descriptors(count: int, use: str) -> None:
    """Without them, links and ledgers would fail one by one, for no reason that they could name."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit < (needed := _OWN_DESCRIPTORS + count):
        raise NetworkError(
            f"this process may open only {limit:,} file descriptors, and needs {needed:,} for "
            f"{use}. Raise the limit, with `ulimit -n` or the container's `nofile`."
        )


def serving_health(
    options: Options, is_linked: Callable[[], bool], is_working: Callable[[], bool] = lambda: True
) -> AbstractAsyncContextManager[None]:
    if options.health_port is None:
        return nullcontext()
    from steelyard.runtime.health import answering

    host = f"[{options.metrics_host}]" if ":" in options.metrics_host else options.metrics_host
    return answering(f"{host}:{options.health_port}", {"": is_working, "link": is_linked})


class _Snapshot(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()


def serve_metrics(options: Options, read: Callable[[], Iterable[Metric]]) -> None:
    """Serve what `read` yields and nothing else: process metrics would reflect a silo's data."""
    if options.metrics_port is None:
        return
    registry = CollectorRegistry()
    registry.register(_Snapshot(read))
    try:
        start_http_server(options.metrics_port, options.metrics_host, registry)
    except OSError as error:
        raise NetworkError(
            f"cannot serve metrics on {options.metrics_host}:{options.metrics_port}: "
            f"{error.strerror}. Choose another --metrics-port."
        ) from error
