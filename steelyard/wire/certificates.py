"""The federation's certificates. TLS keeps strangers out; the guarantee does not rest on it."""

import datetime
import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from steelyard.config import Federation
from steelyard.core.digest import digest

AUTHORITY_LIFE = datetime.timedelta(days=3650)
MEMBER_LIFE = datetime.timedelta(days=397)
_CLOCK_SKEW = datetime.timedelta(hours=1)

Role = Literal["cloud", "aggregator", "silo", "analyst"]

_USAGES = {
    "cloud": [ExtendedKeyUsageOID.SERVER_AUTH],
    "aggregator": [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH],
    "silo": [ExtendedKeyUsageOID.CLIENT_AUTH],
    "analyst": [ExtendedKeyUsageOID.CLIENT_AUTH],
}


@dataclass(frozen=True)
class Member:
    role: Role
    region: str = ""
    silo: str = ""
    analyst: str = ""

    def __str__(self) -> str:
        return "the cloud" if self.role == "cloud" else f"the {self.role} `{self.name}`"

    @property
    def name(self) -> str:
        return self.silo or self.analyst or self.region or "cloud"

    @property
    def certificate_name(self) -> str:
        """Peers check this name instead of a host's, so a certificate works at any address.

        It is a hash because a member's name need not be a valid DNS label.
        """
        label = digest("member", self.region, self.silo or self.analyst).hex()[:32]
        return f"{label}.{self.role}.steelyard.internal"


CLOUD = Member("cloud")


def aggregators(federation: Federation) -> list[Member]:
    return [Member("aggregator", region) for region in federation.regions]


def silos_in(federation: Federation, region: str) -> list[Member]:
    return [Member("silo", region, name) for name in federation.silo_names(region)]


def analysts(federation: Federation) -> list[Member]:
    return [Member("analyst", analyst=own.name) for own in federation.analysts]


def members(federation: Federation) -> list[Member]:
    silos = [silo for region in federation.regions for silo in silos_in(federation, region)]
    return [CLOUD, *aggregators(federation), *silos, *analysts(federation)]


@lru_cache(maxsize=4)
def members_by_certificate_name(federation: Federation) -> dict[str, Member]:
    return {member.certificate_name: member for member in members(federation)}


def new_tls_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_fingerprint(key: CertificatePublicKeyTypes) -> str:
    """For people to compare."""
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()[:32]


def pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(Encoding.PEM)


@dataclass(frozen=True)
class Credentials:
    """In PEM."""

    authority: bytes
    certificate: bytes
    key: bytes


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def self_signed(cls, key: ec.EllipticCurvePrivateKey) -> Self:
        name = subject("authority")
        builder = _builder(name, name, key.public_key(), AUTHORITY_LIFE)
        builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
        return cls(key, builder.sign(key, hashes.SHA256()))

    def issue(
        self,
        member: Member,
        key: ec.EllipticCurvePublicKey,
        life: datetime.timedelta = MEMBER_LIFE,
    ) -> x509.Certificate:
        names = x509.SubjectAlternativeName([x509.DNSName(member.certificate_name)])
        return (
            _builder(subject(member.role), self.certificate.subject, key, life)
            .add_extension(x509.BasicConstraints(False, None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(_USAGES[member.role]), critical=False)
            .add_extension(names, critical=False)
            .sign(self.key, hashes.SHA256())
        )


def subject(role: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Steelyard {role}")])


def _builder(
    holder: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePublicKey,
    life: datetime.timedelta,
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer, holder, key, x509.random_serial_number(), now - _CLOCK_SKEW, now + life
    )
