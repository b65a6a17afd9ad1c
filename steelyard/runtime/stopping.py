"""A request to stop, kept as state that every loop reads.

A cancellation is delivered once, and libraries can swallow it. A cloud that missed one would go on
spending.
"""

import os
import signal
import sys
from contextlib import suppress
from threading import Thread
from typing import NoReturn


class Stop:
    """Set by SIGTERM, by SIGINT and by a closed lifeline.

    A container's first process has no default action for these signals, and a shell's background
    job inherits SIGINT as ignored, so both get a handler at once.
    """

    def __init__(self, lifeline: int | None = None, exit_code: int = 0) -> None:
        """`lifeline` is a pipe, which closes when its holder ends, however that happens."""
        self.requested = False
        self._has_work, self._exit_code = False, exit_code
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, self._on_signal)
        if lifeline is not None:
            Thread(target=_watch, args=[lifeline], daemon=True).start()

    def begin_work(self) -> None:
        """From now on the process winds down by itself. Until now, a stop ends it on the spot."""
        self._has_work = True

    def _on_signal(self, *_: object) -> None:
        self.requested = True
        if not self._has_work:
            exit_now(self._exit_code)


def _watch(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def exit_now(code: int = 0) -> NoReturn:
    """Leave without waiting for a training step or unloading torch. All state is on disk."""
    for stream in sys.stdout, sys.stderr:
        with suppress(BrokenPipeError, RuntimeError):  # its reader left, or a signal cut a write
            stream.flush()
    os._exit(code)
