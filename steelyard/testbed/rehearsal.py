"""Trying a round on a testbed's bundles, before they get their ledgers.

It runs in a process of its own, as a silo does. The task's code then finds only what the bundle
holds, and leaves nothing behind in the caller.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from steelyard.errors import InputError, SteelyardError, out_of_resources
from steelyard.federation import Federation, parse_federation, render_federation
from steelyard.stopping import exit_now


@contextmanager
def rehearsing(federation: Federation, cloud: Path, silos: Mapping[str, Path]) -> Iterator[None]:
    """The trial runs beside the block, and raises after it if the task is to be refused."""
    request = json.dumps([render_federation(federation), cloud, silos], default=str)
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, process_group=0) as trial:
        try:
            print(request, file=trial.stdin, flush=True)
            yield
            verdict = trial.stdout.readline() if trial.stdout else ""
        finally:
            trial.kill()
    if not verdict:
        raise InputError("task: a round of training ended its process. Try `steelyard check`.")
    if refusal := json.loads(verdict):
        raise InputError(refusal)


def _refusal(text: str, cloud: str, folders: dict[str, str]) -> str | None:
    from steelyard.learning.tasks.dataset import Dataset
    from steelyard.learning.tasks.models import open_task
    from steelyard.learning.tasks.rows import public_test_rows, seated_rows
    from steelyard.learning.trial import try_task

    federation = parse_federation(text)
    try:
        silos = {
            name: seated_rows(Dataset(federation, Path(own)), name) for name, own in folders.items()
        }
        task = open_task(federation, Path(cloud))
        try_task(federation, task, silos, public_test_rows(federation, Path(cloud)))
    except SteelyardError as error:
        return str(error)
    except Exception as error:
        return str(out_of_resources(error) or f"task: a round of training failed: {error!r}")
    return None


if __name__ == "__main__":
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the task prints
    print(json.dumps(_refusal(*json.loads(input()))), file=answer, flush=True)
    exit_now()
