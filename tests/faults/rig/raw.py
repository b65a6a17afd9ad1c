"""Either end of a link, over real TLS, in the hands of a test."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import grpc

from steelyard.wire.links import METHOD, SERVICE
from steelyard.wire.v1.round_pb2 import Hello, Report


def hello(federation, **fields):
    return Report(hello=Hello(fingerprint=federation.fingerprint, **fields)).SerializeToString()


@contextmanager
def dialled(cluster, server, credentials, frames):
    """A call that sends `frames` and then stays open. `None` dials without TLS."""
    options = [
        ("grpc.default_authority", cluster.members[server].certificate_name),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
    ]
    if credentials is None:
        channel = grpc.insecure_channel(cluster.address(server), options)
    else:
        trusted = cluster.bundle(server).credentials.authority
        tls = grpc.ssl_channel_credentials(trusted, credentials.key, credentials.certificate)
        channel = grpc.secure_channel(cluster.address(server), tls, options)
    over = Event()

    def sending():
        yield from frames
        over.wait()

    with channel:
        try:
            yield channel.stream_stream(f"/{SERVICE}/{METHOD}")(sending(), timeout=120)
        finally:
            over.set()


@contextmanager
def posing_as(cluster, server, credentials, answer):
    """Serve `answer(reports, call)`, which yields frames, at a member's address."""
    method = {METHOD: grpc.stream_stream_rpc_method_handler(answer)}
    double = grpc.server(
        ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(SERVICE, method)]
    )
    tls = grpc.ssl_server_credentials([(credentials.key, credentials.certificate)])
    double.add_secure_port(cluster.address(server), tls)
    double.start()
    try:
        yield
    finally:
        double.stop(None).wait()
