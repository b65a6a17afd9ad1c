"""Writes what this release stores, for later ones to open: `python -m tests.faults.formats.freeze`.

Run it when a format's number goes up. A folder that was released is never written again.
"""

import json
import tempfile
from pathlib import Path

from steelyard.config import render_federation
from steelyard.core import ledger_file
from steelyard.core.ledger import Entry
from steelyard.membership.bundle import FEDERATION, LEDGER
from steelyard_services.cloud import checkpoint
from tests.faults.rig.memory import Federated
from tests.harness import STUDY

EXPECTED = "expected.json"
UNOPENED = b"an upload that was not opened"


def freeze_run(folder, **privacy):
    """In its third round, one pool has been opened and the other is still training."""
    folder.mkdir(parents=True)
    run = Federated(folder, {"a": 2, "b": 1}, privacy={"epsilon": 900} | privacy)
    run.run(lambda: len(run.turnout) == 2)
    run.ignore("b-1", "query")
    run.run(lambda: list(folder.glob("sum-*")))
    (folder / FEDERATION).write_text(render_federation(run.federation))
    expected = {"model": run.coordinator.server.model.tolist(), "spent": run.ledgers["a-1"].spent}
    (folder / EXPECTED).write_text(json.dumps(expected) + "\n")


def freeze_ledger(folder):
    with tempfile.TemporaryDirectory() as scratch:
        run = Federated(Path(scratch), {"a": 2})
        run.run(lambda: len(run.turnout) == 2)
    folder.mkdir()
    silo = run.ledgers["a-1"]
    silo.record(UNOPENED, Entry(run.federation.name, STUDY, bytes(16), 1), bytes(range(32)), 0.1)
    (folder / LEDGER).write_bytes(silo._connection.serialize())
    (folder / FEDERATION).write_text(render_federation(run.federation))
    (folder / EXPECTED).write_text(json.dumps({"spent": silo.spent}) + "\n")


if __name__ == "__main__":
    here = Path(__file__).parent
    for schedule in "channel", "constant":
        name = f"checkpoint-{checkpoint.FORMAT}-{schedule}"
        if not (here / name).exists():
            freeze_run(here / name, schedule=schedule)
    if not (folder := here / f"ledger-{ledger_file.FORMAT}").exists():
        freeze_ledger(folder)
