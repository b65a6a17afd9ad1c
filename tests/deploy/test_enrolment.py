import datetime
import json
import shutil

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from steelyard.core.errors import NetworkError
from steelyard.membership.bundle import Bundle
from steelyard.membership.enrolment import Request, certify, load_authority
from steelyard.wire.certificates import Member, new_tls_key
from steelyard_cli.main import main

SILO = Member("silo", "Süd", "São Paulo")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        assert main(line.split()) == code
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def silo(run, tmp_path):
    """A certified silo in `a`, beside `f.yaml` and the authority `ca`."""
    key = json.loads(run("keygen a --json"))["key"]
    regions = f"regions: {{Süd: [{{name: São Paulo, key: '{key}'}}]}}"
    (tmp_path / "f.yaml").write_text(f"{regions}\nprivacy: {{epsilon: 1}}\n")
    run("keygen ca --authority")
    run("certify f.yaml a/request.pem --authority ca --out signed")
    shutil.copytree(next((tmp_path / "signed" / "silos").iterdir()), "a", dirs_exist_ok=True)
    run("ledger create a")
    return tmp_path / "a"


def private_files(folder):
    paths = [*folder.rglob("*.key"), *folder.rglob("*.sqlite")]
    assert all(path.stat().st_mode & 0o777 == 0o600 for path in paths)
    return {path: path.read_bytes() for path in paths}


def test_nothing_overwrites_a_key_or_a_ledger(run, silo, tmp_path):
    before = private_files(tmp_path)
    assert len(before) == 4
    assert "Kept a/identity.key" in run("keygen a")
    run("keygen ca --authority")
    assert "never overwritten" in run("ledger create a", 3)
    assert private_files(tmp_path) == before
    assert Bundle(silo).member("silo") == SILO


def test_a_lost_identity_is_not_replaced_beside_its_ledger(run, silo):
    (silo / "identity.key").unlink()
    assert "Restore it" in run("keygen a", 3)
    assert not (silo / "identity.key").exists()


@pytest.mark.parametrize("line", ["a --cloud", "a --authority", "ca", "ca --aggregator Süd"])
def test_a_folder_keeps_its_role(run, silo, line):
    assert "a folder of its own" in run(f"keygen {line}", 2)


def test_a_tls_key_can_be_replaced_on_its_own(run, silo):
    identity = (silo / "identity.key").read_bytes()
    (silo / "tls.key").unlink()
    run("keygen a")
    with pytest.raises(NetworkError, match="certifies another key"):
        Bundle(silo).member("silo")
    run("certify f.yaml a/request.pem --authority ca --out again --days 2")
    shutil.copy(next(silo.parent.glob("again/silos/*/tls.pem")), silo)
    assert Bundle(silo).member("silo") == SILO
    assert (Bundle(silo).expiry - datetime.datetime.now(datetime.UTC)).days == 1
    assert (silo / "identity.key").read_bytes() == identity


def test_an_expired_certificate_and_a_foreign_authority_are_named(run, silo):
    key, text = Request.load(silo / "request.pem").key, (silo / "federation.yaml").read_bytes()
    authority = load_authority(silo.parent / "ca")
    certify(authority, SILO, key, text, silo, datetime.timedelta(minutes=-1))
    with pytest.raises(NetworkError, match=r"expired on .* `steelyard certify`"):
        Bundle(silo).member("silo")
    run("keygen other --authority")
    shutil.copy("other/ca.pem", silo)
    with pytest.raises(NetworkError, match="did not sign it"):
        Bundle(silo).member("silo")


def test_a_silos_claim_is_worthless_with_another_tls_key(run, silo, tmp_path):
    real = x509.load_pem_x509_csr((silo / "request.pem").read_bytes())
    copy = x509.CertificateSigningRequestBuilder(real.subject, list(real.extensions))
    signed = copy.sign(new_tls_key(), hashes.SHA256())
    (tmp_path / "copy.pem").write_bytes(signed.public_bytes(Encoding.PEM))
    assert "did not sign it" in run("certify f.yaml copy.pem --authority ca --out x", 2)


@pytest.mark.parametrize(
    "role, message",
    [("", "add `key: ed25519:"), ("--aggregator Sud", "Süd"), ("--cloud", "with another key")],
)
def test_one_bad_request_stops_all_signing(run, silo, tmp_path, role, message):
    run("keygen c --cloud")
    run(f"keygen b {role}")
    assert message in run("certify f.yaml c/request.pem b/request.pem --authority ca --out x", 2)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", ["a/tls.key", "a/tls.pem", "f.yaml", "a", "absent"])
def test_other_files_are_not_taken_for_requests(run, silo, name):
    assert f"steelyard: {name}: " in run(f"certify f.yaml {name} --authority ca --out x", 2)


def test_a_request_survives_e_mail(run, silo, tmp_path):
    text = f"Here is ours:\n\n{(silo / 'request.pem').read_text()}\nRegards\n"
    (tmp_path / "mail.txt").write_text(text, "utf-8-sig", newline="\r\n")
    assert "São Paulo" in run("certify f.yaml mail.txt --authority ca --out x")


def test_a_bundle_and_its_file_have_one_fingerprint(run, silo):
    of_file, of_bundle = (json.loads(run(f"fingerprint {p} --json")) for p in ("f.yaml", "a"))
    assert of_bundle.pop("silo") == "São Paulo"
    assert of_bundle == of_file | json.loads(run("keygen ca --authority --json"))
