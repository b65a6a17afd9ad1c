"""One run of `steelyard up` that suffers everything, since each start of it is slow."""

import math
import signal
import subprocess
import sys

import psutil
import pytest

from steelyard.core.ledger_file import read_statement
from steelyard.membership.bundle import LEDGER
from steelyard.testbed import children
from tests.faults.rig.cluster import write_steady_federation
from tests.processes import STEELYARD, processes_naming, report_in, steelyard, wait_until

ROUNDS = 12
HOLD = """
import pathlib, time

def hold(trained=[0]):
    trained[0] += 1
    while trained[0] > 2 * int(pathlib.Path({allowed!r}).read_text() or 0):
        time.sleep(0.05)

step = train

def train(module, rows):
    hold()
    step(module, rows)
"""


def test_up_outlives_a_killed_child_and_resumes_after_it_is_killed_itself(tmp_path, cleanup):
    file = write_steady_federation(tmp_path, {"a": 2}, rounds=ROUNDS)
    out, allowed = tmp_path / "out", tmp_path / "allowed"
    with (tmp_path / "task.py").open("a") as task:
        task.write(HOLD.format(allowed=str(allowed)))

    def run_until(rounds, seen):
        allowed.write_text(str(rounds))
        wait_until(lambda: len(report_in(out)["rounds"]) >= seen)

    up = subprocess.Popen([*STEELYARD, "up", file, "--out", out])
    cleanup.callback(up.kill)
    run_until(2, 2)
    assert "another `steelyard up`" in steelyard("up", file, "--out", out, code=3).stderr

    (aggregator,) = (c for c in psutil.Process(up.pid).children() if "aggregator" in c.cmdline())
    aggregator.kill()
    run_until(ROUNDS - 1, 4)
    up.kill()
    up.wait()
    wait_until(lambda: not processes_naming(out))
    assert report_in(out)["status"] == "stopped"

    allowed.write_text(str(ROUNDS))
    steelyard("up", file, "--out", out)
    assert [entry["silos"] for entry in report_in(out)["rounds"]] == [2] * ROUNDS
    ledger = out / "silos/a-1" / LEDGER
    statement = read_statement(ledger)
    assert [charge.round for charge in statement.charges] == list(range(1, ROUNDS + 1))
    assert math.sqrt(statement.spent) == pytest.approx(statement.consent.budget)

    assert "finished already, so nothing is spent" in steelyard("up", file, "--out", out).stdout
    file.write_text(file.read_text().replace("epsilon: 1000", "epsilon: 999"))
    assert "differs in `privacy.epsilon`" in steelyard("up", file, "--out", out, code=2).stderr
    assert read_statement(ledger) == statement


def test_a_child_that_keeps_being_killed_ends_the_run(tmp_path, monkeypatch, capsys):
    doomed = tmp_path / "doomed"
    doomed.write_text("#!/bin/sh\nkill -9 $$\n")
    doomed.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(doomed))
    with pytest.raises(children.ChildFailedError, match=f"killed by {signal.SIGKILL.name}"):
        children.run_children([["client"]])
    assert capsys.readouterr().err.count("starts again") == children.MAX_RESTARTS
