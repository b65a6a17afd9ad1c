"""Making a member's keys and getting them certified, without a private key changing hands."""

import datetime
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlencode

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ec import (
    EllipticCurvePrivateKey,
    EllipticCurvePublicKey,
)
from cryptography.hazmat.primitives.serialization import Encoding

from steelyard.config import Federation
from steelyard.config.fields import suggest
from steelyard.core.digest import digest
from steelyard.core.errors import InputError, NetworkError, StorageError
from steelyard.core.files import write_file
from steelyard.core.keys import Identity, is_signed, load_private_key, save_private_key
from steelyard.membership import bundle
from steelyard.wire.certificates import (
    CLOUD,
    MEMBER_LIFE,
    Authority,
    Member,
    Role,
    key_fingerprint,
    members,
    new_tls_key,
    pem,
    subject,
)

_SCHEME = "steelyard:"
_MAX_REQUEST_BYTES = 1 << 16


@dataclass(frozen=True)
class Request:
    """A signing request. It is public, and stays good for every renewal."""

    source: Path
    key: EllipticCurvePublicKey
    claim: dict[str, str]
    """`role`; an aggregator's `region`; else an `identity`, and `proof` of holding that."""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls.parse(file.read(_MAX_REQUEST_BYTES), path)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}.") from error

    @classmethod
    def parse(cls, text: bytes, path: Path) -> Self:
        try:
            request = x509.load_pem_x509_csr(text)
            names = request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
            key = request.public_key()
        except (ValueError, x509.ExtensionNotFound) as error:
            raise _no_request(path) from error
        if not (isinstance(key, EllipticCurvePublicKey) and request.is_signature_valid):
            raise _no_request(path)
        return cls(path, key, dict(parse_qsl(uri.removeprefix(_SCHEME))))

    def member_of(self, federation: Federation) -> Member:
        match self.claim:
            case {"role": "cloud"}:
                return CLOUD
            case {"role": "aggregator", "region": region} if region in federation.regions:
                return Member("aggregator", region)
            case {"role": "aggregator", "region": region}:
                raise InputError(
                    f"{self.source}: the federation file has no region {region!r}. "
                    + suggest(region, list(federation.regions))
                )
            case {"role": "analyst", "identity": identity, "proof": proof}:
                self._check_proof(identity, proof)
                if name := federation.analyst_with(identity):
                    return Member("analyst", analyst=name)
                raise InputError(
                    f"{self.source}: no analyst in the federation file has this request's key. "
                    f"If they are to join, add `key: {identity}` to their entry under `analysts`."
                )
            case {"role": "silo", "identity": identity, "proof": proof}:
                self._check_proof(identity, proof)
                for member in members(federation):
                    if member.silo and federation.silos[member.silo].key == identity:
                        return member
                raise InputError(
                    f"{self.source}: no silo in the federation file has this request's key. "
                    f"If it is to join, add `key: {identity}` to its entry under `regions`."
                )
        raise _no_request(self.source)

    def _check_proof(self, identity: str, proof: str) -> None:
        """Identity keys are public, so without this anyone could ask for a silo's certificate."""
        signature = bytes.fromhex(proof) if re.fullmatch("[0-9a-f]{128}", proof) else b""
        if not is_signed(identity, _statement(self.key), signature):
            raise InputError(
                f"{self.source}: the identity key that it names did not sign it. "
                "Ask for the request again."
            )


def enrol_signer(folder: Path, role: Role = "silo") -> Identity:
    """Make what is missing of the keys of a silo or an analyst, and its request."""
    _check_role(folder, {"role": role})
    path = folder / bundle.IDENTITY
    if not path.exists():
        if (folder / bundle.LEDGER).exists():
            raise StorageError(f"{path}: the key of this folder's ledger is missing. Restore it.")
        Identity().save(path)
    identity, key = Identity.load(path), _tls_key(folder / bundle.TLS_KEY)
    proof = identity.key.sign(_statement(key.public_key())).hex()
    _write_request(folder, key, {"role": role, "identity": identity.public, "proof": proof})
    write_file(folder / bundle.PUBLIC_IDENTITY, f"{identity.public}\n".encode())
    return identity


def enrol_server(folder: Path, server: Member) -> None:
    """Make a server's TLS key if it is missing, and its request."""
    claim = {"role": server.role} | ({"region": server.region} if server.region else {})
    _check_role(folder, claim)
    _write_request(folder, _tls_key(folder / bundle.TLS_KEY), claim)


def found_authority(folder: Path) -> Authority:
    """Make an authority, unless the folder holds one."""
    _check_role(folder, {"role": "authority"})
    if not (folder / bundle.AUTHORITY).exists():
        key = _tls_key(folder / bundle.AUTHORITY_KEY)
        write_file(folder / bundle.AUTHORITY, pem(Authority.self_signed(key).certificate))
    return load_authority(folder)


def load_authority(folder: Path) -> Authority:
    path = folder / bundle.AUTHORITY_KEY
    if not path.exists():
        raise StorageError(
            f"{path}: the authority's key is not here. Name the folder that "
            "`steelyard keygen --authority` made, or restore it."
        )
    key = load_private_key(path, EllipticCurvePrivateKey)
    certificate = bundle.load_certificate(folder / bundle.AUTHORITY)
    if certificate.public_key() != key.public_key():
        raise NetworkError(f"{folder / bundle.AUTHORITY}: this is not the certificate of {path}.")
    return Authority(key, certificate)


def certify(
    authority: Authority,
    member: Member,
    key: EllipticCurvePublicKey,
    federation_text: bytes,
    folder: Path,
    life: datetime.timedelta = MEMBER_LIFE,
) -> x509.Certificate:
    """Write the three public files that complete a member's bundle."""
    certificate = authority.issue(member, key, life)
    write_file(folder / bundle.FEDERATION, federation_text)
    write_file(folder / bundle.AUTHORITY, pem(authority.certificate))
    write_file(folder / bundle.CERTIFICATE, pem(certificate))
    return certificate


def _check_role(folder: Path, claim: dict[str, str]) -> None:
    if (folder / bundle.AUTHORITY_KEY).exists():
        held = {"role": "authority"}
    elif (folder / bundle.REQUEST).exists():
        held = Request.load(folder / bundle.REQUEST).claim
    else:
        return
    # An uncertified aggregator may still correct its region.
    keys = ["role", "region"] if (folder / bundle.CERTIFICATE).exists() else ["role"]
    if any(held.get(key) != claim.get(key) for key in keys):
        owner = " of ".join(held[key] for key in ("role", "region") if key in held)
        raise InputError(
            f"{folder}: this is the folder of the {owner}. Give each role a folder of its own."
        )


def _tls_key(path: Path) -> EllipticCurvePrivateKey:
    if not path.exists():
        save_private_key(path, new_tls_key())
    return load_private_key(path, EllipticCurvePrivateKey)


def _write_request(folder: Path, key: EllipticCurvePrivateKey, claim: dict[str, str]) -> None:
    names = x509.SubjectAlternativeName(
        [x509.UniformResourceIdentifier(_SCHEME + urlencode(claim))]
    )
    request = (
        x509.CertificateSigningRequestBuilder(subject(claim["role"]))
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    write_file(folder / bundle.REQUEST, request.public_bytes(Encoding.PEM))


def _statement(key: EllipticCurvePublicKey) -> bytes:
    return digest("signing request", key_fingerprint(key))


def _no_request(path: Path) -> InputError:
    return InputError(
        f"{path}: this is not the {bundle.REQUEST} that `steelyard keygen` writes, or it was "
        "changed on the way. Ask for it again, as an attachment."
    )
