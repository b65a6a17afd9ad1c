"""The gRPC health service, on a port of its own.

A kubelet's probe cannot present a client certificate, so the mutual-TLS port would turn it away.
This port has no TLS and answers nothing but health checks.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from steelyard.core.errors import NetworkError
from steelyard.wire.servers import running

Checks = Mapping[str, Callable[[], bool]]
"""By the name of the service."""

_PROBE_SECONDS = 5


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    def __init__(self, checks: Checks) -> None:
        self._checks = checks

    async def Check(self, request: Any, call: grpc.aio.ServicerContext[Any, Any]) -> Any:
        if request.service not in self._checks:
            await call.abort(grpc.StatusCode.NOT_FOUND, "ask for `link`, or for no service")
        serving = self._checks[request.service]()
        return HealthCheckResponse(status="SERVING" if serving else "NOT_SERVING")


@asynccontextmanager
async def answering(address: str, checks: Checks) -> AsyncIterator[None]:
    """Answers come from the member's own event loop, so one that hangs gives none."""
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    health_pb2_grpc.add_HealthServicer_to_server(_Health(checks), server)
    try:
        server.add_insecure_port(address)
    except RuntimeError as error:
        raise NetworkError(
            f"cannot answer health checks on {address}. Choose another --health-port."
        ) from error
    async with running(server):
        yield


def is_serving(address: str, service: str) -> bool:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        try:
            answer = check(HealthCheckRequest(service=service), timeout=_PROBE_SECONDS)
        except grpc.RpcError:
            return False
    return bool(answer.status == HealthCheckResponse.SERVING)
