"""The processes of a testbed: started, restarted if killed, and stopped in order."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from threading import Event, Thread
from typing import IO

from steelyard.core.errors import SteelyardError

MAX_RESTARTS = 3
STOP_SECONDS = 20
_POLL_SECONDS = 0.05


class ChildFailedError(SteelyardError):
    def __init__(self, child: "Child") -> None:
        super().__init__(f"{child.fate}. Finished rounds are kept for the next start.")
        self.exit_code = max(child.process.returncode, 1)


class Child:
    def __init__(self, words: list[str], environment: dict[str, str], pipes: list[int]) -> None:
        """It stops when the first of `pipes` is closed, and holds the others open."""
        self.role, self.restarts = words[0], 0
        options = ["--lifeline", str(pipes[0])]
        self._command = [sys.executable, "-P", "-m", "steelyard_cli", *words, *options]
        self._environment, self._pipes = environment, pipes
        self._start()

    @property
    def fate(self) -> str:
        code = self.process.returncode
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else "failed, as it says"
        return f"the {self.role} {cause}"

    def revive(self) -> None:
        """A failure is an error. One that a signal killed is started again, a few times."""
        code = self.process.poll()
        if not code:
            return
        if code > 0 or self.restarts == MAX_RESTARTS:
            raise ChildFailedError(self)
        print(f"steelyard: {self.fate}, and starts again.", file=sys.stderr, flush=True)
        self.restarts += 1
        self._start()

    def _start(self) -> None:
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=self._pipes,
            env=self._environment,
            process_group=0,  # Ctrl-C reaches only the launcher, which stops them in order
        )
        self.echo = Thread(target=_echo, args=[self.process.stdout], daemon=True)
        self.echo.start()


def run_children(
    arguments: list[list[str]], stopped: Event | None = None, log_level: str = "warning"
) -> None:
    """Run these commands until the first, the cloud, ends, or until `stopped` is set.

    None outlives this process, however it ends, since each watches a pipe from it. The cloud
    holds the others' pipe too, so they stay until it has taken in what they paid for.
    """
    arguments = [[*words, "--log-level", log_level] for words in arguments]
    threads = str(max(1, cores() // max(1, sum(words[0] == "client" for words in arguments))))
    environment = {"OMP_NUM_THREADS": threads, **os.environ}
    children: list[Child] = []
    cloud_line, cloud_hold = os.pipe()
    others_line, others_hold = os.pipe()
    try:
        children.append(Child(arguments[0], environment, [cloud_line, others_hold]))
        for words in arguments[1:]:
            children.append(Child(words, environment, [others_line]))
        _supervise(stopped or Event(), *children)
    finally:
        for end in cloud_line, cloud_hold, others_line, others_hold:
            os.close(end)
        _stop(children)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _supervise(stopped: Event, cloud: Child, *others: Child) -> None:
    while not stopped.is_set():
        for child in cloud, *others:
            child.revive()
        if cloud.process.returncode == 0:
            cloud.echo.join()
            return
        time.sleep(_POLL_SECONDS)
    raise KeyboardInterrupt


def _echo(lines: IO[bytes]) -> None:
    """Through `print`, since a notebook does not show what a child writes."""
    with lines:
        for line in lines:
            with suppress(OSError):  # a reader that left must not stop the run
                print(line.decode(errors="replace"), end="", flush=True)


def _stop(children: list[Child]) -> None:
    processes = [child.process for child in children]
    try:
        for group in processes[:1], processes[1:]:
            for process in group:
                process.terminate()
            give_up = time.monotonic() + STOP_SECONDS
            for process in group:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, give_up - time.monotonic()))
    finally:  # also on a second Ctrl-C
        for process in processes:
            process.kill()
            process.wait()
