"""A TCP proxy on loopback that is a bad network."""

import asyncio
import socket
import struct
import time
from contextlib import suppress
from threading import Thread


class Proxy:
    def __init__(self, target, delay=0.0, idle_limit=None, reset_after=None):
        """`reset_after` is how many bytes each connection may send towards `target`."""
        self._target = target.rsplit(":", 1)
        self.delay, self.idle_limit, self.reset_after = delay, idle_limit, reset_after
        self.partitioned = False
        """Nothing gets through either way, and neither end is told."""
        self.dialled_at, self.cuts, self.bytes_up = [], 0, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        server = await asyncio.start_server(self._relay, sock=self._listener)
        await self._closed.wait()
        server.close()

    async def _relay(self, reader, writer):
        self.dialled_at.append(time.monotonic())
        with suppress(OSError, asyncio.CancelledError):
            await _Connection(self, reader, writer).relay(*self._target)
        _reset(writer)


class _Connection:
    def __init__(self, proxy, reader, writer):
        self._proxy, self._reader, self._writer = proxy, reader, writer
        self._active_at, self._sent = time.monotonic(), 0

    async def relay(self, host, port):
        reader, writer = await asyncio.open_connection(host, port)
        up, down = asyncio.Queue(), asyncio.Queue()
        parts = [self._take(self._reader, up), self._give(up, writer), self._watch()]
        parts += [self._take(reader, down), self._give(down, self._writer)]
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            _reset(writer)

    async def _take(self, reader, queue):
        proxy, data = self._proxy, None
        while data != b"":
            try:
                data = await reader.read(1 << 16)
            except OSError:
                data = b""
            self._active_at = time.monotonic()
            if reader is self._reader:
                self._sent += len(data)
                proxy.bytes_up += len(data)
                if proxy.reset_after is not None and self._sent > proxy.reset_after:
                    proxy.cuts += 1
                    return
            queue.put_nowait((self._active_at + proxy.delay, data))
        await asyncio.Event().wait()

    async def _give(self, queue, writer):
        while True:
            due, data = await queue.get()
            await asyncio.sleep(due - time.monotonic())
            while self._proxy.partitioned:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            if not data or writer.is_closing():
                return
            writer.write(data)

    async def _watch(self):
        limit = self._proxy.idle_limit
        while limit is None or time.monotonic() < self._active_at + limit:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        self._proxy.cuts += 1


def _reset(writer):
    with suppress(OSError):
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()
