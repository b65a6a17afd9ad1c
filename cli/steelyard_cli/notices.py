"""Showing all that is left out of the data, where other commands show only the warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steelyard.data.records import log


@contextmanager
def showing_notices() -> Iterator[None]:
    """Each once, though a file may be read several times."""
    shown: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(shown)
        shown.add(record.getMessage().removeprefix(f"{Path.cwd()}/"))
        return len(shown) > count

    handler, level = logging.StreamHandler(), log.level
    handler.addFilter(is_new)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
