"""Every release opens the ledgers and checkpoints of all earlier ones."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from steelyard.config import load_federation
from steelyard.config.topology import Topology
from steelyard.core import ledger, ledger_file
from steelyard.membership.bundle import FEDERATION, LEDGER
from steelyard.studies.train.server.coordinator import TrainingCoordinator
from steelyard_services.cloud import checkpoint
from steelyard_services.cloud.machine import Cloud
from tests.faults.formats.freeze import EXPECTED, UNOPENED
from tests.harness import LAYOUT, STUDY


def thawed(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "formats" / name, tmp_path / name)
    topology = Topology(load_federation(folder / FEDERATION))
    return folder, topology, json.loads((folder / EXPECTED).read_text())


@pytest.mark.parametrize("version", range(1, ledger_file.FORMAT + 1))
def test_a_stored_ledger_keeps_its_consent_its_charges_and_its_unopened_upload(tmp_path, version):
    folder, topology, expected = thawed(f"ledger-{version}", tmp_path)
    with closing(ledger.Ledger.open(folder / LEDGER)) as opened:
        opened.limit_to(topology.consent_asked_of("a-1"))
        assert opened.spent == expected["spent"]
        assert opened.debit(UNOPENED).seed == bytes(range(32))
    statement = ledger_file.read_statement(folder / LEDGER)
    assert [charge.round for charge in statement.charges] == [1, 2, 1]
    assert statement.spent == pytest.approx(expected["spent"] + 0.1**2)


@pytest.mark.parametrize("schedule", ["constant", "channel"])
@pytest.mark.parametrize("version", range(1, checkpoint.FORMAT + 1))
def test_a_stored_run_resumes_within_its_round(tmp_path, version, schedule):
    folder, topology, expected = thawed(f"checkpoint-{version}-{schedule}", tmp_path)
    model, now = np.zeros(len(expected["model"]), np.float32), 0
    coordinator = TrainingCoordinator(topology, model, layout=LAYOUT)
    store = checkpoint.Store(folder, topology, STUDY)
    cloud = Cloud(coordinator, STUDY, store, lambda: now)
    assert coordinator.server.model.tolist() == expected["model"]
    assert cloud.directory.spent[topology.pool_of("a-1")][0] == pytest.approx(expected["spent"])
    for now in 0, 10**6:  # noqa: B007
        cloud.tick()
    assert [entry["silos"] for entry in cloud.history] == [3, 3, 2]
    assert cloud.participation.summary(3)["missed"] == {"b-1": 1}


@pytest.mark.parametrize(
    ("state", "done", "planned"), [("unfinished", 4, 40), ("finished", 10, 10)]
)
def test_a_run_that_was_made_under_other_defaults_opens_whole(tmp_path, state, done, planned):
    """Format 1 had equal weights and 10 rounds under `unit: record` too."""
    folder, topology, expected = thawed(f"checkpoint-1-record-{state}", tmp_path)
    for _ in "migrated", "opened again":
        coordinator = TrainingCoordinator(topology, np.zeros(50, np.float32), layout=LAYOUT)
        cloud = Cloud(coordinator, STUDY, checkpoint.Store(folder, topology, STUDY), float)
        assert coordinator.server.model.tolist() == expected["model"]
        assert [entry["round"] for entry in cloud.history] == list(range(1, done + 1))
        assert cloud.directory.spent[topology.pools[0]][1] == pytest.approx(expected["spent"])
        assert cloud.participation.summary(done)["in_every_round"] == 2
        assert (coordinator.rounds, cloud.finished) == (planned, done == planned)
