"""Trying a round on a testbed's bundles, before the study is approved in their ledgers.

It runs in a process of its own, as a silo does. The task's code then finds only what the bundle
holds, and leaves nothing behind in the caller.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from steelyard.config import Federation
from steelyard.core.errors import InputError, SteelyardError, out_of_resources
from steelyard.data.sealed_rows import SealedRows
from steelyard.runtime.stopping import exit_now
from steelyard.studies.kinds import open_study


@contextmanager
def rehearsing(federation: Federation, cloud: Path, silos: Mapping[str, Path]) -> Iterator[None]:
    """The trial runs beside the block, and raises after it if the task is to be refused.

    `silos` holds the file of each one's sealed rows. Rows that raise are taken out of it.
    """
    if not silos:
        yield
        return
    content = federation.model_dump(mode="json", exclude_unset=True)
    request = json.dumps([content, cloud, silos], default=str)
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


def _refusal(content: object, cloud: str, files: dict[str, str]) -> str | None:
    try:
        sealed = {name: SealedRows.load(Path(file)) for name, file in files.items()}
        study = open_study(Federation.model_validate(content), Path(cloud))
        rehearsal = study.rehearse({name: rows.examples for name, rows in sealed.items()})
        for name, seats in rehearsal.failing.items():
            replace(sealed[name], examples=sealed[name].examples.without(seats)).save(
                Path(files[name])
            )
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
