"""Keeping a peer from filling a disk through the log."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

BURST = 200
SECONDS_PER_LINE = 10.0


@dataclass
class _Allowance:
    lines: float
    counted_at: float
    skipped: int = 0


class Throttle(logging.Filter):
    """Each logging call may write a burst of lines, and after that one every few seconds."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._allowances: dict[tuple[str, int], _Allowance] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now, call = self._clock(), (record.pathname, record.lineno)
        allowance = self._allowances.setdefault(call, _Allowance(BURST, now))
        earned = (now - allowance.counted_at) / SECONDS_PER_LINE
        allowance.lines, allowance.counted_at = min(BURST, allowance.lines + earned), now
        if allowance.lines < 1:
            allowance.skipped += 1
            return False
        allowance.lines -= 1
        if allowance.skipped:
            record.msg = f"{record.msg} (after {allowance.skipped} such lines not shown)"
            allowance.skipped = 0
        return True
