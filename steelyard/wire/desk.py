"""Calls to a standing federation's desk, over the same ports and certificates as the links."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

import grpc

from steelyard.config import Federation
from steelyard.core.errors import NetworkError
from steelyard.wire.certificates import Credentials, Member
from steelyard.wire.links import MOST_CALLS, channel_terms
from steelyard.wire.proxies import proxy_hint
from steelyard.wire.v1.desk_pb2 import DESCRIPTOR, Reply, Request

_SERVICE, _METHOD = DESCRIPTOR.services_by_name["Desk"].full_name, "Ask"
_CALL_SECONDS = 30

Desk = Callable[[Request], Reply]
"""It raises NetworkError if no reply comes. The request may have been carried out all the same."""


def desk_handler(
    federation: Federation,
    callers: Iterable[Member],
    respond: Callable[[Member, Request], Awaitable[Reply]],
) -> grpc.GenericRpcHandler:
    """For the holders of these members' certificates, and nobody else."""
    admitted = {caller.certificate_name.encode(): caller for caller in callers}
    calls: Counter[Member] = Counter()

    async def ask(request: Request, call: grpc.aio.ServicerContext[Request, Reply]) -> Reply:
        found = [admitted[name] for name in call.peer_identities() or () if name in admitted]
        if len(found) != 1:
            denial = "this certificate is not that of a member who may ask here"
            await call.abort(grpc.StatusCode.PERMISSION_DENIED, denial)
        if request.fingerprint != federation.fingerprint:
            denial = "the two ends hold different federation files. Compare fingerprints"
            await call.abort(grpc.StatusCode.FAILED_PRECONDITION, denial)
        if calls[found[0]] >= MOST_CALLS:
            await call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "this member holds too many calls")
        calls[found[0]] += 1
        try:
            return await respond(found[0], request)
        except NetworkError as error:
            await call.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        finally:
            calls[found[0]] -= 1

    method = grpc.unary_unary_rpc_method_handler(ask, Request.FromString, Reply.SerializeToString)
    return grpc.method_handlers_generic_handler(_SERVICE, {_METHOD: method})


class DeniedError(NetworkError):
    """The server is there, and asking again will not help."""


class DeskLine:
    """A `Desk` at the other end of a channel. A call blocks."""

    def __init__(
        self,
        address: str,
        credentials: Callable[[], Credentials],
        federation: Federation,
        server: Member,
    ) -> None:
        self._address, self._credentials = address, credentials
        self._federation, self._server = federation, server
        self._channel: grpc.Channel | None = None

    def __call__(self, request: Request) -> Reply:
        if (channel := self._channel) is None:
            terms = channel_terms(
                self._address, self._credentials(), self._federation, self._server
            )
            channel = self._channel = grpc.secure_channel(self._address, *terms)
        request.fingerprint = self._federation.fingerprint
        method = f"/{_SERVICE}/{_METHOD}"
        ask = channel.unary_unary(method, Request.SerializeToString, Reply.FromString)
        try:
            return ask(request, timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            # A new channel looks the address up again, and takes the certificate of the moment.
            self._channel = None
            raise self._failure(error) from error

    def _failure(self, error: grpc.RpcError) -> NetworkError:
        where, codes = f"{self._server} at {self._address}", grpc.StatusCode
        if error.code() == codes.UNIMPLEMENTED:
            return DeniedError(f"{where} runs one study, and takes no others.")
        if error.code() in (codes.PERMISSION_DENIED, codes.FAILED_PRECONDITION):
            return DeniedError(f"{where} refuses: {error.details()!r:.300}.")
        hint = proxy_hint(self._address)
        return NetworkError(f"no reply from {where}: {error.details()!r:.300}{hint}.")
