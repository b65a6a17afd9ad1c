"""Full, read-only, missing and damaged storage: a clear error, and nothing opened unpaid."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import safetensors.numpy

from steelyard.config.topology import Topology
from steelyard.core.consent import Approval
from steelyard.core.errors import InputError, StorageError
from steelyard.core.ledger import Entry, Ledger
from steelyard.core.ledger_file import FORMAT, create_ledger, read_statement
from steelyard.membership.bundle import IDENTITY, LEDGER
from steelyard_services.cloud.checkpoint import CHECKPOINT, HISTORY, JOURNAL, Store
from tests.faults.rig.memory import Federated
from tests.faults.rig.service import Trap, fill_disk
from tests.harness import STUDY, federation_of, with_keys

SILO = "steelyard.core.silo.Silo"
CHARGES = 40
NOBODY = 65534


def pay(ledger, round):
    ledger.record(b"%d" % round, Entry("f", STUDY, bytes(16), round), bytes(32), 0.001)
    return ledger.debit(b"%d" % round).seed


@pytest.fixture
def path(tmp_path):
    federation, identities = with_keys(federation_of({"a": 2}))
    path, key = tmp_path / LEDGER, tmp_path / IDENTITY
    identities["a-1"].save(key)
    create_ledger(path, key, Topology(federation).consent_asked_of("a-1"), Approval(STUDY))
    with closing(Ledger.open(path)) as ledger:
        for round in range(CHARGES):
            pay(ledger, round)
    return path


def damages(content, count):
    rng = random.Random(0)
    yield from (b"", content[: len(content) // 2], bytes(len(content)), b"no ledger" * 500)
    for place in rng.sample([place for place, byte in enumerate(content) if byte], count):
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.randrange(8)
        yield flipped


def test_a_damaged_ledger_is_refused_or_still_shows_every_charge(path):
    whole, refused = read_statement(path), 0
    for content in damages(path.read_bytes(), 1500):
        path.write_bytes(content)
        try:
            found = read_statement(path)
        except StorageError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert (found.consent, len(found.charges)) == (whole.consent, CHARGES)
            assert found.spent == pytest.approx(whole.spent, rel=1e-9)
    assert refused > 500


def test_a_ledger_from_a_newer_release_is_refused_and_left_alone(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = path.read_bytes()
    with pytest.raises(StorageError, match="newer Steelyard"):
        Ledger.open(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("swap", ["deleted", "replaced"])
def test_a_ledger_that_is_taken_away_while_in_use_opens_nothing(path, swap):
    with closing(Ledger.open(path)) as ledger:
        ledger.record(b"c", Entry("f", STUDY, bytes(16), 99), bytes(32), 0.001)
        content = path.read_bytes()
        path.unlink()
        if swap == "replaced":
            path.write_bytes(content)
        with pytest.raises(StorageError, match="cannot be read or written"):
            ledger.debit(b"c")


def test_a_link_to_a_ledger_in_use_is_refused_too(path):
    path.with_name("link").symlink_to(path)
    with closing(Ledger.open(path)), pytest.raises(StorageError, match="another process"):
        Ledger.open(path.with_name("link"))


OPEN_AS_NOBODY = f"""
import os, sys, pathlib
from steelyard.core.ledger import Ledger
if os.getuid() == 0:  # who may write anywhere
    os.chroot(".")
    os.setuid({NOBODY})
Ledger.open(pathlib.Path("{LEDGER}"))
"""


def test_a_read_only_ledger_is_refused_and_not_called_damaged(path):
    path.chmod(0o444)
    for file in path.parent.glob("*-*"):
        file.chmod(0o666)
    path.parent.chmod(0o755)
    command = [sys.executable, "-c", OPEN_AS_NOBODY]
    error = subprocess.run(command, cwd=path.parent, capture_output=True, text=True).stderr
    assert "that this user may write to it" in error.splitlines()[-1]


PAY_FOR_EVER = f"""
import itertools, os, sys, pathlib
from steelyard.core.ledger import Entry, Ledger
for line in sys.stdin:
    if os.fork() == 0:
        ledger = Ledger.open(pathlib.Path(sys.argv[1]))
        for round in itertools.count(int(line)):
            ledger.record(b"%d" % round, Entry("f", {STUDY}, bytes(16), round), bytes(32), 1e-4)
            ledger.debit(b"%d" % round)
            os.write(1, b"%d %d\\n" % (os.getpid(), round))
    os.wait()
    os.write(1, b"ended\\n")
"""


def test_a_kill_at_any_moment_of_a_save_loses_no_charge(path):
    rng, released = random.Random(0), set()
    command = [sys.executable, "-c", PAY_FOR_EVER, path]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as payers:
        for life in range(1, 61):
            print(life * 10**6, file=payers.stdin)
            lines = [payers.stdout.readline()]
            sum(range(rng.randrange(300_000)))
            os.kill(int(lines[0].split()[0]), signal.SIGKILL)
            lines += iter(payers.stdout.readline, "ended\n")
            released |= {int(line.split()[1]) for line in lines}
            assert released <= {charge.round for charge in read_statement(path).charges}


def test_two_silo_processes_cannot_share_a_ledger(new_cluster, cleanup):
    cluster = new_cluster()
    cluster.start("a-1")
    cluster.wait_for_line("a-1", "dialling")
    first = cluster.processes["a-1"]
    cleanup.callback(first.kill)
    cluster.start("a-1")
    assert cluster.exit_code("a-1") == StorageError.exit_code
    cluster.wait_for_line("a-1", "another process is using this")
    assert first.is_alive()


@pytest.mark.parametrize(("step", "turnout"), [("upload", [3, 2, 2]), ("open", [3, 0, 2])])
def test_a_silo_whose_disk_fills_opens_nothing_and_the_others_go_on(new_cluster, step, turnout):
    cluster = new_cluster({"a": 3})
    cluster.start("a-1", Trap("before", f"{SILO}.{step}", fill_disk))
    cluster.start_rest()
    cluster.finish()
    assert (cluster.turnout, cluster.paid_rounds("a-1")) == (turnout, [1])
    assert "Check that its disk has room" in cluster.log("a-1")
    assert "a-1: its ledger cannot be written" in cluster.log("cloud")


@pytest.mark.parametrize(("save", "paid"), [("save_journal", [1]), ("save_checkpoint", [1, 2])])
def test_a_cloud_whose_disk_fills_stops_and_later_loses_nothing(new_cluster, save, paid):
    cluster = new_cluster({"a": 2}, privacy={"colluders": 0})
    store = "steelyard_services.cloud.checkpoint.Store"
    cluster.start("cloud", Trap("before", f"{store}.{save}", fill_disk))
    cluster.start_rest()
    assert cluster.exit_code("cloud") == StorageError.exit_code
    cluster.wait_for_line("cloud", "cannot be written")
    assert cluster.paid_rounds("a-1") == paid
    cluster.start("cloud")
    cluster.finish()
    cluster.check_nothing_was_lost()


@pytest.fixture
def half_run(tmp_path):
    run = Federated(tmp_path, {"a": 2}, rounds=4)
    return run.run(lambda: len(run.turnout) == 2)


def contents(store):
    journal, checkpoint = store.load()
    arrays = {key: array.tobytes() for key, array in (checkpoint.state | journal.spent).items()}
    shapes = [(array.dtype, array.shape) for _, array in sorted(checkpoint.state.items())]
    return journal.run, journal.round, journal.opening, list(checkpoint.history), arrays, shapes


@pytest.mark.parametrize("name", [CHECKPOINT, JOURNAL, HISTORY])
def test_a_damaged_checkpoint_is_refused_or_reads_the_same(half_run, tmp_path, name):
    store, path = Store(tmp_path, half_run.topology, STUDY), tmp_path / name
    whole = contents(store)
    for content in damages(path.read_bytes(), 600):
        path.write_bytes(content)
        try:
            assert contents(store) == whole
        except StorageError as error:
            assert str(path) in str(error)
            assert "damaged" in str(error) or "newer" in str(error)


@pytest.mark.parametrize("name", [CHECKPOINT, JOURNAL, HISTORY])
def test_a_missing_checkpoint_never_starts_a_new_run(half_run, tmp_path, name):
    (tmp_path / name).unlink()
    with pytest.raises(StorageError, match=f"{name}: this is missing"):
        half_run.start_cloud(tmp_path)


def test_a_checkpoint_of_a_newer_release_or_another_federation_is_refused(half_run, tmp_path):
    with pytest.raises(InputError, match="another federation file"):
        Store(tmp_path, Topology(half_run.federation.changed(name="another")), STUDY).load()
    with pytest.raises(InputError, match="study or code"):
        Store(tmp_path, half_run.topology, b"the same settings, with other code").load()
    safetensors.numpy.save_file({}, tmp_path / JOURNAL, {"format": "3"})
    with pytest.raises(StorageError, match="newer Steelyard"):
        half_run.start_cloud(tmp_path)
