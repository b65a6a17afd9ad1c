"""Log lines that name the member, the run and the round, as text or as JSON."""

import datetime
import json
import logging
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from steelyard.runtime.throttle import Throttle


@dataclass
class Place:
    """Who is speaking, and where in the run it stands."""

    member: str | None = None
    run: bytes = b""
    round: int = 0


_place: ContextVar[Place] = ContextVar("place")
_newest = [Place()]
"""Speaks for code outside any member's task, such as a library's thread or the last error."""


def speak_as(member: str) -> Place:
    """Name the lines of this task and of those that it starts. The caller updates the result."""
    place = _newest[0] = Place(member)
    _place.set(place)
    return place


class _Formatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        place = _place.get(_newest[0])
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        return {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "member": place.member,
            "run": place.run.hex() or None,
            "round": place.round or None,
            "message": super().format(record),
        }


class TextFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        words = [fields["time"], fields["level"], fields["role"]]
        if fields["member"] not in (None, fields["role"]):
            words.append(fields["member"])
        if fields["run"]:
            words.append(f"run={fields['run'][:8]}")
        if fields["round"]:
            words.append(f"round={fields['round']}")
        return f"{' '.join(words)}: {fields['message']}"


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.fields(record))


FORMATS = {"text": TextFormatter, "json": JsonFormatter}


def start_logging(role: str, level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[style](role))
    handler.addFilter(Throttle())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
