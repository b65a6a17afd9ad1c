"""Trouble with the machine, the network or the task is named, and not just suffered."""

import datetime
import errno
import fcntl
import os
import resource
import time
from functools import partial

import pytest

from steelyard.core.errors import NetworkError, StorageError
from steelyard.core.files import locked, write_file
from steelyard.membership.bundle import CERTIFICATE
from steelyard.membership.enrolment import load_authority
from steelyard.runtime.health import is_serving
from steelyard.testbed.provisioning import free_ports
from steelyard.wire.certificates import pem
from steelyard.wire.proxies import proxy_hint
from tests.faults.rig.service import Gate, Trap
from tests.processes import steelyard, write_federation

SERVE = "steelyard_cli.serving.serve"


def recertify(cluster, name, seconds, holder=None):
    bundle, life = cluster.bundle(name), datetime.timedelta(seconds=seconds)
    member, key = cluster.members[holder or name], bundle.certificate.public_key()
    certificate = load_authority(cluster.out / "authority").issue(member, key, life)
    write_file(bundle.folder / CERTIFICATE, pem(certificate))


@pytest.mark.parametrize(("name", "peer"), [("cloud", "a"), ("a", "a-1"), ("a-1", "a")])
def test_a_certificate_that_runs_out_is_named_and_renewed_without_a_restart(
    new_cluster, name, peer
):
    cluster = new_cluster({"a": 1})
    cluster.start_rest(peer)
    cluster.wait(lambda: any(word in cluster.log(name) for word in ("listening", "dialling")))
    recertify(cluster, name, 6)
    cluster.wait_for_line(name, "the certificate expires at")
    cluster.wait_for_line(name, "the certificate has expired")
    cluster.start(peer)
    cluster.wait_for_line(peer, "dialling")
    time.sleep(1.5)
    assert not cluster.rounds
    recertify(cluster, name, 10**7)
    cluster.finish()
    assert cluster.turnout == [1, 1, 1]


def test_another_members_certificate_is_not_taken_up(new_cluster):
    cluster = new_cluster({"a": 2})
    cluster.start("a-1")
    cluster.wait_for_line("a-1", "dialling")
    recertify(cluster, "a-1", 10**7, holder="a-2")
    cluster.wait_for_line("a-1", "keeps the certificate that it has")
    cluster.start_rest()
    cluster.finish()
    assert cluster.turnout == [2, 2, 2]


def test_training_that_hangs_shows_in_the_silos_log_and_health(new_cluster, tmp_path):
    cluster, stuck, (port,) = new_cluster({"a": 1}, deadline=2), Gate(tmp_path / "g"), free_ports(1)
    hang = Trap("before", "steelyard.studies.train.local.trainer.Trainer.update", stuck)
    cluster.start("a-1", hang, options=["--health-port", str(port), "--stay"])
    cluster.start_rest()
    cluster.wait_for_line("a-1", "training has not ended within `training.deadline`")
    assert not is_serving(f"127.0.0.1:{port}", "")
    stuck.open()
    cluster.finish()
    assert is_serving(f"127.0.0.1:{port}", "")


def set_proxy(address):
    os.environ.pop("no_grpc_proxy", None)
    os.environ |= {"grpc_proxy": f"http://user:secret@{address}", "no_proxy": ""}


def test_a_link_on_this_machine_is_never_given_to_a_proxy(new_cluster):
    cluster, (dead,) = new_cluster({"a": 1}), free_ports(1)
    for name in cluster.members:
        cluster.start(
            name, Trap("before", SERVE, partial(set_proxy, f"127.0.0.1:{dead}"), rounds=0)
        )
    cluster.finish()


def test_a_proxy_that_captures_a_link_is_named(new_cluster):
    cluster, (dead,) = new_cluster({"a": 1}), free_ports(1)
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    environment["https_proxy"] = f"http://user:secret@127.0.0.1:{dead}"
    words = "check", cluster.bundle("a-1").folder, "--connect", "aggregator.invalid:7400"
    printed = steelyard(*words, code=NetworkError.exit_code, env=environment).stdout
    assert "`https_proxy` is set" in printed
    assert "secret" not in printed


@pytest.mark.parametrize(
    ("no_proxy", "named"), [("", True), ("other.example", True), ("a, clinic.example", False)]
)
def test_a_proxy_that_the_link_goes_round_is_not_blamed(monkeypatch, no_proxy, named):
    monkeypatch.delenv("no_grpc_proxy", raising=False)
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert bool(proxy_hint("north.clinic.example:7400")) == named


def test_too_few_file_descriptors_are_named_at_the_start(tmp_path):
    file = write_federation(tmp_path, regions={"a": 15}, privacy={"epsilon": 1})
    few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 64))
    done = steelyard(
        "up", file, "--out", tmp_path / "out", code=NetworkError.exit_code, preexec_fn=few
    )
    assert "may open only 64 file descriptors" in done.stderr


def lock_as_nfs_does():
    flock = fcntl.flock

    def wanting_to_write(descriptor, operation):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(descriptor, operation)

    fcntl.flock = wanting_to_write


def test_locks_are_taken_as_nfs_wants_them(new_cluster):
    cluster = new_cluster({"a": 1})
    for name in cluster.members:
        cluster.start(name, Trap("before", SERVE, lock_as_nfs_does, rounds=0))
    cluster.finish()


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def none(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", none)
    with pytest.raises(StorageError, match="cannot be locked"), locked(tmp_path / "l", tmp_path):
        pass
