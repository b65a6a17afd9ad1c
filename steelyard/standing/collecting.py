"""Asking the desk, and collecting a study's results from it."""

from pathlib import Path

from steelyard.core.errors import InputError
from steelyard.core.files import replacing
from steelyard.membership.bundle import MODEL, PAGE, REPORT, RESULTS
from steelyard.text import printable
from steelyard.wire.desk import Desk
from steelyard.wire.streaming import MAX_PARAMETERS
from steelyard.wire.v1.desk_pb2 import Fetch, Reply, Request, Standing

RESULT_FILES = MODEL, RESULTS, PAGE, REPORT
"""No other name is taken from the cloud. The report comes last, and so marks them as whole."""
_MOST_BYTES = 5 * MAX_PARAMETERS


class RefusalError(InputError):
    """The cloud has said no."""


def ask(desk: Desk, request: Request) -> Reply:
    reply = desk(request)
    if reply.refusal:
        raise RefusalError(printable(reply.refusal))
    return reply


def collect(desk: Desk, standing: Standing, folder: Path) -> None:
    """A file that is there stays. An operator may have approved a study by what it says."""
    for file in RESULT_FILES:
        if file not in standing.results or (folder / file).exists():
            continue
        size, fetch = standing.results[file], Fetch(name=standing.name, file=file)
        with replacing(folder / file) as copy:
            while fetch.offset < size:
                data = ask(desk, Request(fetch=fetch)).data
                fetch.offset += len(data)
                if not (data and fetch.offset <= size <= _MOST_BYTES):
                    raise RefusalError(f"the cloud's {file} does not have the size that it gave.")
                copy.write(data)
