"""What runs inside each forked process: the `steelyard` command, with traps laid around it."""

import os
import pkgutil
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from steelyard_cli.main import main
from tests.processes import report_in

LIFELINE = "900"
"""A pipe that stays open, as that of `steelyard up` does."""


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """No file of this process can grow. Python ignores SIGXFSZ, so the write fails."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


def anything(result):
    return True


@dataclass(frozen=True)
class Gate:
    """Holds up the calling thread until the test opens it."""

    path: Path

    def __call__(self):
        self.path.with_suffix(".reached").touch()
        while not self.path.exists():
            time.sleep(0.05)

    def reached(self):
        return self.path.with_suffix(".reached").exists()

    def open(self):
        self.path.touch()


@dataclass(frozen=True)
class Trap:
    """Acts once, `before` or `after` a call of `target`, when `rounds` rounds are done."""

    moment: str
    target: str
    action: Callable[[], None] = die
    call: int = 1
    rounds: int = 1
    within: str | None = None
    """Only calls made under a function of this name count."""
    returning: Callable[[object], bool] = anything
    """Only calls with such a result count, for a trap `after` them."""

    def lay(self, out):
        path, name = self.target.rsplit(".", 1)
        owner, calls = pkgutil.resolve_name(path), [0]
        original = getattr(owner, name)

        def count():
            if calls[0] >= self.call:
                return
            callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
            if len(report_in(out)["rounds"]) >= self.rounds and self.within in (None, *callers):
                calls[0] += 1
                if calls[0] == self.call:
                    self.action()

        def trapped(*arguments, **options):
            if self.moment == "before":
                count()
            result = original(*arguments, **options)
            if self.moment == "after" and self.returning(result):
                count()
            return result

        setattr(owner, name, trapped)


def run(words, traps, out, log):
    for stream in 1, 2:
        os.dup2(log.fileno(), stream)
    os.dup2(os.pipe()[0], int(LIFELINE))
    for trap in traps:
        trap.lay(out)
    sys.exit(main(words))
