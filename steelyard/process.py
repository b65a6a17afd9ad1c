"""What the cloud, the aggregator and the silo share as long-running processes."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from steelyard.bundle import Bundle
from steelyard.errors import NetworkError
from steelyard.wire.certificates import Member

TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Options:
    listen: str | None = None
    """In place of the member's own address in the federation file."""
    connect: Sequence[str] = ()
    """In place of its server's address in the federation file: HOST:PORT, or REGION=HOST:PORT."""
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    stay: bool = False
    """Keep running when the run ends."""
    lifeline: int | None = None
    """A pipe. The process stops when the other end closes, however its holder ended."""

    def listen_address(self, bundle: Bundle, member: Member) -> str:
        """The file's address may lead to a proxy or a service, so only its port is bound."""
        if self.listen:
            return self.listen
        host, port = bundle.address_of(member).rsplit(":", 1)
        is_loopback = host in ("localhost", "[::1]") or host.startswith("127.")
        return f"{host if is_loopback else '[::]'}:{port}"

    def server_address(self, bundle: Bundle, server: Member) -> str:
        routes = dict(route.rpartition("=")[::2] for route in self.connect)
        return routes.get(server.region) or routes.get("") or bundle.address_of(server)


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

    asyncio.run(supervise())


def exit_now() -> None:
    """Leave without waiting for a training step or unloading torch. All state is on disk."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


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
