"""What the cloud, the aggregator and the silo share as long-running processes."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import uvloop
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from steelyard.bundle import Bundle, is_loopback
from steelyard.errors import NetworkError
from steelyard.logs import Place, speak_as
from steelyard.wire.certificates import Member

TICK_SECONDS = 0.1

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
    lifeline: int | None = None
    """A pipe. The process stops when the other end closes, however its holder ended."""

    def listen_address(self, bundle: Bundle, member: Member) -> str:
        """The file's address may lead to a proxy or a service, so only its port is bound."""
        if self.listen:
            return self.listen
        address = bundle.address_of(member)
        return address if is_loopback(address) else f"[::]:{address.rpartition(':')[2]}"

    def server_address(self, bundle: Bundle, server: Member) -> str:
        routes = dict(route.rpartition("=")[::2] for route in self.connect)
        return routes.get(server.region) or routes.get("") or bundle.address_of(server)


def introduce(bundle: Bundle, member: Member) -> Place:
    """Name the member in the log, and say which federation file it holds."""
    place, federation = speak_as(member.name), bundle.federation
    log.info("federation %s, fingerprint %s", federation.name, federation.fingerprint.hex())
    return place


def run_until_stopped(main: Coroutine[Any, Any, None], options: Options) -> None:
    """SIGTERM, SIGINT and a closed lifeline cancel `main`, which then cleans up."""

    async def supervise() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(main)

        def stop() -> None:
            if options.lifeline is not None:
                loop.remove_reader(options.lifeline)
            if not task.cancelling():
                task.cancel()

        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, stop)
        if options.lifeline is not None:
            loop.add_reader(options.lifeline, stop)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    uvloop.run(supervise())


def exit_now(code: int = 0) -> NoReturn:
    """Leave without waiting for a training step or unloading torch. All state is on disk."""
    for stream in sys.stdout, sys.stderr:
        with suppress(BrokenPipeError, RuntimeError):  # its reader left, or a signal cut a write
            stream.flush()
    os._exit(code)


def serving_health(
    options: Options, is_linked: Callable[[], bool]
) -> AbstractAsyncContextManager[None]:
    if options.health_port is None:
        return nullcontext()
    from steelyard.health import answering

    host = f"[{options.metrics_host}]" if ":" in options.metrics_host else options.metrics_host
    return answering(f"{host}:{options.health_port}", is_linked)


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
