"""What a TLS link costs a bare gRPC server in memory: the floor under an aggregator's. Linux only.

Each link sends one small message, gets it back and stays open.
"""

import asyncio
import multiprocessing
import resource
from collections.abc import AsyncIterator
from multiprocessing.connection import Connection

import grpc
import psutil
from stages import CLIENT, FEDERATION, SERVER, credentials

from steelyard.wire.certificates import Credentials
from steelyard.wire.links import link_options, open_channel

LINKS = 500
MESSAGE = bytes(1 << 14)  # about the roster of 150 silos


def serve(own: Credentials, port_pipe: Connection) -> None:
    async def echo(messages: AsyncIterator[bytes], context: object) -> AsyncIterator[bytes]:
        async for message in messages:
            yield message

    async def listen() -> None:
        method = grpc.stream_stream_rpc_method_handler(echo)
        handler = grpc.method_handlers_generic_handler("S", {"M": method})
        server = grpc.aio.server(handlers=[handler], options=link_options(FEDERATION))
        tls = grpc.ssl_server_credentials([(own.key, own.certificate)], own.authority, True)
        port = server.add_secure_port("127.0.0.1:0", tls)
        await server.start()
        port_pipe.send(port)
        await server.wait_for_termination()

    asyncio.run(listen())


async def bytes_per_link(port: int, server: psutil.Process) -> float:
    own, calls, sizes = credentials(CLIENT), [], []
    for _ in range(LINKS + 1):
        channel = open_channel(f"127.0.0.1:{port}", own, FEDERATION, SERVER)
        call = channel.stream_stream("/S/M")()
        await call.write(MESSAGE)
        await call.read()
        calls.append((channel, call))
        sizes.append(server.memory_info().rss)
    await asyncio.gather(*(channel.close() for channel, _ in calls))
    return (sizes[-1] - sizes[0]) / LINKS


def show() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=serve, args=(credentials(SERVER), theirs), daemon=True)
    server.start()
    found = asyncio.run(bytes_per_link(ours.recv(), psutil.Process(server.pid)))
    print(f"A bare gRPC server holds {found / 1e6:.3f} MB for each idle TLS link.")


if __name__ == "__main__":
    show()
