"""Runs the commands of docs/consortium.md, each organisation on a host of its own."""

import itertools
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from steelyard.core.ledger_file import read_statement
from tests.deploy.images import ROOT
from tests.processes import report_in, wait_until

ADDRESSES = {
    "lima": "192.0.2.10",
    "quito": "192.0.2.20",
    "bogota": "192.0.2.30",
    "cusco": "192.0.2.40",
}
SERVICE = re.compile(r"^steelyard (cloud|aggregator|client) ", re.MULTILINE)


class Consortium:
    def __init__(self, lab):
        self.lab, self.shared, self.homes = lab, lab.folder("shared"), lab.folder("homes")
        self.hosts = {name: lab.host() for name in ADDRESSES}
        self.names = lab.folder("etc") / "hosts"
        self.names.write_text(f"{ADDRESSES['lima']} cloud.lima.example\n")
        self.resolver = self.names.with_name("resolv.conf")
        self.resolver.write_text("nameserver 127.0.0.1\n")
        self.said = []
        for seed, (name, host) in enumerate(self.hosts.items(), 1):
            lab.join(host, "internet")
            host.ip(f"address add {ADDRESSES[name]}/24 dev eth1")
            (self.homes / name).mkdir()
            write_rows(self.homes / name / "patients.csv", seed)
            write_rows(self.homes / name / "public.csv", 0)

    def start(self, name, script):
        home = self.homes / name
        sandbox = ["bwrap", "--die-with-parent", "--unshare-pid", "--as-pid-1"]
        sandbox += ["--dev-bind", "/", "/"]
        sandbox += ["--proc", "/proc", "--tmpfs", self.homes, "--bind", home, home, "--chdir", home]
        sandbox += ["--bind", self.names, "/etc/hosts", "--bind", self.resolver, "/etc/resolv.conf"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = {"PATH": path, "ME": name, "SHARED": self.shared, "OMP_NUM_THREADS": "1"}
        return self.lab.spawn(
            self.hosts[name], name, [*sandbox, "bash", "-ec", script], env=variables
        )

    def run(self, blocks):
        started = [self.start(name, script) for names, script in blocks for name in names]

        def all_succeeded():
            assert not [process.log.read_text() for process in started if process.poll()]
            return all(process.poll() == 0 for process in started)

        wait_until(all_succeeded, 600)
        self.said.append([process.log.read_text() for process in started])


def write_rows(path, seed):
    rng = np.random.default_rng(seed)
    lines = ["age,marker,diagnosis"]
    for ill in rng.integers(2, size=400):
        lines.append(f"{rng.normal(50, 9):.0f},{rng.normal(4 * ill):.3f},{['well', 'ill'][ill]}")
    path.write_text("\n".join(lines))


@pytest.fixture(scope="module")
def consortium(lab):
    scripts = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "consortium.md").read_text(), re.S)
    blocks = [(re.match(r"# At (.*)", script)[1].split(", "), script) for script in scripts]
    consortium = Consortium(lab)
    for serving, group in itertools.groupby(blocks, lambda block: bool(SERVICE.search(block[1]))):
        for together in [list(group)] if serving else [[block] for block in group]:
            consortium.run(together)
    return consortium


def test_both_runs_train_with_every_member(consortium):
    for run, epsilon in ("first-run", 1), ("second-run", 2):
        report = report_in(consortium.homes / "lima" / run)
        assert [entry["silos"] for entry in report["rounds"]] == [3] * 10
        assert report["epsilon"] == pytest.approx(epsilon, abs=1e-3)
        assert report["accuracy"] > 0.85


def test_every_process_prints_the_fingerprint(consortium):
    runs = [logs for logs in consortium.said if len(logs) == 5]
    for logs, run in zip(runs, ["first-run", "second-run"], strict=True):
        fingerprint = report_in(consortium.homes / "lima" / run)["fingerprint"]
        assert all(f"fingerprint {fingerprint}" in log for log in logs)


def test_ledgers_outlive_renewal_and_a_change_of_members(consortium):
    charges = {
        name: len(read_statement(consortium.homes / name / "silo" / "ledger.sqlite").charges)
        for name in ADDRESSES
    }
    assert charges == {"lima": 20, "quito": 20, "bogota": 10, "cusco": 10}
    renewed = consortium.shared / "renewed" / "silos" / "quito" / "tls.pem"
    assert renewed.read_bytes() == (consortium.homes / "quito" / "silo" / "tls.pem").read_bytes()


def test_nothing_private_was_shared_or_printed(consortium):
    shared = [path for path in consortium.shared.rglob("*") if path.is_file()]
    assert {path.suffix for path in shared} == {".pub", ".request", ".pem", ".yaml"}
    public = "".join(itertools.chain([path.read_text() for path in shared], *consortium.said))
    assert "PRIVATE" not in public
    keys = list(consortium.homes.rglob("*.key"))
    assert len({key.read_bytes() for key in keys}) == len(keys) == 11
    for path in [*keys, *consortium.homes.rglob("ledger.sqlite*")]:
        assert path.stat().st_mode & 0o777 == 0o600
