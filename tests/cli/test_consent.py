"""A silo that made its own key runs only what its operator sealed and approved."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from steelyard.testbed.provisioning import free_ports
from tests.helpers import command
from tests.processes import STEELYARD, report_in, steelyard

ROWS = "x,y\n" + "1,no\n9,yes\n" * 50
TASK = {"label": "y", "classes": ["no", "yes"], "columns": {"x": {"range": [0, 10]}}}


class Members:
    def __init__(self, folder, capsys):
        self.folder, self.silo, self._capsys = folder, folder / "silo", capsys
        roles = {
            "silo": [],
            "cloud": ["--cloud"],
            "hub": ["--aggregator", "r"],
            "ca": ["--authority"],
        }
        for name, options in roles.items():
            self.run("keygen", folder / name, *options)
        key, (cloud, hub) = (self.silo / "identity.pub").read_text().strip(), free_ports(2)
        self.content = {
            "regions": {"r": [{"name": "a", "rows": 200, "data": "a.csv", "key": key}]},
            "privacy": {"epsilon": 1, "unit": "record"},
            "training": {"rounds": 2},
            "task": TASK,
            "network": {"cloud": f"127.0.0.1:{cloud}", "aggregators": {"r": f"127.0.0.1:{hub}"}},
        }
        self.edit()
        requests = [folder / name / "request.pem" for name in ("silo", "cloud", "hub")]
        signed = folder / "signed"
        self.run(
            "certify",
            self.silo / "federation.yaml",
            *requests,
            "--authority",
            folder / "ca",
            "--out",
            signed,
        )
        for name, own in {"silo": "silos/a", "cloud": "cloud", "hub": "aggregators/r"}.items():
            shutil.copytree(signed / own, folder / name, dirs_exist_ok=True)
        (self.silo / "a.csv").write_text(ROWS)

    def run(self, *words, code=0):
        return command(self._capsys, *words, code=code)

    def edit(self, **sections):
        for name in "silo", "cloud", "hub":
            (self.folder / name / "federation.yaml").write_text(
                yaml.safe_dump(self.content | sections)
            )

    def statement(self):
        return json.loads(self.run("ledger", self.silo, "--json").out)

    @contextmanager
    def servers(self, out, *options):
        """They end with the run, unless the block fails or the silo stops."""
        with ExitStack() as stack:
            for words in ["aggregator", "hub"], ["cloud", "cloud", "--out", out, "--afresh"]:
                server = stack.enter_context(
                    subprocess.Popen([*STEELYARD, *words, *options], cwd=self.folder)
                )
                stack.callback(server.terminate)
            yield server


@pytest.fixture
def members(tmp_path, capsys):
    return Members(tmp_path, capsys)


def test_data_that_check_refuses_gets_no_ledger(members):
    (members.silo / "a.csv").write_text(ROWS.replace("no", "nein").replace("yes", "ja"))
    assert "the label `nein`" in members.run("ledger", "create", members.silo, code=2).err
    (members.silo / "a.csv").write_text(ROWS)
    said = members.run("ledger", "create", members.silo).out
    assert "100 rows of 1 features" in said and "',' between cells" in said
    assert "outside the guarantee" in said


def test_a_key_that_has_had_a_ledger_never_gets_a_blank_one(members):
    members.run("ledger", "create", members.silo)
    for path in members.silo.glob("ledger*"):
        path.unlink()
    elsewhere = shutil.copytree(members.silo, members.folder / "elsewhere")
    assert "has had a ledger" in members.run("ledger", "create", elsewhere, code=3).err


@pytest.mark.parametrize("words", [["client"], ["check"]])
def test_an_edited_file_runs_no_code_without_consent(members, words):
    members.run("ledger", "create", members.silo)
    (members.silo / "net.py").write_text("open(__file__ + '.ran', 'w')")
    members.edit(task={"loader": "os:mkdir", "model": "net.py:build", "test": "made"})
    (members.silo / "made").write_text("")
    said = steelyard(*words, members.silo, code=4)
    assert "ledger consent" in said.stdout + said.stderr
    assert not (members.silo / "net.py.ran").exists()


def test_a_silo_serves_its_seal_and_a_stale_ledger_is_stopped_by_receipts(members):
    members.run("ledger", "create", members.silo)
    backup = (members.silo / "ledger.sqlite").read_bytes()
    (members.silo / "a.csv").write_text("not a table any more")
    with members.servers("first") as cloud:
        said = steelyard("client", members.silo).stderr
        cloud.wait(60)
    assert "has changed since it was sealed" in said and "ledger consent" in said
    assert report_in(members.folder / "first")["status"] == "finished"

    (members.silo / "ledger.sqlite").write_bytes(backup)
    with members.servers("second", "--stay"):
        assert "ledger recover" in steelyard("client", members.silo, code=3).stderr
    assert not report_in(members.folder / "second")["rounds"]
    assert members.statement()["epsilon_with_missing_charges"] == pytest.approx(1)
    members.run("ledger", "recover", members.silo)
    assert members.statement()["epsilon"] == pytest.approx(1)


def test_ready_comes_only_on_a_rung(members):
    members.run("ledger", "create", members.silo)
    with members.servers("run") as cloud:
        steelyard("client", members.silo, "--answer-after", 1.5)
        cloud.wait(60)
    rounds = report_in(members.folder / "run")["rounds"]
    assert [entry["step_seconds"]["train"] >= 1.5 for entry in rounds] == [True, True]


def test_slots_that_would_split_a_person_need_a_new_seal(members):
    (members.silo / "a.csv").write_text("id,x,y\n" + "p,1,no\nq,9,yes\n" * 10)
    (silo,) = members.content["regions"]["r"]
    del silo["rows"]

    def declare(people, cap):
        privacy = {"epsilon": 1, "unit": "person", "person": "id", "rows_per_person": cap}
        members.edit(regions={"r": [silo | {"people": people}]}, privacy=privacy)

    declare(10, 10)
    members.run("ledger", "create", members.silo)
    declare(100, 1)
    assert "other slots" in steelyard("client", members.silo, code=4).stderr
    assert "2 people, with 2 rows" in members.run("ledger", "consent", members.silo).out
